"""Zones and schedules, between an earlier release and today's."""

import sys

import pytest

from clockout._store.schedules import plans

ZONED = """
    import datetime, zoneinfo
    from clockout import App, Client

    app = App()
    EVE = datetime.datetime(2027, 3, 27, 9, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))

    @app.activity
    def tomorrow(days: list[datetime.datetime]) -> datetime.datetime:
        return days[0] + datetime.timedelta(days=1)

    if __name__ == "__main__":
        print(Client().enqueue(tomorrow, [EVE]).result(30).isoformat())
"""
SCHEDULED = """
    from clockout import App

    app = App()
    for number in range(40):
        report = app.activity(lambda: None, name=f"report_{{number}}")
        if number < {count}:
            app.schedule(report, cron="@yearly")
"""


@pytest.mark.parametrize(
    ("sender", "worker", "offset"),
    [("today", "today", "+02"), ("today", "earlier", "+01"), ("earlier", "today", "+01")],
)
def test_a_zone_travels_between_todays_and_the_instant_between_any(fleet, earlier, sender, worker, offset):
    env = {"earlier": earlier, "today": {}}
    fleet.worker(app=fleet.write("zoned", ZONED), env=env[worker])
    printed = fleet.spawn("sender", sys.executable, "zoned.py", env=env[sender]).exits().log
    assert printed == f"2027-03-28T09:00:00{offset}:00\n"


def test_each_removes_the_schedules_that_the_other_installed(fleet, earlier):
    for count, env in ((30, {}), (20, earlier), (10, {})):
        fleet.worker(
            app=fleet.write("nightly", SCHEDULED.format(count=count)), env={**env, "PYTHONDONTWRITEBYTECODE": "1"}
        )
        assert len(plans.read_all(fleet.store)) == count
