"""The `--scale` recipes that need no platform. `make recipes` runs the others."""

import runpy

import pytest

from tests.deploy.scaling import DEPLOY, drain, occupy, put_on_path, scale, serving
from tests.support.servers import free_port, wait_until

# A file in containers/ is a container, and holds its worker's port. It is empty once the container has been stopped.
STAND_IN_DOCKER = """
case "$1 $2" in
  "compose ps") ls containers ;;
  "compose rm") find containers -type f -empty -delete ;;
  "compose up") echo "$@" >> ups ;;
  exec*) exec "$3" "$4" "$(echo "$5" | sed "s/8080/$(cat "containers/$2")/")" ;;
  stop*) : > "containers/$2" ;;
  *) exit 64 ;;
esac
"""


def test_one_machine_starts_no_more_than_the_change_or_the_total(fleet, machine):
    def count_after(total, change, status=0):
        scale(fleet, total, change, "machine/scale.py", machine, "worker", "--app", "tests.support.app", status=status)
        return len(list(machine.glob("*.worker")))

    assert [count_after(3, 1), count_after(1, 1, status=1), count_after(0, -1)] == [1, 1, 1]
    serving(fleet, 1)
    fleet.client.shutdown(count=1)
    wait_until(lambda: count_after(0, -1) == 0)


def test_one_machine_reports_a_worker_that_cannot_start(fleet, machine):
    assert "a new worker exited with 127" in scale(fleet, 1, 1, "machine/scale.py", machine, "./missing", status=1)


def test_compose_removes_only_parked_containers_and_grows_past_a_draining_one(fleet):
    (fleet.folder / "docker.sh").write_text(STAND_IN_DOCKER)
    put_on_path(fleet, docker="sh docker.sh")
    (containers := fleet.folder / "containers").mkdir()
    for name in ("draining", "parked"):
        (containers / name).write_text(port := str(free_port()))
        worker = fleet.worker("--park", "--http", port, name=name)
        if name == "draining":
            drain(fleet, occupy(fleet, "a"))
    fleet.client.shutdown(count=1)
    worker.says("parked until TERM")

    scale(fleet, 0, -2, "compose/scale.sh", "worker")
    assert ([path.name for path in containers.iterdir()], (fleet.folder / "ups").exists()) == (["draining"], False)
    scale(fleet, 4, 2, "compose/scale.sh", "worker")
    assert (fleet.folder / "ups").read_text() == "compose up --detach --no-deps --no-recreate --scale worker=3 worker\n"


@pytest.mark.parametrize(
    ("phase", "init_waits_for", "waits_for", "state"),
    [
        ("Pending", None, "ContainerCreating", "creating"),
        ("Pending", None, "ImagePullBackOff", "stalled"),
        ("Pending", "CrashLoopBackOff", "PodInitializing", "stalled"),
        ("Running", None, "CrashLoopBackOff", "stalled"),
        ("Running", None, None, "starting"),
    ],
)
def test_kubernetes_tells_a_pod_that_cannot_start_from_one_that_is_about_to(phase, init_waits_for, waits_for, state):
    def statuses(reason):
        return [{"state": {"waiting": {"reason": reason}} if reason else {"running": {}}, "started": False}]

    status = {
        "phase": phase,
        "initContainerStatuses": statuses(init_waits_for),
        "containerStatuses": statuses(waits_for),
    }
    pod = {"spec": {"nodeName": "node", "containers": [{}]}, "status": status}
    assert runpy.run_path(DEPLOY / "kubernetes/scale.py")["state_of"](pod) == state


@pytest.mark.parametrize("script", ["compose/scale.sh", "kubernetes/scale.py", "aws/scale.py", "machine/scale.py"])
def test_a_count_that_is_no_number_is_refused(fleet, script):
    put_on_path(fleet, docker="false", kubectl="false", aws="false")
    arguments = ["folder", "false"] if script.startswith("machine") else ["name"]
    assert scale(fleet, 2, "1+1", script, *arguments, status=1).startswith("usage: CLOCKOUT_WORKERS=N")
