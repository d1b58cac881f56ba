"""`starter server`."""

import contextlib
import signal
from pathlib import Path
from urllib.parse import urlsplit

import click

from clockout._cli.shared import say
from clockout._client.service import Service
from clockout._core.errors import InvalidInput, Refused
from clockout_starter import local_redis
from clockout_starter.session import Session, command


@command
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="The port to listen on.  [default: that of --url, or 6379]",
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".clockout-redis",
    show_default=True,
    help="Where its data and log go.",
)
def server(session: Session, port: int | None, folder: Path) -> None:
    """Run a local Redis that saves its data to disk, until Ctrl+C."""
    program = local_redis.find_server()
    if program is None:
        raise Refused(f"there is no redis-server or valkey-server on PATH. {local_redis.INSTALL}.")
    if port and session.url and _port_of(session) not in (None, port):
        raise click.UsageError("--port and --url name different ports; leave one of them out.")
    port = local_redis.free_port(port or _port_of(session) or 6379)
    try:
        folder = folder.resolve()
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"cannot make {folder}: {error.strerror}") from None
    log = folder / "redis.log"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        local_redis.process(local_redis.server_command(program, port, folder), log) as running,
    ):
        url = local_redis.wait_until_up(running, port, log).url
        session.emit({"url": url, "dir": str(folder), "pid": running.pid}, lambda: [url])
        say(f"Redis is up, with its data and log in {folder}. Ctrl+C stops it.")
        if running.wait():
            raise Refused(f"the Redis server stopped: {local_redis.last_words(log)}")


def _port_of(session: Session) -> int | None:
    """A URL that it cannot serve is refused if it is a flag. In the environment, it may be meant for other commands."""
    try:
        return _local_port(session.service)
    except InvalidInput as refusal:
        if session.url:
            raise
        say(f"warning: {refusal}. Other commands will need --url to reach it.")
        return None


def _local_port(service: Service) -> int | None:
    place = urlsplit(service.url)
    if place.scheme != "redis" or place.hostname not in ("localhost", "127.0.0.1") or place.password:
        raise InvalidInput(f"this server listens on loopback with no password, so it cannot be {service.shown_url}")
    return place.port
