"""The overview's charts."""

import pytest
from playwright.sync_api import expect

from clockout._fleet.statistics import TIERS, Statistics
from clockout._redis.vocabulary import FLEET_STATS
from tests.support import app

pytestmark = pytest.mark.slow

WINDOWS = {"10m": 600, "1h": 3600, "6h": 6 * 3600, "24h": 86400, "7d": 7 * 86400}


def store_a_steady_load(store, began, until):
    """What a worker would have recorded of 600 tasks a minute. Only the steps that a chart can read are written."""
    commands = []
    for step, _ in TIERS:
        starts = range(began // step * step, until, step)
        for start in {*starts[:70], *starts[-500:]}:
            seconds = min(start + step, until) - max(start, began)
            fields = ("default\nadd", f"{10 * seconds} 0 0 0 0 0 0", FLEET_STATS, "1 1 0")
            commands.append(("HSET", f"{store.keys.stats}{step}:{start}", *fields))
    store.batch(commands)


def series(page, name):
    return page.locator(f"g[data-name={name}]").get_attribute("data-values").split()


@pytest.mark.parametrize("age", [200, 5000, 9 * 86400])
@pytest.mark.parametrize("past_the_hour", [5, 1455, 3595])
def test_a_steady_load_has_one_rate_at_any_time_and_any_age_of_the_fleet(fleet, monkeypatch, age, past_the_hour):
    now = 500_000 * 3600 + past_the_hour
    monkeypatch.setattr(type(fleet.store), "clock", lambda _: now)
    store_a_steady_load(fleet.store, now - age, now)
    fleet.store.call("DEL", f"{fleet.store.keys.stats}10:{(now - 3600) // 10 * 10}")  # It has just expired.
    for seconds in WINDOWS.values():
        points = [it for it in Statistics(fleet.store).trend(seconds).points if it.workers]
        rates = [it.per_minute(it.stats.completed) for it in points]
        assert (set(rates) - {None}, rates[-1], rates.count(None) <= 2) == ({600}, 600, True), seconds


def test_the_charts_of_a_steady_load_are_flat(fleet, page):
    now = int(fleet.store.clock())
    store_a_steady_load(fleet.store, now - 5 * 3600 - 1234, now + 900)
    for window in WINDOWS:
        page.goto(f"/?last={window}")
        assert set(series(page, "completed")) - {"\N{EN DASH}"} == {"600"}, window


def test_the_backlog_is_known_with_no_worker(client, page):
    client.enqueue_many(app.add, [{"a": 1}] * 7)
    page.goto("/")
    expect(page.locator(".legend.waiting")).to_have_text("7")
    expect(page.locator(".legend.workers")).to_have_text("0")
