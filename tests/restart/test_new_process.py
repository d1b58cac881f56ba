"""What the new code finds, and `--reload`."""

import os
import re
import sys

import pytest

from clockout import InvalidInput
from clockout_worker.restart import reloading
from tests.restart.site import GAP, outcomes
from tests.support.fleet import get
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow

MESSY = """
import signal
os.environ["IMPORTS"] = os.environ.get("IMPORTS", "") + VERSION
os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
note("imported", imports=os.environ["IMPORTS"], open=len(launch.inheritable_descriptors()), python=sys.executable,
     blocked=list(signal.pthread_sigmask(signal.SIG_BLOCK, [])))
os.chdir("/")
"""


def test_a_moved_link_is_followed_and_nothing_of_the_old_code_is_left(fleet, client, site):
    current, port = fleet.folder / "current", free_port()
    for version in ("v1", "v2"):
        release = fleet.folder / version
        release.mkdir()
        site.deploy(version, MESSY, release)
        (release / "venv").symlink_to(sys.prefix)
        script = "from clockout_worker.__main__ import main\nmain()\n"
        (release / "worker").write_text(f"#!{release}/venv/bin/python\n{script}")
        (release / "worker").chmod(0o755)
    current.symlink_to("v1")
    worker = fleet.spawn("piped", "sh", "-c", f"cd current; ./worker --app shop --http {port} 2>&1 | cat")
    try:
        worker.says("ready on")
        (before,) = client.workers()
        client.quiet(all=True)
        current.unlink()
        current.symlink_to("v2")
        assert outcomes(client.restart(all=True)) == {before.name: "restarted"}
        worker.says("ready on", 2)
        wait_until(lambda: get(port, "/readyz") == (503, "quiet\n"))
        client.resume(all=True)
        assert site.version() == "v2"
        first, last = fleet.sees("imported"), fleet.sees("imported", 3)
        assert (last["imports"], last["python"]) == ("v2", f"{fleet.folder}/v2/venv/bin/python")
        assert [last[fact] for fact in ("pid", "open", "blocked")] == [before.pid, first["open"], []]
    finally:
        os.killpg(worker.pid, 9)


def test_reload_survives_broken_code_and_picks_up_the_fix(fleet, client, site):
    worker = site.worker("--reload")
    site.deploy("v2", "def (")
    assert re.search("going on with the old code.*SyntaxError", worker.says("going on with the old code").log)
    assert site.version() == "v1"

    site.deploy("v3", "assert IS_TRIAL")
    worker.says("waiting for a change")

    site.deploy("v4", GAP)
    fleet.sees("gap")
    site.deploy("v5")  # While nothing is watching.
    fleet.open("gap")
    fleet.sees("start v5")
    assert (site.version(), client.runs()) == ("v5", [])
    assert "Traceback" not in worker.term().exits().log


def test_reload_outlives_a_start_hook_that_keeps_failing(fleet, site):
    worker = site.worker("--reload")
    site.deploy("v2", "app.on_process_start(lambda: {}['pool'])")
    fleet.sees("start v2", 4)
    site.deploy("v3")
    fleet.sees("start v3")
    assert (site.version(), worker.running) == ("v3", True)


def test_a_roll_does_not_wait_for_the_fix_that_a_reloading_worker_waits_for(fleet, client, site):
    site.deploy("v1", "assert IS_TRIAL or not launch.current().handover, 'too late'")
    worker = site.worker("--reload", "--lease", 2)
    assert outcomes(client.restart(all=True)) == {"w1": "failed"}
    worker.says("waiting for a change").term().exits()
    assert client.workers() == []


def test_reload_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "watchfiles", None)
    with pytest.raises(InvalidInput, match=r"clockout\[reload\]"):
        reloading.check_installed()
