"""What a listing tells of a schedule: its arguments, its last tick, and why it is late."""

import pytest
from pydantic import SecretStr

from clockout import App, Client, testing
from clockout._values.sealing import new_key
from tests.support import app
from tests.support.servers import wait_until

YEARLY = "0 0 1 1 *"
secrets = App()


@secrets.activity
def log_in(user: str, word: SecretStr) -> None: ...


@pytest.mark.parametrize("keys", [None, new_key()], ids=["in the clear", "sealed"])
def test_the_arguments_of_every_kind_of_schedule_are_shown(fleet, keys):
    source = f"""
        from tests.support.app import add, app, total

        app.schedule(add, cron={YEARLY!r}, args=[1], name="a")
        app.schedule(total, cron={YEARLY!r}, args=[[2]], name="b")
    """
    fleet.worker(app=fleet.write("scheduled", source), env={"CLOCKOUT_KEYS": keys} if keys else {})
    with Client(fleet.url, keys=keys) as client:
        wait_until(lambda: len(client.schedules()) == 2)
        client.put_schedule("c", app.add, cron=YEARLY, args=[3])
        client.put_schedule("d", app.total, cron=YEARLY, args=[[4]])
        client.put_schedule("e", app.echo, cron=YEARLY, args=["x" * 102_400])
        shown = [next(iter(it.input.values())) for it in client.schedules()]
    assert shown == [1, [2], 3, [4], ["(a value of 100 KB)"]]


def test_a_secret_is_hidden_even_with_the_key_and_all_is_hidden_without(fleet):
    with Client(fleet.url, keys=new_key()) as client:
        client.put_schedule("a", log_in, cron=YEARLY, args=["ada", SecretStr("hunter2")])
        assert client.schedules()[0].input == {"user": "ada", "word": "**********"}
    assert fleet.json("schedules")[0]["input"] == {"*args": ["(sealed)"]}


def test_a_schedule_that_waits_for_its_last_tick_says_so(fleet, client):
    fleet.worker()
    client.put_schedule("slow", app.hold, every=1, args=["a"], catch_up=100)
    fleet.sees("begin a")
    assert wait_until(lambda: client.schedules()[0].overdue, 60) == "it waits for its last tick, which is still running"


def test_a_captured_schedule_tells_the_same(client):
    with testing.capture(app.app) as captured:
        client.put_schedule("a", app.add, cron="* * * * *", timezone="Europe/Oslo", args=[1])
        captured.advance(60)
        (info,) = client.schedules()
    assert (info.timezone, info.input, info.last_status, info.overdue) == ("Europe/Oslo", {"a": 1}, "completed", None)
