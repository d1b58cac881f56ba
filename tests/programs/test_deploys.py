"""Through restarts, and deploys that change arguments, a generated program gives the right result or is stuck.

The right result is what some build gives when it has the run to itself, with the same clock and the same chance.
"""

import contextlib
import random
from collections import Counter
from datetime import UTC, datetime
from unittest import mock

import pytest

from clockout import Failure, NonDeterminism, testing
from clockout._runs.replay.execution import Execution
from clockout._runs.replay.matching import ChangedInputs
from tests.programs import app, generator
from tests.programs.generator import HOUR, generate
from tests.programs.outcomes import outcome_of

pytestmark = pytest.mark.slow

SEEDS = range(150)
STUCK = "stuck"


def play(case, before, after=None, deployed_at=None):
    """The arguments are `before` until the step `deployed_at`. Every step from outside follows a restart."""
    environment = testing.Environment(app.app, now=datetime(2030, 1, 1, tzinfo=UTC))
    for hours, call in enumerate(app.CALLS):
        environment.mock(call, app.echo, takes=hours * HOUR)

    def restart():
        for run in environment._world.runs.values():
            if run.status == "running":
                run.execution.drop()
                run.execution = Execution(run.definition, environment._world.resolve)

    with (
        mock.patch.dict(app.DEPLOYED_TAGS, before),
        mock.patch("clockout.testing.new_id", return_value="key"),
        mock.patch("clockout._runs.events.todays_engine", return_value={"engine": 3, "seed": "0"}),
        mock.patch("clockout._testing.run.check_replay"),  # A worker makes no such check as a run closes.
    ):
        try:
            run = environment.start(app.interpret.options(id="p"), case.program)
            for number, (wait, name) in enumerate([(0.4 * HOUR, "red"), *case.outside]):
                if number == deployed_at:
                    app.DEPLOYED_TAGS.update(after)
                restart()
                environment.advance(wait)
                if run.status() == "running":
                    run.signal(name, number) if name else run.cancel()
            with contextlib.suppress(Failure):
                run.result()
        except NonDeterminism:
            return STUCK
    return outcome_of(run.history())


def steps_of(node):
    return [step for part in node["parts"] for step in steps_of(part)] if "parts" in node else [node]


def verdict_on(seed):
    case, chance = generate(seed, generator.DEPLOYED), random.Random(seed)
    steps = steps_of(case.program)
    changed = {it["tag"]: f"new {it['tag']}" for it in steps if it["kind"] == "call" and chance.random() < 0.6}
    old, new, deployed = play(case, {}), play(case, changed), play(case, {}, changed, chance.randrange(2))
    if old == STUCK:
        return "stopped at once" if any(it["kind"] == "variable" for it in steps) else "stuck with no cause"
    if deployed == STUCK:
        return "stuck" if old != new else "stuck with no cause"
    return "right" if deployed in (old, new) else "wrong"


def test_each_gives_the_right_result_or_is_stuck():
    verdicts = Counter(map(verdict_on, SEEDS))
    assert verdicts.keys() == {"right", "stuck", "stopped at once"}
    assert min(verdicts.values()) > 10


@pytest.mark.parametrize("without", ["strict inputs", "the guard"])
def test_it_catches_the_loss_of_either_defence(without):
    patches = {
        "strict inputs": mock.patch.object(ChangedInputs, "judge"),
        "the guard": mock.patch("clockout._runs.replay.guard.guard.Guard.is_watching", False),
    }
    with patches[without]:
        assert any(verdict_on(seed) in ("wrong", "stuck with no cause") for seed in SEEDS)
