"""Earlier releases, installed from this repository's history."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.fleet import ROOT

RELEASES = ("d68caf8", "0c9abd6")
FIRST, SECOND = RELEASES  # 0.1 and 0.2.
THIRD = "0.3.0"  # It goes by its version, since it is recorded from the working tree, before its commit exists.
PINNED = (*RELEASES, THIRD)


def is_in_history(commit):
    return (
        subprocess.run(["git", "cat-file", "-e", f"{commit}^{{commit}}"], cwd=ROOT, capture_output=True).returncode == 0
    )


def installed(commit):
    """The folder that holds that release's packages. They share this environment's dependencies."""
    folder = Path(sys.prefix) / "releases" / commit
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            archive, packages = Path(scratch) / "source.tar", Path(scratch) / "packages"
            subprocess.run(["git", "archive", "--prefix=source/", "--output", archive, commit], cwd=ROOT, check=True)
            offline = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
            subprocess.run(
                [sys.executable, "-m", "pip", "install", *offline, "--target", packages, archive],
                check=True,
                capture_output=True,
            )
            try:
                packages.rename(folder)
            except OSError:
                assert folder.exists(), "only another test process that installed it first may be in the way"
    return folder


def environment(commit):
    """The variables under which a process imports that release, and the tests' modules from the checkout."""
    return {"PYTHONPATH": os.pathsep.join([str(installed(commit)), str(ROOT)])}


def pinned(commit, name):
    """One of the files that `record.py` wrote for a release."""
    return json.loads((Path(__file__).parent / commit / f"{name}.json").read_text())
