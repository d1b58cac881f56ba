"""Other versions of libraries, installed once beside the tests' own environment, to go first on a PYTHONPATH."""

import fcntl
import re
import subprocess
import sys
from pathlib import Path

from tests.support.fleet import ROOT


def python_path(*requirements):
    """A PYTHONPATH with these, and none of their dependencies, ahead of what is installed."""
    folder = Path(sys.prefix, "other-versions", re.sub(r"\W", "_", " ".join(requirements).replace("<", "below")))
    folder.parent.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            install = ["install", "--quiet", "--no-deps", "--upgrade", "--target", draft, *requirements]
            done = subprocess.run([sys.executable, "-m", "pip", *install], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            draft.rename(folder)
    return f"{folder}:{ROOT}"
