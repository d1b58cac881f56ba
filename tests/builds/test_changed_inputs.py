"""A deploy changes an argument while runs are open. Each run stays with a build that can replay it."""

import pytest

from tests.support.servers import wait_until

APP = """
    from clockout import App, workflow

    app = App()

    @app.activity
    def embed(start: int, stop: int) -> list[int]:
        return list(range(start, stop))

    @app.workflow
    async def load(rows: int) -> list[int]:
        done = []
        workflow.on_query(lambda: len(done), name="rows")
        for start in range(0, rows, {size}):
            done += await workflow.execute(embed, start, start + {size})
            if not start:
                await workflow.wait_signal("go")
        return done

    @app.workflow
    async def nap() -> None:
        await workflow.wait_signal("go")
"""
ROWS = 12


@pytest.fixture
def launch(fleet):
    def launch(size, *flags):
        if not (folder := fleet.folder / f"size{size}").exists():  # Another worker may be reading it.
            folder.mkdir()
            fleet.write(f"size{size}/rows", APP.format(size=size))
        return fleet.launch("--path", f"size{size}", "--build", f"by{size}", *flags, app="rows")

    return launch


def begin(client, count, name="load"):
    runs = [client.start(name, *[ROWS] * (name == "load")) for _ in range(count)]
    wait_until(lambda: all(run.describe().waits_for == "signal go" for run in runs))
    return runs


def builds_of(run):
    return {it["build"] for it in run.history() if it["type"] == "DecisionTaskCompleted"}


def test_runs_go_on_under_the_old_build_however_many_new_workers_there_are(fleet, client, launch):
    launch(2).says("ready on")
    runs = begin(client, 10)
    new = [worker.says("ready on") for worker in [launch(4) for _ in range(3)]]
    assert [run.query("rows") for run in runs] == [2] * len(runs)
    for run in runs:
        run.signal("go")
    assert [run.result(30) for run in runs] == [list(range(ROWS))] * len(runs)
    assert {build for run in runs for build in builds_of(run)} == {"by2"}
    assert not any("is stuck" in worker.log for worker in new)


def test_a_run_is_stuck_once_no_live_build_can_replay_it_and_goes_on_when_one_is_back(fleet, client, launch):
    old = launch(2).says("ready on")
    (run,) = begin(client, 1)
    old.term().exits()
    assert "stop was 2, and is now 4" in launch(4, "--check").exits(1).log
    launch(4).says("ready on")
    run.signal("go")
    wait_until(lambda: client.runs(status="stuck"))
    assert "stop was 2, and is now 4" in fleet.note(run.id)
    assert "rows.py:15" in fleet.note(run.id)
    launch(2)
    assert run.result(30) == list(range(ROWS))


def test_a_shutdown_counts_the_runs_that_only_the_leaving_workers_can_decide(fleet, client, launch):
    old = [launch(2).says("ready on") for _ in range(2)]
    runs = begin(client, 3) + begin(client, 2, "nap")
    before = [run.history() for run in runs]
    assert client.shutdown(all=True, dry_run=True).runs_left_behind == 5
    new = launch(4).says("ready on")

    assert client.shutdown(workers=[old[0].name], dry_run=True).runs_left_behind == 0
    assert client.shutdown(workers=[new.name], dry_run=True).runs_left_behind == 0
    planned = fleet.starter("shutdown", "--all", "--build", "by2", "--dry-run")
    assert "only the leaving workers can decide 3 open runs" in planned.stderr
    assert ([run.history() for run in runs], client.runs(status="stuck")) == (before, [])
    done = fleet.json("shutdown", "--all", "--build", "by2")
    assert (done["runs_left_behind"], done["runs_unchecked"]) == (3, 0)


def test_it_says_how_many_there_was_no_time_for(client, launch, monkeypatch):
    launch(2).says("ready on")
    begin(client, 2)
    launch(4).says("ready on")
    monkeypatch.setattr("clockout._fleet.shutdown.left_behind._PATIENCE", 0)
    report = client.shutdown(all=True, build="by2", dry_run=True)
    assert (report.runs_left_behind, report.runs_unchecked) == (0, 2)
