"""A cron line that can never fire is refused, and a doubtful one draws a warning."""

from datetime import UTC, datetime

import pytest

from clockout import App, InvalidInput
from clockout._define.app import registry_of
from tests.support import app

NOW = int(datetime(2090, 1, 1, tzinfo=UTC).timestamp() * 1000)
DAY = 86_400_000


def schedule(cron, name="it"):
    own = App()
    own.schedule(app.echo, cron=cron, name=name)
    return registry_of(own).schedules[name]


def ticks(made, count):
    found = [NOW]
    for _ in range(count):
        found.append(made.next_after(found[-1]))
    return found[1:]


@pytest.mark.parametrize("cron", ["0 0 1 1 * 0 2015-2025", "0 0 30 2 *", "0 0 29 2 * 0 2097"])
def test_a_line_that_can_never_fire_is_refused(cron):
    with pytest.raises(InvalidInput, match="can never fire"):
        schedule(cron)


@pytest.mark.parametrize("cron", ["", 5, "@reboot", "* * * *", "*/0 * * * *", "H/0 * * * *", "R(9-1) * * * *"])
def test_a_malformed_line_is_refused(cron):
    with pytest.raises(InvalidInput, match="bad cron line"):
        schedule(cron)


@pytest.mark.parametrize(
    ("cron", "said"),
    [
        ("0 */5 * * * *", "Sun 2090-01-01 00:00:01, Sun 2090-01-01 00:00:02"),
        ("*/10 * * * * *", "its sixth field is the second"),
        ("0 0 9 * * 1", "Mon 2090-01-09 00:00:01"),
        ("0 12 * * ? *", "its sixth field is the second"),
        ("R R * * *", "R is drawn once"),
        ("0 0 13 * FRI", "fires on either"),
        ("*/90 * * * *", "is not every 90 minutes"),
        ("* 3 * * *", "Sun 2090-01-01 03:00:00, Sun 2090-01-01 03:01:00"),
    ],
)
def test_a_doubtful_line_has_its_ticks_spelled_out(cron, said):
    assert said in schedule(cron).warning(NOW)


@pytest.mark.parametrize(
    "cron",
    ["@daily", "*/5 * * * *", "30 2 * MAR,APR FRI", "H H * * *", "* 9-17 * * *", "* * * * * */10", "30 2 * * * 15"],
)
def test_an_ordinary_line_draws_no_warning(cron):
    assert schedule(cron).warning(NOW) is None


@pytest.mark.parametrize("cron", ["R R * * *", "H H * * *", "r(0-29) 3 * * *"])
def test_a_drawn_time_is_the_same_on_every_day_and_in_every_worker(cron):
    first, second, third = ticks(schedule(cron), 3)
    assert second - first == third - second == DAY
    assert ticks(schedule(cron), 1) == [first] != ticks(schedule(cron, "another"), 1)


def test_the_last_tick_comes_and_then_none():
    assert ticks(schedule("0 0 2 1 * 0 2090"), 2) == [NOW + DAY, None]
