"""The `worker` command's flags."""

import dataclasses
import gc
import logging
import os
import re
import secrets
import socket
import sys
from pathlib import Path
from typing import Any

import click

from clockout import InvalidInput, __version__
from clockout._cli.address import parse_address
from clockout._cli.shared import DURATION, URL_HELP, DurationType, parse_labels
from clockout._core.limits import check_list, check_name, max_payload
from clockout._core.text import quoted
from clockout._define.app import registry_of
from clockout._define.registry import Registry
from clockout._store.fleet.membership import Identity
from clockout._store.keys import BUILT_IN_LISTS
from clockout_worker import boot_timeout, integrations, leaving, loading, source
from clockout_worker.logs.records import name_the_worker
from clockout_worker.logs.set_up import Logs
from clockout_worker.process import output
from clockout_worker.process.log_queue import LOG_QUEUE
from clockout_worker.restart import launch, reloading, trial
from clockout_worker.restart.arrival import Arrival, time_to_import
from clockout_worker.rq import config as rq_config
from clockout_worker.rq import flags as rq_flags
from clockout_worker.rq import frameworks
from clockout_worker.rq import sentry as rq_sentry
from clockout_worker.settings import Settings
from clockout_worker.supervisor.supervisor import Supervisor

_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")
_CONTAINER_VARIABLES = ("KUBERNETES_SERVICE_HOST", "container", "ECS_CONTAINER_METADATA_URI_V4")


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
    "--decider-list", multiple=True, metavar="LIST", help="Serve this decider list, not the app's. Repeatable."
)
@click.option("--no-decider", is_flag=True, help="Run no workflows.")
@click.option("--decider-only", is_flag=True, help="Run workflows, timers and schedules, and no tasks.")
@click.option("--shutdown-timeout", type=DURATION, help="Cancel tasks this long into a stop.  [default: never]")
@click.option("--term-timeout", type=DURATION, help="The same, counted from a TERM. The earlier deadline wins.")
@click.option("--cancel-timeout", **_duration(5), help="Time for a cancelled task to clean up before it is killed.")
@click.option("--exit-hook", multiple=True, metavar="CMD", help="A shell command for every orderly exit. Repeatable.")
@click.option(
    "--host-hook", multiple=True, metavar="CMD", help="A shell command for when its host's last worker retires."
)
@click.option("--hook-timeout", **_duration(30, least=0.01), help="The limit for each hook.")
@click.option("--lease", **_duration(15, least=0.5), help="Silence after which it counts as dead.")
@click.option("--reconnect-timeout", **_duration(60), help="How long a stopping worker waits for Redis.")
@click.option("-b", "--burst", is_flag=True, help="Exit when the lists are empty.")
@click.option("--max-idle-time", **_duration(least=0.01), help="Retire after this long without work.")
@click.option("--park", is_flag=True, help="After retirement, stay alive and not ready until TERM.")
@click.option("--reload", is_flag=True, help="For development: restart when the app's files change.")
@click.option("--max-tasks-per-child", **_count(10**12), help="Replace a child after this many tasks.")
@click.option(
    "--max-memory-per-child", metavar="SIZE", callback=_size, help="Replace a child that has grown past this."
)
@click.option("--http", metavar="[HOST:]PORT", callback=parse_address, help="Serve /healthz, /readyz and /metrics.")
@click.option(
    "-ds",
    "--dequeue-strategy",
    type=click.Choice(["default", "round_robin", "random"]),
    default="default",
    help="How task lists take turns. By default, earlier lists win.",
)
@click.option("-q", "--quiet", is_flag=True, help="Drop the log line for each task that completes.")
@click.option("-v", "--verbose", is_flag=True, help="Log more.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="[default: text]")
@rq_flags.options
@click.version_option(__version__, message="clockout %(version)s")
def command(**flags: Any) -> int:
    """Run tasks and workflows until stopped by `starter shutdown`, TERM or Ctrl+C.

    With no TASK_LIST it serves every list that the app's activities use. A duration D is 90, 90s, 1.5m or 1h30m.
    """
    output.relay_streams()
    leaving.flush_at_exit()
    level = "DEBUG" if flags["verbose"] else flags["logging_level"]
    logs = Logs(
        as_json=flags["log_format"] == "json", level=getattr(logging, level) if level else None, quiet=flags["quiet"]
    )
    started, limit = launch.current(), time_to_import(flags["hook_timeout"])
    name_the_worker(started.handover.name if started.handover else "")

    def load() -> Settings:
        settings = _settings(rq_flags.with_environment(flags))
        name_the_worker(settings.identity.name)
        integrations.discover()
        logs.apply_flags()
        return settings

    if flags["check"]:
        from clockout_worker import check

        return check.run(load())
    if started.handover and started.is_trial:
        return trial.undergo(started.handover, limit, lambda: Supervisor(load()).rehearse())
    if started.handover and started.signals:
        arrival = Arrival(started.handover, started.signals, flags["lease"])
        supervisor = arrival.load(lambda: Supervisor(load(), arrival), limit, reloads=flags["reload"])
    else:
        with boot_timeout.enforced():
            supervisor = Supervisor(load())
    settings = supervisor.settings
    LOG_QUEUE.start(logs.handler)
    if settings.http:
        from clockout_worker.supervisor import http

        started.listener = http.serve(supervisor, *settings.http, started.listener)
    if flags["pid"] and not started.handover:
        try:
            Path(flags["pid"]).expanduser().write_text(str(os.getpid()))
        except OSError as error:
            raise InvalidInput(f"cannot write --pid {flags['pid']}: {error.strerror}") from None
    gc.freeze()  # A child's collections then leave the pages that it shares with the supervisor untouched.
    try:
        return supervisor.run()
    finally:
        leaving.flush_logs()


def _settings(flags: dict[str, Any]) -> Settings:
    max_payload()
    if flags["reload"]:
        reloading.check_installed()
    sys.path[:0] = [*(os.path.abspath(part) for path in flags["path"] for part in path.split(":")), os.getcwd()]
    loading.set_up_django()
    config = rq_config.read(flags["config"])
    rq_sentry.start(flags, config)
    framework = frameworks.find() if flags["rq_jobs"] else frameworks.Framework()
    app, app_spec = loading.find_app(flags["app"])
    if not (app_spec or flags["rq_jobs"] or flags["decider_only"]):
        raise click.UsageError("say what to run: --app MODULE for a Clockout app, or --rq-jobs for plain RQ jobs.")
    registry = registry_of(app)
    if (flags["host_hook"] or registry.on_host_exit) and not flags["host"] and _in_container():
        raise InvalidInput(
            "a host hook needs --host in a container, where the hostname names the container and not the machine"
        )
    source_roots = source.roots(registry, loading.module_of(app_spec))
    named_lists = flags["task_lists"] or config.get("QUEUES")
    task_lists = named_lists or [
        *framework.default_lists,
        *(it.options.task_list for it in registry.activities.values()),
    ]
    identity = _identity(flags, config, registry, task_lists or ["default"], source.digest(source_roots))
    url = rq_flags.choose_url(flags, config, framework, identity.task_lists)
    as_given = (
        *("shutdown_timeout", "term_timeout", "cancel_timeout", "hook_timeout", "reconnect_timeout", "max_idle_time"),
        *("burst", "park", "reload", "http", "max_tasks_per_child", "max_memory_per_child", "dequeue_strategy"),
    )
    return Settings(
        registry=registry,
        app_name=app_spec.removesuffix(":app").removesuffix(".py"),
        url=url,
        identity=identity,
        has_named_lists=bool(named_lists),
        source_roots=source_roots,
        runs_periodic=bool(registry.periodic) and not flags["decider_only"],
        exit_hooks=flags["exit_hook"],
        host_hooks=flags["host_hook"],
        rq=rq_flags.settings(flags, framework, identity.task_lists, url),
        **{name: flags[name] for name in as_given},
    )


def _identity(
    flags: dict[str, Any], config: dict[str, Any], registry: Registry, task_lists: list[str], source_digest: str
) -> Identity:
    decider_only = flags["decider_only"]
    if flags["no_decider"] and (decider_only or flags["decider_list"]):
        raise click.UsageError("--no-decider cannot go with --decider-only or --decider-list.")
    if decider_only and flags["task_lists"]:
        raise click.UsageError("--decider-only runs no tasks, so it takes no task list.")
    for built_in in set(BUILT_IN_LISTS) & set(flags["decider_list"]):
        raise click.UsageError(f"every worker serves the decider list {built_in} already; leave it out.")
    decider_lists = flags["decider_list"] or [it.options.decider_list for it in registry.workflows.values()]
    name = flags["name"] or config.get("NAME") or f"{socket.gethostname()[:100]}-{secrets.token_hex(2)}"
    if ":" in check_name("the worker's name", name):
        raise InvalidInput(f"a worker's name cannot hold a colon, which RQ's keys would misread: {quoted(name)}")
    identity = Identity(
        name=name,
        lease=flags["lease"],
        host=check_name("the host", flags["host"] or socket.gethostname()),
        pid=os.getpid(),
        task_lists=[] if decider_only else [check_list("a task list", it) for it in dict.fromkeys(task_lists)],
        decider_lists=[]
        if flags["no_decider"]
        else [check_list("a decider list", it) for it in dict.fromkeys(decider_lists)],
        labels=parse_labels(flags["label"]),
        processes=0 if decider_only else flags["processes"],
        concurrency=flags["concurrency"],
        rq_jobs=flags["rq_jobs"],
        build=check_name("the build", source_digest if flags["build"] is None else flags["build"]),
        source=source_digest,
    )
    if before := launch.current().handover:
        return dataclasses.replace(identity, name=before.name, host=before.host, incarnation=before.incarnation)
    return identity


def _in_container() -> bool:
    return any(map(os.path.exists, _CONTAINER_MARKS)) or any(map(os.environ.get, _CONTAINER_VARIABLES))
