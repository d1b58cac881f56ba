"""A Django task as the target of a schedule."""

import pytest

from tests.schedules.support import last_id

pytestmark = pytest.mark.slow

APP = """
    from clockout import App
    from depot.tasks import echo

    app = App()
    app.schedule(echo, every=0.2, args=[1], kwargs={"b": 2})
"""
PUT = """
    from clockout import Client
    client = Client()
    client.put_schedule("task", add, every=0.2, args=[2])
    client.put_schedule("using", add.using(queue_name="mail", priority=5), every=0.2, args=[3])
    client.put_schedule("name", add.module_path, every=0.2, args=[4])
"""


def test_an_app_schedules_it_on_its_queue(project, fleet):
    project.worker(app=fleet.write("mine", APP))
    task = project.client.task(last_id(project.client, "depot.tasks.echo"))
    assert (task.result(30), task.describe().task_list) == (((1,), {"b": 2}), "mail")


def test_a_client_puts_it_or_its_name(project):
    project.worker()
    project.run(PUT)
    tasks = [project.client.task(last_id(project.client, name)) for name in ("task", "using", "name")]
    assert [(it.result(30), it.describe().task_list) for it in tasks] == [(3, "default"), (4, "mail"), (5, "default")]


def test_a_time_of_its_own_is_refused(project):
    source = """
        from clockout import Client
        Client().put_schedule("it", add.using(run_after=timezone.now()), every=60, args=[1])
    """
    assert "cannot use the run_at option" in project.run(source, status=1)
