"""Errors that belong to a form's fields. They are gathered, so that a person sees them all at once."""

import contextlib
from collections.abc import Iterator

from clockout._core.errors import InvalidInput
from clockout._core.wording import Parameter, Wording


class BadFields(InvalidInput):
    def __init__(self, fields: dict[str, str]) -> None:
        super().__init__("; ".join(f"{name}: {why}" for name, why in fields.items()))
        self.fields = fields


class Checks:
    def __init__(self) -> None:
        self._fields: dict[str, str] = {}

    @contextlib.contextmanager
    def at(self, field: str) -> Iterator[None]:
        """An `InvalidInput` in the block is this field's, and is kept for `finish`."""
        try:
            yield
        except InvalidInput as error:
            self._fields.setdefault(field, in_words(error))

    def finish(self) -> None:
        if self._fields:
            raise BadFields(self._fields)


@contextlib.contextmanager
def only_at(field: str) -> Iterator[None]:
    """The same, for a check that nothing can follow."""
    checks = Checks()
    with checks.at(field):
        yield
    checks.finish()


def in_words(error: BaseException) -> str:
    """With its parameters named as a form names them."""
    said = error.args[0] if error.args else None
    return said.spelled(_as_field) if isinstance(said, Wording) else str(error)


def fields_of(error: BaseException) -> dict[str, str]:
    """Any other error belongs to the first parameter that it mentions, if it mentions one."""
    if isinstance(error, BadFields):
        return error.fields
    values = error.args[0].values if error.args and isinstance(error.args[0], Wording) else ()
    first = next((it for it in values if isinstance(it, Parameter)), None)
    return {first.name: in_words(error)} if first and isinstance(error, InvalidInput) else {}


def _as_field(parameter: Parameter) -> str:
    name = parameter.name.replace("_", " ")
    if parameter.value is True:
        return f'"{name}"'
    return name if parameter.value is None else f"{name} {parameter.value}"
