"""The `worker` command's flags. The slow imports wait in `starting.py`, so `--help` and a bad flag answer at once."""

import gc
import re
from typing import Any

import click

from clockout import __version__
from clockout._cli.http import parse_address
from clockout._cli.shared import DURATION, URL_HELP, DurationType
from clockout._core.limits import MOST_SESSIONS
from clockout._core.text import quoted
from clockout_worker.notice.addresses import urls_for
from clockout_worker.rq import flags as rq_flags


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG]?)(?:I?B|I)?", text.upper())
    size = int(float(found[1]) * 1024 ** " KMG".index(found[2] or " ")) if found else 0
    if size < 2**20:
        raise click.BadParameter(f"{quoted(text)} is not a size of 1MB or more, such as 512MB or 2GB")
    return size


def _count(most: int) -> dict[str, Any]:
    return {"type": click.IntRange(1, most), "metavar": "N"}


def _duration(default: float | None = None, least: float = 0) -> dict[str, Any]:
    return {"type": DurationType(least=least), "default": default and f"{default}s", "show_default": bool(default)}


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.argument("task_lists", nargs=-1, metavar="[TASK_LIST]...")
@click.option("-a", "--app", metavar="MODULE[:ATTR]", help="The application, importable from the current folder.")
@click.option("-u", "--url", metavar="URL", help=URL_HELP)
@click.option("-n", "--name", help="Its name in the fleet.  [default: the hostname and a random suffix]")
@click.option("--host", help="The machine that it shares with other workers.  [default: the hostname]")
@click.option("--label", multiple=True, metavar="K=V", help="For `starter shutdown --label`. Repeatable.")
@click.option(
    "--build",
    metavar="ID",
    envvar="CLOCKOUT_BUILD",
    help="Names this code.  [default: CLOCKOUT_BUILD, or a digest of it]",
)
@click.option("--check", is_flag=True, help="Run nothing: say what open runs and waiting tasks this code would strand.")
@click.option("--processes", **_count(1024), default=1, help="Child processes that run tasks.  [default: 1]")
@click.option("--concurrency", **_count(4096), default=1, help="Tasks at once in each child.  [default: 1]")
@click.option(
    "--devices",
    metavar="ID,...",
    envvar="CLOCKOUT_DEVICES",
    multiple=True,
    help="GPUs, such as 0,1. Each gets one child of tasks.  [default: CLOCKOUT_DEVICES]",
)
@click.option(
    "--decider-list", multiple=True, metavar="LIST", help="Serve this decider list, not the app's. Repeatable."
)
@click.option("--no-decider", is_flag=True, help="Run no workflows.")
@click.option("--decider-only", is_flag=True, help="Run workflows, timers and schedules, and no tasks.")
@click.option("--shutdown-timeout", type=DURATION, help="Cancel tasks this long into a stop.  [default: never]")
@click.option("--term-timeout", type=DURATION, help="The same, counted from a TERM. The earlier deadline wins.")
@click.option(
    "--notice", **_duration(least=0.1), help="The platform kills it this long after a TERM. It stops in time for that."
)
@click.option(
    "--notice-from",
    metavar="aws|gcp|azure|URL",
    callback=lambda _, __, given: None if given is None else urls_for(given),
    help="Watch for a spot machine's notice, and then stop as for a TERM.",
)
@click.option(
    "--cancel-timeout", type=DURATION, help="Time for a cancelled task to clean up before it is killed.  [default: 5s]"
)
@click.option("--exit-hook", multiple=True, metavar="CMD", help="A shell command for every orderly exit. Repeatable.")
@click.option(
    "--host-hook", multiple=True, metavar="CMD", help="A shell command for when its host's last worker retires."
)
@click.option(
    "--hook-timeout", **_duration(least=0.01), help="The limit for each hook.  [default: 30s, and none for a start]"
)
@click.option("--lease", **_duration(15, least=0.5), help="Silence after which it counts as dead.")
@click.option("--reconnect-timeout", **_duration(60), help="How long a stopping worker waits for Redis.")
@click.option("-b", "--burst", is_flag=True, help="Exit when the lists are empty.")
@click.option("--max-idle-time", **_duration(least=0.01), help="Retire after this long without work.")
@click.option("--park", is_flag=True, help="After retirement, stay alive and not ready until TERM.")
@click.option("--reload", is_flag=True, help="For development: restart when the app's files change.")
@click.option(
    "--sessions-per-child",
    **_count(MOST_SESSIONS),
    help="How many sessions a child may hold. [default: 2 for each slot]",
)
@click.option("--max-tasks-per-child", **_count(10**12), help="Replace a child after this many tasks.")
@click.option(
    "--max-memory-per-child", metavar="SIZE", callback=_size, help="Replace a child that has grown past this."
)
@click.option("--http", metavar="[HOST:]PORT", callback=parse_address, help="Serve /healthz, /readyz and /metrics.")
@click.option(
    "-ds",
    "--dequeue-strategy",
    type=click.Choice(["default", "round_robin", "random"]),
    help="Which task list goes next.  [default: the earliest that you named; with none named, round_robin]",
)
@click.option("-q", "--quiet", is_flag=True, help="Drop the log line for each task that completes.")
@click.option("-v", "--verbose", is_flag=True, help="Log more.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="[default: text]")
@rq_flags.options
@click.version_option(__version__, message="clockout %(version)s")
def command(**flags: Any) -> int:
    """Run tasks and workflows until stopped by `starter shutdown`, TERM or Ctrl+C.

    With no TASK_LIST it serves every list that the app's activities use, in turns.
    A duration D is 90, 90s, 1.5m or 1h30m.
    """
    gc.disable()  # Imports make little garbage, and collecting would add a third to their time.
    from clockout_worker.starting import start

    gc.freeze()
    gc.enable()
    return start(flags)
