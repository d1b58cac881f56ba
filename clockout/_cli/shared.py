"""What the two commands share: flags, durations, labels, exit statuses, and errors with no traceback."""

import enum
import os
import re
import signal
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

import click

from clockout._core import errors
from clockout._core.errors import ClockoutError, InvalidInput, RedisUnavailable
from clockout._core.limits import check_labels, seconds
from clockout._core.text import inert, quoted, redact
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


_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d*)?|\.\d+)(ms|s|m|h|d)"

URL_HELP = "Redis URL.  [default: CLOCKOUT_URL, RQ_REDIS_URL, REDIS_URL, then redis://localhost:6379/0]"


class Exit(enum.IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    NO_REDIS = 3
    INTERRUPTED = 130
    TERMINATED = 143


def parse_duration(text: str) -> float | None:
    text = text.strip()
    text += "s" if re.fullmatch(r"[\d.]+", text) else ""
    if not re.fullmatch(f"(?:{_PART})+", text):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))


class DurationType(click.ParamType):  # type: ignore[type-arg]  # It is generic only in the latest click.
    name = "duration"

    def __init__(self, *, least: float = 0) -> None:
        self._least = least

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        total = parse_duration(str(value))
        if total is None:
            self.fail(f"{quoted(value)} is not a duration such as 90, 90s, 1.5m, 2h or 1h30m", param, ctx)
        if total < self._least:
            self.fail(f"it must be at least {self._least:g}s", param, ctx)
        return seconds(param.opts[0] if param else "a duration", total, zero=True)

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "DURATION"


DURATION = DurationType()


def parse_pairs(what: str, given: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given:
        key, equals, value = text.partition("=")
        if not equals:
            raise InvalidInput(f"a {what} is written KEY=VALUE, which {quoted(text)} is not")
        if pairs.setdefault(key, value) != value:
            raise InvalidInput(f"{what} {quoted(key)} was given twice, with different values")
    return pairs


def parse_labels(given: Iterable[str]) -> dict[str, str]:
    return check_labels(parse_pairs("label", given))


def say(*lines: str) -> None:
    """Write to stderr, which is for everything but results. A line break inside a line is spelt out, as `\\n`."""
    click.echo("\n".join(inert(redact(line)) for line in lines), err=True)


class _Terminated(KeyboardInterrupt):
    pass


def stop_on_term() -> None:
    """Make TERM end a command as Ctrl+C does. A container's first process ignores a signal that it does not handle."""

    def stop(*_: object) -> None:
        raise _Terminated

    signal.signal(signal.SIGTERM, stop)


def _advice_on(error: RedisUnavailable) -> str:
    """The Redis of `starter server` has no TLS and no sentinels, so it is no help to whoever wants those."""
    text = str(error)
    if "connecting to" not in text or "+sentinel:" in text or "[SSL" in text:
        return ""
    return " Check --url." if "rediss" in text else " Check --url, or start a local Redis with `starter server`."


def run(command: click.Command, name: str, *, one_line_errors: bool = False) -> NoReturn:
    """Run a command, and turn whatever it raises into one message and an exit status."""

    def say_error(message: str) -> None:
        say(*([f"error: {message}"] if one_line_errors else f"error: {message}".split("\n")))

    status: int
    try:
        status = command.main(prog_name=name, standalone_mode=False) or Exit.OK
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        say(*error.format_message().split("\n"))
        status = Exit.BAD_INPUT
    except click.ClickException as error:
        say_error(error.format_message())
        if isinstance(error, click.UsageError) and error.ctx:
            say(f"See `{error.ctx.command_path} --help`.")
        status = Exit.BAD_INPUT
    except RedisUnavailable as error:
        say_error(f"{error}.{_advice_on(error)}")
        status = Exit.NO_REDIS
    except ClockoutError as error:
        say_error(message_of(error))
        status = Exit.BAD_INPUT if isinstance(error, InvalidInput) else Exit.FAILED
    except (click.Abort, KeyboardInterrupt) as stop:
        # If Ctrl+C landed in an `exec`, as in the making of a dataclass, `python -m` would end by that signal although
        # it has been caught. The next `exec` makes Python forget it.
        exec("")
        status = Exit.TERMINATED if isinstance(stop.__cause__ or stop, _Terminated) else Exit.INTERRUPTED
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = Exit.FAILED
    except OSError as error:
        if (shortage := errors.explain(error)) is None:
            raise
        say_error(shortage)
        status = Exit.FAILED
    sys.exit(status)
