"""The `worker` command's entry point."""

import gc
import os
import signal
from typing import NoReturn


def main() -> NoReturn:
    # Before the slow imports: PID 1 never gets a signal that it does not handle. There is nothing to drain yet.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from clockout_worker.restart import launch

    if signals := launch.current().signals:  # After a restart, though, there is a fleet to leave.
        signals.listen()
    gc.disable()  # Imports make little garbage, and collecting would add a third to their time.
    from clockout._cli import shared
    from clockout_worker import leaving
    from clockout_worker.cli import command

    gc.freeze()
    gc.enable()
    status = 1
    try:
        shared.run(command, "worker")
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else 1
        raise
    finally:
        leaving.exit_soon(status)


if __name__ == "__main__":
    main()
