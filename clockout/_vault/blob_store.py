"""A folder or an object store, through fsspec. It holds nothing but the pieces of large values, side by side."""

import functools
import math
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

from clockout._core.errors import BlobStoreUnavailable
from clockout._core.small_tools import cached_property
from clockout._core.text import redact, shorten
from clockout._values.settings import BlobUrl, ValueSettings, ability_for_blobs

T = TypeVar("T")

# After a failure, calls fail at once for so many seconds. Each that really tried might wait for a timeout.
_REST = 1.0
_OPTIONS: dict[str, dict[str, Any]] = {
    "s3": {"config_kwargs": {"connect_timeout": 5, "read_timeout": 30, "retries": {"total_max_attempts": 1}}}
}


class BlobStore:
    """Any trouble but a missing piece is a `BlobStoreUnavailable`."""

    def __init__(self, url: BlobUrl, retry_for: float) -> None:
        self.url = url
        self._retry_for = retry_for
        self._is_folder = url.scheme == "file"
        self._trouble, self._failed_at = "", -math.inf

    def prepare(self, is_unused: Callable[[], bool]) -> None:
        """A folder is made only for its first value. Later, one that is not there is more likely not mounted."""
        if self._is_folder and not os.path.isdir(self.url.path) and is_unused():
            self._call(lambda: self._files.makedirs(self.url.path, exist_ok=True))

    def check(self, *, is_unused: bool) -> None:
        if not (self._is_folder and is_unused):
            self.read("nothing")

    def write(self, name: str, data: bytes) -> None:
        def write() -> None:
            self._files.pipe_file(self._path(name), data)
            for path in (self._path(name), self.url.path) if self._is_folder else ():
                _flush_to_disk(path)

        self._call(write)

    def read(self, name: str) -> bytes | None:
        return self._call(lambda: self._unless_missing(self._files.cat_file, name))

    def remove(self, name: str) -> None:
        self._call(lambda: self._unless_missing(self._files.rm_file, name))

    @cached_property
    def _files(self) -> Any:
        import fsspec

        options = _OPTIONS.get(self.url.scheme, {})
        files = fsspec.filesystem(self.url.scheme, skip_instance_cache=True, use_listings_cache=False, **options)
        files.retries = 2  # Our callers do the waiting.
        return files

    def _path(self, name: str) -> str:
        return f"{self.url.path}/{name}"

    def _unless_missing(self, action: Callable[[str], T], name: str) -> T | None:
        """If the folder or the bucket itself is missing, that may pass."""
        try:
            return action(self._path(name))
        except FileNotFoundError:
            if not self._files.exists(self.url.path if self._is_folder else self.url.path.partition("/")[0]):
                raise
            return None

    def _call(self, action: Callable[[], T]) -> T:
        until = time.monotonic() + self._retry_for
        while True:
            if time.monotonic() >= self._failed_at + _REST:
                try:
                    return action()
                except Exception as error:  # Each cloud's library has its own.
                    self._trouble = shorten(redact(f"{type(error).__name__}: {error}"), 300)
                    self._failed_at = time.monotonic()
            if self._failed_at + _REST >= until:
                why = f"the blob store {self.url} cannot be used ({self._trouble})"
                raise BlobStoreUnavailable(why, ability_for_blobs(self.url.id))
            time.sleep(max(self._failed_at + _REST - time.monotonic(), 0))


def blob_store_of(settings: ValueSettings, *, is_patient: bool = True) -> BlobStore | None:
    return _of_process(settings.blob_url, settings.retry_for * is_patient, os.getpid()) if settings.blob_url else None


@functools.cache
def _of_process(url: BlobUrl, retry_for: float, _pid: int) -> BlobStore:
    """A fork cannot use its parent's connections."""
    return BlobStore(url, retry_for)


def _flush_to_disk(path: str) -> None:
    if os.name != "posix" and os.path.isdir(path):
        return
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
