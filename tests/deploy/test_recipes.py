import os
import re
import shlex
import shutil
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from clockout_worker.cli import command
from tests.support.fleet import ROOT

DEPLOY = ROOT / "deploy"


def longest_stop(arguments):
    """Parse a recipe's flags as the worker would. Returns them, and the time that a TERM can take with one hook."""
    flags = command.make_context("worker", list(arguments)).params
    return flags, sum(flags[f"{name}_timeout"] for name in ("term", "cancel", "reconnect", "hook"))


def test_the_systemd_unit_verifies_and_outwaits_a_drain(tmp_path):
    unit = (DEPLOY / "systemd/clockout-worker@.service").read_text()
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)$", unit))
    program, *arguments = shlex.split(settings["ExecStart"])
    assert longest_stop(arguments)[1] < int(settings["TimeoutStopSec"])
    assert settings["Restart"] == "on-failure"
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    (copy := tmp_path / "clockout-worker@1.service").write_text(unit.replace(program, sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "clockout" in line]) == (0, [])


def test_the_deployment_fits_the_kubernetes_schema_and_parks():
    deployment = yaml.safe_load((DEPLOY / "kubernetes/deployment.yaml").read_text())
    kubernetes_validate.validate(deployment, "1.33", strict=True)
    pod = deployment["spec"]["template"]["spec"]
    flags, longest = longest_stop(pod["containers"][0]["args"])
    assert (flags["park"], flags["http"][1]) == (True, pod["containers"][0]["ports"][0]["containerPort"])
    assert longest < pod["terminationGracePeriodSeconds"]


def test_keda_watches_the_real_task_list(fake_url, make_fleet):
    fleet = make_fleet(fake_url)
    fleet.starter("enqueue", "anything", "--task-list", "default")
    (trigger,) = yaml.safe_load((DEPLOY / "kubernetes/keda.yaml").read_text())["spec"]["triggers"]
    assert fleet.store.call("LLEN", trigger["metadata"]["listName"]) == 1


def test_compose_keeps_retired_workers_down_and_redis_private():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    worker = services["worker"]
    assert longest_stop(worker["command"][1:])[1] < int(worker["stop_grace_period"].removesuffix("s"))
    assert (worker["restart"], "ports" in services["redis"]) == ("on-failure", False)


@pytest.mark.parametrize(
    ("instance", "aws_says", "status", "detail"),
    [
        ("i-0abc", "", "ok", ""),
        ("i-0abc", "(ValidationError): Currently, desiredSize equals minSize (2).", "failed", "at its minimum size"),
        ("i-0abc", "AccessDenied", "failed", "i-0abc was not terminated: AccessDenied"),
        ("", "", "failed", "give this instance's id"),
    ],
)
def test_the_auto_scaling_hook_against_a_stand_in_aws(fleet, client, instance, aws_says, status, detail):
    stand_in = fleet.folder / "aws"
    stand_in.write_text('#!/bin/sh\necho "$@" > called\n[ -z "$SAYS" ] || { echo "$SAYS" >&2; exit 254; }\n')
    stand_in.chmod(0o755)
    env = {"PATH": f"{fleet.folder}:{os.environ['PATH']}", "INSTANCE_ID": instance, "SAYS": aws_says}
    hook = f'{shlex.quote(str(DEPLOY / "aws/leave-auto-scaling-group"))} "$INSTANCE_ID"'
    fleet.worker("--host", "box", "--host-hook", hook, env=env)
    (reported,) = client.shutdown(count=1).workers[0].hooks
    assert (reported.status, detail in reported.detail) == (status, True)
    expected = "autoscaling terminate-instance-in-auto-scaling-group --instance-id i-0abc"
    expected += " --should-decrement-desired-capacity\n"
    assert [path.read_text() for path in fleet.folder.glob("called")] == [expected] * bool(instance)
