"""Running a Redis server on loopback, for `starter server` and `starter demo`."""

import contextlib
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from clockout._client.service import Service
from clockout._core.errors import RedisUnavailable, Refused

INSTALL = "Install Redis or Valkey, as with `apt install redis-server` or `brew install valkey`"


def find_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def free_port(port: int = 0) -> int:
    """That port if it is free, or for 0, any that is."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise Refused(f"cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
        return int(probe.getsockname()[1])


def server_command(program: str, port: int, folder: Path) -> list[str]:
    settings = {"bind": "127.0.0.1", "port": port, "dir": folder, "appendonly": "yes", "maxmemory-policy": "noeviction"}
    return [program, *(word for name, value in settings.items() for word in (f"--{name}", str(value)))]


def start(command: Sequence[str], log: Path, env: dict[str, str] | None = None) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that Ctrl+C reaches only us, and we stop things in the right order."""
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=env,
            start_new_session=True,
        )


@contextlib.contextmanager
def process(command: Sequence[str], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    started = start(command, log)
    try:
        yield started
    finally:
        try:
            started.terminate()
            started.wait(30)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            started.kill()
            started.wait()


def last_words(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]


def wait_until_up(server: "subprocess.Popen[bytes]", port: int, log: Path) -> Service:
    service = Service(f"redis://127.0.0.1:{port}/0")
    while server.poll() is None:
        with contextlib.suppress(RedisUnavailable):
            service.inspect.now()
            return service
        time.sleep(0.02)
    raise Refused(f"the Redis server did not start: {last_words(log)}")
