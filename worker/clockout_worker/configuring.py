"""From the command's flags to its `Settings`. This is where the app is imported."""

import dataclasses
import logging
import os
import secrets
import socket
import sys
from typing import Any

import click

from clockout import InvalidInput
from clockout._app.app import Registry, registry_of
from clockout._app.sender import Sender
from clockout._cli.shared import parse_labels
from clockout._core.limits import MOST_SESSIONS, check_list, check_name
from clockout._core.text import quoted
from clockout._execute import helper_threads
from clockout._fleet.membership import Identity
from clockout._redis import url as urls
from clockout._redis.cluster import Nodes
from clockout._redis.keys import Keys
from clockout._values.allowance import max_payload
from clockout_worker import devices, flag_conflicts, integrations, loading, source
from clockout_worker.child import process_state
from clockout_worker.logs import shared_files
from clockout_worker.logs.records import name_the_worker
from clockout_worker.logs.set_up import Logs
from clockout_worker.process import idle_loops, open_files, randomness
from clockout_worker.restart import launch, reloading
from clockout_worker.rq import config as rq_config
from clockout_worker.rq import flags as rq_flags
from clockout_worker.rq import frameworks
from clockout_worker.rq import sentry as rq_sentry
from clockout_worker.settings import Settings

log = logging.getLogger("clockout.worker")

_CANCEL_TIMEOUT = 5.0
_HOOK_TIMEOUT = 30.0
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")
_CONTAINER_VARIABLES = ("KUBERNETES_SERVICE_HOST", "container", "ECS_CONTAINER_METADATA_URI_V4")


def set_up_logs(flags: dict[str, Any], *, is_first_import: bool) -> Logs:
    shared_files.share(may_truncate=is_first_import)
    level = "DEBUG" if flags["verbose"] else flags["logging_level"]
    as_json = flags["log_format"] == "json"
    return Logs(as_json=as_json, level=getattr(logging, level) if level else None, quiet=flags["quiet"])


def load(flags: dict[str, Any], logs: Logs) -> Settings:
    process_state.watch()
    helper_threads.watch()
    with randomness.noting_generators(), open_files.noting(), devices.around_import(flags["devices"]):
        settings = _settings_from(rq_flags.with_environment(flags))
    idle_loops.note()
    name_the_worker(settings.identity.name)
    integrations.discover()
    logs.apply_flags()
    return settings


def _settings_from(flags: dict[str, Any]) -> Settings:
    max_payload()
    flag_conflicts.refuse(flags)
    if flags["reload"]:
        reloading.check_installed()
    sys.path[:0] = [*(os.path.abspath(part) for path in flags["path"] for part in path.split(":")), os.getcwd()]
    loading.set_up_django()
    config = rq_config.read(flags["config"])
    rq_sentry.start(flags, config)
    framework = frameworks.find() if flags["rq_jobs"] else frameworks.Framework()
    given_url = Sender.usual_url = rq_config.given_url(flags, config)
    app, app_spec, django_queues = loading.find_app(flags["app"], given_url, rq_jobs=flags["rq_jobs"])
    if not (app_spec or flags["rq_jobs"] or flags["decider_only"]):
        raise click.UsageError(
            "say what to run: --app MODULE for a Clockout app, --rq-jobs for plain RQ jobs, "
            "or DJANGO_SETTINGS_MODULE for a project whose TASKS use clockout.django.Backend."
        )
    registry = registry_of(app)
    if (flags["host_hook"] or registry.on_host_exit) and not flags["host"] and _in_container():
        raise InvalidInput(
            "a host hook needs --host in a container, where the hostname names the container and not the machine"
        )
    source_roots = source.roots(registry, loading.module_of(app_spec))
    named_lists = flags["task_lists"] or config.get("QUEUES")
    task_lists = named_lists or [
        *django_queues,
        *framework.default_lists,
        *(it.options.task_list for it in registry.activities.values() if not it.is_hook),
    ]
    identity = _identity(flags, config, registry, task_lists or ["default"], source.digest(source_roots))
    url = Sender.usual_url = given_url or rq_config.default_url(flags, framework, identity.task_lists)
    framework.warn_of_queues_elsewhere(identity.task_lists, url)
    if django_queues and not given_url and urls.place_of(url) != urls.place_of(usual := urls.resolve(None)):
        log.warning("Django's TASKS go to %s, but this worker uses %s", urls.shown(usual), urls.shown(url))
    as_given = (
        *("shutdown_timeout", "term_timeout", "notice", "notice_from", "reconnect_timeout", "max_idle_time"),
        *("burst", "park", "reload", "http", "max_tasks_per_child", "max_memory_per_child"),
    )
    return Settings(
        registry=registry,
        app_name=app_spec.removesuffix(":app").removesuffix(".py"),
        url=url,
        nodes=Nodes(Keys(None).prefix),
        identity=identity,
        dequeue_strategy=flags["dequeue_strategy"] or ("default" if named_lists or django_queues else "round_robin"),
        sessions_per_child=flags["sessions_per_child"] or min(2 * identity.concurrency, MOST_SESSIONS),
        cancel_timeout=_CANCEL_TIMEOUT if flags["cancel_timeout"] is None else flags["cancel_timeout"],
        chose_cancel_timeout=flags["cancel_timeout"] is not None,
        hook_timeout=flags["hook_timeout"] or _HOOK_TIMEOUT,
        start_timeout=flags["hook_timeout"],
        source_roots=source_roots,
        runs_periodic=bool(registry.periodic) and not flags["decider_only"],
        exit_hooks=flags["exit_hook"],
        host_hooks=flags["host_hook"],
        rq=rq_config.settings(flags, framework, identity.task_lists, url),
        **{name: flags[name] for name in as_given},
    )


def _identity(
    flags: dict[str, Any], config: dict[str, Any], registry: Registry, task_lists: list[str], source_digest: str
) -> Identity:
    decider_only = flags["decider_only"]
    decider_lists = flags["decider_list"] or [it.options.decider_list for it in registry.workflows.values()]
    if flags["no_decider"]:
        decider_lists = []
    name = flags["name"] or config.get("NAME") or f"{socket.gethostname()[:100]}-{secrets.token_hex(2)}"
    if ":" in check_name("the worker's name", name):
        raise InvalidInput(f"a worker's name cannot hold a colon, which RQ's keys would misread: {quoted(name)}")
    identity = Identity(
        name=name,
        lease=flags["lease"],
        host=check_name("the host", flags["host"] or socket.gethostname()),
        pid=os.getpid(),
        task_lists=[] if decider_only else [check_list("a task list", it) for it in dict.fromkeys(task_lists)],
        decider_lists=[check_list("a decider list", it) for it in dict.fromkeys(decider_lists)],
        labels=parse_labels(flags["label"]),
        processes=0 if decider_only else flags["processes"],
        concurrency=flags["concurrency"],
        devices=flags["devices"],
        rq_jobs=flags["rq_jobs"],
        build=check_name("the build", source_digest if flags["build"] is None else flags["build"]),
        source=source_digest,
    )
    if before := launch.current().handover:
        return dataclasses.replace(identity, name=before.name, host=before.host, incarnation=before.incarnation)
    return identity


def _in_container() -> bool:
    return any(map(os.path.exists, _CONTAINER_MARKS)) or any(map(os.environ.get, _CONTAINER_VARIABLES))
