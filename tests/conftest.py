import compileall
import gc
import os
import signal
import threading

import fakeredis
import pytest
from hypothesis import settings

from tests.support import servers
from tests.support.by_hand import ByHand
from tests.support.fleet import ROOT, Fleet
from tests.support.proxy import Proxy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def start_redis(tmp_path):
    if servers.PROGRAM is None:
        pytest.skip("needs redis-server or valkey-server on PATH")
    started = []

    def start(*options, **keywords):
        started.append(servers.Redis(tmp_path / f"redis{len(started)}", *options, **keywords))
        return started[-1]

    yield start
    for server in started:
        server.kill()


@pytest.fixture
def server(start_redis, request):
    """A real Redis. `@pytest.mark.redis(...)` gives it options."""
    marker = request.node.get_closest_marker("redis")
    return start_redis(*(marker.args if marker else ()))


@pytest.fixture
def make_fleet(tmp_path):
    made = []

    def make(url):
        folder = tmp_path / f"fleet{len(made)}"
        folder.mkdir()
        made.append(Fleet(folder, url))
        made[-1].fresh = False  # A test that is about start-up, imports or exit sets it again.
        return made[-1]

    yield make
    for fleet in made:
        fleet.close()


@pytest.fixture
def fleet(server, make_fleet):
    return make_fleet(server.url)


@pytest.fixture
def client(fleet):
    return fleet.client


@pytest.fixture
def hand(server, fleet):
    return ByHand(fleet.store, server.raw)


@pytest.fixture
def proxy(server):
    made = Proxy(server.port)
    yield made
    made.close()


@pytest.fixture
def fake_url():
    """fakeredis over TCP, for unit tests that need no real process."""
    fake = fakeredis.TcpFakeServer(("127.0.0.1", 0))
    fake.daemon_threads = True
    threading.Thread(target=fake.serve_forever, args=(0.01,), daemon=True).start()
    yield f"redis://127.0.0.1:{fake.server_address[1]}/0"
    fake.shutdown()
    fake.server_close()


def pytest_configure():
    """A shell starts a job in the background with Ctrl-C ignored, and the tests' processes would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart(session):
    """Where Python may not write bytecode, each of the tests' many processes would compile all of our code again."""
    if not hasattr(session.config, "workerinput"):
        for folder in ("clockout", "starter", "worker", "workflows", "tests"):
            compileall.compile_dir(ROOT / folder, quiet=1)


def pytest_collection_finish():
    """Every full garbage collection would otherwise go through all that the tests have imported."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish(session):
    """In CI a skipped test is a failure: it would hide a missing tool."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nFAIL_ON_SKIP is set, and tests were skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
