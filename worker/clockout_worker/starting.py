"""What the `worker` command does once its flags are parsed: import the app, and run a supervisor or a check."""

import dataclasses
import gc
import os
from pathlib import Path
from typing import Any

from clockout import InvalidInput
from clockout_worker import boot_timeout, configuring, devices, leaving
from clockout_worker.logs.records import name_the_worker
from clockout_worker.own_import.plan import Baseline, plan
from clockout_worker.process import output
from clockout_worker.process.log_queue import LOG_QUEUE
from clockout_worker.restart import launch, trial
from clockout_worker.restart.arrival import Arrival, time_to_import
from clockout_worker.settings import Settings
from clockout_worker.supervisor.supervisor import Supervisor


def start(flags: dict[str, Any]) -> int:
    """Returns the exit status."""
    flags = devices.set_aside(flags)
    output.relay_streams()
    leaving.flush_at_exit()
    logs = configuring.set_up_logs(flags, is_first_import=not launch.current().is_trial)
    started, limit = launch.current(), time_to_import(flags["hook_timeout"])
    name_the_worker(started.handover.name if started.handover else "")

    def load() -> Settings:
        before = Baseline.now()
        settings = configuring.load(flags, logs)
        return dataclasses.replace(settings, own_import=plan(flags, settings.source_roots, before))

    if flags["check"]:
        from clockout_worker import check

        return check.run(configuring.load(flags, logs))
    if started.handover and started.is_trial:
        return trial.undergo(started.handover, limit, lambda: Supervisor(load()).rehearse())
    if started.handover and started.signals:
        arrival = Arrival(started.handover, started.signals, flags["lease"])
        supervisor = arrival.load(lambda: Supervisor(load(), arrival), limit, reloads=flags["reload"])
    else:
        with boot_timeout.enforced():
            supervisor = Supervisor(load())
    settings = supervisor.settings
    LOG_QUEUE.start(logs.handler)
    if settings.http:
        from clockout_worker.supervisor import http

        started.listener = http.serve(supervisor, *settings.http, started.listener)
    if flags["pid"] and not started.handover:
        try:
            Path(flags["pid"]).expanduser().write_text(str(os.getpid()))
        except OSError as error:
            raise InvalidInput(f"cannot write --pid {flags['pid']}: {error.strerror}") from None
    gc.freeze()  # A child's collections then leave the pages that it shares with the supervisor untouched.
    try:
        return supervisor.run()
    finally:
        leaving.flush_logs()
