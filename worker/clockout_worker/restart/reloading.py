"""Watching the app's files, for `--reload`."""

import atexit
import importlib.util
import logging
import site
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from clockout._core.errors import InvalidInput
from clockout._core.threads import spawn
from clockout_worker import source
from clockout_worker.restart import launch

log = logging.getLogger("clockout.worker")

# In milliseconds: changes that are closer together than this are one.
_QUIET_FOR = 150


def check_installed() -> None:
    if importlib.util.find_spec("watchfiles") is None:
        raise InvalidInput("--reload needs the package watchfiles, which comes with the extra clockout[reload]")


def watch(roots: Sequence[Path], on_change: Callable[[], None]) -> None:
    """Call back, on another thread, when Python files in or beside these have changed.

    It is the folders that are watched, since many editors save by putting another file in the old one's place.
    """
    import watchfiles

    roots = [root.resolve() for root in roots]
    installed = {Path(folder).resolve() for folder in site.getsitepackages()}
    folders = {root if root.is_dir() and root.parent in installed else root.parent for root in roots}
    is_watching, is_over = threading.Event(), threading.Event()
    logging.getLogger("watchfiles").setLevel(logging.WARNING)

    def keep_watch() -> None:
        try:
            for changes in watchfiles.watch(
                *(folders or [Path.cwd()]),
                watch_filter=watchfiles.PythonFilter(),
                step=_QUIET_FOR,
                stop_event=is_over,
                rust_timeout=_QUIET_FOR,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                is_watching.set()
                if changes:
                    on_change()
        except (OSError, RuntimeError) as error:
            log.error("--reload cannot watch the app's files: %s", error)
        finally:
            is_watching.set()

    thread = spawn("reload", keep_watch)
    # Python must not be finalized while the thread is in watchfiles' own code, or the process aborts.
    atexit.register(thread.join, 2)
    atexit.register(is_over.set)
    is_watching.wait(5)
    if any(_has_changed_since_launch(file) for root in roots for file in source.files(root)):
        on_change()


def _has_changed_since_launch(file: Path) -> bool:
    """Nobody was watching then, and it may have been imported already."""
    try:
        return launch.current().time < file.stat().st_ctime <= time.time()
    except OSError:
        return False
