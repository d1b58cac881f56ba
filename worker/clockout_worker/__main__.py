"""The `worker` command's entry point."""

import os
import signal
from typing import NoReturn


def main() -> NoReturn:
    # Before the slow imports: PID 1 never gets a signal that it does not handle. There is nothing to drain yet.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from clockout_worker.restart import launch

    if signals := launch.current().signals:  # After a restart, though, there is a fleet to leave.
        signals.listen()
    from clockout._cli import shared
    from clockout_worker import last_call
    from clockout_worker.cli import command

    status = 1
    try:
        shared.run(command, "worker")
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else 1
        raise
    finally:
        last_call.exit_soon(status)


if __name__ == "__main__":
    main()
