"""The page of the task lists, and the page of the schedules."""

import re
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from clockout._cli.list_words import notes_on
from clockout._console import inputs
from clockout._console.pages.rendering import PAGE, render
from clockout._console.state import Console
from clockout._core.limits import check_name

router = APIRouter()

_KEYS_SHOWN = 5
_BEHIND_A_TASK = re.compile(r"(.*order for .*, behind task )([\w-]+)(, .* waiting)", re.DOTALL)

Offset = Annotated[int, Query(ge=0)]
Prefix = Annotated[str, inputs.checked_by(lambda it: it and check_name("a prefix", it))]


@router.get("/lists")
def lists(request: Request, console: Console, name: str = "", offset: Offset = 0) -> Response:
    found, inspect = [it for it in console.lists() if name in ("", it.name)], console.service.inspect
    page = found[offset : offset + PAGE]
    waiting = tuple(it.name for it in page if it.queued or it.blocked)
    keys = console.search(
        ("keys", name, offset), lambda _: {it: inspect.busiest_keys(it, _KEYS_SHOWN) for it in waiting}
    )
    return render(
        request,
        "lists.html",
        name=name,
        lists=page,
        total=len(found),
        offset=offset,
        notes={it.name: [_Note.of(*note) for note in notes_on(it)] for it in page},
        busiest=keys.whole() if keys.is_whole else {},
    )


class _Note(NamedTuple):
    kind: str
    text: str
    # For an ordered key: the task that the others wait behind, and the text that follows its id.
    ahead: str = ""
    rest: str = ""

    @classmethod
    def of(cls, kind: str, text: str) -> "_Note":
        found = _BEHIND_A_TASK.fullmatch(text)
        return cls("ordered", *found.groups()) if found else cls(kind, text)


@router.get("/schedules")
def schedules(request: Request, console: Console, prefix: Prefix = "", offset: Offset = 0) -> Response:
    inspect = console.service.inspect
    page = console.read(("schedules", prefix, PAGE, offset), lambda: inspect.schedules(prefix, PAGE, offset))
    total = console.read(("count of schedules", prefix), lambda: inspect.count_schedules(prefix))
    return render(request, "schedules.html", schedules=page, prefix=prefix, total=total, offset=offset)
