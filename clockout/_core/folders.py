"""The current folder's path by way of a link such as `current`, which a deploy may point elsewhere later."""

import contextlib
import os
from pathlib import Path


def folder_as_entered(program: str) -> str:
    """The current folder, by way of the link through which it was entered, if `PWD` or the program's path shows one."""
    for path in (Path(os.environ.get("PWD", "")), *Path(program).parents):
        with contextlib.suppress(OSError):
            if path.is_absolute() and path.samefile(".") and path != Path.cwd():
                return str(path)
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.curdir
