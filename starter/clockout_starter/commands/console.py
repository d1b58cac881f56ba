"""`starter console`."""

import click

from clockout._cli.http import parse_address
from clockout_starter import serving
from clockout_starter.session import Session, command, together

serving_options = together(
    click.option(
        "--http",
        "address",
        default="8089",
        metavar="[HOST:]PORT",
        callback=parse_address,
        help="Where the console listens.  [default: 127.0.0.1:8089]",
    ),
    click.option("--no-token", is_flag=True, help="Let anybody on this machine in with no token. For loopback only."),
)


@command
@serving_options
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    metavar="NAME",
    help="A host name by which browsers reach the console. Repeatable.",
)
def console(
    session: Session, address: tuple[str, int], no_token: bool, read_only: bool, hosts: tuple[str, ...]
) -> None:
    """Serve the web console, until stopped.

    Users sign in with the token in CLOCKOUT_CONSOLE_TOKEN. If that is not set, a link that signs in is printed.
    """
    server = serving.ConsoleServer(session.url, address, hosts=hosts, read_only=read_only, no_token=no_token)
    session.emit(server.document, lambda: server.in_words)
    server.run()
