"""The tests use Chromium and one Redis, unless CONSOLE_BROWSER is firefox, or CONSOLE_REDIS is sentinel or cluster."""

import os
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.cluster import Cluster
from tests.support.sentinel import Watched
from tests.support.servers import free_port

OFFLINE = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
)
FIREFOX_OFFLINE = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker("browser")


@pytest.fixture
def redis_url(request, start_redis, tmp_path):
    """A test that works on the `server` itself keeps to that one."""
    form = None if "server" in request.fixturenames else os.environ.get("CONSOLE_REDIS")
    if form == "cluster":
        yield (cluster := Cluster(tmp_path)).url
        cluster.kill()
    else:
        yield Watched(start_redis, tmp_path).url if form == "sentinel" else request.getfixturevalue("server").url


@pytest.fixture
def fleet(redis_url, make_fleet):
    return make_fleet(redis_url)


@pytest.fixture
def serve(fleet):
    """Starts a real `starter console`, and returns an HTTP client for it. It has a token only if given one."""
    made = []

    def start(*flags, env=()):
        port = free_port()
        command = ["console", "--http", str(port), *flags, *([] if "CLOCKOUT_CONSOLE_TOKEN" in env else ["--no-token"])]
        process = fleet.background(*command, env=env).says("The console is at")
        made.append((process, httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30)))
        return made[-1][1]

    yield start
    for process, client in made:
        client.close()
        assert "Traceback" not in process.log


@pytest.fixture
def web(serve):
    return serve()


@pytest.fixture
def browser():
    """One for each test, since Playwright keeps an event loop running in this thread."""
    name = os.environ.get("CONSOLE_BROWSER", "chromium")
    if (program := shutil.which(name)) is None:
        pytest.skip(f"needs {name} on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        if name == "chromium":
            yield playwright.chromium.launch(executable_path=program, args=OFFLINE.split())
        else:  # This channel drives an ordinary Firefox, and not Playwright's own build.
            yield playwright.firefox.launch(
                channel="moz-firefox", executable_path=program, firefox_user_prefs=FIREFOX_OFFLINE
            )


@pytest.fixture
def open_page(browser):
    """Any error of a script, breach of the content policy or request to another address fails the test."""
    troubles = []

    def open(web, **options):
        address = str(web.base_url)
        page = browser.new_page(base_url=address, **options)
        page.on("pageerror", lambda it: troubles.append(it.message))
        page.on("console", lambda it: troubles.append(it.text) if "Content Security Policy" in it.text else None)
        page.on("request", lambda it: None if it.url.startswith(address) else troubles.append(it.url))
        return page

    yield open
    assert troubles == []


@pytest.fixture
def page(web, open_page):
    return open_page(web)
