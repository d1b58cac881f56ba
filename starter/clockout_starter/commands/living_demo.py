"""`starter demo --console`: a private fleet under a shop's load, with the console in front of it."""

import contextlib
import itertools
import queue
import subprocess
import threading
from collections.abc import Callable, Sequence

from clockout import Client, ClockoutError
from clockout._core.threads import spawn
from clockout_starter import serving
from clockout_starter.stage import Stage
from clockout_workflows import shop, shop_day

_APP = ["default", "mail", "--concurrency", "6"]
# The host and the flags of each worker that is there from the start. No task touches the devices, so none need exist.
_STANDING = [
    ("app-1", _APP),
    ("app-1", _APP),
    ("app-2", _APP),
    ("gpu-1", ["gpu", "--concurrency", "4", "--no-decider", "--devices", "0,1"]),
]
# The autoscaler adds these.
_MEDIA = ["media", "--concurrency", "4", "--no-decider", "--label", "pool=media"]
# Its notice is a TERM from us, so it asks no cloud.
_SPOT = ["exports", "--no-decider", "--label", "pool=spot", "--notice", "45s"]
_FIRST_NOTICE, _BETWEEN_NOTICES = 10, 120
_LONGEST = 12 * 3600


def play(stage: Stage, url: str, server: serving.ConsoleServer, announce: Callable[[], None]) -> None:
    """Until INT or TERM."""
    with Client(url) as client:
        fleet = _Fleet(stage, url, client)
        threads = [spawn("autoscaler", fleet.scale), spawn("load", fleet.keep_busy)]
        try:
            announce()
            server.run(unless=stage.is_interrupted)
        finally:
            fleet.stop.set()
            for thread in threads:
                thread.join(10)


class _Fleet:
    def __init__(self, stage: Stage, url: str, client: Client) -> None:
        self.stop = threading.Event()
        self._stage, self._url, self._client = stage, url, client
        self._numbers = itertools.count(1)
        self._wanted = queue.SimpleQueue[int]()
        for host, flags in _STANDING:
            self._start_worker(flags, host)
        self._spot = self._start_worker(_SPOT, "spot-{}")
        self._notice_at = _FIRST_NOTICE

    def scale(self) -> None:
        self._client.autoscale(
            min=1,
            max=3,
            wait=10,
            scale="true",
            labels={"pool": "media"},
            task_list="media",
            on_decision=lambda it: self._wanted.put(it.change if it.action == "grow" else 0),
            stop=self.stop,
        )

    def keep_busy(self) -> None:
        for second in range(_LONGEST):
            with contextlib.suppress(ClockoutError):
                shop_day.one_second(self._client, second)
                while not self._wanted.empty():
                    for _ in range(self._wanted.get()):
                        self._start_worker(_MEDIA, "media-{}")
                self._play_the_cloud(second)
            if self.stop.wait(1):
                return

    def _play_the_cloud(self, second: int) -> None:
        """Now and then it takes the spot machine away in the middle of a task, and then gives another."""
        if self._spot.poll() is not None:
            self._spot = self._start_worker(_SPOT, "spot-{}")
        elif second >= self._notice_at and any(
            it.pid == self._spot.pid and it.running for it in self._client.workers()
        ):
            self._spot.terminate()
            self._notice_at = second + _BETWEEN_NOTICES

    def _start_worker(self, flags: Sequence[str], host: str) -> "subprocess.Popen[bytes]":
        """The worker's number stands for any `{}` in the name of its host."""
        number = next(self._numbers)
        identity = ["--name", f"w{number}", "--host", host.format(number)]
        return self._stage.start_worker(self._url, shop.__name__, ["--quiet", *identity, *flags])
