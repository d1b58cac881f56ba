"""`starter retry`, `signal`, `cancel` and `terminate`."""

import click

from clockout._core.errors import InvalidInput
from clockout._core.models import TaskInfo
from clockout_starter.commands.waiting import read_or
from clockout_starter.input.arguments import parse_json
from clockout_starter.render.progress import document
from clockout_starter.session import Session, command, id_argument


@command
@id_argument
def retry(session: Session, id: str) -> None:
    """Run a failed or cancelled task again."""
    session.service.control.retry(id)
    _done(session, id, f"{id} is back on its list")


@command
@id_argument
@click.argument("name")
@click.argument("payload", metavar="[JSON]", default="null")
def signal(session: Session, id: str, name: str, payload: str) -> None:
    """Send a run a signal, with a JSON payload."""
    try:
        value = parse_json("the payload", payload)
    except InvalidInput as error:
        raise InvalidInput(f"{error}. Text needs quotes of its own, as in '\"yes\"'.") from None
    session.service.control.signal(id, name, value)
    _done(session, id, f"sent {name} to {id}")


signal.ignore_unknown_options = True  # So that a payload may be a negative number.


@command
@id_argument
def cancel(session: Session, id: str) -> None:
    """Ask a task or run to stop. It gets to clean up."""
    session.service.control.cancel(id)
    _done(session, id, f"cancelled {id}", f"asked {id} to stop; `starter result {id} --wait` shows how it ends")


@command
@id_argument
@click.option("--reason", default="", help="Recorded in its history.")
def terminate(session: Session, id: str, reason: str) -> None:
    """Close a run at once, with no clean-up."""
    session.service.control.terminate(id, reason)
    _done(session, id, f"terminated {id}")


def _done(session: Session, id: str, message: str, while_open: str = "") -> None:
    found = read_or(session.service.inspect, TaskInfo(id=id, status="cancelled"))
    session.emit(document(found), lambda: [while_open if while_open and found.is_open else message])
