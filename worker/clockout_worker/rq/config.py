"""Which Redis to use and how to run RQ's jobs, from RQ's flags, its settings module and the project's framework."""

import logging.config
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from clockout._core.errors import InvalidInput
from clockout._redis import url
from clockout._redis.keys import Keys
from clockout_worker.loading import import_module
from clockout_worker.rq import address
from clockout_worker.rq.frameworks import Framework
from clockout_worker.settings import RqSettings

_NEED_RQ_JOBS = (
    *("serializer", "job_class", "results_ttl", "exception_handler"),
    *("disable_default_exception_handler", "disable_job_desc_logging"),
)


def read(module: str | None) -> dict[str, Any]:
    if not module:
        return {}
    config = {
        name: value for name, value in vars(import_module(module, "the --config module")).items() if name.isupper()
    }
    queues = config.get("QUEUES") or []
    if isinstance(queues, str) or not hasattr(queues, "__iter__"):
        raise InvalidInput(f"QUEUES in {module} must be a list of names")
    if config.get("DICT_CONFIG"):
        try:
            logging.config.dictConfig({"disable_existing_loggers": False, **config["DICT_CONFIG"]})
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"DICT_CONFIG in {module} cannot be used: {error}") from None
    return config


def given_url(flags: Mapping[str, Any], config: Mapping[str, Any]) -> str | None:
    if flags["url"]:
        return str(flags["url"])
    configured = address.from_settings(config)
    if configured and flags["rq_jobs"]:  # To `rq worker`, the variable is as good as the flag.
        return os.environ.get("RQ_REDIS_URL") or configured
    return configured


def default_url(flags: Mapping[str, Any], framework: Framework, task_lists: Sequence[str]) -> str:
    if not flags["rq_jobs"] or os.environ.get("CLOCKOUT_URL") or os.environ.get("RQ_REDIS_URL"):
        return url.resolve(None)
    variables = {name: value for name, value in os.environ.items() if name.startswith("REDIS_") and value}
    return url.resolve(framework.url(task_lists) or address.from_settings(variables))


def settings(
    flags: Mapping[str, Any], framework: Framework, task_lists: Sequence[str], redis_url: str
) -> RqSettings | None:
    if not flags["rq_jobs"]:
        for name in _NEED_RQ_JOBS:
            if flags[name] or (name == "results_ttl" and flags[name] == 0):
                raise InvalidInput(
                    f"--{name.replace('_', '-')} is for jobs enqueued with plain RQ, so it needs --rq-jobs"
                )
        return None
    from rq.defaults import DEFAULT_RESULT_TTL
    from rq.job import Job
    from rq.serializers import resolve_serializer
    from rq.utils import import_attribute, import_job_class

    from clockout._rq import ids, jobs

    ids.accept_any()
    for queue in framework.queues(task_lists):
        if queue.key != (usual := Keys(None).rq_queue + queue.name):
            raise InvalidInput(
                f"cannot serve {framework.name}'s queue at {queue.key}, since Clockout looks for {usual}"
            )
    if flags["job_class"]:
        job_class = _load("--job-class", import_job_class, flags["job_class"])
    else:
        job_class = framework.shared(task_lists, "job class", lambda queue: queue.job_class) or Job
    jobs.check(job_class, redis_url)
    serializer = flags["serializer"] or framework.shared(task_lists, "serializer", lambda queue: queue.serializer)
    return RqSettings(
        serializer=_load("--serializer", resolve_serializer, serializer),
        job_class=job_class,
        result_ttl=DEFAULT_RESULT_TTL if flags["results_ttl"] is None else flags["results_ttl"],
        exception_handlers=[
            _load("--exception-handler", import_attribute, path)
            for path in flags["exception_handler"] or framework.exception_handlers
        ],
        keep_failed=not flags["disable_default_exception_handler"],
        log_descriptions=not flags["disable_job_desc_logging"],
        job_context=framework.job_context,
    )


def _load(flag: str, load: Callable[[Any], Any], path: str | None) -> Any:
    try:
        return load(path)
    except Exception as error:
        raise InvalidInput(f"cannot load {flag} {path}: {error}") from None
