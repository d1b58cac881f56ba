"""Metrics by activity and list, those of the fleet's troubles, and the alert rules that read them."""

import os
import re
import shutil
import signal
import subprocess

import pytest
import rq
import yaml

from clockout import Activity, App
from clockout._app.app import registry_of
from clockout_worker.process.activity_counts import MOST_FURTHER, MOST_KNOWN, OVERFLOW, Labels
from tests.support import app
from tests.support.fleet import ROOT, get
from tests.support.servers import wait_until
from tests.worker.test_http import metrics, serve

pytestmark = pytest.mark.slow

RULES = ROOT / "deploy/prometheus"
ATTEMPTS = "clockout_activity_attempts_total"


def attempts(port, outcome):
    """By activity and list. The labels come in the order of their names."""
    found = metrics(port).items()
    return {(key[1], key[3]): count for key, count in found if key[0] == ATTEMPTS and key[2] == outcome and count}


def promtool(*arguments, input=None):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool on PATH")
    done = subprocess.run(["promtool", *arguments], cwd=RULES, input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_attempts_are_counted_by_activity_and_list_and_outlive_children(fleet, client):
    odd = 'a"} 1 \\ é'
    _, port = serve(fleet, "--processes", 2, "--max-tasks-per-child", 2, "default", odd)
    assert metrics(port)[ATTEMPTS, "fail", "failed", odd] == 0
    client.enqueue_many(app.add, [{"a": 1}] * 5)
    client.enqueue(app.fail.options(task_list=odd))
    wait_until(lambda: attempts(port, "completed") == {("add", "default"): 5})
    wait_until(lambda: attempts(port, "failed") == {("fail", odd): 1})
    wait_until(lambda: metrics(port).get(("clockout_activity_run_seconds_count", "add", "default")) == 5)
    wait_until(lambda: metrics(port).get(("clockout_activity_wait_seconds_count", "fail", odd)) == 1)


def test_no_counter_falls_when_a_child_is_killed(fleet, client):
    _, port = serve(fleet)
    client.enqueue(app.add, 1).result(30)
    client.enqueue(app.hold, "a")
    os.kill(fleet.sees("begin a")["pid"], signal.SIGKILL)
    fleet.open("a")
    wait_until(lambda: attempts(port, "completed") == {("add", "default"): 1, ("hold", "default"): 1})
    assert (attempts(port, "handed_back"), metrics(port)["clockout_child_deaths_total", "crashed"]) == (
        {OVERFLOW: 1},
        1,
    )


def test_rq_jobs_go_by_their_functions_and_overflow(fleet, server):
    _, port = serve(fleet, "--rq-jobs", "--processes", 2)
    queue = rq.Queue(connection=server.raw)
    queue.enqueue("builtins.len", "a secret")
    queue.enqueue('odd"\n\0\ud800.name', description="odd")
    wait_until(lambda: attempts(port, "completed") == {("builtins.len", "default"): 1})
    wait_until(lambda: attempts(port, "failed") == {('odd"\\n\\x00\\ud800.name', "default"): 1})
    queue.enqueue_many([queue.prepare_data(f"os.missing{number}") for number in range(MOST_FURTHER + 20)])
    wait_until(lambda: sum(attempts(port, "failed").values()) == MOST_FURTHER + 21)
    assert (len(attempts(port, "failed")), attempts(port, "failed")[OVERFLOW]) == (MOST_FURTHER, 22)
    assert "secret" not in get(port, "/metrics")[1]


def test_a_job_whose_pickle_kills_its_process_is_counted_without_being_loaded(fleet, server):
    class Fatal:
        def __reduce__(self):
            return os._exit, (3,)

    _, port = serve(fleet, "--rq-jobs")
    rq.Queue(connection=server.raw).enqueue("builtins.len", Fatal())
    wait_until(lambda: attempts(port, "failed") == {("builtins.len", "default"): 1})


def test_a_large_app_is_bounded_and_its_usual_lists_come_first():
    large = App()
    for number in range(MOST_KNOWN - 1):
        large.activity(len, name=f"a{number}", task_list="list999")
    labels = Labels(registry_of(large).activities, [f"list{number}" for number in range(1000)])
    assert (len(labels.known), sum(on == "list999" for _, on in labels.known)) == (MOST_KNOWN + 1, MOST_KNOWN - 1)


def test_unknown_tasks_share_a_label_and_show_as_parked(fleet, client):
    _, port = serve(fleet)
    for name in ("one", "two"):
        client.enqueue(Activity.named(name).options(task_list="default"))
    wait_until(lambda: metrics(port)["clockout_list_parked", "default"] == 2)
    assert list(attempts(port, "deferred")) == [("(unknown)", "default")]


def test_a_stuck_run_shows_until_it_ends(fleet, client):
    source = "import clockout\napp = clockout.App()\n@app.workflow\nasync def broken(): 1 / 0"
    _, port = serve(fleet, app=fleet.write("buggy", source))
    run = client.start("broken")
    wait_until(lambda: metrics(port)["clockout_runs_stuck",] == 1)
    run.terminate()
    wait_until(lambda: metrics(port)["clockout_runs_stuck",] == 0)


def test_a_death_and_its_recovery_show(fleet, client):
    doomed = fleet.worker("--lease", 2)
    client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    _, port = serve(fleet)
    doomed.kill()
    wait_until(lambda: metrics(port)["clockout_workers_recovered_total",] == 1)
    found = metrics(port)
    assert (found["clockout_recent_worker_deaths",], found["clockout_recent_tasks_recovered",]) == (1, 1)


def test_every_metric_that_the_rules_or_the_docs_name_is_served(fleet, client):
    _, port = serve(fleet)
    client.enqueue(app.add, 1).result(30)
    served = {key[0] for key in metrics(port)}
    (group,) = yaml.safe_load((RULES / "alerts.yaml").read_text())["groups"]
    assert {name for rule in group["rules"] for name in re.findall(r"clockout_\w+", rule["expr"])} <= served
    rows = re.findall(r"(?m)^\| `clockout_.*", (ROOT / "docs/metrics.md").read_text())
    families = {re.sub(r"_(bucket|count|sum)$", "", name) for name in served}
    assert set(re.findall(r"clockout_\w+", "".join(rows))) == families


def test_promtool_takes_what_is_served(fleet, client):
    _, port = serve(fleet)
    client.enqueue(app.add, 1).result(30)
    promtool("check", "metrics", input=get(port, "/metrics")[1])


def test_the_rules_fire_when_they_should():
    promtool("check", "rules", "alerts.yaml")
    promtool("test", "rules", "alerts.test.yaml")
