"""How a worker finds a project's tasks and its Redis, and what else of Clockout's works with them."""

import pytest

from clockout import Client
from tests.support import other_versions
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

APP = """
    from clockout import App, Client, activity
    from tests.support.ledger import note

    app, client = App(), Client()

    @app.around_task
    def scope():
        note("around " + activity.info().name)
        yield

    @app.activity(task_list="own")
    def relay() -> str:
        return client.enqueue("depot.tasks.add", a=1).id
"""
NEW_TASK = "\n@task\ndef fresh():\n    return 'new'\n"


def test_they_run_beside_an_apps_activities_whose_clients_use_the_same_redis(project, fleet):
    assert "and not CLOCKOUT_URL's" in project.worker(app=fleet.write("mine", APP)).log
    assert project.client.task(project.client.enqueue("relay").result(30)).result(30) == 2
    assert fleet.events("around") == ["around relay", "around depot.tasks.add"]


def test_an_app_may_set_django_up_itself(project, fleet):
    del fleet.env["DJANGO_SETTINGS_MODULE"]
    source = """
        import os, django, clockout
        os.environ["DJANGO_SETTINGS_MODULE"] = "depot_settings"
        django.setup()
        app = clockout.App()
    """
    project.worker(app=fleet.write("mine", source))
    assert project.starter("enqueue", "depot.tasks.add", "a=2", "--wait")["result"] == 3


def test_url_chooses_among_backends_on_different_servers(project, start_redis):
    other = start_redis()
    far = {"BACKEND": "clockout.django.Backend", "QUEUES": ["far"], "OPTIONS": {"url": other.url}}
    worker = project.worker("--url", other.url, env={"TEST_TASKS": repr({"far": far})})
    assert "TASKS['default'] has another Redis or prefix" in worker.log
    with Client(other.url) as client:
        assert client.workers()[0].task_lists == ["far"]


def test_a_task_waits_for_its_code_which_a_restart_brings_as_a_new_build(project):
    project.worker()
    build = project.client.workers()[0].build
    project.append("depot/tasks.py", NEW_TASK)
    handle = project.client.task(project.run("print(fresh.enqueue().id)"))
    wait_until(lambda: "depot.tasks.fresh" in (handle.describe().waits_for or ""))
    [restarted] = project.starter("restart", "--all")["workers"]
    assert (restarted["outcome"], handle.result(30)) == ("restarted", "new")
    assert restarted["build"] != build


def test_reload(project):
    worker = project.worker("--reload")
    project.append("depot/tasks.py", NEW_TASK)
    worker.says("ready on", times=2)
    assert project.client.enqueue("depot.tasks.fresh").result(30) == "new"


def test_check_finds_a_task_that_new_code_would_strand(project, fleet):
    id = project.run("print(add.enqueue(1).id)")
    file = fleet.folder / "depot/tasks.py"
    file.write_text(file.read_text().replace("def add(a: int,", "def add(first: int,"))
    assert f"1 task of depot.tasks.add: {id}" in project.launch("--check").exits(1).log


def test_sentry_gets_one_event_for_a_failure(project, fleet):
    project.append("depot_settings.py", "import tests.apps.watched\n")
    worker = project.worker(env={"PYTHONPATH": other_versions.python_path("sentry-sdk<3")})  # It sends logged errors.
    handles = [project.client.enqueue("depot.tasks.fail", "own"), project.client.enqueue("depot.tasks.fail_async")]
    wait_until(lambda: all(handle.status() == "failed" for handle in handles))
    worker.term().exits()
    sent = [entry["sent"] for entry in fleet.entries() if "exception" in entry.get("sent", ())]
    assert [(it["transaction"], it["exception"]["values"][-1]["mechanism"]["handled"]) for it in sent] == [
        ("depot.tasks.fail", False),
        ("depot.tasks.fail_async", False),
    ]


@pytest.mark.parametrize(
    ("file", "source", "flags", "said"),
    [
        ("depot_settings.py", "TASKS['hasty']['OPTIONS']['retri'] = 1", [], "TASKS['hasty']: OPTIONS has no 'retri'"),
        ("depot_settings.py", "TASKS['hasty']['BACKEND'] = 'clockout.django.B'", [], "cannot load the backend"),
        ("depot_settings.py", "del TASKS", [], "say what to run"),
        ("depot_settings.py", "", ["--rq-jobs"], "set RQ_KEY_PREFIX to the same"),
        ("depot/tasks.py", "import missing", [], "depot.tasks: ModuleNotFoundError: No module named 'missing' (at "),
        ("depot/tasks.py", "again = task(with_stock(add.func))", [], "two functions have the name depot.tasks.add"),
    ],
)
def test_a_mistake_stops_the_worker_with_its_cause(project, file, source, flags, said):
    project.append(file, source)
    log = project.launch(*flags).exits(2).log
    assert said in log
    assert "Traceback" not in log
