"""A run's outcome depends on its history alone."""

import contextlib
import functools
import json
import subprocess
import sys
from collections import Counter
from unittest import mock

import pytest

from clockout import NonDeterminism
from tests.programs import elsewhere, generator, outcomes
from tests.programs.generator import Vocabulary, generate
from tests.programs.on_redis import Reenactment
from tests.programs.outcomes import outcome_of
from tests.programs.simulated import simulate
from tests.support.fleet import ROOT

pytestmark = pytest.mark.slow

WITH_HANDLERS = range(1000, 1100)
SEEDS = [*range(200), *WITH_HANDLERS]
SEEDS_ON_REDIS = [*range(80), *WITH_HANDLERS[:50]]
FINISHED_FUTURES = Vocabulary(steps=("call",), joins=("as_completed",), futures=("gathered",), depth=1, cancels=0)
RACING_SIGNALS = Vocabulary(steps=("signal", "sleep"), joins=("first", "queue"), futures=("task",), depth=1, cancels=0)


def case_of(seed):
    return generate(seed, generator.MESSAGING) if seed in WITH_HANDLERS else generate(seed)


@functools.cache
def simulated(seed):
    return simulate(case_of(seed))


@pytest.fixture
def other_python():
    """`make newest` makes the second environment. These tests run in each, and replay in the other."""
    version = "import sys; print(sys.version_info[:2])"
    for python in (ROOT / venv / "bin/python" for venv in (".venv", ".venv-newest")):
        if python.exists() and subprocess.check_output([python, "-c", version], text=True).strip() != str(
            sys.version_info[:2]
        ):
            return python
    pytest.skip("needs a second version of Python; see `make newest`")


def test_the_generated_programs_use_every_part_and_end_in_every_way():
    def nodes(node):
        return [node, *(below for part in node.get("parts", []) for below in nodes(part))]

    everything = [node for seed in SEEDS for node in nodes(case_of(seed).program)]
    pairs = {(node["kind"], part["future"]) for node in everything for part in node.get("parts", [])}
    assert {node["kind"] for node in everything} == {*generator.MESSAGING.steps, *generator.MESSAGING.joins}
    assert pairs >= {(join, future) for join in generator.COMBINATORS for future in generator.FUTURES}
    endings = Counter(history[-1]["type"] for seed in SEEDS for history in simulated(seed).values())
    assert endings.keys() >= {f"WorkflowExecution{it}" for it in ("Completed", "Failed", "Canceled", "Terminated")}
    happened = [event for seed in WITH_HANDLERS for history in simulated(seed).values() for event in history]
    assert {it["type"] for it in happened} >= {*outcomes.COMMANDS, "SignalExternalWorkflowExecutionFailed"}
    assert {it["type"] for it in happened if "waits" in it} >= {"ActivityTaskCancelRequested", outcomes.COMMANDS[5]}


def test_a_real_redis_agrees_with_the_simulation_however_events_are_batched(hand):
    for seed in SEEDS_ON_REDIS:
        for id, history in Reenactment(hand, seed, simulated(seed)).run().items():
            assert outcome_of(history) == outcome_of(simulated(seed)[id]), id


def test_another_python_replays_the_same_commands_and_results(other_python):
    histories = [it for seed in SEEDS for it in simulated(seed).values() if "Terminated" not in it[-1]["type"]]
    command = [other_python, "-m", "tests.programs.elsewhere"]
    replayed = json.loads(subprocess.check_output(command, input=json.dumps(histories).encode(), cwd=ROOT))
    for history, outcome in zip(histories, replayed, strict=True):
        assert outcome == outcome_of(history), history[0]["run_id"]


@contextlib.contextmanager
def on_engine(number):
    """As when a decider of the first release shares the list."""
    with mock.patch("clockout._runs.events.ENGINE", number):
        yield


@pytest.mark.parametrize(("engine", "is_caught"), [(1, True), (2, False)])
def test_it_catches_the_first_engines_order_of_finished_futures(engine, is_caught):
    def replays_otherwise(seed):
        try:
            (history,) = simulate(generate(seed, FINISHED_FUTURES)).values()
        except NonDeterminism:  # The simulation's own replay saw it.
            return True
        return elsewhere.replayed(history) != outcome_of(history)

    with on_engine(engine):
        assert any(map(replays_otherwise, range(100))) == is_caught


@pytest.mark.parametrize(("engine", "is_caught"), [(1, True), (2, False)])
def test_it_catches_the_first_engines_order_of_signals(hand, engine, is_caught):
    def depends_on_batching(seed):
        expected = simulate(generate(seed, RACING_SIGNALS))
        ((id, history),) = Reenactment(hand, seed, expected).run().items()
        return outcome_of(history) != outcome_of(expected[id])

    with on_engine(engine):
        assert any(map(depends_on_batching, range(80))) == is_caught
