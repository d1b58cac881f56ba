"""A Redis whose clock can be set forward and back. No other process's clock changes.

A small library, which is loaded into that Redis alone, adds an offset that it reads from a file. libfaketime would do
the same, but it hangs in a Redis that is built with jemalloc.
"""

import subprocess
import time

from tests.support import servers

_SOURCE = """
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

static const volatile int64_t *offset;  /* In microseconds. */

__attribute__((constructor)) static void map_offset(void) {
  offset = mmap(0, sizeof *offset, PROT_READ, MAP_SHARED, open(OFFSET_FILE, O_RDONLY), 0);
}

static int64_t shifted(void) {
  struct timespec real;
  clock_gettime(CLOCK_REALTIME, &real);
  return real.tv_sec * INT64_C(1000000) + real.tv_nsec / 1000 + (offset ? *offset : 0);
}

int gettimeofday(struct timeval *now, void *zone) {
  int64_t micros = shifted();
  now->tv_sec = micros / 1000000;
  now->tv_usec = micros % 1000000;
  return 0;
}

time_t time(time_t *now) {
  time_t seconds = shifted() / 1000000;
  return now ? *now = seconds : seconds;
}
"""


class RedisWithOwnClock(servers.Redis):
    def __init__(self, folder, *options):
        folder.mkdir(parents=True, exist_ok=True)
        self._offset_file, library = folder / "clock-offset", folder / "clock.so"
        self._offset_file.write_bytes(bytes(8))
        self._offset = 0
        build = ["cc", "-shared", "-fPIC", f'-DOFFSET_FILE="{self._offset_file}"', "-o", library, "-x", "c", "-"]
        subprocess.run(build, input=_SOURCE, text=True, check=True)
        super().__init__(folder, *options, under=("env", f"LD_PRELOAD={library}"))

    def step_clock(self, seconds):
        self._offset += round(seconds * 1e6)
        with self._offset_file.open("r+b", 0) as file:
            file.write(self._offset.to_bytes(8, "little", signed=True))
        # Valkey reads the clock only about once a millisecond.
        servers.wait_until(lambda: abs(self.raw.time()[0] - int(time.time() + self._offset / 1e6)) <= 1)
