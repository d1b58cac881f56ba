"""Priorities and flow control for the tasks of Django's own API."""

import pytest

from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def project(project):
    project.append("depot/tasks.py", "\nfrom depot.flowing import *\n")
    return project


def test_a_higher_priority_runs_first_and_results_tell_it(project, fleet):
    ids = project.run("""
        calls = [(-1, "low"), (0, "plain"), (None, "own"), (9, "high")]
        results = [urgent.using(priority=priority).enqueue(name) for priority, name in calls]
        assert [urgent.get_result(it.id).task.priority for it in results] == [-1, 0, 5, 9]
        print(*(it.id for it in results))
    """).split()
    project.worker()
    assert [project.client.task(id).result(30) for id in ids] == [-1, 0, 5, 9]
    assert fleet.events("ran") == ["ran high", "ran own", "ran plain", "ran low"]


def test_a_limit_and_a_rate_hold_for_djangos_calls_and_calls_by_name_together(project, fleet):
    project.worker("--concurrency", 4)
    first_call = project.run("export.enqueue('acme', 'first'); print(call_out.enqueue().id)")
    fleet.sees("ran first")
    project.client.task(first_call).result(30)
    blocked = [project.client.enqueue("depot.flowing.export", "acme", "second")]
    blocked.append(project.client.enqueue("depot.flowing.call_out"))
    project.client.enqueue("depot.flowing.export", "other", "third")
    fleet.sees("ran third")
    wait_until(lambda: sum(it.blocked for it in project.client.lists()) == 2)
    assert [it.status() for it in blocked] == ["queued", "queued"]
    fleet.open("first")
    fleet.sees("ran second")


def test_a_keys_tasks_run_in_their_order(project, fleet):
    project.run("in_order.enqueue('a', 'first'); in_order.enqueue('a', 'second'); in_order.enqueue('b', 'other')")
    project.worker("--concurrency", 4)
    fleet.sees("ran first"), fleet.sees("ran other")
    assert "ran second" not in fleet.events("ran")
    fleet.open("first")
    fleet.sees("ran second")


def test_tenants_take_turns(project, fleet):
    project.run("[share.enqueue(it) for it in 'aaab']")
    project.launch("--burst").exits()
    assert "ran b" in fleet.events("ran")[:2]


def test_a_backends_flow_control_is_for_each_of_its_tasks(project):
    project.append("depot_settings.py", "import clockout\nTASKS['hasty']['OPTIONS']['unique'] = clockout.Unique()")
    assert project.run("print(len({add.using(backend='hasty').enqueue(it).id for it in (1, 1, 2)}))") == "2"


def test_a_unique_call_in_a_transaction_has_an_id_that_leads_to_its_twin(project):
    said = project.run("""
        from clockout import testing

        def twice():
            first = reindex.enqueue("ann", "first")
            with transaction.atomic():
                second = reindex.enqueue("ann", "second")
                early_id = second.id
            assert early_id != second.id == first.id
            return early_id

        with testing.capture() as queue:
            twice()
            assert len(queue.tasks) == 1
        print(reindex.get_result(twice()).args)
    """)
    assert said == "['ann', 'first']"


def test_mistakes_are_refused_with_their_causes(project):
    said = project.run("""
        import clockout
        from clockout.django import options

        def lost(user): ...

        for mistake in (
            lambda: options(limt=1),
            lambda: options(limit=3),
            lambda: options(priority=1),
            lambda: options(task_list="mail"),
            lambda: options()(5),
            lambda: options(fair_by="usr")(task(lost)).enqueue(1),
        ):
            try:
                mistake()
            except clockout.InvalidInput as error:
                print(error)
    """).splitlines()
    causes = ["'limit'", "clockout.Limit", "@task(priority=", "@task(queue_name=", "not on 5", "no argument 'usr'"]
    assert [cause for cause, line in zip(causes, said, strict=True) if cause not in line] == []


def test_an_apps_defaults_are_not_a_django_tasks(project, fleet):
    source = "from clockout import App, Retry; app = App(defaults={'retry': Retry(attempts=3, delay=0)})"
    project.worker(app=fleet.write("mine", source))
    task = project.client.enqueue("depot.tasks.fail", "key")
    wait_until(lambda: task.status() == "failed")
    assert task.describe().attempt == 1


def test_an_apps_hook_hears_of_a_django_tasks_end(project, fleet):
    source = """
        from clockout import App
        from tests.support.ledger import note

        app = App()

        @app.on_end
        def tell(ended):
            note(f"ended {ended.name} {ended.status}")
    """
    project.worker(app=fleet.write("mine", source))
    project.run("fail.enqueue('key')")
    fleet.sees("ended depot.tasks.fail failed")
