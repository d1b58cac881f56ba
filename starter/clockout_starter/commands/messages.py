"""`starter signal`, `query`, `update` and `complete`."""

from typing import Any

import click

from clockout._cli.shared import DURATION, Exit, say
from clockout._cli.typing_text import parse_payload
from clockout._cli.values import compact
from clockout._core import ids
from clockout._core.errors import Failure
from clockout._runs.events import QUERY_TIMEOUT, UPDATE_TIMEOUT, Event
from clockout._values import message_payloads
from clockout._values.notes import json_form
from clockout_starter.commands.waiting import show_done
from clockout_starter.session import Session, command, id_argument

_payload = click.argument("payload", metavar="[JSON]", default="null", callback=lambda _, __, it: parse_payload(it))


@command
@id_argument
@click.argument("name")
@_payload
@click.option("--id", "signal_id", metavar="KEY", help="A second signal with the same KEY is dropped.")
def signal(session: Session, id: str, name: str, payload: Any, signal_id: str | None) -> None:
    """Send the run ID the signal NAME, with a JSON payload.

    \b
      starter signal order-42 approve '{"by": "ada"}'
    """
    session.service.control.signal(id, message_payloads.signal(name, payload, signal_id))
    session.service.control.log("signal", f"{name} to {id}", ("run", id))
    show_done(session, id, f"sent {name} to {id}")


@command
@id_argument
@click.argument("name")
@_payload
@click.option("--timeout", type=DURATION, default=QUERY_TIMEOUT, help="Wait for this long at most.  [default: 10s]")
def query(session: Session, id: str, name: str, payload: Any, timeout: float) -> Exit:
    """Send the run ID the query NAME, and print the answer. A query changes nothing, and the run may have ended."""
    return _ask(session, "query", id, message_payloads.message("query", name, payload), timeout)


@command
@id_argument
@click.argument("name")
@_payload
@click.option("--id", "update_id", metavar="KEY", help="A second update with the same KEY gets the first one's answer.")
@click.option("--timeout", type=DURATION, default=UPDATE_TIMEOUT, help="Wait for this long at most.  [default: 60s]")
def update(session: Session, id: str, name: str, payload: Any, update_id: str | None, timeout: float) -> Exit:
    """Send the run ID the update NAME, wait until the run has handled it, and print the answer."""
    ending = _ask(session, "update", id, message_payloads.update(name, payload, update_id), timeout)
    session.service.control.log("update", f"{name} to {id}", ("run", id))
    return ending


@command
@click.argument("token")
@_payload
@click.option("--fail", metavar="MESSAGE", help="Fail the attempt instead. The task's retries apply.")
def complete(session: Session, token: str, payload: Any, fail: str | None) -> None:
    """Finish a task whose activity called complete_later, with its TOKEN and a JSON result."""
    if fail is not None and payload is not None:
        raise click.UsageError("give a result or --fail, not both.")
    id = ids.parse(token).task_id
    if fail is None:
        session.service.tokens.complete(token, payload)
        session.emit({"id": id, "status": "completed"}, lambda: [f"completed {id}"])
    else:
        session.service.tokens.fail(token, fail, "ActivityFailed")
        session.emit({"id": id, "status": "failed"}, lambda: [f"failed that attempt at {id}"])


for _command in (signal, query, update, complete):
    _command.ignore_unknown_options = True  # So that a payload may be a negative number.


def _ask(session: Session, kind: str, id: str, message: Event, timeout: float) -> Exit:
    try:
        result = json_form(session.service.control.ask(kind, id, message, timeout))
    except Failure as failure:
        session.emit(
            {"result": None, "error": {key: getattr(failure, key) for key in ("type", "message", "traceback")}}
        )
        say(f"error: {kind} {message['name']} failed: {failure.type}: {failure.message}")
        return Exit.FAILED
    session.emit({"result": result}, lambda: [compact(result)])
    return Exit.OK
