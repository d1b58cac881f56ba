import shlex

from tests.deploy.scaling import BRISKLY, DEPLOY, finish, grow_and_shrink


def test_the_autoscaler_takes_one_machine_up_from_zero_and_back(fleet, machine):
    command = shlex.join([str(DEPLOY / "machine/scale.py"), str(machine), "worker", "--app", "tests.support.app"])
    autoscaler = fleet.background("autoscale", *BRISKLY, "--scale", command)
    grow_and_shrink(fleet)
    finish(fleet, "a")
    assert "failed" not in autoscaler.says("shrink to 0").term().exits().log
    assert (fleet.states(), (machine / "log").read_text().count("ready on")) == ({}, 3)
