"""Checking typed arguments against a published schema without `jsonschema`, as far as the schema is a plain one.

That library takes longer to import than most commands take to run, and most of the time of a large file. It is still
asked about any part with a rarer keyword, and it words every refusal.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from clockout._app.definitions import Definition
from clockout._app.published import Published
from clockout._values.notes import json_form
from clockout._values.schema_check import DECIMAL_TITLE

_PLAIN_KEYWORDS = {
    *("type", "$ref", "anyOf", "items", "properties", "required", "additionalProperties"),
    *("title", "description", "default", "$defs", "x-positions", "x-more-args"),  # These refuse nothing.
}
_TYPES = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}


def with_quick_checks(target: Definition) -> Definition:
    """The same target, which accepts and refuses the same arguments."""
    if (slow := target.published) is None:
        return target
    return target.as_published(QuickPublished(slow.name, slow.options, slow.schema, slow.earlier))


class QuickPublished(Published):
    def check(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if args or not self.fits(self.schema, {key: json_form(it) for key, it in kwargs.items()}):
            super().check(args, kwargs)  # Which also accepts what a worker would convert.

    def fits(self, part: Any, value: Any) -> bool:
        if isinstance(part, bool):
            return part
        types, wanted = _TYPES.get(type(value)), part.get("type")
        if types is None or isinstance(wanted, list) or (wanted == "integer" and type(value) is float):
            return super().fits(part, value)
        if wanted and wanted not in types:
            return False
        if not part.keys() <= _PLAIN_KEYWORDS or part.get("title") == DECIMAL_TITLE:
            return super().fits(part, value)
        if "$ref" in part:
            named = self.schema.get("$defs", {}).get(part["$ref"].removeprefix("#/$defs/"))
            if named is None:
                return super().fits(part, value)
            if not self.fits(named, value):
                return False
        if "anyOf" in part and not any(self.fits(it, value) for it in part["anyOf"]):
            return False
        if type(value) is list and "items" in part:
            return all(self.fits(part["items"], it) for it in value)
        if type(value) is dict:
            known, others = part.get("properties", {}), part.get("additionalProperties", True)
            has_required = all(name in value for name in part.get("required", ()))
            return has_required and all(self.fits(known.get(name, others), it) for name, it in value.items())
        return True
