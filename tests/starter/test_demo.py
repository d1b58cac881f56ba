"""`starter demo`, with and without the console."""

import os
import re
import signal
import sys
import time

import pytest

from clockout import Client
from tests.support import servers
from tests.support.fleet import children_of, is_alive
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow

# With first tasks that never end, the demo cannot finish, nor a worker retire, before the test has interrupted it.
ENDLESS = """
from clockout_starter import cli
from clockout_starter.commands import demo

demo._LONG = 3600
{}
cli.main()
"""
# Python discards whatever a finaliser raises.
IN_A_FINALISER = """
import signal

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
        for _ in range(100):
            pass

def retire_two(*args, **keywords):
    Garbage()
    return original(*args, **keywords)

original, demo._retire_two = demo._retire_two, retire_two
"""


@pytest.fixture
def fleet(make_fleet):
    made = make_fleet("redis://127.0.0.1:1/0")
    made.env["TMPDIR"] = str(made.folder)
    yield made
    for process in made.processes:  # A demo that was killed would leave its fleet running.
        if process.running:
            process.term().popen.wait(60)


def tree_of(pid):
    return [it for child in children_of(pid) for it in (child, *tree_of(child))]


def left_behind(fleet):
    return list(fleet.folder.glob("clockout-demo-*"))


@pytest.mark.parametrize("real", [True, False])
def test_the_demo_counts_that_every_task_ran_once(fleet, real):
    if real and not servers.PROGRAM:
        pytest.skip("needs redis-server or valkey-server on PATH")
    done = fleet.starter("demo", env={} if real else {"PATH": str(fleet.folder)})
    assert "12 of 12 ran exactly once, 0 lost, 0 repeated, 12 results, 2 exit hooks" in done.stdout
    assert ("fakeredis stands in" in done.stdout, list(fleet.folder.iterdir())) == (not real, [])


def test_ctrl_c_cleans_the_demo_up(fleet):
    demo = fleet.spawn("demo", sys.executable, "-c", ENDLESS.format(""), "demo").says("middle of a task")
    tree = wait_until(lambda: len(found := tree_of(demo.pid)) >= 9 and found)
    os.killpg(demo.pid, signal.SIGINT)
    demo.exits(130)
    wait_until(lambda: not any(map(is_alive, tree)))
    assert (left_behind(fleet), "Traceback" in demo.log) == ([], False)


def test_ctrl_c_is_not_lost_in_a_finaliser(fleet):
    demo = fleet.spawn("demo", sys.executable, "-c", ENDLESS.format(IN_A_FINALISER), "demo")
    demo.says("middle of a task").exits(130)
    assert left_behind(fleet) == []


def test_the_shop_shows_each_feature_and_ignores_the_settings_of_a_real_fleet(fleet):
    others = {
        "CLOCKOUT_BLOB_URL": f"file://{fleet.folder}/blobs",
        "CLOCKOUT_KEYS": "no key",
        "CUDA_VISIBLE_DEVICES": "",
    }
    demo = fleet.background("demo", "--console", "--http", str(free_port()), env=others).says("The console is at")
    url, key = re.search(r"CLOCKOUT_URL=(\S+) CLOCKOUT_KEYS=(\S+)", demo.log).groups()
    with Client(url, keys=key) as client:
        inspect = client._service.inspect
        # Each of these comes and goes, and comes again.
        unseen = {
            "a session": lambda: any(it.sessions for it in client.workers()),
            "devices": lambda: any(it.devices == ["0", "1"] for it in client.workers()),
            "a notice": lambda: any(it.notice_left is not None for it in client.workers()),
            "an order": lambda: any("order for endpoint=" in str(it.blocked_because) for it in client.lists()),
            "a batch": lambda: any("a batch of 50" in str(it.blocked_because) or it.batched for it in client.lists()),
            "heavy tasks": lambda: any(it.extra_slots for it in client.lists()),
            "a map": lambda: any(inspect.describe(it.id).progress for it in client.runs(name="reindex")),
        }

        def has_shown_all():
            for name in [name for name, is_there in unseen.items() if is_there()]:
                del unseen[name]
            time.sleep(0.2)  # So that looking does not starve the fleet.
            return not unseen

        wait_until(has_shown_all, 200, what=unseen)
        assert client.task("catalogue").result(60) == 5000
        assert "a value of" in str(inspect.describe("catalogue", most=0).input)
        assert client.task("card-of-ada").describe().input == {"customer": "ada", "number": "**********"}
        assert next(client.task("description-1").stream(timeout=60)).value == "This "
        assert next(client.run("video-1").stream(timeout=60)).value == "beginning to cut"
        assert {it.timezone for it in client.schedules(prefix="globex/")} == {"Europe/Oslo", "UTC"}
        order = client.run("order-1000")
        order.signal("change_address", {"street": "1 Main St", "city": "Lyon"})
        assert (order.update("add_note", "fragile", timeout=60), order.query("status")["city"]) == (1, "Lyon")
        wait_until(lambda: client.run("sign-up-ada").status() != "running", 60)
        client.run("sign-up-ada").delete()
    tree = tree_of(demo.pid)
    demo.term().exits()
    wait_until(lambda: not any(map(is_alive, tree)))
    assert (left_behind(fleet), (fleet.folder / "blobs").exists(), "Traceback" in demo.log) == ([], False, False)
