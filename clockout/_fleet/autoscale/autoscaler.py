"""The autoscaler's loop: take the lead, look, decide, store the decision, and act on it."""

import contextlib
import inspect
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from clockout._core.errors import ClockoutError, InvalidInput, Refused, ShutOut
from clockout._core.ids import new_id
from clockout._core.models import TaskListInfo
from clockout._core.text import quoted, span
from clockout._core.threads import spawn
from clockout._core.wording import Parameter, Wording
from clockout._fleet import overview
from clockout._fleet.autoscale import leadership, policy
from clockout._fleet.autoscale.cautions import Cautions
from clockout._fleet.autoscale.goal import Goal, ScalingAction, ScalingDecision
from clockout._fleet.autoscale.leadership import Standing
from clockout._fleet.autoscale.memory import Memory, Serves
from clockout._fleet.autoscale.policy import State, Step
from clockout._fleet.autoscale.pool import Pool
from clockout._fleet.autoscale.scaler import Scaler
from clockout._fleet.autoscale.upkeep import Upkeep
from clockout._fleet.log import as_actor
from clockout._fleet.selection import Selection
from clockout._fleet.shutdown.asking import Shutdown
from clockout._redis.outage import OutageLog
from clockout._redis.store import Store

log = logging.getLogger("clockout.autoscale")

_COMMAND_GRACE_AT_EXIT = 5.0
# Workers get this long to show themselves after an outage, before anything is concluded from their absence.
_CALM_AFTER_OUTAGE = 2.0
_READING_LASTS = 15.0


class Reading(NamedTuple):
    """What the last look showed."""

    lists: list[TaskListInfo]
    wanted: int
    is_acting: bool
    has_unheard_endings: bool


class Autoscaler:
    def __init__(
        self,
        store: Store,
        goal: Goal,
        filters: Selection,
        scale: str | None,
        *,
        dry_run: bool,
        on_decision: Callable[[ScalingDecision], object] | None,
    ) -> None:
        if scale is None and not dry_run:
            raise InvalidInput(Wording("give {} the command that starts workers", Parameter("scale")))
        if scale is not None and (not isinstance(scale, str) or not scale.strip() or "\0" in scale):
            raise InvalidInput(Wording("{} must be a shell command, not {}", Parameter("scale"), quoted(scale)))
        if on_decision is not None and (not callable(on_decision) or inspect.iscoroutinefunction(on_decision)):
            raise InvalidInput(
                f"on_decision must be a function, not {quoted(on_decision)}; only AsyncClient awaits one"
            )
        # A call that is tried for long could land after the lead has passed.
        self._store = store.retrying_for(0)
        self._goal = goal
        self._pool = Pool(self._store, goal, filters, is_dry_run=dry_run)
        self._cautions = Cautions(self._pool, goal)
        self._scaler = Scaler(scale or "", goal, self._store)
        self._is_dry_run = dry_run
        self._on_decision = on_decision or _log_decision
        self._id = new_id()
        self._standing: Standing | None = None
        self._state = State()
        self._serves: Serves | None = None
        self._requests: tuple[str, ...] = ()
        self._stored: Memory | None = None
        self._last_step: Step | None = None
        self._no_step_until = 0.0
        self._outage = OutageLog(log, "doing nothing until it answers")
        self._reading: tuple[float, Reading] | None = None

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set. It raises only if Redis cannot be used at the start, or takes on another format."""
        self._recall(leadership.memory(self._store, self._pool.id))
        stopped = threading.Event()
        upkeep = Upkeep(self._store, lambda kind, name: self._pool.may_serve(self._serves, kind, name))
        thread = None if self._is_dry_run else spawn("upkeep", lambda: upkeep.keep(stopped))
        if self._is_dry_run:
            log.info("watching the fleet on %s; this is a dry run, which changes nothing", self._store.redis.shown)
        try:
            trouble, interval = None, self._goal.interval
            while not stop.is_set():
                if thread and not thread.is_alive():
                    raise ClockoutError("the thread that fires timers and schedules has died; see the log above")
                began = time.monotonic()
                trouble = self._try_turn(trouble)
                stop.wait(max(began + interval - time.monotonic(), interval / 2))
        finally:
            stopped.set()
            self._leave()
            if thread:
                thread.join(1)

    def reading(self) -> Reading | None:
        """None if there has been no look lately. Any thread may ask, and it never waits for Redis."""
        last = self._reading
        return last[1] if last and time.monotonic() - last[0] < _READING_LASTS else None

    def _try_turn(self, trouble: ClockoutError | None) -> ClockoutError | None:
        """Takes what went wrong in the turn before, and returns what did in this one."""
        if trouble:
            self._no_step_until = time.monotonic() + _CALM_AFTER_OUTAGE
        try:
            self._turn()
        except ShutOut:
            raise
        except ClockoutError as error:
            self._reading = None
            self._outage.note(error)
            return error
        if trouble:
            log.info("Redis is back")
            self._outage.end()
        return None

    def _turn(self) -> None:
        has_command_ended = self._scaler.wait(0)
        is_acting = not self._is_dry_run and self._lead()
        if has_command_ended:
            self._conclude_command()
        look = self._pool.look(self._memory())
        self._serves, self._requests = look.serves, look.requests
        self._scaler.note_restart(look.sample.last_restart)
        is_failing = bool(self._scaler.failure)
        self._state, step = policy.decide(self._goal, self._state, look.sample, is_command_failing=is_failing)
        has_unheard = overview.has_unheard_endings(self._store)
        self._reading = time.monotonic(), Reading(look.lists, self._state.wanted, is_acting, has_unheard)
        if is_acting:
            self._cautions.review(look, self._state.places)
        if self._is_dry_run:
            self._pretend(step, look.sample.time)
        elif is_acting and step and self._may_take(step):
            self._take(step, look.sample.time)
        elif is_acting and self._memory() != self._stored:
            self._commit(None)

    def _ask_for_lead(self) -> leadership.Turn:
        return leadership.lead(self._store, self._pool.id, self._pool.filters_text, self._id)

    def _lead(self) -> bool:
        standing, stored = self._ask_for_lead()
        was_leading = self._standing in (Standing.LEADING, Standing.TAKING_OVER)
        if standing is not Standing.LEADING or not was_leading:
            self._recall(stored)
        if standing is Standing.STANDING_BY and self._standing is not standing:
            log.info("standing by, since another autoscaler is acting for these workers")
        elif standing is not Standing.STANDING_BY and not was_leading:
            goal = self._goal
            keeping = "acting on %s: %d to %d workers, so that tasks wait no longer than %s"
            log.info(keeping, self._store.redis.shown, goal.min, goal.max, span(goal.wait))
        self._standing = standing
        return standing is not Standing.STANDING_BY

    def _recall(self, stored: bytes | None) -> None:
        """If Redis has lost the memory, this process's own is the best that there is."""
        self._stored = memory = Memory.load(stored)
        if memory is not None:
            state = self._state
            estimate = replace(state.estimate, mean=state.estimate.mean or memory.run_time)
            state = replace(state, estimate=estimate, places=memory.places, slots=memory.slots)
            self._state = replace(state, rest=memory.rest, lateness=memory.lateness)
            self._serves, self._requests = memory.serves, memory.requests
            self._scaler.abandon()  # Another has led since its command began, so that total may be too low.

    def _memory(self) -> Memory:
        state = self._state
        run_time = state.estimate.mean and float(f"{state.estimate.mean:.2g}")  # So that it seldom changes.
        trouble = f"its scale command {self._scaler.failure}" if self._scaler.failure else state.places.trouble
        return Memory(
            places=state.places,
            slots=state.slots,
            run_time=run_time,
            serves=self._serves,
            requests=self._requests,
            rest=state.rest,
            trouble=trouble,
            lateness=state.lateness,
            minimum=self._goal.min,
        )

    def _commit(self, decision: ScalingDecision | None, memory: Memory | None = None) -> bool:
        memory = memory or self._memory()
        if has_lead := leadership.commit(self._store, self._pool.id, self._id, memory.dump(), decision):
            self._stored = memory
        return has_lead

    def _may_take(self, step: Step) -> bool:
        is_backing_off = step.action != "retire" and self._scaler.is_backing_off
        return not (self._scaler.is_busy or is_backing_off or time.monotonic() < self._no_step_until)

    def _take(self, step: Step, now: float) -> None:
        """A successor takes it that a growth was asked for, and repeats a shrink that is not known to have ended."""
        request = f"autoscale-{new_id()[:10]}" if step.action == "retire" else None
        memory = self._memory()
        if request:
            memory = replace(memory, requests=(*memory.requests, request))
        elif step.action == "grow":
            memory = replace(memory, places=memory.places.asked_for(step.change, now))
        decision, before = self._decision(step.action, step, step.reason, request), time.monotonic()
        # Whoever was frozen for much of a lease, even just now, may no longer have the lead.
        if not self._commit(decision, memory) or time.monotonic() - before > leadership.LEASE / 2:
            log.warning("did not %s, since this turn was so slow that the lead may have passed to another", step.action)
            self._stored = None
            return
        self._state, self._requests = replace(self._state, places=memory.places), memory.requests
        if request:
            with as_actor("the autoscaler"), contextlib.suppress(Refused):  # They have just gone by themselves.
                Shutdown(self._store).request(self._pool.leaving(step.workers), request)
        else:
            self._scaler.start(step, now, memory.places.patience(self._goal))
        self._announce(decision)

    def _conclude_command(self) -> None:
        if not self._scaler.is_busy:
            return
        places = self._state.places
        step, decided_at, failure = self._scaler.conclude()
        if failure:
            self._state = replace(self._state, places=places.not_asked_for(decided_at))
            decision = self._decision("failed", step, failure)
            self._announce(decision)
            self._commit(decision)
        elif step.action == "shrink":
            self._state = replace(self._state, places=places.released(-step.change))

    def _pretend(self, step: Step | None, now: float) -> None:
        """Nothing comes of a step, so the policy goes on asking for it. It is said once."""
        places = replace(self._state.places, booting=(), vacant=0, never_joined=0, taken_away=0)
        self._state = replace(self._state, places=places)
        last, self._last_step = self._last_step, step
        is_repeat = step and last and (step.action, step.workers) == (last.action, last.workers)
        if step and step.action != "shrink" and not is_repeat:
            self._announce(self._decision(step.action, step, step.reason))

    def _announce(self, decision: ScalingDecision) -> None:
        """A fleet must not lose its autoscaler to a mistake in a callback."""
        try:
            self._on_decision(decision)
        except Exception:
            log.exception("could not pass on the decision to %s", decision)

    def _decision(self, action: ScalingAction, step: Step, reason: str, request: str | None = None) -> ScalingDecision:
        at = datetime.fromtimestamp(round(self._store.clock(), 3), UTC)
        return ScalingDecision(
            at, action, step.workers, step.change, reason, self._pool.filters, request, self._is_dry_run
        )

    def _leave(self) -> None:
        """Workers that are retiring go on doing so, and the next autoscaler tells the platform."""
        if not self._scaler.wait(_COMMAND_GRACE_AT_EXIT):
            self._scaler.stop()
        if self._standing in (Standing.LEADING, Standing.TAKING_OVER):
            with contextlib.suppress(ClockoutError):
                if self._ask_for_lead().standing is Standing.LEADING:
                    self._conclude_command()
                    leadership.commit(self._store, self._pool.id, self._id, self._memory().dump(), None, lease=0)
                    leadership.withdraw(self._store, self._pool.filters_text)


def _log_decision(decision: ScalingDecision) -> None:
    log.log(logging.WARNING if decision.action == "failed" else logging.INFO, "%s", decision)
