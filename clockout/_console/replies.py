"""What the API answers with: data, the outcome of an action, and errors."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from clockout._console import field_errors
from clockout._console.masking import masked
from clockout._core.errors import (
    BlobStoreUnavailable,
    Failure,
    InvalidInput,
    NotFound,
    RedisFull,
    RedisUnavailable,
    ResultTimeout,
)

_STATUSES = {
    InvalidInput: 400,
    NotFound: 404,
    RedisUnavailable: 503,
    RedisFull: 507,
    ResultTimeout: 504,
    BlobStoreUnavailable: 503,
}


@dataclass
class Outcome:
    """What an action did, or with `dry_run` would do."""

    message: str
    count: int | None = None
    # A line for each worker, or each kind of work.
    details: list[str] = field(default_factory=list)
    # `asked` is for what has been asked for and is yet to happen. `merged` is for work that was there already.
    state: Literal["preview", "done", "asked", "merged", "dropped", "stopped"] = "done"
    # In a preview: what to think twice about, each under the name of its field or of its topic.
    warnings: dict[str, str] = field(default_factory=dict)
    # In a preview: send these fields too, in place of `dry_run`, to do what was described and no more.
    confirm: dict[str, Any] = field(default_factory=dict)
    # What was made, and the page that shows it.
    id: str | None = None
    page: str | None = None
    result: Any = None
    # The result as text, which a browser can show without rounding its numbers.
    text: str | None = None
    # Whether this is the outcome of an earlier request with the same Idempotency-Key.
    is_repeat: bool = False


@dataclass
class Problem:
    error: str
    # `refused` has changed nothing. After `unknown`, send the request again with the same Idempotency-Key.
    state: Literal["refused", "failed", "unknown"] = "refused"
    # What is wrong with each field.
    fields: dict[str, str] = field(default_factory=dict)
    # If things have changed since the preview: the one that holds now.
    preview: Outcome | None = None


def root_of(request: Request) -> str:
    return str(request.scope.get("root_path", "")).rstrip("/")


def path_of(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(root_of(request))


def is_for_api(request: Request) -> bool:
    return path_of(request).startswith("/api/")


def as_json(data: Any, status: int = 200) -> Response:
    return Response(as_line(data), status, media_type="application/json")


def as_line(data: Any) -> str:
    return json.dumps(_plain(data)) + "\n"


def _plain(data: Any) -> Any:
    plain = masked(data)
    if isinstance(data, Outcome):
        # `confirm` is sent back, so it must stay as it is. It holds only names and numbers.
        plain |= {"confirm": data.confirm, "warnings": _by_field(data.warnings)}
    if isinstance(data, Problem):
        plain |= {"fields": _by_field(data.fields), "preview": _plain(data.preview)}
        return {name: it for name, it in plain.items() if it}
    return plain


def _by_field(messages: dict[str, str]) -> dict[str, str]:
    """A field may be named `password`, which does not make the message about it a secret."""
    return {name: masked(it) for name, it in messages.items()}


def explain(error: Exception) -> tuple[int, Problem]:
    if isinstance(error, RequestValidationError):
        return explain(_as_bad_input(list(error.errors())))
    if isinstance(error, HTTPException):
        return error.status_code, Problem(
            "there is nothing at this address" if error.status_code == 404 else error.detail
        )
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 409)
    if isinstance(error, Failure):
        return status, Problem(str(error))
    return status, Problem(field_errors.in_words(error), fields=field_errors.fields_of(error))


def _as_bad_input(errors: list[dict[str, Any]]) -> InvalidInput:
    fields = {}
    for error in errors:
        cause, place = error.get("ctx", {}).get("error"), error["loc"]
        if error["type"] == "json_invalid":
            return InvalidInput(f"the body is not JSON, from character {place[-1] + 1}")
        why = field_errors.in_words(cause) if isinstance(cause, InvalidInput) else error["msg"]
        if len(place) == 1:  # It is about the whole request.
            return InvalidInput(why)
        fields[str(place[1])] = why
    return field_errors.BadFields(fields)
