"""The example document pipeline, on two machines with a disk each, through a notice."""

import shutil

import pytest

from tests.support.fleet import ROOT
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

PAGES = 3000


def test_it_survives_a_notice_and_embeds_no_page_twice(fleet, client):
    shutil.copytree(ROOT / "examples/documents", fleet.folder, dirs_exist_ok=True)
    (bucket := fleet.folder / "bucket").mkdir()
    (bucket / "report").write_text("a page\n" * PAGES)

    def machine(name, seconds_a_page):
        (disk := fleet.folder / name).mkdir()
        env = {"TMPDIR": str(disk), "SECONDS_A_PAGE": seconds_a_page}
        # Its tasks have a few seconds, and most of the notice is a margin for a slow machine.
        worker = fleet.launch(
            "--devices", "0,1", "--notice", 60, "--cancel-timeout", 54, name=name, app="documents", env=env
        )
        wait_until(lambda: worker.log.count("loaded the model") == 2 and "ready on" in worker.log, timeout=120)
        return worker

    def vectors():
        return {it.name: it.stat().st_mtime_ns for it in bucket.glob("report.vectors/*.json")}

    first = machine("first", "0.1")
    run = client.start("index", "report")
    wait_until(vectors, timeout=90)
    first.term().exits()
    saved = vectors()
    second = machine("second", "0")

    assert run.result(180) == len(vectors()) == PAGES > len(saved)
    assert saved.items() <= vectors().items()
    assert (run.describe().attempt, list((fleet.folder / "second").glob("*/report"))) == (2, [])
    for worker in (first, second):
        assert [worker.log.count(f"loaded the model on device {it}") for it in (0, 1, None)] == [1, 1, 0]
