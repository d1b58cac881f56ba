"""The app context of one job under Flask-RQ."""

import logging
from importlib import import_module
from typing import Any

log = logging.getLogger("clockout.worker")


class JobAppContext:
    """Entered for the job, and again for its callbacks, which share its `g`. It is left only once, after those."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._context: Any = None

    def __enter__(self) -> None:
        earlier, self._context = self._context, self._app.app_context()
        if earlier is not None:
            self._context.g = earlier.g
        self._context.push()

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        """Flask-RQ's process ends with its job, so neither a context left pushed nor a teardown can fail that."""
        current = import_module("flask.globals").app_ctx
        try:
            while (top := current._get_current_object()) is not self._context:  # noqa: SLF001
                top.pop()
            self._context.pop(error)
        except Exception:
            log.exception("Flask's app context could not be torn down")
