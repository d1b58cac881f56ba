"""The settings module of `rq worker`."""

import logging.config
from typing import Any

from clockout._core.errors import InvalidInput
from clockout_worker.loading import import_module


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
