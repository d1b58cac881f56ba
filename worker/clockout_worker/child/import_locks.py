"""Letting a task import a module that patches threads, as gevent's `monkey.patch_all()` does."""

import _thread
import sys
from types import SimpleNamespace


def keep_unpatched() -> None:
    """The patch changes a thread's id while its import holds a lock under the old one, which it then cannot release.

    gevent mends such locks only in a process with one thread, and a child has several.
    """
    vars(sys.modules["_frozen_importlib"])["_thread"] = SimpleNamespace(**vars(_thread))
