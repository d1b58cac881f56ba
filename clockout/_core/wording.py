"""Messages that mention a parameter, which Python spells `task_list='images'` and a command `--task-list images`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Parameter:
    """A parameter under its Python name, with the value that it was given if that is worth showing."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is None else f"{self.name}={self.value!r}"


class Wording(str):
    """A message in Python's spelling, which remembers its parameters. Each `{}` of the template takes one value."""

    template: str
    values: tuple[object, ...]

    def __new__(cls, template: str, *values: object) -> Self:
        made = super().__new__(cls, template.format(*values))
        made.template, made.values = template, values
        return made

    def __getnewargs__(self) -> Any:
        return self.template, *self.values

    def spelled(self, spell: Callable[[Parameter], str]) -> str:
        """The same message, with its parameters as `spell` writes them."""

        def show(value: object) -> object:
            if isinstance(value, Wording):
                return value.spelled(spell)
            return spell(value) if isinstance(value, Parameter) else value

        return self.template.format(*map(show, self.values))


def joined(separator: str, parameters: list[Parameter]) -> Wording:
    return Wording(separator.join(["{}"] * len(parameters)), *parameters)
