"""The one way in which the console changes anything.

A route says what it would do, as a `Plan`. A dry run shows that plan. A confirmation makes the plan anew, and goes
ahead only if it is the plan that was shown. Each action has an id, under which it is done once and logged once.
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from clockout._client.control import Control
from clockout._console import progress, replies
from clockout._console.inputs import Previewed
from clockout._console.readings import Tell
from clockout._console.replies import Outcome, Problem
from clockout._console.state import State
from clockout._core.errors import ClockoutError, InvalidInput, RedisUnavailable, Refused, ResultTimeout
from clockout._core.ids import new_id
from clockout._fleet import log
from clockout._incidents.action_records import Try
from clockout._incidents.previews import Changed
from clockout._results.queries_and_updates import Withdrawn

_CUT_OFF = "an earlier try was cut off, and may have done it"
_DONE_BEFORE = "The rest had changed already, most likely by the earlier try that was cut off."


@dataclass(frozen=True)
class Doing:
    """What a route is given to make its plan with."""

    # The same on every try. Whatever the action makes takes this id, so that a second try finds it.
    id: str
    # It raises `HungUp` once the caller has gone.
    tell: Tell
    # How many seconds ago an earlier try began, if one did and was cut off.
    since_cut_off: float | None = None


@dataclass
class Plan:
    # As in `retire 2 workers`.
    message: str
    run: Callable[[], Outcome]
    count: int = 1
    details: list[str] = field(default_factory=list)
    # By field or topic. A page asks before any action that has one.
    warnings: dict[str, str] = field(default_factory=dict)
    # Further warnings that are slow to find. They are looked for only for a preview, and bind no confirmation.
    doubts: Callable[[], dict[str, str]] = dict
    # What must be the same at the confirmation, as JSON data. The topics of the `warnings` must be, too.
    facts: Any = None
    # The fields that pin a confirmation to what was shown. It is called only for a preview.
    pin: Callable[[], dict[str, Any]] = dict
    subject: log.Subject | None = None
    result: Any = None
    # False if it changes nothing, and so needs no confirmation.
    is_bound: bool = True
    # False if a second try would choose anew what to act on.
    may_be_repeated: bool = True

    @property
    def fingerprint(self) -> str:
        return _digest(self.facts, sorted(self.warnings))

    def preview(self) -> Outcome:
        warnings, confirm = self.warnings | self.doubts(), self.pin() | {"seen": self.fingerprint}
        return Outcome(self.message, self.count, self.details, "preview", warnings, confirm, result=self.result)


Planner = Callable[[Doing], Plan]


def change(request: Request, given: Previewed, planner: Planner) -> Response:
    console: State = request.app.state.console
    id = action_id(request.headers.get("idempotency-key") or new_id())
    asked_for = _digest(request.headers.get("idempotency-key"), replies.path_of(request), repr(given))

    def answer(tell: Tell) -> progress.Answer:
        if given.dry_run:
            return 200, planner(Doing(id, tell)).preview()
        control = console.service.control
        try:
            return _Action(control, control.try_at_action(id, asked_for), id, given.seen, planner, tell).answer()
        finally:
            console.readings.forget()

    return progress.respond(request, answer)


def action_id(idempotency_key: str) -> str:
    """Each user's keys are their own."""
    return _digest(log.who(), idempotency_key)


def stored_outcome(stored: bytes) -> Outcome:
    return Outcome(**json.loads(stored))


@dataclass
class _Action:
    """One try at an action."""

    _control: Control
    _try: Try
    _id: str
    # The fingerprint of the plan that was shown, if one was.
    _seen: str | None
    _planner: Planner
    _tell: Tell
    # Set from when something may have been changed.
    _running: Plan | None = None

    def answer(self) -> progress.Answer:
        with self._try.holding_the_log():
            try:
                if earlier := self._try.begin(lambda: self._tell(0, 0)):
                    return 200, self._repeat(stored_outcome(earlier))
                outcome = self._plan_and_run()
            except Exception as error:
                return self._fail(error)
        if isinstance(outcome, Problem):
            self._try.end(did_nothing=True)
            return 409, outcome
        # An update's answer is a user's value, which only its run may keep.
        kept = dataclasses.replace(outcome, result=None, text=outcome.text and "")
        self._try.end(json.dumps(dataclasses.asdict(kept)).encode())
        return 200, outcome

    def _repeat(self, earlier: Outcome) -> Outcome:
        """An update's answer is asked for again, from the same run."""
        if earlier.text is not None:
            with contextlib.suppress(Refused):
                if _digest((plan := self._plan()).facts) == self._try.earlier_plan:
                    earlier = plan.run()
        return dataclasses.replace(earlier, is_repeat=True)

    def _plan(self) -> Plan:
        return self._planner(Doing(self._id, self._tell, self._try.since_earlier))

    def _plan_and_run(self) -> Outcome | Problem:
        plan = self._plan()
        if self._may_run(plan):
            self._try.begin_changing(_digest(plan.facts))
            try:
                self._running = plan
                outcome = plan.run()
            except Changed:
                self._running = None
                plan = self._plan()
            else:
                if self._try.earlier_plan and outcome.count not in (None, plan.count):
                    outcome.details.append(_DONE_BEFORE)
                return outcome
        changed = Problem("things have changed since it was planned, so nothing was done", preview=plan.preview())
        return self._after_any_cut(changed)

    def _may_run(self, plan: Plan) -> bool:
        earlier = self._try.earlier_plan
        is_as_tried = earlier is None or (plan.may_be_repeated and earlier == _digest(plan.facts))
        return not plan.is_bound or (is_as_tried and self._seen in (None, plan.fingerprint))

    def _fail(self, error: Exception) -> progress.Answer:
        running, is_outage = self._running, isinstance(error, RedisUnavailable)
        is_refusal = isinstance(error, Refused | InvalidInput | Withdrawn)
        did_nothing = running is None or (is_refusal and not self._try.entries)
        status, problem = replies.explain(error)
        if running and not did_nothing:
            is_known = isinstance(error, ClockoutError) and not (is_outage or isinstance(error, ResultTimeout))
            problem.state = "failed" if is_known else "unknown"
            self._control.log("failed" if is_known else "not known", f"{running.message}: {error}", running.subject)
        self._try.end(did_nothing=did_nothing, in_an_outage=is_outage)
        if not isinstance(error, ClockoutError):
            raise error
        return status, self._after_any_cut(problem) if did_nothing else problem

    def _after_any_cut(self, problem: Problem) -> Problem:
        if self._try.earlier_plan is None:
            return problem
        return dataclasses.replace(problem, error=f"{_CUT_OFF}. Now: {problem.error}", state="unknown")


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
