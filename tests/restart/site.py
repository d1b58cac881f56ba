"""An app on disk, which a test deploys again and again."""

import textwrap

SOURCE = """
import os
import sys
from clockout import App, activity
from clockout_worker.restart import launch
from tests.support.ledger import note, wait_at

VERSION = "{version}"
IS_TRIAL = launch.current().is_trial
app = App()

@app.activity
def version() -> str:
    return VERSION

@app.activity
def hold(key: str) -> str:
    note(f"begin {{key}}")
    wait_at(key)
    return VERSION

@app.on_process_start
def start():
    note(f"start {{VERSION}}")

@app.on_process_exit
def end():
    note(f"end {{VERSION}}")

@app.on_exit
def leave(report):
    note(f"exit {{VERSION}} {{report.reason}}")
"""

# The import after the exec stops here.
GAP = """
if not IS_TRIAL:
    note("gap")
    wait_at("gap")
"""


class Site:
    def __init__(self, fleet):
        self.fleet = fleet

    def deploy(self, version, more="", folder=None):
        """Saved as an editor does it, by putting another file in the old one's place."""
        draft = (folder or self.fleet.folder) / "shop.py.new"
        draft.write_text(SOURCE.format(version=version) + textwrap.dedent(more))
        draft.replace(draft.with_suffix(""))

    def worker(self, *flags, **options):
        return self.fleet.worker(*flags, app="shop", **options)

    def version(self):
        return self.fleet.client.enqueue("version").result(30)


def outcomes(report):
    return {worker.name: worker.outcome for worker in report.workers}
