"""The work of a chaos run, and the record of what its callers were told."""

import contextlib
import itertools
import math
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from clockout import Cancelled, ClockoutError, NotFound, RedisFull, RedisUnavailable, Refused, ResultTimeout
from clockout.outbox import Outbox
from tests.chaos import app

UPDATES = 5
SIGNALS = 12
DELAY = 2
STEADY_PAUSE = 0.04
_BATCH = 200  # Few enough for one call, which a full Redis refuses whole.
_LARGE = 400_000
_STEADY_WAIT = 1


def persistently(action, *arguments, **keywords):
    """Call it again while Redis is full, or forbids scripts. Either way the call had no effect."""
    until = time.monotonic() + 120
    while True:
        try:
            return action(*arguments, **keywords)
        except ClockoutError as error:
            if not (isinstance(error, RedisFull) or is_forbidden(error)) or time.monotonic() > until:
                raise
        time.sleep(0.1)


def is_forbidden(error):
    return isinstance(error, Refused) and "refused a command" in str(error) and "permission" in str(error)


def headers_for(key):
    """Those that a task must find, whether it was sent with them or has them from its run's parent."""
    return {"sender": key.partition("-")[0]} if key[0] in "hc" else {}


class Told:
    """What the callers were told."""

    def __init__(self):
        # The ids of the tasks and runs that were acknowledged as stored.
        self.stored = set()
        # The payloads of each run's acknowledged signals.
        self.signals = defaultdict(list)
        self.results = {}
        # The place that each update was told it had, and when each fan-out's cancellation was acknowledged.
        self.places, self.cancelled = {}, {}
        # By the first letter of their ids: when each call that sent tasks or a run began, and when it was answered.
        self.calls = defaultdict(list)
        # The time before which each delayed or merged task may not begin.
        self.due = {}
        # For two equal `Unique` calls: the ids that they were given, and the seconds that both took.
        self.twins = []
        # The attempt and the value of each chunk, for each stream that was followed to its end.
        self.chunks = {}
        # The id that each failed call was about, with its error.
        self.errors = []


class Load:
    """Most of the work comes a turn at a time. Of twenty runs, one takes updates, and one is a fan-out to be cancelled.
    Two more are maps, two are sessions of heavy tasks, and two are chains of children that continue as new.

    Beside that, a few steady callers send signals, enqueue tasks, follow streams and wait for results, with only a
    short pause. So whenever Redis forgets something, somebody has just been told of it, or is about to be.

    An id's first letter says its kind. For tasks: `t` plain, `l` limited, `o` ordered, `g` in a batch, `d` through the
    outbox, `b` large, `h` with headers, `w` delayed, `e` failing once, `x` failing always, `q` unique, `a` awaited and
    `v` streaming.
    """

    def __init__(self, client, folder, steady_pause):
        self._client, self._engine, self._steady_pause = client, app.engine_in(folder), steady_pause
        self._outbox = Outbox(self._engine, client=client)
        self._outbox.create_table()
        with self._engine.connect() as connection:  # Or a frozen relay's read would hold up every writer.
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        self._producer, self._callers, self._pending = ThreadPoolExecutor(1), ThreadPoolExecutor(40), []
        self._is_ending = threading.Event()
        self._task_count = self._run_count = 0
        # The runs whose callers have sent all that they mean to.
        self._left_to_end = set()
        self.tasks, self.flows, self.maps, self.tallies, self.fans, self.collectors = [], [], [], [], [], []
        self.sessions, self.chains, self.doomed = [], [], []
        self.told = Told()

    @property
    def runs(self):
        return [*self.flows, *self.maps, *self.tallies, *self.fans, *self.collectors, *self.sessions, *self.chains]

    def begin_steady_calls(self):
        calls = {"s": self._collect, "a": self._ask_task, "r": self._ask_flow, "v": self._follow_task}
        for number, letter in enumerate("sssaarv"):
            self._pending.append(self._callers.submit(self._keep_calling, calls[letter], f"{letter}{number}"))

    def end_steady_calls(self):
        self._is_ending.set()

    def add(self, turn, task_count, run_count):
        """Up to so many in all, beside those of the steady callers."""
        chance, count = random.Random(turn), task_count - self._task_count
        # The first two are capped at what their limit, their rate and their order let through in a turn.
        sizes = {"l": min(count // 5, 60), "o": min(count // 10, 30), "g": count // 10, "d": min(count // 10, 30)}
        sizes |= {"b": min(count, 1), "h": count // 20, "w": count // 50, "e": count // 100, "x": count // 100}
        for kind, size in (sizes | {"t": count - sum(sizes.values())}).items():
            for first in range(0, size, _BATCH):
                stem = f"{kind}{turn}x{first}"
                keys = [f"{stem}-{n + 1}" for n in range(min(size - first, _BATCH))]
                (self.doomed if kind == "x" else self.tasks).extend(keys)
                send = self._write_to_outbox if kind == "d" else self._enqueue_many
                self._soon(self._producer, send, stem, *_inputs(kind, keys, chance))
        self._soon(self._producer, self._enqueue_twins, f"q{turn}")
        for number in range(self._run_count, run_count):
            if number % 20 == 7:
                self._soon(self._callers, self._update, f"u{number}")
            elif number % 20 == 13:
                self._soon(self._callers, self._cancel, f"f{number}", chance.uniform(0, 0.5))
            elif number % 10 == 9:
                self._soon(self._producer, self._start_session, f"p{number}")
            elif number % 10 == 1:
                self._soon(self._callers, self._follow_chain, f"c{number}")
            elif number % 10 == 4:
                self._soon(self._producer, self._start_map, f"m{number}")
            else:
                self._soon(self._producer, self._start_flow, f"r{number}")
        self._task_count, self._run_count = task_count, run_count

    def end_open_runs_again(self):
        """For a Redis that may have forgotten the signal or the cancellation that was to end a run."""
        for id in self._left_to_end & {run.id for run in self._client.runs(status="running")}:
            self._left_to_end.remove(id)
            self._soon(self._callers, self._end_again, id)

    def is_done(self):
        """Raises what any call has, other than an error of Clockout's, which is for the checker."""
        calls, self._pending = self._pending, []
        for call in calls:
            if call.done():
                call.result()
            else:
                self._pending.append(call)
        with self._engine.connect() as connection:
            return not (self._pending or connection.execute(self._outbox.table.select().limit(1)).all())

    def close(self):
        self.end_steady_calls()
        for pool in (self._producer, self._callers):
            pool.shutdown(wait=False, cancel_futures=True)

    def _soon(self, pool, call, id, *arguments):
        self._pending.append(pool.submit(self._noting_errors, call, id, *arguments))

    def _noting_errors(self, call, id, *arguments):
        try:
            call(id, *arguments)
        except ClockoutError as error:
            self.told.errors.append((id, error))

    def _keep_calling(self, call, caller):
        for number in itertools.count():
            if self._is_ending.wait(self._steady_pause):
                return
            self._noting_errors(call, f"{caller}x{number}")

    def _enqueue_many(self, stem, activity, inputs):
        called = time.monotonic()
        if delay := activity.given_options.get("delay"):
            self.told.due |= dict.fromkeys((it["key"] for it in inputs), called + delay)
        handles = persistently(self._client.enqueue_many, activity.options(id=stem), inputs)
        self.told.stored.update(handle.id for handle in handles)
        if activity.given_options.get("priority", 0) >= 0:  # The others wait for as long as any plain task does.
            self.told.calls[stem[0]].append((called, time.monotonic()))

    def _enqueue_twins(self, id):
        began, given, told = time.monotonic(), [], self.told
        for own_id in (id, f"{id}-twin"):
            called = time.monotonic()
            given.append(task := persistently(self._client.enqueue, app.refresh.options(id=own_id, delay=DELAY), id).id)
            self.tasks += [task] * (task == own_id)
            told.stored.add(task)
            told.due[task] = max(told.due.get(task, 0), called + DELAY * (task == own_id))
        told.twins.append((*given, time.monotonic() - began))

    def _write_to_outbox(self, stem, activity, inputs):
        """With a run too."""
        self.flows.append(run := f"r{stem}")
        with self._engine.begin() as connection:
            for input in inputs:
                self._outbox.enqueue(connection, activity.options(id=input["key"]), **input)
            self._outbox.start(connection, app.flow.options(id=run), run)
        self.told.stored.update([run, *(input["key"] for input in inputs)])

    def _start(self, ids, workflow, id, *arguments):
        ids.append(id)
        called = time.monotonic()
        run = persistently(self._client.start, workflow.options(id=id), *arguments)
        self.told.stored.add(id)
        self.told.calls[id[0]].append((called, time.monotonic()))
        return run

    def _start_flow(self, id):
        return self._start(self.flows, app.flow, id, id)

    def _start_map(self, id):
        self._start(self.maps, app.spread, id, id)

    def _start_session(self, id):
        self._start(self.sessions, app.pinned, id)

    def _ask_flow(self, id):
        self._note_result(self._start_flow(id))

    def _enqueue(self, activity, id):
        self.tasks.append(id)
        task = persistently(self._client.enqueue, activity.options(id=id), id)
        self.told.stored.add(id)
        return task

    def _ask_task(self, id):
        self._note_result(self._enqueue(app.work, id))

    def _follow_task(self, id):
        self._note_chunks(self._enqueue(app.speak, id), 10)

    def _follow_chain(self, id):
        self._note_chunks(self._start(self.chains, app.chain.options(headers=headers_for(id)), id, id, []), 600)

    def _note_chunks(self, handle, timeout):
        """A stream counts only if its result can still be read afterwards, since both are kept only for a moment."""
        with contextlib.suppress(ResultTimeout, RedisUnavailable, NotFound):
            chunks = persistently(lambda: [(it.attempt, it.value) for it in handle.stream(timeout=timeout)])
            self._note_result(handle)
            if handle.id in self.told.results:
                self.told.chunks[handle.id] = chunks

    def _note_result(self, handle):
        """The wait is short, and a result is kept only for a moment. An outage may outlast either."""
        try:
            self.told.results[handle.id] = persistently(handle.result, _STEADY_WAIT)
        except (ResultTimeout, RedisUnavailable, NotFound):
            return

    def _signal(self, run, name, payload):
        persistently(run.signal, name, payload)
        self.told.signals[run.id].append(payload)

    def _collect(self, id):
        run = self._start(self.collectors, app.collect, id)
        try:
            for number in range(SIGNALS):
                self._signal(run, "add", f"{id}-{number}")
                time.sleep(self._steady_pause)
            self._signal(run, "add", "close")
        finally:
            self._left_to_end.add(id)
        self._note_result(run)

    def _update(self, id):
        run = self._start(self.tallies, app.tally, id)
        try:
            for key in (f"{id}-{number}" for number in range(UPDATES)):
                # An update takes several calls to Redis, so only one with an id can be made again after a refusal.
                self.told.places[key] = persistently(run.update, "add", key, id=key, timeout=600)
            self._signal(run, "close", "close")
        finally:
            self._left_to_end.add(id)

    def _cancel(self, id, after):
        run = self._start(self.fans, app.fan, id, id)
        time.sleep(after)
        try:
            persistently(run.cancel)
            self.told.cancelled[id] = time.monotonic()
        finally:
            self._left_to_end.add(id)
        try:
            persistently(run.result, 600)
        except (Cancelled, NotFound):  # Its history is kept only for a moment.
            return
        raise AssertionError(f"{id} was cancelled, and completed")

    def _end_again(self, id):
        try:
            run = persistently(self._client.run, id)
            if id in self.fans:
                persistently(run.cancel)
            else:
                persistently(run.signal, "close" if id in self.tallies else "add", "close again")
        except (NotFound, Refused):  # It has ended meanwhile.
            return


def _inputs(kind, keys, chance):
    if kind == "l":
        inputs = [{"key": key, "tenant": chance.randrange(3), "seconds": chance.uniform(0, 0.04)} for key in keys]
        return app.limited.options(priority=chance.choice([-1, 0, 1])), inputs
    if kind == "o":
        return app.ordered, [
            {"key": it, "line": chance.randrange(8), "seconds": chance.uniform(0, 0.01)} for it in keys
        ]
    if kind == "g":
        return app.gathered, [{"keys": key} for key in keys]
    if kind == "b":
        return app.large, [{"key": key, "padding": app.padding_of(key, _LARGE)} for key in keys]
    if kind in "ex":
        return app.shaky, [{"key": key, "is_doomed": kind == "x"} for key in keys]
    if kind in "hw":
        options = {"delay": DELAY} if kind == "w" else {"headers": headers_for(keys[0])}
        return app.work.options(**options), [{"key": key} for key in keys]
    inputs = [{"key": key, "seconds": chance.uniform(0.05, 0.4) * (chance.random() < 0.03)} for key in keys]
    for input in chance.sample(inputs, math.ceil(len(inputs) / 50)):  # Few, since older workers pass each around.
        input[chance.choice(["since_2", "since_3"])] = True
    return app.work, inputs
