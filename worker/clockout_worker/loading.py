"""Importing the user's code."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from clockout import App, InvalidInput
from clockout._core.failures import users_line
from clockout._core.text import suggest
from clockout._define.definitions import Definition
from clockout._store.fleet.registry import Kind


def load_app(spec: str) -> App:
    module_name, _, attribute = spec.partition(":")
    if module_name.endswith(".py") and os.path.isfile(module_name):
        module_name = os.path.relpath(module_name).removesuffix(".py").replace(os.sep, ".")
    module = import_module(module_name, "the app")
    app = getattr(module, attribute or "app", None)
    if not isinstance(app, App):
        apps = [name for name, value in vars(module).items() if isinstance(value, App)]
        hint = f" Try --app {module_name}:{apps[0]}." if apps else ""
        raise InvalidInput(f"{module_name} has no clockout.App named {attribute or 'app'!r}.{hint}")
    return app


def import_module(name: str, what: str) -> Any:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name and f"{name}.".startswith(f"{error.name}."):
            here = [entry.removesuffix(".py") for entry in os.listdir() if entry.endswith(".py")]
            raise InvalidInput(
                f"cannot import {what}: there is no module {name} in {os.getcwd()} or on Python's path."
                + suggest(name, here)
            ) from None
        raise InvalidInput(f"cannot import {what}, {name}: {_cause(error)}") from None


def _cause(error: BaseException) -> str:
    """The error and the user's line that raised it, in place of a traceback."""
    line = users_line(traceback.extract_tb(error.__traceback__))
    return f"{type(error).__name__}: {error}" + (f" (at {line})" if line else "")


def published_types(app: App) -> Iterator[tuple[Kind, str, dict[str, Any]]]:
    """Building the schemas also refuses unusable annotations, before the worker takes anything."""
    kinds: dict[Kind, list[Definition]] = {
        "activity": [*app._activities.values()],
        "workflow": [*app._workflows.values()],
    }
    for kind, definitions in kinds.items():
        for definition in definitions:
            yield kind, definition.name, {"options": definition._given, "schema": definition._signature.schema()}


def set_up_django() -> None:
    """`manage.py rqworker` does this, and a Django project's jobs count on it."""
    if os.environ.get("DJANGO_SETTINGS_MODULE") and importlib.util.find_spec("django"):
        try:
            importlib.import_module("django").setup()
        except Exception as error:
            raise InvalidInput(f"cannot set up Django: {_cause(error)}") from None


def close_django_connections(*, only_stale: bool) -> None:
    """All of them before a fork, so that no child shares one; the stale ones around a task, as around a request."""
    db = sys.modules.get("django.db")
    if db is None or not sys.modules["django.conf"].settings.configured:
        return
    if only_stale:
        db.close_old_connections()
        return
    for connection in db.connections.all(initialized_only=True):
        connection.close()
        getattr(connection, "close_pool", bool)()
