"""`starter quiet` and `starter resume`."""

from collections.abc import Sequence
from typing import Any

from clockout._cli.shared import say
from clockout._core.models import ChosenWorker
from clockout._fleet.selection import Selection
from clockout_starter.commands.selectors import keywords, selectors
from clockout_starter.render.chosen import warn_of_last_workers
from clockout_starter.session import Session, command


@command
@selectors("Quiet workers until N are left taking tasks.")
def quiet(session: Session, **flags: Any) -> None:
    """Make workers take no more tasks, without exiting. `starter resume` undoes it."""
    chosen = session.service.control.quiet(Selection.of(**keywords(**flags)))
    _show(session, chosen, "is quiet", "no worker needed to be quieted")
    warn_of_last_workers(chosen)


@command
@selectors("Resume workers until N are taking tasks.")
def resume(session: Session, **flags: Any) -> None:
    """Make quiet workers take tasks again."""
    chosen = session.service.control.resume(Selection.of(**keywords(**flags)))
    _show(session, chosen, "is polling again", "no worker needed to resume")


def _show(session: Session, chosen: Sequence[ChosenWorker], done: str, if_none: str) -> None:
    workers = [{"name": it.name, "host": it.host, "running": it.running} for it in chosen]
    session.emit({"requested": len(chosen), "workers": workers}, lambda: [f"{it.name} {done}" for it in chosen])
    if not chosen:
        say(if_none)
