"""Rolls over real workers."""

import asyncio
import os
import py_compile
import signal

import pytest

from clockout import AsyncClient
from tests.restart.site import GAP
from tests.support.fleet import children_of
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


def test_workers_take_turns_and_keep_their_pids_and_names_with_no_command_waiting(fleet, client, site):
    workers = fleet.workers(2, "--exit-hook", "touch hooked", "--host-hook", "touch hooked", "--host", "h", app="shop")
    before = {it.name: it for it in client.workers()}
    handles = client.enqueue_many("hold", [{"key": key} for key in "ab"])
    wait_until(lambda: len(fleet.events("begin")) == 2)
    site.deploy("v2", "app.on_process_start(lambda: wait_at('start'))")
    starter = fleet.background("restart", "--all").says("finishing 1 task: hold")
    starter.signal(signal.SIGINT)
    follow = starter.exits(130).log.rpartition("Follow it with: starter ")[2].split()
    assert "restarting" in fleet.starter("workers").stdout

    fleet.open(*"ab")
    fleet.sees("start v2")
    assert [it.restarting for it in client.workers()].count(True) == 1
    assert sum("trying the code" in worker.log for worker in workers) == 1
    fleet.open("start")
    assert len(client.run(follow[-1]).result(60)["workers"]) == 2

    report, after = fleet.json(*follow), client.workers()
    assert [(it["name"], it["outcome"], it["build"]) for it in report["workers"]] == [
        (it.name, "restarted", it.build) for it in after
    ]
    assert all(it.pid == before[it.name].pid and it.build != before[it.name].build for it in after)
    assert not any(it.restarting for it in after)
    assert ([handle.result(1) for handle in handles], site.version()) == (["v1", "v1"], "v2")
    assert [event for event in fleet.events() if "begin" not in event] == ["start v1"] * 2 + ["end v1", "start v2"] * 2
    assert not (fleet.folder / "hooked").exists()
    history = client.run(report["id"]).history()
    assert [it["name"] for it in history if it["type"] == "ActivityTaskScheduled"] == ["restart_worker"] * 2
    assert [len(children_of(worker.pid)) for worker in workers] == [1, 1]


def test_bad_code_halts_the_roll_and_the_old_workers_go_on(fleet, client, site):
    fleet.workers(2, app="shop")
    site.deploy("v2", "raise KeyError('DATABASE_URL')")
    report = fleet.json("restart", "--all", status=1)
    failed, skipped = sorted(report["workers"], key=lambda it: it["outcome"])
    assert (failed["outcome"], skipped["outcome"], skipped["reason"]) == ("failed", "skipped", "the roll was halted")
    assert "KeyError: 'DATABASE_URL'" in failed["error"]
    assert client.run(report["id"]).status() == "failed"

    site.deploy("v2", "import ctypes; ctypes.string_at(0)")
    assert "Segmentation fault" in client.restart(workers=["w1"]).workers[0].error
    assert (site.version(), fleet.events("end")) == ("v1", [])
    assert not any(it.restarting for it in client.workers())


def test_code_that_imports_and_cannot_start_halts_the_roll_with_its_error(fleet, client, site):
    worker = site.worker()
    site.deploy("v2", "app.on_process_start(lambda: {}['pool'])")
    (reported,) = client.restart(all=True).workers
    assert (reported.outcome, "KeyError: 'pool'" in reported.error) == ("failed", True)
    worker.exits(1)


def test_code_that_is_broken_after_its_trial_is_reported_and_frees_the_name(fleet, client, site):
    worker = site.worker()
    site.deploy("v2", "assert IS_TRIAL, 'too late'")
    (reported,) = client.restart(all=True).workers
    assert (reported.outcome, "too late" in reported.error) == ("failed", True)
    worker.exits(2)
    assert client.workers() == []


HANG = """
if IS_TRIAL == (os.environ["HANGS"] == "early"):
    note(f"hang {os.getpid()}")
    if os.environ["HANGS"] == "for hours":
        import time
        time.monotonic = lambda real=time.monotonic: real() + 7200
    wait_at("never")
"""


def test_an_import_that_hangs_is_given_up_in_the_trial_after_it_or_at_a_term(fleet, client, site):
    """The two that hang after their trials have an hour for those, since a busy machine may be slow to start Python."""
    early = site.worker("--hook-timeout", 1, "--lease", 2, env={"HANGS": "early"})
    late = site.worker("--hook-timeout", "1h", "--lease", 2, env={"HANGS": "for hours"})
    stopped = site.worker("--hook-timeout", "1h", env={"HANGS": "late"})
    site.deploy("v2", HANG)
    id = client.restart(all=True, batch=3, wait=False).id
    fleet.sees(f"hang {stopped.pid}")
    stopped.term().exits()
    *failed, skipped = client.restart(id=id).workers
    assert [it.error.partition(";")[0] for it in failed] == [
        f"the app was not imported within {it}" for it in ("5s", "1h00m")
    ]
    assert skipped.outcome == "skipped"
    late.exits(1)
    assert list(fleet.states()) == ["w1"]
    wait_until(lambda: len(children_of(early.pid)) == 1)
    assert site.version() == "v1"


def test_the_timeout_hands_tasks_back_to_the_new_code_though_its_bytecode_looks_fresh(fleet, client, site):
    source = fleet.folder / "shop.py"
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    written = source.stat().st_mtime_ns
    site.worker("--cancel-timeout", 0.1)
    handle = client.enqueue("hold", key="a")
    fleet.sees("begin a")
    site.deploy("v2")
    os.utime(source, ns=(written, written))
    (reported,) = asyncio.run(AsyncClient(fleet.url).restart(1, timeout=0.1)).workers
    assert (reported.outcome, reported.tasks_handed_back) == ("restarted", 1)
    fleet.open("a")
    assert handle.result(30) == "v2"


def test_a_restart_outwaits_an_outage_and_keeps_its_flags(fleet, client, site, proxy):
    worker = site.worker("--url", proxy.url, "--reconnect-timeout", 0, "--build", "given")
    site.deploy("v2", GAP)
    id = client.restart(all=True, wait=False).id
    fleet.sees("gap")
    proxy.cut(refuse=True)
    fleet.open("gap")
    worker.says("still trying")
    proxy.refusing = False
    assert [(it.outcome, it.build) for it in client.restart(id=id).workers] == [("restarted", "given")]


@pytest.mark.parametrize(("flags", "version"), [((), "v2"), (("--label", "pool=other"), "v1")])
def test_a_worker_that_was_booting_restarts_once_it_has_joined_if_the_roll_was_for_it(fleet, site, flags, version):
    site.worker("elsewhere", "--label", "pool=other")
    site.deploy("v1", "note('booting'); wait_at('boot')")
    late = fleet.launch(app="shop")
    fleet.sees("booting")
    site.deploy("v2")
    fleet.starter("restart", "--all", *flags)
    fleet.open("boot")
    late.says("ready on", 2 if version == "v2" else 1)
    assert (site.version(), "so it restarts too" in late.log) == (version, version == "v2")


def test_code_that_is_broken_during_the_drain_leaves_the_old_serving_and_can_be_mended(fleet, client, site):
    worker = site.worker()
    handle = client.enqueue("hold", key="a")
    fleet.sees("begin a")
    site.deploy("v2")
    id = client.restart(all=True, timeout=600, wait=False).id
    worker.says("stopping (restart)")
    site.deploy("v3", "raise KeyError('half copied')")
    fleet.open("a")
    (reported,) = client.restart(id=id).workers
    assert (reported.outcome, "half copied" in reported.error) == ("failed", True)
    assert (handle.result(1), site.version(), client.workers()[0].restarting) == ("v1", "v1", False)
    site.deploy("v4")
    assert (client.restart(all=True).ok, site.version()) == (True, "v4")
    worker.term().exits()
    assert fleet.events("exit") == ["exit v4 signal"]


def test_what_a_failed_restart_cancelled_is_not_in_a_later_shutdowns_report(fleet, client, site):
    ticks_once = """
        @app.every(600)
        def tidy():
            try:
                note("tick")
                activity.sleep(600)
            finally:
                note("cancelled")
                wait_at("end")
    """
    site.deploy("v1", ticks_once)
    site.worker("--cancel-timeout", 600)
    fleet.sees("tick")
    id = client.restart(all=True, timeout=0.01, wait=False).id
    fleet.sees("cancelled")
    site.deploy("v2", "raise KeyError('half copied')")
    fleet.open("end")
    assert client.restart(id=id).workers[0].outcome == "failed"
    assert client.shutdown(1).workers[0].periodic_cancelled == 0


def test_code_that_cannot_start_leaves_the_schedules_alone(fleet, client, site):
    site.deploy("v1", "app.schedule(version, cron='@yearly')")
    site.worker()
    schedules = wait_until(client._service.inspect.schedules)
    site.deploy("v2", "app.on_process_start(lambda: {}['pool'])")
    assert "is removed" not in fleet.launch(app="shop").exits(1).log
    assert client._service.inspect.schedules() == schedules


def test_the_report_says_when_the_code_was_the_same(fleet, client, site):
    site.worker()
    assert client.restart(all=True).workers[0].reason == f"the app's files are unchanged, in {fleet.folder}"
    site.deploy("v2")
    assert client.restart(all=True).workers[0].reason is None
