"""Taking Ctrl+C and TERM at a moment of the command's own choosing.

Python raises `KeyboardInterrupt` in whatever code is running. In a finaliser it is then lost, in a library it may turn
into another error, and between the start of a process and the noting of it, it leaves that process behind.
"""

import contextlib
import signal
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def handled_by(handle: Callable[[int], object]) -> Iterator[None]:
    """Inside, INT and TERM raise nothing, and `handle` gets their number."""
    before = {it: signal.signal(it, lambda number, _: handle(number)) for it in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
