"""`starter autoscale`."""

import json
import logging
import signal
import threading
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from clockout._cli import http
from clockout._cli.http import parse_address
from clockout._cli.shared import DURATION, DurationType, parse_labels, say
from clockout._cli.values import local
from clockout._core.text import inert
from clockout._core.threads import Waker, readable, spawn
from clockout._fleet.autoscale.autoscaler import Autoscaler
from clockout._fleet.autoscale.goal import BOOT_TIMEOUT, DOWN_AFTER, Goal, ScalingDecision
from clockout._fleet.list_metrics import list_metrics, unheard_metric
from clockout._fleet.selection import Selection
from clockout_starter.commands.selectors import worker_filters
from clockout_starter.input.idle_flags import refuse_beside
from clockout_starter.session import Session, command

_POSITIVE = DurationType(least=0.001)


@command
@click.option("--min", type=int, default=0, metavar="N", help="The fewest workers to keep.  [default: 0]")
@click.option("--max", type=int, metavar="N", help="The most workers to have. Required.")
@click.option("--wait", type=_POSITIVE, help="The longest that a task should wait to start. Required.")
@click.option(
    "--scale", metavar="CMD", help="A shell command that adds workers. It gets CLOCKOUT_WORKERS and CLOCKOUT_CHANGE."
)
@click.option(
    "--down-after", type=DURATION, default=DOWN_AFTER, help="Retire workers that were spare this long.  [default: 30s]"
)
@click.option(
    "--boot-timeout",
    type=_POSITIVE,
    default=BOOT_TIMEOUT,
    help="How long a new worker may take to join.  [default: 5m]",
)
@worker_filters
@click.option("--http", "address", metavar="[HOST:]PORT", callback=parse_address, help="Serve /metrics.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing. It needs no --scale.")
@click.option("--history", is_flag=True, help="Show the stored decisions of every autoscaler, and exit.")
def autoscale(
    session: Session,
    scale: str | None,
    label: tuple[str, ...],
    address: tuple[str, int] | None,
    dry_run: bool,
    history: bool,
    **flags: Any,
) -> None:
    """Size the fleet to its work, until stopped.

    \b
      starter autoscale --max 10 --wait 30s --scale ./add-workers.sh

    The fleet grows through --scale, and shrinks by retiring workers once they have finished their tasks. The
    autoscaler fires timers and schedules too, so the fleet can shrink to zero. With --json, each decision is one line.
    """
    if history:
        refuse_beside("--history", "scale", "label", "address", "dry_run", *flags)
        _show_history(session)
        return
    if missing := [f"--{name}" for name in ("max", "wait") if flags[name] is None]:
        raise click.UsageError(f"autoscale needs {' and '.join(missing)}.")
    goal = Goal.of(**{name: flags.pop(name) for name in ("min", "max", "wait", "down_after", "boot_timeout")})

    def show(decision: ScalingDecision) -> None:
        click.echo(json.dumps(decision.plain()) if session.as_json else inert(_line(decision)))

    filters = Selection.of(all=True, labels=parse_labels(label), **flags)
    autoscaler = session.service.autoscaler(goal, filters, scale, dry_run=dry_run, on_decision=show)
    if address:
        http.serve(*address, _Metrics(autoscaler).answer)
    log = logging.getLogger("clockout")
    log.addHandler(_Said())
    log.setLevel(logging.INFO)
    autoscaler.run(_stopped_by_signals())
    log.info("stopped")


def _stopped_by_signals() -> threading.Event:
    """A handler cannot set the event itself, since it may have interrupted a wait that holds the event's lock."""
    stop, waker = threading.Event(), Waker()

    def relay() -> None:
        while not readable([waker.fd], 3600):
            pass
        stop.set()

    spawn("signals", relay)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: waker.set())
    return stop


def _show_history(session: Session) -> None:
    decisions = session.service.inspect.scaling_decisions()
    session.emit([it.plain() for it in decisions], lambda: map(_line, decisions))
    if not decisions:
        say("no autoscaler has made a decision in the last 30 days")


def _line(decision: ScalingDecision) -> str:
    return f"{local(decision.time)} {decision}"


class _Said(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"{local(datetime.fromtimestamp(record.created))} {record.getMessage()}")


class _Metrics(Collector):
    """From the autoscaler's last look. Without one, a scaler gets no figure rather than a stale one."""

    def __init__(self, autoscaler: Autoscaler) -> None:
        self._autoscaler = autoscaler

    def answer(self, path: str) -> tuple[int, bytes]:
        return (200, generate_latest(self)) if path == "/metrics" else (404, b"try /metrics\n")

    def collect(self) -> Iterator[Metric]:
        reading = self._autoscaler.reading()
        yield GaugeMetricFamily("clockout_redis_up", "Whether its last look got through.", reading is not None)
        if reading:
            yield GaugeMetricFamily("clockout_workers_wanted", "The workers that the load calls for.", reading.wanted)
            yield GaugeMetricFamily("clockout_autoscaler_acting", "1 in the one that has the lead.", reading.is_acting)
            yield unheard_metric(reading.has_unheard_endings)
            yield from list_metrics(reading.lists)
