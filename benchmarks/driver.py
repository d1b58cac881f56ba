"""Calls one system's functions in a process of its own: a JSON request on each line in, an answer on each line out."""

import importlib
import json
import os
import sys
import time


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    system = importlib.import_module(f"benchmarks.systems.with_{sys.argv[1]}")
    for name, times, args, kwargs in map(json.loads, sys.stdin):
        function, took, value = getattr(system, name), [], None
        for _ in range(times):
            began = time.perf_counter()
            value = function(*args, **kwargs)
            took.append(time.perf_counter() - began)
        print(json.dumps([took, value]), file=answers)
    os._exit(0)


if __name__ == "__main__":
    main()
