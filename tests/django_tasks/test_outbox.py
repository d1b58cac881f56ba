"""`"outbox": True` stores a task in the project's database, in the transaction that is open there."""

import pytest

from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

ROWS = "rows = lambda: len((it := connection.cursor()).execute('select id from clockout_outbox').fetchall())\n"


@pytest.fixture
def project(project):
    project.append("depot/tasks.py", f"\nfrom depot.flowing import *\n{ROWS}backend = tasks.default_task_backend")
    project.append(
        "depot_settings.py",
        """
        TASKS["default"]["OPTIONS"]["outbox"] = True
        DATABASES["default"]["OPTIONS"] = {"timeout": 60, "transaction_mode": "IMMEDIATE"}
        DATABASES["second"] = {**DATABASES["default"], "NAME": "second.db"}
        """,
    )
    project.append("depot/models.py", "import depot.tasks")  # Django 6 loads no backend until a task is declared.
    return project


@pytest.fixture
def on_postgres(project, postgres):
    place = {"HOST": "127.0.0.1", "PORT": postgres.port, "USER": "test", "NAME": postgres.new_database()}
    project.append("depot_settings.py", f"DATABASES['default'] = {place | {'ENGINE': 'django.db.backends.postgresql'}}")
    return project


@pytest.mark.parametrize("database", ["project", "on_postgres"])
def test_committed_tasks_are_stored_without_redis_and_a_worker_relays_them(database, request, fleet):
    project = request.getfixturevalue(database)
    source = """
        with transaction.atomic():  # The table is made in this one, and so goes with it.
            urgent.enqueue("rolled back")
            transaction.set_rollback(True)
        with transaction.atomic():
            kept = urgent.enqueue("kept")
            with transaction.atomic():
                urgent.enqueue("undone")
                transaction.set_rollback(True)
        kept.refresh()
        assert (kept.status, kept.args, rows()) == ("READY", ["kept"], 1)
        print(kept.id, backend.outbox.enqueue("depot.tasks.add", 2).id)
    """
    kept, by_name = project.run(source, env={"TEST_URL": f"unix://{fleet.folder}/no-redis"}).split()
    assert fleet.events(kept) == [f"{kept} enqueued"]
    assert len(fleet.events()) == 1
    project.worker()
    fleet.sees(f"{by_name} finished")
    assert fleet.events("ran") == ["ran kept"]
    wait_until(lambda: project.run(f"print(urgent.get_result({kept!r}).status, rows())") == "SUCCESSFUL 0")
    assert project.client.task(kept).describe().headers["tenant"] == "north"


def test_the_relay_outlives_a_restart_of_the_database(on_postgres, postgres, fleet):
    worker = on_postgres.worker()
    on_postgres.run("urgent.enqueue('before')")
    fleet.sees("ran before")
    postgres.crash()
    try:
        worker.says("cannot be relayed")
    finally:
        postgres.start()
    on_postgres.run("urgent.enqueue('after')")
    fleet.sees("ran after")
    assert fleet.events("ran") == ["ran before", "ran after"]


def test_migrate_makes_the_table(project):
    project.python("-m", "django", "migrate")
    assert project.run("print(rows())") == "0"


def test_every_way_to_a_commit(project):
    said = project.run("""
        import asyncio
        from asgiref.sync import async_to_sync
        from clockout import testing

        add.enqueue(1)
        print(rows())
        for ends_well in (False, True):
            with transaction.atomic("second"):
                add.enqueue(1)
                transaction.set_rollback(not ends_well, "second")
            with transaction.atomic():
                async_to_sync(add.aenqueue)(1)
                asyncio.run(add.aenqueue(1))
                transaction.set_rollback(not ends_well)
            transaction.set_autocommit(False)
            add.enqueue(1)
            transaction.commit() if ends_well else transaction.rollback()
            transaction.set_autocommit(True)
            print(rows())
        with testing.capture() as queue:
            with transaction.atomic():
                result = add.enqueue(1)
                assert queue.tasks == []
            queue.drain()
            print(add.get_result(result.id).return_value, rows())
    """)
    assert said.splitlines() == ["1", "1", "5", "2 5"]


def test_the_result_of_a_unique_call_is_its_twins(project):
    _, second = project.run("print(*(reindex.enqueue('ann', why).id for why in ('first', 'second')))").split()
    project.launch("--burst").exits()
    assert project.run(f"print(reindex.get_result({second!r}).return_value)") == "first"


def test_a_wait_for_a_result_inside_its_own_transaction_is_refused(project):
    source = "with transaction.atomic(): backend.outbox.enqueue('depot.tasks.add', 1).result()"
    assert "has not been sent: that happens when its transaction commits" in project.run(source, status=1)


def test_a_refused_task_has_failed(project):
    said = project.run("""
        result = add.enqueue(1)
        connection.cursor().execute("update clockout_outbox set state = 2, reason = 'no good'")
        result.refresh()
        print(result.status, result.errors[0].exception_class_path, backend.outbox.held()[0].reason)
    """)
    assert said == "FAILED clockout.Refused no good"


def test_mistakes_fail_the_system_check(project):
    ours = "clockout.django.Backend"
    wrong = {"a": {"outbox": "third"}, "b": {"outbox": True, "on_commit": False}}
    entries = {alias: {"BACKEND": ours, "OPTIONS": options} for alias, options in wrong.items()}
    said = project.python("-m", "django", "check", status=1, env={"TEST_TASKS": repr(entries)})
    assert "or an alias in DATABASES, not 'third'" in said
    assert "leave on_commit out" in said
