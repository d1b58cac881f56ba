"""`--devices`: which GPUs the worker has, and keeping them from every process but their own children of tasks.

The supervisor hides all devices before it imports the app, so whatever it forks sees none. A device's child is a new
Python that is started with the variable set, and imports the app for itself.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click
from click.core import ParameterSource

from clockout._core.errors import InvalidInput
from clockout._core.text import counted, quoted
from clockout_worker.loading import AppFailed

# To CUDA, an empty value means no device. Without the variable, a process sees them all.
VISIBLE = "CUDA_VISIBLE_DEVICES"

_NAME = re.compile(r"\d{1,4}|(GPU|MIG)-[\w/-]{1,96}", re.ASCII)


def set_aside(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Hide the devices from this process. Returns the flags, with the devices' real names and a process for each."""
    if not flags["devices"]:
        return dict(flags)
    source_of = click.get_current_context().get_parameter_source
    is_variable = source_of("devices") is ParameterSource.ENVIRONMENT
    what = "CLOCKOUT_DEVICES" if is_variable else "--devices"
    if flags["decider_only"]:
        raise click.UsageError(f"--decider-only runs no tasks, so {what} would do nothing.")
    if numbers := [name for name in flags["task_lists"] if _NAME.fullmatch(name)] if not is_variable else []:
        raise click.UsageError(
            f"{numbers[0]} would be taken for a task list. Join devices with commas, as in --devices 0,1; "
            "or if that list is meant, give the devices in CLOCKOUT_DEVICES."
        )
    try:
        # Click splits a variable at its spaces.
        devices = choose((" " if is_variable else ",").join(flags["devices"]), os.environ.get(VISIBLE))
    except InvalidInput as error:
        raise InvalidInput(f"{what}: {error}") from None
    if source_of("processes") is not ParameterSource.DEFAULT and flags["processes"] != len(devices):
        raise click.UsageError(
            f"{what} starts one child for each device, {len(devices)} in all, so it cannot go with --processes "
            f"{flags['processes']}. Leave that out; --concurrency sets how many tasks share a device."
        )
    os.environ[VISIBLE] = ""
    return {**flags, "devices": devices, "processes": len(devices)}


def choose(text: str, granted: str | None) -> list[str]:
    """The value of the variable for each child. `granted` is the value that the worker was started with."""
    names = [_checked(name) for name in _split(text)]
    devices = names if granted is None else _among(names, granted)
    for first, second in itertools.combinations(devices, 2):
        if _is_same(first, second):
            raise InvalidInput(
                f"device {first} is named twice, but a device has only one child. "
                "Use --concurrency to run more tasks on it"
            )
    return devices


def _split(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _checked(name: str) -> str:
    """CUDA takes a name that it does not know for no device, and many programs would then quietly use the CPU."""
    if not _NAME.fullmatch(name):
        raise InvalidInput(
            f"{quoted(name)} is not a device. Give numbers, such as 0,1, "
            "or the GPU-... and MIG-... names that `nvidia-smi -L` lists"
        )
    return str(int(name)) if name.isdecimal() else name


def _is_same(first: str, second: str) -> bool:
    """A UUID may be cut short."""
    short, long = sorted((first.lower(), second.lower()), key=len)
    return short == long or (not short.isdecimal() and long.startswith(short))


def _among(names: Sequence[str], granted: str) -> list[str]:
    """A platform's other devices may be another job's. Its own are named as it names them, or counted from 0."""
    ours = [_checked(it) for it in itertools.takewhile(_NAME.fullmatch, _split(granted))]  # CUDA stops there too.
    by_name = [next((it for it in ours if _is_same(it, name)), "") for name in names]
    by_place = [ours[int(name)] if name.isdecimal() and int(name) < len(ours) else "" for name in names]
    has = f"{VISIBLE} is {quoted(granted)}"
    if all(by_name) and all(by_place) and set(by_name) != set(by_place):
        raise InvalidInput(
            f"{has}, so {','.join(names)} could be a name, or a place in that list, which has {','.join(by_place)} "
            f"there. Set {VISIBLE} to just this worker's devices, and name them all"
        )
    if not (all(by_name) or all(by_place)):
        advice = "Name those, or count them from 0" if ours else "Ask the platform for some, or unset that variable"
        gives = f"{counted(len(ours), 'device')}, and not {','.join(names)}" if ours else "no device"
        raise InvalidInput(f"{has}, which gives this worker {gives}. {advice}")
    return by_name if all(by_name) else by_place


@contextlib.contextmanager
def around_import(devices: Sequence[str]) -> Iterator[None]:
    """Refuse an app that chooses a device for itself, and explain why one that needs a device has found none."""
    before = os.environ.get(VISIBLE)
    try:
        yield
    except AppFailed as error:
        if not devices or before:
            raise
        raise InvalidInput(
            f"{error}. Under --devices the supervisor imports the app too, and sees no device. "
            "If the import needs one, move that work to @app.on_process_start"
        ) from None
    if devices and os.environ.get(VISIBLE) != before:
        raise InvalidInput(
            f"the app's import changes {VISIBLE}, which --devices sets for each child. "
            "Remove that from the app, or from the settings that it loads"
        )
