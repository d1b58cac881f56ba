"""The value of `--http`."""

import click

from clockout._core.text import quoted


def parse_address(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _colon, port = text.rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise click.BadParameter(f"{quoted(text)} is not [HOST:]PORT")
    return host.strip("[]") or "127.0.0.1", int(port)
