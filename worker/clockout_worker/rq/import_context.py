"""Keeping what a job's module does to the context as it is imported, such as `app.app_context().push()`.

RQ imports the module again for every job. Here only the first attempt does, in a context that ends with it.
"""

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

import rq.job
from rq.utils import import_attribute

_UNSET = object()

# For each variable, its value before the import and after it.
_Changes = dict[ContextVar[Any], tuple[Any, Any]]


class ImportContext:
    def __init__(self) -> None:
        self._of_all: _Changes = {}
        self._by_module: dict[str, _Changes] = {}
        self._imported: set[str] = set()
        self._importing = threading.RLock()

    def install(self) -> None:
        """RQ finds every function and callback through this one name."""
        vars(rq.job)["import_attribute"] = self._import_attribute

    def unpickle(self, job: rq.job.Job) -> None:
        """Its arguments may be what imports its module."""
        self._recording("", lambda: job.func_name)

    def _import_attribute(self, name: str) -> Any:
        module = name.rpartition(".")[0]
        if name in self._imported:
            found = import_attribute(name)
        else:
            with self._importing:  # A second thread would get the module before its changes were recorded.
                found = self._recording(module, lambda: import_attribute(name))
                self._imported.add(name)
        self.restore(module)
        return found

    def restore(self, module: str = "") -> None:
        """Where two modules have set one variable, the job's own wins."""
        if not self._of_all:
            return
        for variable, (before, after) in (self._of_all | self._by_module.get(module, {})).items():
            if variable.get(_UNSET) is before:
                _set(variable, after)

    def _recording(self, module: str, may_import: Callable[[], Any]) -> Any:
        before, modules = copy_context(), len(sys.modules)
        found = may_import()
        if len(sys.modules) != modules:
            for variable, value in copy_context().items():
                if value is not (earlier := before.get(variable, _UNSET)):
                    self._of_all[variable] = self._by_module.setdefault(module, {})[variable] = (earlier, value)
        return found


def _set(variable: ContextVar[Any], value: Any) -> None:
    """Flask's context holds `g` and is the key to a database session, so each job gets a new one."""
    flask = sys.modules.get("flask.ctx")
    if flask and isinstance(value, flask.AppContext):
        value.app.app_context().push()
    else:
        variable.set(value)
