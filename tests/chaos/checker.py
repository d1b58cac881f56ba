"""Judging a chaos run from three independent records: the tasks' ledger, Redis's files, and what callers were told."""

import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise

from clockout import NotFound, ResultTimeout, ValueLost
from tests.chaos.load import DELAY, Told, headers_for
from tests.chaos.writes import Writes

SLACK = 2.0  # From a task's claim to its first line, and from its last line to its settlement.


@dataclass
class Evidence:
    # The ledger.
    entries: Iterable = ()
    # The faults that struck each worker.
    faults: dict = field(default_factory=dict)
    told: Told = field(default_factory=Told)
    kept: Writes = field(default_factory=Writes)
    forgotten: Writes = field(default_factory=Writes)
    # True for snapshots. With replicas, Redis may forget only what nobody has been told of, or has acted on.
    may_forget_acknowledged: bool = False

    def __post_init__(self):
        # The writes whose loss explains that a caller was told something which no longer holds.
        self.excused = self.forgotten if self.may_forget_acknowledged else Writes()
        # When each attempt ended, by its mark; and all other entries, by their events.
        self.ends, self._by_event = {}, defaultdict(list)
        for entry in self.entries:
            if entry["event"] == "end":
                self.ends[entry["mark"]] = entry["time"]
            else:
                self._by_event[entry["event"]].append(entry)

    def of(self, event):
        return self._by_event[event]

    def by_key(self, event):
        found = defaultdict(list)
        for entry in self.of(event):
            found[entry["key"]].append(entry)
        return found

    def may_have_lost_chunks(self, id):
        return id in self.excused.streamed or id in self.excused.runs_with_events

    def is_gone(self, id):
        """Whether Redis forgot the whole task or run, and was allowed to."""
        return id in self.excused.made and id not in self.kept.made

    def lost_its_lease(self, worker, since, until):
        """Whether it was frozen, or cut off from Redis until it was taken for dead, at some time between those."""
        kinds = ("freeze", "cut off") if worker in self.kept.taken_for_dead else ("freeze",)
        faults = self.faults.get(worker, ())
        return any(it["kind"] in kinds and it["from"] <= until and since <= it["until"] for it in faults)


def check_acknowledged(evidence):
    """All that a caller was told is stored is stored, and every result that it was given is the one that stands."""
    told, kept, excused = evidence.told, evidence.kept, evidence.excused
    wrong = [f"{id} was acknowledged, and is gone" for id in sorted(told.stored - kept.made - excused.made)]
    for id, payloads in told.signals.items():
        missing = [it for it in payloads if it not in kept.signals[id] + excused.signals[id]]
        wrong += [f"the signal {payload} to {id} was acknowledged, and is gone" for payload in missing]
    gone = told.cancelled.keys() - kept.cancelled - excused.cancelled
    wrong += [f"the cancellation of {id} was acknowledged, and is gone" for id in sorted(gone)]
    for id, result in told.results.items():
        if result not in kept.results[id] + excused.results[id]:
            wrong.append(f"a caller was given {result} for {id}, and Redis has {kept.results[id]}")
    for id, error in told.errors:
        is_gone = isinstance(error, NotFound) and id in excused.made
        goes_on = isinstance(error, ResultTimeout) and id in excused.cancelled
        if not (is_gone or goes_on or (isinstance(error, ValueLost) and evidence.may_have_lost_chunks(id))):
            wrong.append(f"a call about {id} raised {error!r}")
    return wrong


def check_work(tasks, flows, evidence, steps=3):
    """Returns what is wrong, and how many attempts were repeats. Each run has so many `steps`, or items."""
    results, attempts, wrong = evidence.kept.results, evidence.by_key("begin"), []
    tasks, flows = ([id for id in ids if not evidence.is_gone(id)] for ids in (tasks, flows))
    for key in [*tasks, *(f"{run}-{n}" for run in flows for n in range(steps))]:
        if len(results[key]) > 1:
            wrong.append(f"{key} was settled {len(results[key])} times")
        elif not (results[key] and results[key][0] in evidence.ends):
            wrong.append(f"{key} was lost: {results[key]}")
        elif spare := _unexplained([it for it in attempts[key] if it["mark"] != results[key][0]], evidence):
            wrong.append(f"{key} was repeated with no fault to explain it: {spare}")
    for run in flows:
        if results[run] != [[mark for n in range(steps) for mark in results[f"{run}-{n}"]]]:
            wrong.append(f"run {run} closed with {results[run]}")
    return wrong, sum(len(each) - 1 for each in attempts.values() if each)


def _unexplained(attempts, evidence):
    """Of one task's attempts whose results do not stand. Each claim that Redis forgot explains one attempt."""
    left, claims_used = [], Counter()
    for attempt in attempts:
        if _was_struck(attempt, evidence) or attempt["mark"] in evidence.forgotten.results[attempt["key"]]:
            continue
        # Only a plain task may begin before a replica has its claim.
        is_plain = attempt["id"] == attempt["key"] and "tenant" not in attempt
        claim = attempt["id"], attempt["worker"]
        claims_used[claim] += 1
        if claims_used[claim] > (evidence.forgotten if is_plain else evidence.excused).claims[claim]:
            left.append(attempt)
    return left


def _was_struck(attempt, evidence):
    call = attempt.get("batch", attempt["mark"])  # An item has no result until its whole batch has returned.
    since, until = attempt["time"] - SLACK, evidence.ends.get(call, math.inf) + SLACK
    for fault in evidence.faults.get(attempt["worker"], ()):
        if fault["kind"] == "orderly stop" and until == math.inf:  # It repeats only what it had to cancel.
            return True
        is_killed = fault["kind"] in ("kill", "kill child") and fault.get("pid", attempt["pid"]) == attempt["pid"]
        if is_killed and fault["from"] <= until and since <= fault["until"]:
            return True
    return evidence.lost_its_lease(attempt["worker"], since, until)


def check_failures(doomed, attempts, evidence):
    """A task that always raises has so many `attempts`, and fails once. Its hook is told the error of one of them."""
    tried, hooks, forgotten, wrong = evidence.by_key("failing"), evidence.by_key("hook"), evidence.forgotten, []
    for id in (it for it in doomed if not evidence.is_gone(it)):
        marks, errors = [it["mark"] for it in tried[id]], [it["error"] or {} for it in hooks[id]]
        most = attempts + forgotten.put_off[id] + len(forgotten.results[id])
        if evidence.kept.results[id] != [None]:
            wrong.append(f"{id} should have failed once, and has {evidence.kept.results[id]}")
        elif len(marks) < attempts or len(_unexplained(tried[id], evidence)) > most:
            wrong.append(f"{id} had {len(marks)} attempts: {tried[id]}")
        elif not (errors and all(it.get("message") in marks and "in shaky" in it["traceback"] for it in errors)):
            wrong.append(f"{id} raised {marks}, and its hook was told {errors}")
    return wrong


def check_delays(steps_forward, evidence):
    """No attempt begins before its time, except by as much as Redis's clock was set forward while it waited."""
    wrong = []
    for attempt in evidence.of("begin"):
        due = evidence.told.due.get(attempt["key"], 0)
        if (early := due - attempt["time"]) > 0.01 and attempt["mark"] in evidence.kept.results[attempt["key"]]:
            gained = sum(seconds for time, seconds in steps_forward if due - 2 * DELAY < time < attempt["time"])
            wrong += [f"{attempt['key']} began {early:.2f} s too soon"] * (early > gained + 0.01)
    return wrong


def check_twins(evidence):
    """A `Unique` call merges with its twin if that must still be waiting. The clock may be set forward by a second."""
    return [
        f"{second} did not merge with {first}, which was waiting"
        for first, second, seconds in evidence.told.twins
        if first != second and seconds < DELAY - 1 and not evidence.is_gone(first)
    ]


def check_headers(evidence):
    """Each attempt has its own headers, and none of another task's."""
    attempts = (it for it in evidence.of("begin") if it.get("headers", {}) != headers_for(it["key"]))
    return [f"{it['key']} had the headers {it.get('headers')}" for it in attempts]


def check_streams(count, evidence):
    """A reader gets the beginning of each earlier attempt's chunks, and then all of the last one's, once and in order.

    A task emits `count` chunks, each with its mark. A run emits the marks that it returns.
    """

    def chunks_of(mark):
        return [f"{mark} {number}" for number in range(count)]

    wrong = []
    for id, chunks in evidence.told.chunks.items():
        result = evidence.told.results[id]
        *earlier, last = [[value for _, value in each] for _, each in groupby(chunks, lambda it: it[0])] or [[]]
        is_right = last == (result if isinstance(result, list) else chunks_of(result))
        is_right &= all(it == chunks_of(it[0].rpartition(" ")[0])[: len(it)] for it in earlier)
        if not (is_right or evidence.may_have_lost_chunks(id)):
            wrong.append(f"{id} returned {result}, and its reader got {chunks}")
    return wrong


def check_rate(count, per, starts):
    starts = sorted(starts)
    windows = [late - early for early, late in zip(starts, starts[count:], strict=False)]
    return [f"{count + 1} tasks started within {seconds:.3f} s" for seconds in windows if seconds <= per]


def check_ticks(ticks):
    """For a schedule that ticks each second, and makes up all that it misses."""
    steps = [(early, late) for early, late in pairwise(sorted(ticks)) if late - early != 1000]
    return [f"the tick after {early} was {late}" for early, late in steps] + ["no tick was stored"] * (not ticks)


def check_limit(count, evidence):
    """An attempt that never ended is not counted. Nor is one whose permit went with its lease, or with a snapshot."""
    changes = defaultdict(list)
    for attempt in (it for it in evidence.of("begin") if "tenant" in it and it["mark"] in evidence.ends):
        end, worker = evidence.ends[attempt["mark"]], attempt["worker"]
        was_forgotten = evidence.excused.claims[attempt["id"], worker]
        if not (was_forgotten or evidence.lost_its_lease(worker, attempt["time"] - SLACK, end)):
            changes[attempt["tenant"]] += [(attempt["time"], 1), (end, -1)]
    most = {tenant: max(accumulate(step for _, step in sorted(steps))) for tenant, steps in changes.items()}
    return [f"{running} tasks of tenant {tenant} ran at once" for tenant, running in most.items() if running > count]


def check_sessions(runs, evidence):
    results = {id: evidence.kept.results[id] for id in runs if not evidence.is_gone(id)}
    return [f"the steps of session {id} found {it} in memory" for id, it in results.items() if it != [[True] * 5]]


def check_weights(weight, slots, evidence):
    """`slots` has those of each worker's children."""
    changes = defaultdict(list)
    for it in (it for it in evidence.of("heavy") if it["mark"] in evidence.ends):
        changes[it["worker"], it["pid"]] += [(it["time"], weight), (evidence.ends[it["mark"]], -weight)]
    most = {child: max(accumulate(step for _, step in sorted(steps))) for child, steps in changes.items()}
    return [f"{worker} filled {filled} slots" for (worker, _), filled in most.items() if filled > slots[worker]]


def check_order(tasks, evidence):
    """Of the attempts whose results stand, each began after that of the task before it, in its line, had ended."""
    began, lines = {it["mark"]: it for it in evidence.of("begin") if "line" in it}, defaultdict(list)
    for attempt in (began[mark] for id in tasks for mark in evidence.kept.results[id] if mark in began):
        lines[attempt["line"]].append(attempt)
    pairs = (pair for line in lines.values() for pair in pairwise(line))
    early = [(one, other) for one, other in pairs if other["time"] < evidence.ends.get(one["mark"], 0)]
    return [f"{other['key']} began before {one['key']} had ended" for one, other in early]


def check_hooks(tasks, evidence):
    """Each task that has a hook was told to it, with the result that stands."""
    told = {(it["key"], it["result"]) for it in evidence.of("hook")}
    ended = [(id, mark) for id in tasks if id[0] in "oe" for mark in evidence.kept.results[id]]
    return [f"no hook was told that {id} ended with {mark}" for id, mark in ended if (id, mark) not in told]


def check_signals(collectors, evidence):
    """Each run returns the signals that its stored history has, in that order, and has none twice."""
    wrong = []
    for id in (it for it in collectors if not evidence.is_gone(it)):
        stored, results = evidence.kept.signals[id], evidence.kept.results[id]
        if results != [stored] or len(set(stored)) < len(stored):
            wrong.append(f"run {id} has the signals {stored} in its history, and closed with {results}")
    return wrong


def check_updates(tallies, count, evidence):
    """Each update is taken once, and its caller is told its place."""
    wrong = []
    for id in (it for it in tallies if not evidence.is_gone(it)):
        stored, results = evidence.kept.updates[id], evidence.kept.results[id]
        sent = [f"{id}-{number}" for number in range(count)]
        places = {key: evidence.told.places.get(key) for key in sent if key not in evidence.excused.updates[id]}
        is_each_in_place = all(place and stored[place - 1 : place] == [key] for key, place in places.items())
        if results != [stored] or len(set(stored)) < len(stored) or not is_each_in_place:
            wrong.append(f"run {id} has the updates {stored}, answered {places}, and closed with {results}")
    return wrong


def check_fans(fans, evidence):
    """A task that was claimed before the cancellation may begin just after it, or once its worker has thawed."""
    closings = {id: len(evidence.kept.results[id]) for id in fans if not evidence.is_gone(id)}
    wrong = [f"run {id} closed {times} times" for id, times in closings.items() if times != 1]
    cancelled = {id: at for id, at in evidence.told.cancelled.items() if id not in evidence.excused.cancelled}
    for blade in evidence.of("blade"):
        at = cancelled.get(blade["fan"], math.inf)
        if blade["time"] > at + SLACK and not evidence.lost_its_lease(
            blade["worker"], blade["time"] - SLACK, at + SLACK
        ):
            wrong.append(f"a task of {blade['fan']} began {blade['time'] - at:.1f} s after its cancellation")
    return wrong


def longest_stalls(evidence, ended):
    """For plain tasks, limited ones and those of runs: the longest time in which none began after some was stored."""
    stalls = {}
    for kind in "tlr":
        begins = sorted(it["time"] for it in evidence.of("begin") if it["key"][0] == kind)
        begins.append(ended)
        waits = (begins[bisect(begins, called)] - answered for called, answered in evidence.told.calls[kind])
        stalls[kind] = max(waits, default=0)
    return stalls


def check_requests(requests, still_running, evidence):
    """A request of which a snapshot lost a part may choose again, and the workers that it chose first may have left."""
    wrong, retired, cut_short = [], Counter(), evidence.excused.runs_with_events
    for count, report in (it for it in requests if it[1].id not in cut_short):
        names = [worker.name for worker in report.workers if worker.outcome != "withdrawn"]
        retired.update(names)
        if len(names) != count:
            wrong.append(f"a request for {count} retired {report.workers}")
    wrong += [f"{name} was retired by {times} requests" for name, times in retired.items() if times > 1]
    wrong += [f"{name} was retired and went on running" for name in retired if name in still_running]
    ordered = set(retired).union(*(evidence.kept.orders[id] | evidence.excused.orders[id] for id in cut_short))
    left = [it["name"] for it in evidence.of("exit") if it["reason"] == "shutdown"]
    return wrong + [f"{name} retired without a request" for name in left if name not in ordered]


def check_host_hooks(hosts, ready_at, evidence):
    """No host hook runs under a sibling that was serving when the leaver's exit hook ended, and still is afterwards."""
    exits = {it["name"]: it["time"] for it in evidence.of("exit")}
    last_signs = {it["worker"]: it["time"] for it in evidence.of("begin")} | exits
    return [
        f"{hook['name']} ran the host hook of {hook['host']} while {sibling} was serving there"
        for hook in evidence.of("host hook")
        for sibling, host in hosts.items()
        if host == hook["host"]
        and ready_at.get(sibling, math.inf) < exits[hook["name"]]
        and last_signs.get(sibling, 0) > hook["time"]
    ]
