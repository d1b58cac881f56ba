"""What `flask rq worker` and `manage.py rqworker` would take from their project's settings."""

import contextlib
import importlib.util
import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from clockout._core.errors import InvalidInput
from clockout._core.text import redact
from clockout._redis import url
from clockout._values.stored_errors import summary_of
from clockout_worker.rq import address

log = logging.getLogger("clockout.worker")

_FLASK_FINDS = ("wsgi.py", "app.py", "wsgi/__init__.py", "app/__init__.py", ".flaskenv", ".env")


@dataclass(frozen=True)
class Framework:
    name: str = ""
    # The queues that it configures, and the way to the `rq.Queue` of each.
    queue_names: Sequence[str] = ()
    get_queue: Callable[[str], Any] = str
    default_lists: Sequence[str] = ()
    exception_handlers: Sequence[str] = ()
    job_context: Callable[[], AbstractContextManager[Any]] = nullcontext

    def queues(self, task_lists: Sequence[str]) -> list[Any]:
        """Those of these lists that it configures, or else its default one."""
        names = [name for name in task_lists if name in self.queue_names]
        try:
            return [self.get_queue(name) for name in names or {"default"}.intersection(self.queue_names)]
        except Exception as error:
            raise InvalidInput(f"cannot read {self.name}'s queues: {redact(summary_of(error))}") from None

    def url(self, task_lists: Sequence[str]) -> str | None:
        where = f"{self.name}'s settings"
        url: str | None = self.shared(task_lists, "Redis", lambda queue: address.from_client(queue.connection, where))
        return url

    def warn_of_queues_elsewhere(self, task_lists: Sequence[str], worker_url: str) -> None:
        for queue in self.queues(task_lists):
            with contextlib.suppress(InvalidInput):  # No URL can describe it, and the worker was given its own.
                theirs = address.from_client(queue.connection, self.name)
                if url.place_of(theirs) != url.place_of(worker_url):
                    told = "%s puts its queue %s on %s, but this worker uses %s"
                    log.warning(told, self.name, queue.name, url.shown(theirs), url.shown(worker_url))

    def shared(self, task_lists: Sequence[str], what: str, read: Callable[[Any], Any]) -> Any:
        """What these lists all have, or None if it configures none of them."""
        found = {read(queue): queue.name for queue in self.queues(task_lists)}
        if len(found) > 1:
            names = " and ".join(found.values())
            raise InvalidInput(f"{self.name} gives {names} each a different {what}. Start a worker for each")
        return next(iter(found), None)


def find() -> Framework:
    return _django_rq() or _flask_rq() or Framework()


def _django_rq() -> Framework | None:
    if "django_rq" not in sys.modules or not (settings := import_module("django.conf").settings).configured:
        return None
    if worker_class := getattr(settings, "RQ", {}).get("WORKER_CLASS"):
        log.warning("django-rq's WORKER_CLASS, %s, is not used: jobs run in Clockout's children", worker_class)
    return Framework(
        name="django-rq",
        queue_names=list(getattr(settings, "RQ_QUEUES", ())),
        get_queue=import_module("django_rq.queues").get_queue,
        exception_handlers=getattr(settings, "RQ_EXCEPTION_HANDLERS", ()),
    )


def _flask_rq() -> Framework | None:
    app = _flask_app() if importlib.util.find_spec("flask_rq") else None
    if app is None or "rq" not in app.extensions:
        return None
    with app.app_context():
        queues = dict(app.extensions["rq"].queues)
        for engine in getattr(app.extensions.get("sqlalchemy"), "engines", {}).values():
            engine.dispose()  # Or the children would share the connections that the app's factory has opened.
    return Framework(
        "Flask-RQ", list(queues), queues.__getitem__, list(queues), job_context=lambda: _JobAppContext(app)
    )


def _flask_app() -> Any:
    """The app that the `flask` command would find."""
    if not (os.environ.get("FLASK_APP") or any(map(os.path.exists, _FLASK_FINDS))):
        return None
    cli = import_module("flask.cli")
    if import_module("flask.helpers").get_load_dotenv() and importlib.util.find_spec("dotenv"):
        cli.load_dotenv()
    named = os.environ.get("FLASK_APP")
    try:
        return cli.ScriptInfo(app_import_path=named).load_app()
    except (Exception, SystemExit) as error:
        failed_import = error.__context__ if isinstance(error.__context__, ImportError) else None
        if not named and isinstance(error, cli.NoAppException) and not failed_import:
            return None
        cause = redact(summary_of(failed_import or error))
        raise InvalidInput(f"cannot load Flask-RQ's app, {named or 'wsgi.py or app.py'}: {cause}") from None


class _JobAppContext:
    """Flask's app context, entered for a job and again for its callbacks, which share `g`. It is left only once."""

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
