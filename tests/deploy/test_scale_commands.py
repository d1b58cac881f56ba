"""The `--scale` recipes that need no platform. `make recipes` runs the others."""

import pytest

from tests.deploy.scaling import drain, finish, occupy, put_on_path, scale, serving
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


def test_one_machine_grows_past_a_draining_worker_and_a_repeat_adds_none(fleet, machine):
    def scale_to(count):
        scale(fleet, count, "machine/scale.py", machine, "worker", "--app", "tests.support.app")
        return {path.stem for path in machine.glob("*.worker")}

    first = scale_to(1)
    drain(fleet, busy := occupy(fleet, "a"))
    both = scale_to(1)
    assert (first, both - serving(fleet, 1), scale_to(1)) == ({busy}, {busy}, both)
    finish(fleet, "a")
    wait_until(lambda: scale_to(0) == both - first)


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

    scale(fleet, 0, "compose/scale.sh", "worker")
    assert ([path.name for path in containers.iterdir()], (fleet.folder / "ups").exists()) == (["draining"], False)
    scale(fleet, 2, "compose/scale.sh", "worker")
    assert (fleet.folder / "ups").read_text() == "compose up --detach --no-deps --no-recreate --scale worker=3 worker\n"


@pytest.mark.parametrize("script", ["compose/scale.sh", "kubernetes/scale.py", "aws/scale.py", "machine/scale.py"])
def test_a_count_that_is_no_number_is_refused(fleet, script):
    put_on_path(fleet, docker="false", kubectl="false", aws="false")
    arguments = ["folder", "false"] if script.startswith("machine") else ["name"]
    assert scale(fleet, "-2", script, *arguments, status=1).startswith("usage: CLOCKOUT_WORKERS=N")
