"""What one task leaves of Django's state for the next."""

import pytest
from rq import Queue

from clockout import Client
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(params=[1, 3], ids=["one slot", "three slots"])
def client(request, project, fleet):
    project.append("depot_settings.py", "for it in TASKS.values(): it.get('OPTIONS', {}).pop('prefix', None)")
    source = """
        from clockout import App
        from depot import tasks

        app = App()
        app.activity(tasks.query_job, name="query")
    """
    project.worker("--rq-jobs", "--concurrency", request.param, app=fleet.write("mine", source))
    with Client(fleet.url) as made:
        yield made


def test_async_work_never_inherits_a_dead_connection(client, server):
    for _ in range(3):
        client.enqueue("query").result(30)
        client.enqueue("depot.tasks.query").result(30)
        job = Queue(connection=server.raw).enqueue("depot.tasks.query_job")
        wait_until(lambda job=job: job.get_status() in ("finished", "failed"))
        assert job.get_status() == "finished"


def test_a_language_and_a_time_zone_end_with_their_task(client):
    found = [client.enqueue(f"depot.tasks.{name}").result(30) for name in ("locale", "locale_async") * 4]
    assert found == [["en-us", "Asia/Tokyo"]] * 8


def test_a_transaction_that_is_left_open_spoils_no_later_task(client):
    assert [client.enqueue("depot.tasks.leave_a_transaction_open").result(30) for _ in range(5)] == [None] * 5
