"""`starter autoscale`, and the metrics for outside scalers."""

import json
import signal
import sys

import pytest

from clockout._core.models import TaskListInfo
from clockout._fleet.list_metrics import MOST_LISTS, list_metrics
from tests.support import app
from tests.support.servers import free_port, wait_until
from tests.worker.test_http import metrics, serve

GOAL = ("--max", 2, "--wait", "1s")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_it_logs_and_stores_its_decisions_and_stops_cleanly(fleet, stop):
    scale = 'echo "given $CLOCKOUT_WORKERS $CLOCKOUT_CHANGE $CLOCKOUT_URL"'
    url = f"{fleet.url}?client_name=scaler"
    starter = fleet.background("autoscale", "--min", 2, *GOAL, "--scale", scale, "--json", "--label", "a=b", "-u", url)
    starter.says(f"given 2 2 {url}").signal(stop)
    (printed,) = (json.loads(line) for line in starter.exits().log.splitlines() if line.startswith("{"))
    assert fleet.json("autoscale", "--history") == [printed]
    assert "grow to 2 (+2, labels a=b): " in fleet.starter("autoscale", "--history").stdout
    assert printed.pop("time")
    assert printed == {
        "action": "grow",
        "workers": 2,
        "change": 2,
        "reason": "there is no work; the minimum is 2",
        "filters": {"labels": {"a": "b"}},
        "request": None,
        "dry_run": False,
    }


def test_a_worker_that_the_command_starts_outlives_it_and_is_retired_by_the_next(fleet, client):
    scale = f"[ $CLOCKOUT_CHANGE -lt 0 ] || timeout 60 {sys.executable} -m clockout_worker --app tests.support.app &"
    first, task = fleet.background("autoscale", *GOAL, "--scale", scale), client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    first.term().exits()
    fleet.open("a")
    assert (task.result(30), fleet.sees("end a")["draining"]) == (*fleet.states(), False)
    fleet.background("autoscale", *GOAL, "--down-after", 0, "--scale", scale).says("shrink to 0")
    assert fleet.states() == {}


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ([], "needs --max and --wait"),
        (GOAL, "give --scale"),
        ([*GOAL, "--dry-run", "--min", 3], "--min 3 is more than --max 2"),
    ],
)
def test_bad_usage_names_the_flag(fleet, flags, says):
    assert says in fleet.starter("autoscale", *flags, status=2).stderr


def test_it_does_not_start_without_redis(fleet, server):
    server.kill()
    fleet.starter("autoscale", *GOAL, "--scale", "true", status=3)


def test_a_dry_run_serves_metrics_and_no_stale_ones(fleet, client, server):
    odd = 'a "list" \\ {x}'
    client.enqueue_many(app.add.options(task_list=odd), [{"a": 1}] * 3)
    while True:  # Another test may take the port first.
        starter = fleet.background("autoscale", *GOAL, "--dry-run", "--http", port := free_port())
        wait_until(lambda starter=starter: "would grow" in starter.log or not starter.running)
        if "cannot listen" not in starter.log:
            break
    found = metrics(port)
    assert (found["clockout_list_backlog", odd], found["clockout_workers_wanted",]) == (3, 1)
    assert found["clockout_list_oldest_wait_seconds", odd] > 0
    server.kill()
    wait_until(lambda: metrics(port) == {("clockout_redis_up",): 0})


def test_a_worker_serves_the_backlogs_of_its_own_lists_while_redis_answers(fleet, client, proxy):
    _, port = serve(fleet, "default", "empty", "--url", proxy.url)
    client.enqueue_many(app.hold, [{"key": "a"}] * 3)
    client.enqueue(app.add.options(task_list="other"), 1)
    fleet.sees("begin a")
    found = metrics(port)
    assert {key[1]: value for key, value in found.items() if key[0] == "clockout_list_backlog"} == {
        "default": 2,
        "empty": 0,
    }
    assert found["clockout_list_oldest_wait_seconds", "default"] > 0
    proxy.cut(refuse=True)
    assert [key for key in metrics(port) if "_list_" in key[0]] == []


def test_of_too_many_lists_those_with_the_largest_backlogs_are_shown():
    lists = [TaskListInfo(str(size), size, None, 0, 0, 0, 0, startable=size) for size in range(MOST_LISTS + 5)]
    backlog, *_ = list_metrics(lists)
    assert sorted(it.value for it in backlog.samples) == list(range(5, MOST_LISTS + 5))
