import pytest

from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

OFF = ("--host", "box", "--host-hook", "echo $CLOCKOUT_WORKER >> off")


def powered_off_by(fleet):
    off = fleet.folder / "off"
    return off.read_text().split() if off.exists() else []


def host_hooks(report):
    return [hook.status for worker in report.workers for hook in worker.hooks if "off" in hook.name]


def test_only_the_last_worker_on_a_host_runs_its_host_hook(fleet, client):
    source = """
        from tests.support.app import app
        from tests.support.ledger import note

        app.on_host_exit(lambda report: note(report.worker))
    """
    fleet.workers(2, *OFF, app=fleet.write("hosted", source))
    assert (host_hooks(client.shutdown(workers=["w1"])), powered_off_by(fleet), fleet.events()) == (["skipped"], [], [])
    assert (host_hooks(client.shutdown(count=1)), powered_off_by(fleet), fleet.events()) == (["ok"], ["w2"], ["w2"])


def test_workers_that_retire_together_elect_one_after_all_their_exit_hooks(fleet, client):
    barrier = (
        'touch at-$CLOCKOUT_WORKER; until [ -e at-w1 -a -e at-w2 -a -e at-w3 ]; do sleep 0.001; done; test ! -e "of"f'
    )
    fleet.workers(3, *OFF, "--exit-hook", barrier)
    report = client.shutdown(all=True)
    assert (sorted(host_hooks(report)), len(powered_off_by(fleet)), report.ok) == (
        ["ok", "skipped", "skipped"],
        1,
        True,
    )


def test_a_signal_is_no_retirement(fleet):
    fleet.worker(*OFF).term().exits()
    assert powered_off_by(fleet) == []


def test_a_sibling_that_was_lost_vetoes_it(fleet, client, server):
    lost, _ = fleet.workers(2, *OFF, "--lease", 2)
    lost.kill()
    wait_until(lambda: server.raw.zcard("rq:clockout:leases") == 1)
    (hook,) = client.shutdown(count=1).workers[0].hooks
    assert (hook.status, powered_off_by(fleet)) == ("skipped", [])
    assert "w1 was lost" in hook.detail


def test_a_hook_that_takes_the_machine_down_stays_at_started(fleet):
    fleet.worker("--lease", 2, "--host", "box", "--host-hook", "kill -9 $PPID")
    (worker,) = fleet.json("shutdown", "--count", 1)["workers"]
    assert (worker["outcome"], worker["hooks"][0]["status"]) == ("drained", "started")


def test_in_a_container_a_host_hook_needs_a_host(fleet):
    worker = fleet.launch("--host-hook", "true", env={"KUBERNETES_SERVICE_HOST": "set"}).exits(2)
    assert "needs --host in a container" in worker.log
