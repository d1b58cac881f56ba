"""The checker, on made-up evidence: what it reports, and the little that it allows."""

import json
from types import SimpleNamespace

import pytest

from clockout import NotFound, ResultTimeout, ShutdownReport
from tests.chaos import checker, leftovers, writes
from tests.chaos.checker import Evidence
from tests.chaos.load import Told
from tests.chaos.writes import Tail, Write, Writes

with_replicas_and_with_snapshots = pytest.mark.parametrize("snapshots", [False, True], ids=["replicas", "snapshots"])


def attempt(key, mark, worker="w1", **facts):
    facts = {"mark": mark, "worker": worker, "pid": 1, "time": 10, "id": key} | facts
    return [{"event": "begin", "key": key, **facts}, {"event": "end", "mark": mark, "time": 11}]


def result(id, value):
    return Write("result", id, json.dumps(value))


def signal(id, payload):
    return Write("WorkflowExecutionSignaled", id, json.dumps(payload))


def claim(id, worker="w1"):
    return Write("claim", id, worker, "2026-01-01T00:00:00Z")


def told(**facts):
    vars(made := Told()).update(facts)
    return made


def test_a_task_that_is_lost_settled_twice_or_repeated_for_no_reason():
    entries = [*attempt("twice", "t1"), *attempt("again", "a1"), *attempt("again", "a2")]
    entries += [*attempt("crashed", "c1", "w2"), *attempt("crashed", "c2")]
    kept = Writes([result("twice", "t1"), result("twice", "t1"), result("again", "a2"), result("crashed", "c2")])
    faults = {"w2": [{"kind": "kill", "from": 10, "until": 10}], "w1": [{"kind": "orderly stop"}]}
    wrong, repeats = checker.check_work(["lost", "twice", "again", "crashed"], [], Evidence(entries, faults, kept=kept))
    assert [" ".join(it.split()[:3]) for it in wrong] == ["lost was lost:", "twice was settled", "again was repeated"]
    assert repeats == 2


@pytest.mark.parametrize("has_returned", [False, True])
def test_a_stop_explains_the_finished_items_only_of_a_batch_that_it_cut_short(has_returned):
    entries = [*attempt("item", "first", batch="b"), *attempt("item", "second", "w2", batch="c")]
    entries += [{"event": "end", "mark": "b", "time": 12}] * has_returned
    evidence = Evidence(entries, {"w1": [{"kind": "orderly stop"}]}, kept=Writes([result("item", "second")]))
    assert bool(checker.check_work(["item"], [], evidence)[0]) == has_returned


@pytest.mark.parametrize(
    ("forgotten", "facts", "is_allowed"),
    [
        ([result("t", "first")], {"tenant": 1}, True),
        ([claim("t")], {}, True),
        ([claim("t", "w2")], {}, False),
        ([claim("t")], {"tenant": 1}, False),
        ([claim("of-a-run")], {"id": "of-a-run"}, False),
    ],
    ids=["its result", "a plain task's claim", "another worker's claim", "a limited task's claim", "a run's claim"],
)
def test_a_failover_explains_a_repeat_only_by_what_it_forgot(forgotten, facts, is_allowed):
    entries = [*attempt("t", "first", **facts), *attempt("t", "second", **facts)]
    evidence = Evidence(entries, kept=Writes([result("t", "second")]), forgotten=Writes(forgotten))
    assert (checker.check_work(["t"], [], evidence)[0] == []) == is_allowed


def test_one_forgotten_claim_explains_one_repeat():
    entries = [entry for mark in "abc" for entry in attempt("t", mark)]
    evidence = Evidence(entries, kept=Writes([result("t", "c")]), forgotten=Writes([claim("t")]))
    assert len(checker.check_work(["t"], [], evidence)[0]) == 1


@with_replicas_and_with_snapshots
def test_only_a_snapshot_may_forget_what_a_caller_was_told(snapshots):
    facts = told(stored={"t"}, signals={"s": ["a"]}, results={"t": "m"}, errors=[("t", NotFound("no t"))])
    forgotten = Writes([Write("enqueue", "t", None), signal("s", "a"), result("t", "m")])
    evidence = Evidence(told=facts, forgotten=forgotten, may_forget_acknowledged=snapshots)
    assert len(checker.check_acknowledged(evidence)) == (0 if snapshots else 4)
    assert len(checker.check_work(["t"], [], evidence)[0]) == (0 if snapshots else 1)


@pytest.mark.parametrize(("forgotten_run", "violations"), [("f", 0), ("other", 1)])
def test_a_run_may_go_on_if_a_snapshot_forgot_its_cancellation(forgotten_run, violations):
    forgotten = Writes([Write("WorkflowExecutionCancelRequested", forgotten_run, None)])
    facts = told(errors=[("f", ResultTimeout("f is still running"))])
    evidence = Evidence(told=facts, forgotten=forgotten, may_forget_acknowledged=True)
    assert len(checker.check_acknowledged(evidence)) == violations


def test_a_snapshot_does_not_excuse_what_it_did_not_forget():
    facts = told(stored={"t"}, signals={"s": ["a"]}, results={"t": "m"}, cancelled={"f": 1})
    assert len(checker.check_acknowledged(Evidence(told=facts, may_forget_acknowledged=True))) == 4


@pytest.mark.parametrize(("stored", "returned"), [("a", "ab"), ("ab", "ba"), ("aa", "aa")])
def test_a_run_whose_result_is_not_its_signals_once_each(stored, returned):
    kept = Writes([*(signal("s", payload) for payload in stored), result("s", list(returned))])
    assert len(checker.check_signals(["s"], Evidence(kept=kept))) == 1


@pytest.mark.parametrize(("times", "place", "violations"), [(1, 1, 0), (2, 1, 1), (1, 2, 1)])
def test_an_update_that_is_taken_twice_or_told_the_wrong_place(times, place, violations):
    accepted = [Write("WorkflowExecutionUpdateAccepted", "u", '"u-0"')] * times
    evidence = Evidence(told=told(places={"u-0": place}), kept=Writes([*accepted, result("u", ["u-0"] * times)]))
    assert len(checker.check_updates(["u"], 1, evidence)) == violations


def test_a_task_that_begins_after_its_cancellation():
    blade = {"event": "blade", "fan": "f", "worker": "w1", "time": 20}
    evidence = Evidence([blade], told=told(cancelled={"f": 10}), kept=Writes([result("f", None)]))
    assert checker.check_fans(["f"], evidence) == ["a task of f began 10.0 s after its cancellation"]


def test_a_stall():
    entries = [{"event": "begin", "key": key, "time": time} for key, time in (("t1", 1), ("t2", 40), ("r1", 40))]
    calls = {"t": [(0, 0), (4, 5)], "l": [(0, 0)], "r": [(39, 39)]}
    assert checker.longest_stalls(Evidence(entries, told=told(calls=calls)), 50) == {"t": 35, "l": 50, "r": 1}


def test_a_limit_that_is_exceeded_unless_by_a_frozen_worker():
    entries = [*attempt("l1", "a", "w1", tenant=7), *attempt("l2", "b", "w2", tenant=7)]
    assert checker.check_limit(1, Evidence(entries)) == ["2 tasks of tenant 7 ran at once"]
    assert checker.check_limit(1, Evidence(entries, {"w1": [{"kind": "freeze", "from": 10.5, "until": 20}]})) == []


@with_replicas_and_with_snapshots
def test_only_a_snapshot_may_forget_a_permit_that_is_in_use(snapshots):
    entries = [*attempt("l1", "a", "w1", tenant=7), *attempt("l2", "b", "w2", tenant=7)]
    evidence = Evidence(entries, forgotten=Writes([claim("l1")]), may_forget_acknowledged=snapshots)
    assert len(checker.check_limit(1, evidence)) == (0 if snapshots else 1)


@pytest.mark.parametrize(
    ("expiry", "is_excused"),
    [(9900, True), (10_004, True), (10_060, False), (6410, True), (6390, False), (8000, False)],
)
def test_a_key_may_stay_if_it_was_due_when_the_clock_was_set_back(expiry, is_excused):
    store = SimpleNamespace(began=9800, clock_before_steps=[10_000, 6500])
    assert leftovers._was_about_to_expire(store, expiry) is is_excused


def test_a_rate_that_is_exceeded():
    assert checker.check_rate(2, 1, [0, 0.9, 1.1, 1.5]) == ["3 tasks started within 0.600 s"]


@with_replicas_and_with_snapshots
def test_only_a_snapshot_may_make_a_request_retire_one_too_many(snapshots):
    report = ShutdownReport(id="r", requested=1, workers=[{"name": "w2", "host": "h", "outcome": "drained"}])
    exits = [{"event": "exit", "name": name, "reason": "shutdown"} for name in ("w1", "w2")]
    forgotten = Writes([Write("order", "r", "w1"), Write("MarkerRecorded", "r", None)])
    kept = Writes([Write("order", "r", "w2")])
    evidence = Evidence(exits, kept=kept, forgotten=forgotten, may_forget_acknowledged=snapshots)
    wrong = checker.check_requests([(1, report)], set(), evidence)
    assert wrong == ([] if snapshots else ["w1 retired without a request"])


@pytest.mark.parametrize(
    ("host", "ready_at", "left_at", "violations"),
    [("h", 5, 20, 1), ("other", 5, 20, 0), ("h", 5, 9, 0), ("h", 10.5, 20, 0)],
    ids=["serving", "on another host", "gone before", "came too late to be known"],
)
def test_a_host_hook_under_a_sibling(host, ready_at, left_at, violations):
    entries = [{"event": "exit", "name": "w1", "time": 10}, {"event": "exit", "name": "w2", "time": left_at}]
    entries += [{"event": "host hook", "name": "w1", "host": "h", "time": 11}]
    wrong = checker.check_host_hooks({"w1": "h", "w2": host}, {"w1": 0, "w2": ready_at}, Evidence(entries))
    assert len(wrong) == violations


def test_a_task_that_overtakes_another_of_its_line_or_that_no_hook_heard_of():
    entries = [*attempt("o1", "a", line=0), *attempt("o2", "b", line=0), *attempt("o3", "c", line=1)]
    entries += [{"event": "hook", "key": "o1", "result": "a"}, {"event": "hook", "key": "o2", "result": "earlier"}]
    entries += [{"event": "hook", "key": "o3", "result": "c"}]
    evidence = Evidence(entries, kept=Writes([result("o1", "a"), result("o2", "b"), result("o3", "c")]))
    assert checker.check_order(["o1", "o2", "o3"], evidence) == ["o2 began before o1 had ended"]
    assert checker.check_hooks(["o1", "o2", "o3"], evidence) == ["no hook was told that o2 ended with b"]


def test_a_tick_that_is_stored_twice_or_left_out():
    assert checker.check_ticks([2000, 1000, 3000]) == []
    assert checker.check_ticks([1000, 1000, 3000]) == ["the tick after 1000 was 1000", "the tick after 1000 was 3000"]


def test_a_session_whose_steps_did_not_share_their_memory():
    kept = Writes([result("whole", [True] * 5), result("split", [True] * 4 + [False])])
    assert [it.split()[4] for it in checker.check_sessions(["whole", "split"], Evidence(kept=kept))] == ["split"]


def test_heavy_tasks_that_overfill_a_child():
    entries = [it for mark in "abc" for it in attempt("k", mark)]
    evidence = Evidence([it | {"event": "heavy"} if it["event"] == "begin" else it for it in entries])
    assert [checker.check_weights(2, {"w1": slots}, evidence) for slots in (6, 5)] == [[], ["w1 filled 6 slots"]]


def failing(key, marks):
    return [it | {"event": "failing"} if it["event"] == "begin" else it for mark in marks for it in attempt(key, mark)]


@pytest.mark.parametrize(
    ("marks", "endings", "message", "forgotten", "violations"),
    [
        ("abc", 1, "c", [], 0),
        ("abc", 2, "c", [], 1),
        ("ab", 1, "b", [], 1),
        ("abcd", 1, "d", [], 1),
        ("abcd", 1, "d", [Write("put off", "x", None)], 0),
        ("abc", 1, "another task's", [], 1),
    ],
    ids=["right", "failed twice", "too few attempts", "too many", "a retry that was forgotten", "the wrong error"],
)
def test_a_task_that_always_fails(marks, endings, message, forgotten, violations):
    hook = {"event": "hook", "key": "x", "error": {"message": message, "traceback": "line 1, in shaky"}}
    kept = Writes([result("x", None)] * endings)
    evidence = Evidence([*failing("x", marks), hook], kept=kept, forgotten=Writes(forgotten))
    assert len(checker.check_failures(["x"], 3, evidence)) == violations


def test_a_task_that_begins_too_soon_unless_the_clock_was_set_forward():
    evidence = Evidence(attempt("w", "a"), told=told(due={"w": 10.5}), kept=Writes([result("w", "a")]))
    assert [checker.check_delays(steps, evidence) for steps in ([], [(9, 0.6)])] == [["w began 0.50 s too soon"], []]


def test_a_unique_call_that_does_not_merge_with_a_waiting_task():
    twins = [("merged", "merged", 0.1), ("slow", "slow-twin", 5), ("q", "q-twin", 0.1)]
    assert checker.check_twins(Evidence(told=told(twins=twins))) == ["q-twin did not merge with q, which was waiting"]


def test_headers_that_are_lost_or_are_another_tasks():
    sender = {"headers": {"sender": "h1"}}
    entries = [*attempt("h1-1", "a", **sender), *attempt("h1-2", "b"), *attempt("t1-1", "c", **sender)]
    assert [it.split()[0] for it in checker.check_headers(Evidence(entries))] == ["h1-2", "t1-1"]


@pytest.mark.parametrize(
    ("chunks", "violations"),
    [
        ([(1, "a 0"), (2, "b 0"), (2, "b 1")], 0),
        ([(1, "a 0"), (1, "b 0"), (1, "b 1")], 1),
        ([(1, "a 1"), (2, "b 0"), (2, "b 1")], 1),
        ([(1, "b 0"), (1, "b 0"), (1, "b 1")], 1),
        ([(1, "b 0")], 1),
        ([], 1),
    ],
    ids=["right", "two attempts as one", "a gap", "a repeat", "cut short", "empty"],
)
def test_the_chunks_that_a_reader_got(chunks, violations):
    evidence = Evidence(told=told(results={"v": "b"}, chunks={"v": chunks}))
    assert len(checker.check_streams(2, evidence)) == violations


@with_replicas_and_with_snapshots
def test_only_a_snapshot_may_forget_a_chunk(snapshots):
    facts, forgotten = told(results={"v": "b"}, chunks={"v": [(1, "b 1")]}), Writes([Write("chunk", "v", None)])
    evidence = Evidence(told=facts, forgotten=forgotten, may_forget_acknowledged=snapshots)
    assert len(checker.check_streams(2, evidence)) == (0 if snapshots else 1)


@pytest.mark.parametrize(("later_on_old", "on_heir", "stands"), [(0, 0, 0), (0, 1, 1), (1, 1, 1), (1, 2, 2)])
def test_an_outcome_of_a_map_stands_as_often_as_the_heir_has_it(tmp_path, later_on_old, on_heir, stands):
    words = [b"APPEND", b"rq:clockout:gathered:stage", b'{"item":0,"result":"m-0 mark"},']
    command = b"*3\r\n" + b"".join(b"$%d\r\n%b\r\n" % (len(it), it) for it in words)
    old, heir = nodes = [SimpleNamespace(folder=tmp_path / name) for name in ("old", "heir")]
    for node, times in ((old, 1 + later_on_old), (heir, on_heir)):
        (node.folder / "kept").mkdir(parents=True)
        (node.folder / "kept/1").write_bytes(command * times)
    store = SimpleNamespace(prefix="rq", nodes=nodes, tails=[Tail(old.folder / "kept/1", 0, len(command), heir)])
    assert writes.read(store, None)[0].results["m-0"] == ["m-0 mark"] * stands
