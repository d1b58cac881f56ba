#!/usr/bin/env python3
"""Raise an Auto Scaling group until it has CLOCKOUT_WORKERS instances that are not draining.

    starter autoscale ... --scale 'scale.py GROUP'

It never lowers the group, which would choose its own instances to end. Each instance runs one worker, with
--host "$INSTANCE_ID" and the hook leave-auto-scaling-group, and so takes itself out when it has retired.

It needs `starter` and `aws` on PATH, CLOCKOUT_URL, a region, and the permissions DescribeAutoScalingGroups,
SetDesiredCapacity and SuspendProcesses.
"""

import json
import os
import subprocess
import sys


def autoscaling(*words):
    return subprocess.check_output(["aws", "autoscaling", *words, "--output=json"])


def draining_hosts():
    fleet = json.loads(subprocess.check_output(["starter", "workers", "--json"]))
    return {worker["host"] for worker in fleet if worker["state"] == "draining"}


def scale(name, wanted):
    # In this order, an instance that leaves meanwhile is not counted.
    draining = draining_hosts()
    found = json.loads(autoscaling("describe-auto-scaling-groups", "--auto-scaling-group-names", name))
    if not found["AutoScalingGroups"]:
        sys.exit(f"there is no Auto Scaling group named {name!r} in this region")
    (group,) = found["AutoScalingGroups"]
    this_group = f"--auto-scaling-group-name={name}"

    # When zones are uneven, the group would end an instance of its own choice.
    if not any(it["ProcessName"] == "AZRebalance" for it in group["SuspendedProcesses"]):
        autoscaling("suspend-processes", this_group, "--scaling-processes=AZRebalance")

    # Each of these is yet to lower the capacity by one.
    leaving = [it for it in group["Instances"] if it["InstanceId"] in draining and it["LifecycleState"] == "InService"]
    capacity = min(wanted + len(leaving), group["MaxSize"])
    if capacity > group["DesiredCapacity"]:
        autoscaling("set-desired-capacity", this_group, f"--desired-capacity={capacity}")
    if capacity < wanted + len(leaving):
        sys.exit(f"{name} is at its maximum size, {capacity}; {wanted} workers are wanted, and {len(leaving)} draining")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not os.environ.get("CLOCKOUT_WORKERS", "").isdecimal():
        sys.exit("usage: CLOCKOUT_WORKERS=N scale.py GROUP")
    if region := os.environ.get("AWS_REGION"):
        os.environ["AWS_DEFAULT_REGION"] = region  # Version 1 of the aws program reads only this.
    try:
        scale(sys.argv[1], int(os.environ["CLOCKOUT_WORKERS"]))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except OSError as error:
        sys.exit(str(error))
