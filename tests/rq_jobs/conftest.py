import pytest
from rq import Queue


@pytest.fixture
def queue(server):
    return Queue(connection=server.raw)


@pytest.fixture
def burst(fleet):
    """Runs `worker --rq-jobs --burst` to its end, and gives its log."""

    def run(*flags, status=0, env=()):
        log = fleet.launch("--rq-jobs", "--burst", *flags, app=None, env=env).exits(status).log
        assert not status or "Traceback" not in log
        return log

    return run
