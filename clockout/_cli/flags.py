"""Spelling a parameter as the flag that stands for it."""

from clockout._core.wording import Parameter, Wording

_SINGULAR = {"workers": "worker", "labels": "label"}


def as_flags(parameter: Parameter) -> str:
    flag, value = "--" + _SINGULAR.get(parameter.name, parameter.name).replace("_", "-"), parameter.value
    if value is None or value is True:
        return flag
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    return " ".join(f"{flag} {item}" for item in (value if isinstance(value, list) else [value]))


def message_of(error: Exception) -> str:
    """An error as a command says it."""
    wording = error.args[0] if error.args else None
    return wording.spelled(as_flags) if isinstance(wording, Wording) else str(error)
