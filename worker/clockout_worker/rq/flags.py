"""The flags and the environment of `rq worker`: each works here, or is refused with what to use instead."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from clockout._core.errors import InvalidInput

F = TypeVar("F", bound=Callable[..., Any])

_REFUSED = {
    ("--max-jobs",): "Use --max-tasks-per-child, which replaces the process without stopping the worker",
    ("--worker-class", "-w"): "Use --concurrency and --processes, or --max-tasks-per-child 1 for a process per job",
    ("--worker-ttl",): "Use --lease",
    ("--job-monitoring-interval",): "Use --lease",
    ("--maintenance-interval",): "Upkeep is continuous, so leave it out",
    ("--date-format",): "Use --log-format text or json, or DICT_CONFIG in a --config module",
    ("--queue-class",): "Jobs are taken by Clockout's own script, so leave it out",
    ("--connection-class",): "Describe the connection in --url",
    ("--death-penalty-class",): "Timeouts are enforced by the supervisor, so leave it out",
    ("--num-workers",): "Use --processes",
}
# With each one's flag, and the values that ask for nothing but RQ's default.
_REFUSED_VARIABLES = {
    "RQ_WORKER_CLASS": ("--worker-class", ("rq.Worker", "rq.worker.Worker")),
    "RQ_QUEUE_CLASS": ("--queue-class", ("rq.Queue", "rq.queue.Queue")),
    "RQ_CONNECTION_CLASS": ("--connection-class", ("redis.Redis", "redis.StrictRedis", "redis.client.Redis")),
}
_FROM_ENVIRONMENT = ("config", "job_class", "sentry_dsn", "sentry_ca_certs", "sentry_debug")
_LEVELS = click.Choice(["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"], case_sensitive=False)


def _refuse(_: click.Context, option: click.Parameter, value: object) -> None:
    if value is not None:
        raise InvalidInput(f"RQ's {option.opts[0]} does not apply here. {_REFUSED[tuple(option.opts)]}.")


def options(command: F) -> F:
    added = [
        click.option(
            "--rq-jobs", is_flag=True, help="Also run jobs enqueued with plain RQ: pickles, and any function."
        ),
        click.option("-c", "--config", metavar="MODULE", help="RQ's settings module."),
        click.option("-P", "--path", multiple=True, metavar="DIR", help="Add a folder to Python's path."),
        click.option("-S", "--serializer", metavar="NAME", help="The serializer of RQ's jobs: pickle, json or a path."),
        click.option("-j", "--job-class", metavar="PATH", help="The class of RQ's jobs."),
        click.option("--results-ttl", type=int, metavar="SECONDS", help="For RQ's jobs that set none.  [default: 500]"),
        click.option("--exception-handler", multiple=True, metavar="PATH", help="Called when one of RQ's jobs fails."),
        click.option("-d", "--disable-default-exception-handler", is_flag=True, hidden=True),
        click.option("--disable-job-desc-logging", is_flag=True, hidden=True),
        click.option("-s", "--with-scheduler", is_flag=True, hidden=True, expose_value=False),  # It is always on.
        click.option("--logging_level", "--logging-level", "-l", "logging_level", type=_LEVELS, hidden=True),
        *(click.option(name, hidden=True) for name in ("--sentry-dsn", "--sentry-ca-certs", "--sentry-debug")),
        click.option("--pid", type=click.Path(dir_okay=False), hidden=True),
        *(click.option(*names, hidden=True, expose_value=False, callback=_refuse) for names in _REFUSED),
    ]
    for option in reversed(added):
        command = option(command)
    return command


def with_environment(flags: Mapping[str, Any]) -> dict[str, Any]:
    """RQ's variables stand in for its flags only under `--rq-jobs`, since other workers may share an environment."""
    if not flags["rq_jobs"]:
        return dict(flags)
    for variable, (flag, harmless) in _REFUSED_VARIABLES.items():
        if os.environ.get(variable, "") not in ("", *harmless):
            advice = next(advice for names, advice in _REFUSED.items() if flag in names)
            raise InvalidInput(f"{variable}, which is RQ's {flag}, does not apply here, so unset it. {advice}.")
    return {**flags, **{name: flags[name] or os.environ.get(f"RQ_{name.upper()}") for name in _FROM_ENVIRONMENT}}
