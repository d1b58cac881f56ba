"""A fork that user code makes must end where that code does, or it would carry on as a second worker."""

import contextlib
import os
import sys
from typing import NoReturn

from clockout._define.stored_errors import traceback_of


def end_fork(error: BaseException | None) -> NoReturn:
    """End this process as a script would have, had it returned or raised `error`."""
    status = 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            sys.stderr.write(traceback_of(error))
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        flush_streams()
    finally:
        os._exit(status)


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
