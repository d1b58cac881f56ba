"""`examples/django_shop`."""

import json
import shutil
import subprocess
import sys
import urllib.request

import pytest

from tests.support.fleet import ROOT, get
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def manage(fleet):
    shutil.copytree(ROOT / "examples/django_shop", fleet.folder, dirs_exist_ok=True, ignore=lambda *_: ["shop.sqlite3"])
    fleet.fresh = True

    def run(*arguments, **env):
        command, env = [sys.executable, "manage.py", *arguments], fleet.env | env
        done = subprocess.run(command, cwd=fleet.folder, env=env, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr

    return run


def test_its_own_tests_pass_without_redis(manage, fleet):
    assert "Ran 6 tests" in manage("test", CLOCKOUT_URL=f"unix://{fleet.folder}/no-redis")


def test_an_order_and_an_export_from_end_to_end(manage, fleet):
    manage("migrate")
    port, env = free_port(), {"DJANGO_SETTINGS_MODULE": "shop.settings", "SHOP_TRACES": "1", "PYTHONUNBUFFERED": "1"}
    web = fleet.spawn("web", sys.executable, "manage.py", "runserver", "--noreload", port, env=env)
    web.says(f":{port}/")

    def post(path, data=b""):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}{path}", data, timeout=30) as response:
            return json.load(response), response.headers["Trace-Id"]

    _, trace = post("/north/orders", b"email=a@example.com&item=lamp")
    post("/south/orders", b"email=b@example.com&item=desk")
    path = post("/north/exports")[0]["path"]
    assert (json.loads(get(port, path)[1])["status"], get(port, "/north/exports/unknown")[0]) == ("queued", 404)
    worker = fleet.worker(app="shop.worker", env=env)
    wait_until(lambda: json.loads(get(port, path)[1])["status"] == "completed")
    expected = {"status": "completed", "progress": {"done": 1, "of": 1}, "rows": [["a@example.com", "lamp"]]}
    assert json.loads(get(port, path)[1]) == expected
    post("/south/digest", b"timezone=Europe/Oslo")
    fleet.starter("schedules", "trigger", "digest-south")
    assert "To: south@example.com" in worker.says("send_digest completed").log
    log = worker.says("send_receipt completed", times=2).term().exits().log
    assert "From: north@example.com" in log
    assert f'"trace_id": "0x{trace}"' in log
