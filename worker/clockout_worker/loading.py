"""Importing the user's code."""

import importlib
import importlib.util
import os
import traceback
from typing import Any

from clockout import App, InvalidInput
from clockout._core.failures import users_line
from clockout._core.text import suggest
from clockout._define.stored_errors import frames_of, summary_of


def module_of(spec: str) -> str:
    """The module in an `--app`, which may be given as its file."""
    name = spec.partition(":")[0]
    is_file = name.endswith(".py") and os.path.isfile(name)
    return os.path.relpath(name).removesuffix(".py").replace(os.sep, ".") if is_file else name


def find_app(spec: str | None) -> tuple[App, str]:
    """The app that `--app` names, and that name; or else an empty app, and a blank."""
    return (load_app(spec), spec) if spec else (App(), "")


def load_app(spec: str) -> App:
    module_name, attribute = module_of(spec), spec.partition(":")[2]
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
    line = users_line(traceback.extract_tb(frames_of(error)))
    return summary_of(error) + (f" (at {line})" if line else "")


def set_up_django() -> None:
    """`manage.py rqworker` does this, and a Django project's jobs count on it."""
    if os.environ.get("DJANGO_SETTINGS_MODULE") and importlib.util.find_spec("django"):
        try:
            importlib.import_module("django").setup()
        except Exception as error:
            raise InvalidInput(f"cannot set up Django: {_cause(error)}") from None
