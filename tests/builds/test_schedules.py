"""Schedules through a rollback."""

import pytest

from tests.support.servers import wait_until

APP = """
    from clockout import App, workflow
    from tests.support.ledger import note

    app = App()

    @app.activity
    def tick(%(parameters)s):
        note("tick")

    @app.workflow
    async def ticking(%(parameters)s):
        note("tick")

    app.schedule(%(target)s, every=0.1, name="often", kwargs=%(kwargs)s)
"""


@pytest.mark.parametrize("target", ["tick", "ticking"])
def test_a_tick_that_only_the_later_build_takes_does_not_hold_the_schedule_up(fleet, client, target):
    def start(parameters, kwargs, *flags):
        source = APP % {"parameters": parameters, "kwargs": kwargs, "target": target}
        return fleet.worker(*flags, app=fleet.write("tasks", source))

    later = start("lang", {"lang": "de"}, "other", "--no-decider")
    wait_until(lambda: client.tasks() or client.runs(status="running"))
    later.term().exits()
    start("", {})
    fleet.sees("tick", 3)
    assert "takes its arguments" in fleet.starter("lists").stdout
