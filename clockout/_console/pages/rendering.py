"""Filling in a template. Whatever goes into one is masked and escaped on its way out."""

import functools
import json
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse

from clockout._console import replies
from clockout._console.guard import user_of
from clockout._console.masking import masked, masked_text
from clockout._core.text import counted, inert, shorten, span
from clockout._core.version import __version__
from clockout._fleet.selection import in_words
from clockout._runs import map_progress
from clockout._runs.events import tally
from clockout._values import zone_marks

PAGE = 50

_MOST_JSON = 100_000


def render(request: Request, template: str, *, status: int = 200, **facts: Any) -> HTMLResponse:
    root, path, console = replies.root_of(request), replies.path_of(request), request.app.state.console

    def link(to: str, *pairs: tuple[str, Any], **query: Any) -> Markup:
        filled = [(key, it) for key, it in (*pairs, *query.items()) if it not in (None, "")]
        return escape(root + to + (f"?{urlencode(filled, errors='replace')}" if filled else ""))

    def here(**changes: Any) -> Markup:
        """This view, with some of its query changed."""
        return link(path, *(it for it in request.query_params.multi_items() if it[0] not in changes), **changes)

    shared = {"link": link, "here": here, "path": path, "status": status, "now": datetime.now(UTC)}
    shared |= {"may_change": not console.read_only, "redis": console.service.shown_url, "version": __version__}
    shared |= {"user": user_of(request), "may_sign_out": console.signs_in}
    return HTMLResponse(_environment().get_template(template).render(shared | facts), status)


@functools.cache
def _environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("clockout._console"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.globals["PAGE"] = PAGE
    made.filters |= {"span": _span, "number": _number, "json": _json, "time": _time, "counted": counted}
    made.filters |= {"clipped": _clipped, "with_code": _with_code, "in_words": in_words, "tally": tally}
    made.filters["map_in_words"] = map_progress.in_words
    # For a field that is sent back, and so must not be masked.
    made.filters["exact"] = lambda text: escape(("" if text is None else str(text)).encode(errors="replace").decode())
    return made


def _shown(value: Any) -> Any:
    if value is None:
        return ""
    return inert(masked_text(value), lines=True) if isinstance(value, str) and not isinstance(value, Markup) else value


def _clipped(text: str, most: int) -> str:
    """It is masked first, since a cut might take away what marks a secret."""
    text = masked_text(text)
    return text if len(text) <= most else text[:most] + "\N{HORIZONTAL ELLIPSIS}"


def _with_code(text: str) -> Markup:
    parts = _shown(text).split("`")
    return Markup().join(Markup("<code>{}</code>").format(it) if at % 2 else it for at, it in enumerate(parts))


def _span(seconds: float | None) -> str:
    return "\N{EN DASH}" if seconds is None else span(seconds)


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.{2 if value < 10 else 3}g}"


def _json(value: Any, indent: int | None = 2) -> str:
    return shorten(zone_marks.for_people(json.dumps(masked(value), indent=indent, ensure_ascii=False)), _MOST_JSON)


def _time(time: datetime | None) -> Markup:
    """The page's script puts it in the reader's own zone."""
    if time is None:
        return Markup("\N{EN DASH}")
    time = time.astimezone(UTC)
    return Markup(f'<time datetime="{time.isoformat(timespec="milliseconds")}">{time:%Y-%m-%d %H:%M:%S} UTC</time>')
