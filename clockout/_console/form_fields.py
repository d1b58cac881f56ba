"""The fields of a form, from the schema of an activity or a workflow."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from clockout._app.published import choices_in
from clockout._core.secret_names import is_secret
from clockout._values.schema_check import DECIMAL_TITLE

_ANY = "any JSON or text"
_EXAMPLES = {"date": "2030-01-31", "date-time": "2030-01-31T09:00:00Z", "time": "09:00", "duration": "90s"}


class FormField(NamedTuple):
    name: str
    # Its type and whether it is needed, in words.
    hint: str
    example: str
    is_required: bool
    is_secret: bool
    is_json: bool
    # All the values that it can have, if they are few.
    choices: list[str]


def fields_of(schema: Mapping[str, Any]) -> list[FormField]:
    return [_field(schema, name, part) for name, part in schema.get("properties", {}).items()]


def payload_in_words(schema: Mapping[str, Any]) -> str:
    """The type of a signal's, a query's or an update's payload."""
    if schema.get("type") == "null":
        return "no payload"
    found = _field({**schema, "required": [""]}, "", dict(schema))
    return " or ".join(found.choices) or " ".join(filter(None, [found.hint.replace(_ANY, "any JSON"), found.example]))


def _kind_of(form: Mapping[str, Any]) -> str:
    return (
        "decimal number" if form.get("title") == DECIMAL_TITLE else str(form.get("format") or form.get("type") or _ANY)
    )


def _field(schema: Mapping[str, Any], name: str, part: Any) -> FormField:
    forms = [it for it in choices_in(schema, part) if it.get("type") != "null"]
    kinds = list(dict.fromkeys(map(_kind_of, forms)))
    values = [[True, False] if it.get("type") == "boolean" else it.get("enum") for it in forms]
    choices = [value for its in values for value in its or ()] if all(values) else []
    is_json, is_required = "object" in kinds or "array" in kinds, name in schema["required"]
    hint = " or ".join(kinds) + (", as JSON" if is_json else "") + ("" if is_required else "; optional")
    if isinstance(part, dict) and part.get("default") is not None and not is_secret(name):
        hint += f", by default {json.dumps(part['default'], ensure_ascii=False)}"
    description = part.get("description") if isinstance(part, dict) else None
    keys = [key for it in forms for key in it.get("properties", ())]
    example = json.dumps(dict.fromkeys(keys, "...")) if keys else "[...]" if "array" in kinds else ""
    return FormField(
        name=name,
        hint=". ".join(filter(None, [description, hint])),
        example=next((_EXAMPLES[it] for it in kinds if it in _EXAMPLES), example),
        is_required=is_required,
        is_secret=is_secret(name),
        is_json=is_json,
        choices=[it if isinstance(it, str) else json.dumps(it) for it in choices],
    )
