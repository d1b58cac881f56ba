"""When a decider leaves a run to another build.

Each `before_` and `after_` function returns the answer that defers the run, or None if this build should go on.
"""

import logging
from functools import partial

from clockout._app.calls import UnknownField
from clockout._app.definitions import Definition
from clockout._core.errors import InvalidInput, NonDeterminism
from clockout._core.text import shorten
from clockout._runs.decider.decisions import Answer, Decision
from clockout._runs.events import SIGNALED, Decided, Event
from clockout._runs.replay.execution import Execution
from clockout._runs.replay.patches import LacksPatch, Patches, since_of
from clockout._runs.replay.payloads import ForLaterBuild
from clockout._tasks import builds
from clockout._tasks.versions import OtherBuilds, waiting_for_arguments
from clockout._values import stored_errors

log = logging.getLogger("clockout.decider")


def before_code(decision: Decision, definition: Definition, start: Event, others: OtherBuilds) -> Answer | None:
    """By the run's first event. If it has begun, an input that this code refuses is a difference like any other."""
    schema = start.get("schema")
    try:
        is_for_other_code = partial(others.leaves_unknown_field, definition, schema, f"run {decision.run_id}")
        definition.signature.load_input(**start["input"], is_for_other_code=is_for_other_code)
    except InvalidInput as refusal:
        if decision.has_begun and not isinstance(refusal, UnknownField):
            return None
        if required := others.requirement(definition, schema, decision.requirement, refusal, decision.has_decider):
            return decision.deferred(waiting_for_arguments(decision.name, refusal), required)
    return None


def unfit_too(name: str, unfit: str | None, others: OtherBuilds) -> str:
    """A run's `unfit` requirement, with this build among those that it shuts out."""
    return builds.requires_other_build("workflow", name, [*builds.tried_in(unfit), builds.Tried(others.build(), "")])


def after_failure(decision: Decision, error: BaseException, unfit: str) -> Answer | None:
    """Any live build that has not failed with the run gets a try, older or newer.

    With none, a history that a later build has added to waits for that one to come back.
    """
    why = shorten(str(error) if isinstance(error, NonDeterminism) else stored_errors.summary_of(error), 1000)
    later = _later_decision(decision, error)
    if not decision.has_decider(unfit) and (not later or decision.has_decider(_since_build_of(later, decision))):
        return None
    whose = f"build {later['build']} or a later one" if later else "another build"
    if unfit != decision.unfit:
        shown = None if isinstance(error, NonDeterminism) else error
        extra = {"run_id": decision.run_id}
        log.warning("run %s is left to %s: %s", decision.run_id, whose, why, exc_info=shown, extra=extra)
    return decision.deferred(f"waiting for {whose}: {why}", unfit)


def for_later_build(decision: Decision, misfit: ForLaterBuild) -> Answer:
    return decision.deferred(f"waiting for a later build: {shorten(str(misfit), 1000)}", decision.later_build)


def after_assuming(decision: Decision, patches: Patches) -> Answer | None:
    """While the build that passed a patch by is live, there is no need to guess why it did."""
    id, later = max(patches.assumed.items(), key=lambda it: since_of(it[1]))
    why = f"the run passed the patch {id} under that build, which does not have it"
    if not decision.has_decider(required := _since_build_of(later, decision)):
        return None
    return decision.deferred(f"waiting for build {later['build']} or a later one: {why}", required)


def after_unknown_message(
    decision: Decision, execution: Execution, decided: Decided, news: list[Event]
) -> Answer | None:
    """A later build may have a handler for it. Added afterwards, that would change what this decision did."""
    why = next((it["refused"] for it in decided.refusals.values() if it.get("is_invalid")), None)
    if why is None and (unread := execution.mailbox.counts()):
        unseen = news[len(news) - decision.length + decision.seen :]
        new = {it["name"] for it in unseen if it["type"] == SIGNALED} & unread.keys() - execution.mailbox.names_read
        why = new and f"this one has no handler for the signal {min(new)}"
    if why and decision.build_since and decision.has_decider(decision.later_build):
        return decision.deferred(f"waiting for a later build: {why}", decision.later_build)
    return None


def _later_decision(decision: Decision, error: BaseException) -> Event | None:
    """The recorded decision of the latest build, if that explains why this build cannot replay the run."""
    if isinstance(error, LacksPatch):
        return error.decision
    if not isinstance(error, NonDeterminism):
        return None
    latest = max(decision.events_from(0), key=since_of, default={})
    return latest if 0 < decision.build_since < since_of(latest) else None


def _since_build_of(recorded: Event, decision: Decision) -> str:
    return builds.requires_build_since(decision.name, since_of(recorded))
