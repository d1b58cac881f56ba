"""The flags and the settings module of `rq worker`: each works here, or is refused with what to use instead."""

import logging.config
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import click

from clockout._core.errors import InvalidInput
from clockout_worker.loading import import_module
from clockout_worker.settings import RqSettings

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
_NEED_RQ_JOBS = ("serializer", "job_class", "results_ttl", "exception_handler", "disable_default_exception_handler")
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
        click.option("--logging_level", "--logging-level", "logging_level", type=_LEVELS, hidden=True),
        click.option("--pid", type=click.Path(dir_okay=False), hidden=True),
        *(click.option(*names, hidden=True, expose_value=False, callback=_refuse) for names in _REFUSED),
    ]
    for option in reversed(added):
        command = option(command)
    return command


def read_config(module: str | None) -> dict[str, Any]:
    if module is None:
        return {}
    config = {
        name: value for name, value in vars(import_module(module, "the --config module")).items() if name.isupper()
    }
    if config.get("DICT_CONFIG"):
        try:
            logging.config.dictConfig({"disable_existing_loggers": False, **config["DICT_CONFIG"]})
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"DICT_CONFIG in {module} cannot be used: {error}") from None
    return config


def url_of(config: Mapping[str, Any]) -> str | None:
    if config.get("REDIS_URL"):
        return str(config["REDIS_URL"])
    if sentinel := config.get("SENTINEL"):
        hosts = ",".join(f"{host}:{port}" for host, port in sentinel.get("INSTANCES", [("localhost", 26379)]))
        query = {f"sentinel_{key}": sentinel.get("SENTINEL_KWARGS", {}).get(key) for key in ("username", "password")}
        place = f"{hosts}/{quote(sentinel.get('MASTER_NAME', 'mymaster'))}/{sentinel.get('DB', 0)}"
        scheme = "rediss+sentinel" if sentinel.get("SSL") else "redis+sentinel"
        query |= sentinel.get("CONNECTION_KWARGS", {})
        return _url(scheme, sentinel.get("USERNAME"), sentinel.get("PASSWORD"), place, query)
    if not any(name.startswith("REDIS_") for name in config):
        return None
    secure = str(config.get("REDIS_SSL", "")).lower() in ("y", "yes", "t", "true", "1")
    tls = {name[6:].lower(): value for name, value in config.items() if secure and name.startswith("REDIS_SSL_")}
    place = f"{config.get('REDIS_HOST', 'localhost')}:{config.get('REDIS_PORT', 6379)}/{config.get('REDIS_DB', 0)}"
    return _url("rediss" if secure else "redis", None, config.get("REDIS_PASSWORD"), place, tls)


def _url(scheme: str, user: str | None, password: str | None, place: str, query: Mapping[str, Any]) -> str:
    login = f"{quote(user or '', safe='')}:{quote(password, safe='')}@" if password else ""
    parameters = urlencode({key: value for key, value in query.items() if value is not None})
    return f"{scheme}://{login}{place}{'?' if parameters else ''}{parameters}"


def settings(flags: Mapping[str, Any]) -> RqSettings | None:
    if not flags["rq_jobs"]:
        for name in _NEED_RQ_JOBS:
            if flags[name]:
                raise InvalidInput(
                    f"--{name.replace('_', '-')} is for jobs enqueued with plain RQ, so it needs --rq-jobs"
                )
        return None
    from rq.defaults import DEFAULT_RESULT_TTL
    from rq.serializers import resolve_serializer
    from rq.utils import import_attribute, import_job_class

    return RqSettings(
        serializer=_load("--serializer", resolve_serializer, flags["serializer"]),
        job_class=_load("--job-class", import_job_class, flags["job_class"] or "rq.job.Job"),
        result_ttl=DEFAULT_RESULT_TTL if flags["results_ttl"] is None else flags["results_ttl"],
        exception_handlers=[
            _load("--exception-handler", import_attribute, path) for path in flags["exception_handler"]
        ],
        keep_failed=not flags["disable_default_exception_handler"],
        log_descriptions=not flags["disable_job_desc_logging"],
    )


def _load(flag: str, load: Callable[[Any], Any], path: str | None) -> Any:
    try:
        return load(path)
    except Exception as error:
        raise InvalidInput(f"cannot load {flag} {path}: {error}") from None
