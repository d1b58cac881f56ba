"""`clockout.testing` fails what a worker fails."""

import asyncio
import itertools

import pytest

from clockout import App, Failure, NonDeterminism, Retry, WorkflowFailed, activity, testing, workflow
from tests.replay.kit import echo, echoed, kinds, other, start

calls = App()


@calls.activity
def huge():
    return "x" * 2_000_000


@calls.activity
def exits():
    raise SystemExit(3)


@calls.activity
async def leaks_a_cancellation():
    raise asyncio.CancelledError


@calls.activity(start_to_close=0.2)
def overruns():
    activity.sleep(5)


@calls.activity(retry=Retry(attempts=1000, delay=0, backoff=1))
def poll():
    if (attempt := activity.info().attempt) < 200:
        raise ConnectionError("not yet")
    return attempt


@calls.workflow
async def call(name):
    try:
        return await workflow.execute(name)
    except Failure as error:
        return [type(error).__name__, error.type]


@calls.workflow
async def takes_an_id_twice():
    twice = [workflow.execute(poll.options(id="same")) for _ in range(2)]
    return [getattr(it, "type", it) for it in await asyncio.gather(*twice, return_exceptions=True)]


def test_activities_end_as_they_do_on_a_worker(fleet, client):
    fleet.worker("--concurrency", 2, app=__name__ + ":calls")
    for flow, *args in [
        *[(call, it.name) for it in (huge, exits, leaks_a_cancellation, overruns, poll)],
        (takes_an_id_twice,),
    ]:
        real, simulated = client.start(flow, *args), testing.Environment(calls).start(flow, *args)
        assert real.result(30) == simulated.result(), args
        assert kinds(real).count("ActivityTaskStarted") == kinds(simulated).count("ActivityTaskStarted") == 1


def test_code_that_cannot_be_replayed_does_not_pass():
    counter = itertools.count()

    async def takes_turns():
        await workflow.execute(other if next(counter) % 2 else echo, 1)

    async def counts_its_runs():
        await workflow.execute(echo, next(counter))

    for flow in (takes_turns, counts_its_runs):
        with pytest.raises(NonDeterminism):
            start(flow).result()


def test_a_history_has_its_limit_and_clean_up_runs_there(monkeypatch):
    monkeypatch.setattr("clockout._runs.replay.history_limits.MAX_HISTORY", 100)
    monkeypatch.setattr("clockout._runs.replay.history_limits.WARN_HISTORY", 50)

    async def flow():
        try:
            for number in itertools.count():
                await workflow.execute(echo, number)
        finally:
            await workflow.execute(echo, "clean up")

    started = start(flow)
    with pytest.raises(WorkflowFailed, match=r"HistoryLimit.*continue_as_new"):
        started.result()
    assert (echoed(started)[-1], kinds(started)[-3]) == ("clean up", "ActivityTaskCompleted")


def test_a_child_can_be_mocked():
    family = App()

    @family.workflow
    async def kid(name: str) -> str:
        return "the real child"

    @family.workflow
    async def parent() -> str:
        return await workflow.child(kid, "x")

    environment = testing.Environment(family)
    environment.mock(kid, lambda name: f"the mock of {name}")
    assert environment.run(parent) == "the mock of x"
    environment.mock("kid", lambda name: 1 / 0)
    with pytest.raises(WorkflowFailed, match="ZeroDivisionError"):
        environment.run(parent)
