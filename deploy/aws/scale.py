#!/usr/bin/env python3
"""Raise an Auto Scaling group by CLOCKOUT_CHANGE, up to CLOCKOUT_WORKERS in all.

    starter autoscale ... --scale 'scale.py GROUP'

It never lowers the group, which would choose its own instances to end. Each instance runs one worker, with the host
hook leave-auto-scaling-group, and so takes itself out when it has retired.

It needs `aws` on PATH, a region, and the permissions DescribeAutoScalingGroups, SetDesiredCapacity and
SuspendProcesses.
"""

import json
import os
import subprocess
import sys


def autoscaling(*words):
    return subprocess.check_output(["aws", "autoscaling", *words, "--output=json"])


def scale(name, total, change):
    found = json.loads(autoscaling("describe-auto-scaling-groups", "--auto-scaling-group-names", name))
    if not found["AutoScalingGroups"]:
        sys.exit(f"there is no Auto Scaling group named {name!r} in this region")
    (group,) = found["AutoScalingGroups"]
    this_group = f"--auto-scaling-group-name={name}"

    # When zones are uneven, the group would end an instance of its own choice.
    if not any(it["ProcessName"] == "AZRebalance" for it in group["SuspendedProcesses"]):
        autoscaling("suspend-processes", this_group, "--scaling-processes=AZRebalance")

    current, most = group["DesiredCapacity"], group["MaxSize"]
    wanted = min(current + change, total)
    if min(wanted, most) > current:
        autoscaling("set-desired-capacity", this_group, f"--desired-capacity={min(wanted, most)}")
    if wanted > most:
        sys.exit(f"{name} is at its maximum size, {most}, and {wanted} instances are wanted")


if __name__ == "__main__":
    total = os.environ.get("CLOCKOUT_WORKERS", "")
    change = os.environ.get("CLOCKOUT_CHANGE", total)
    if len(sys.argv) != 2 or not (total.isdecimal() and change.removeprefix("-").isdecimal()):
        sys.exit("usage: CLOCKOUT_WORKERS=N [CLOCKOUT_CHANGE=N] scale.py GROUP")
    if region := os.environ.get("AWS_REGION"):
        os.environ["AWS_DEFAULT_REGION"] = region  # Version 1 of the aws program reads only this.
    try:
        scale(sys.argv[1], int(total), int(change))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except OSError as error:
        sys.exit(str(error))
