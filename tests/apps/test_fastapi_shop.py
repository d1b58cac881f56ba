"""The example: its own tests, and then a real server with a real worker."""

import json
import shutil
import sys

import httpx
import pytest

from tests.support.fleet import ROOT
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(fleet):
    shutil.copytree(ROOT / "examples/fastapi_shop", fleet.folder, dirs_exist_ok=True)
    fleet.fresh = True
    return fleet


def test_its_own_tests_pass_with_no_redis(shop, server):
    server.kill()
    env = {"PYTHONPATH": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # It needs none of ours, which are slow to load.
    shop.spawn("pytest", sys.executable, "-m", "pytest", env=env).exits().says("5 passed")


def test_an_order_is_one_trace_and_an_outage_is_a_503(shop, server):
    shop.env["SHOP_TRACES"], port = "spans.jsonl", free_port()
    web = shop.spawn("web", sys.executable, "-m", "uvicorn", "shop.web:api", "--port", port).says("running on")
    worker = shop.worker(app="shop.tasks")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"X-Tenant": "acme"}, trust_env=False) as browser:
        browser.post("/orders", json={"item": "lamp"}).raise_for_status()
        worker.says("note_trouble completed")
        job = f"/jobs/{browser.post('/exports').json()['job']}"
        assert wait_until(lambda: browser.get(job).json()["result"]) == ["1: lamp, shipped"]
        worker.term().exits()
        server.kill()
        assert browser.post("/exports").status_code == 503
    web.signal(2)
    web.popen.wait(30)
    spans = list(map(json.loads, (shop.folder / "spans.jsonl").read_text().splitlines()))
    (order,) = (span["context"]["trace_id"] for span in spans if span["name"] == "close fulfil")
    names = [span["name"] for span in spans if span["context"]["trace_id"] == order]
    assert [names.count(name) for name in ("POST request", "send default", "process default")] == [1, 1, 3]
