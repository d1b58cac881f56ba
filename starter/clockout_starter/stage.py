"""A demo's own folder, Redis and workers, which all go when the demo ends."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from clockout._client.service import Service
from clockout._core.errors import Refused
from clockout_starter import interrupts, local_redis

_FAKE_REDIS = "import fakeredis, sys; fakeredis.TcpFakeServer(('127.0.0.1', int(sys.argv[1]))).serve_forever()"
_PATIENCE = 60
_TIME_TO_STOP = 30


class Stage:
    def __init__(self, folder: Path, stack: contextlib.ExitStack, signals: Sequence[int]) -> None:
        self.folder = folder
        self._stack, self._signals = stack, signals
        self._log = folder / "workers.log"
        self._workers: list[subprocess.Popen[bytes]] = []
        self._starting = threading.Lock()
        self._has_ended = False

    def is_interrupted(self) -> bool:
        return bool(self._signals)

    def stop_if_interrupted(self) -> None:
        if self._signals:
            raise KeyboardInterrupt

    def wait_until(self, condition: Callable[[], object], failure: str) -> None:
        until = time.monotonic() + _PATIENCE
        while not condition():
            self.stop_if_interrupted()
            if time.monotonic() > until or any(it.poll() for it in self._workers):
                raise Refused(f"{failure}: {local_redis.last_words(self._log)}")
            time.sleep(0.05)

    def start_redis(self, tell: Callable[[str], None]) -> Service:
        port, log = local_redis.free_port(), self.folder / "redis.log"
        if program := local_redis.find_server():
            tell(f"Starting a private {Path(program).name} on port {port}.")
            command = local_redis.server_command(program, port, self.folder)
        elif importlib.util.find_spec("fakeredis") and importlib.util.find_spec("lupa"):
            tell(f"There is no redis-server or valkey-server on PATH, so fakeredis stands in, on port {port}.")
            command = [sys.executable, "-c", _FAKE_REDIS, str(port)]
        else:
            raise Refused(f"the demo needs a Redis server. {local_redis.INSTALL}; or `pip install 'fakeredis[lua]'`.")
        server = self._stack.enter_context(local_redis.process(command, log))
        self._stack.callback(self._stop_workers)
        return local_redis.wait_until_up(server, port, log)

    def start_worker(self, url: str, app: str, flags: Sequence[str], **variables: str) -> "subprocess.Popen[bytes]":
        """From any thread."""
        command = [sys.executable, "-m", "clockout_worker", "--app", app, *flags]
        with self._starting:
            if self._has_ended:
                raise Refused("the demo has ended")
            self._workers.append(
                local_redis.start(command, self._log, {**os.environ, "CLOCKOUT_URL": url, **variables})
            )
            return self._workers[-1]

    def _stop_workers(self) -> None:
        """All at once. To a worker, a second INT means that it must cancel its tasks. To us, that we must kill it."""
        with self._starting:
            self._has_ended = True
        until, signals = time.monotonic() + _TIME_TO_STOP, len(self._signals)
        while running := [it for it in self._workers if it.poll() is None]:
            is_out_of_time = time.monotonic() > until or len(self._signals) > signals
            for worker in running:
                worker.send_signal(signal.SIGKILL if is_out_of_time else signal.SIGINT)
            time.sleep(0.1)


@contextlib.contextmanager
def set_up() -> Iterator[Stage]:
    """Inside, Ctrl+C and TERM are only noted, until the demo asks the stage."""
    _forget_other_fleets()
    signals: list[int] = []
    with interrupts.handled_by(signals.append), contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="clockout-demo-"))
        except OSError as error:
            raise Refused(f"the demo needs a temporary folder: {error.strerror}. Set TMPDIR to one.") from None
        yield Stage(Path(folder), stack, signals)


def _forget_other_fleets() -> None:
    """The settings of a real fleet would send the demo to that one's Redis, blob store or devices."""
    ours = [name for name in os.environ if name.startswith("CLOCKOUT_") and name != "CLOCKOUT_CONSOLE_TOKEN"]
    for name in (*ours, "DJANGO_SETTINGS_MODULE", "CUDA_VISIBLE_DEVICES"):
        os.environ.pop(name, None)
