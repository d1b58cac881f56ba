"""Real Redis servers on loopback, and waiting on conditions."""

import collections
import contextlib
import shutil
import socket
import subprocess
import time

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

PROGRAM = shutil.which("redis-server") or shutil.which("valkey-server")


class WaitedInVain(AssertionError):
    pass


def wait_until(condition, timeout=30, what=None):
    """Returns the condition's first true value."""
    until = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > until:
            code = getattr(condition, "__code__", None)
            raise WaitedInVain(
                f"timed out waiting for {what or (code and f'{code.co_filename}:{code.co_firstlineno}')}"
            )
        time.sleep(0.01)
    return value


_reserved = collections.deque()


def free_port():
    """It stays bound, without listening. So a server can have it, but the system gives it to no other socket."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved.append(holder)
    if len(_reserved) > 100:
        _reserved.popleft().close()
    return holder.getsockname()[1]


def make_certificate(folder, name="IP:127.0.0.1"):
    """Returns a key, and a certificate that is signed with it."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    names = ["-addext", f"subjectAltName={name}", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    return key, certificate


class Redis:
    def __init__(self, folder, *options, config=None, under=()):
        self.folder = folder
        self.options = [*map(str, options)]
        self.config = config
        self.under = under
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        assert self._start(), (folder / "redis.log").read_text()

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        wait_until(self._start)

    def _start(self):
        log = self.folder / "redis.log"
        command = [PROGRAM, *([self.config] if self.config else []), "--port", str(self.port), "--bind", "127.0.0.1"]
        command += ["--dir", str(self.folder), *([] if self.config else ["--save", ""]), *self.options]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*self.under, *command], stdout=output, stderr=output, start_new_session=True
            )
        ready = ("Ready to accept", "+monitor")
        wait_until(lambda: self.process.poll() is not None or any(word in log.read_text() for word in ready))
        self.raw = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 1), protocol=2)
        return self.process.poll() is None

    def key_names(self):
        return sorted(key.decode() for key in self.raw.scan_iter(count=1000))

    def kill(self):
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(redis.RedisError):
            self.raw.close()
