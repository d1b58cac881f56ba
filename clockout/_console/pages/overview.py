"""The overview, and the activity log."""

from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import Response

from clockout._console.pages.charts import Chart, chart
from clockout._console.pages.rendering import PAGE, render
from clockout._console.state import Console
from clockout._core.text import span
from clockout._fleet.overview import furthest_behind
from clockout._fleet.statistics import Point

router = APIRouter()

_FEWEST_POINTS = 7
_WINDOWS = {"10m": 600, "1h": 3600, "6h": 6 * 3600, "24h": 86400, "7d": 7 * 86400}


@router.get("/")
def overview(request: Request, console: Console, last: Literal["10m", "1h", "6h", "24h", "7d"] = "10m") -> Response:
    service = console.service
    workers, lists = console.workers(), console.lists()
    findings = console.search("findings", lambda _: service.inspect.findings(workers))
    trend = console.read(("trend", last), lambda: service.statistics.trend(_WINDOWS[last]))
    points = _since_the_fleet_began(trend.points)
    behind = furthest_behind(lists)
    return render(
        request,
        "overview.html",
        charted=last if len(points) == len(trend.points) else span(len(points) * trend.step),
        last=last,
        windows=_WINDOWS,
        workers=workers,
        lists=lists,
        behind=behind[0] if behind else None,
        trend=trend._replace(points=points),
        charts=_charts(points, len(workers), sum(it.queued + it.blocked for it in lists)),
        findings=findings,
        workflows=console.read(("names", "workflow"), lambda: service.inspect.registered("workflow")),
    )


@router.get("/log")
def log(request: Request, console: Console, before: str | None = None) -> Response:
    found = console.read(("log", before), lambda: console.service.inspect.log(PAGE + 1, before))
    return render(request, "log.html", entries=found[:PAGE], before=before, has_more=len(found) > PAGE)


def _since_the_fleet_began(points: list[Point]) -> list[Point]:
    """A young fleet's charts begin where it did. The points before that have no rates, rather than rates of nought."""
    first = next((at for at, it in enumerate(points) if it.workers is not None), 0)
    blank = [it._replace(seconds=0) for it in points[max(min(first, len(points) - _FEWEST_POINTS), 0) : first]]
    return blank + points[first:]


def _charts(points: list[Point], workers: int, waiting: int) -> list[Chart]:
    """Only workers record the backlog, so its chart is also given the present figure."""

    def rates(*names: str) -> dict[str, list[float | None]]:
        return {name: [it.per_minute(getattr(it.stats, name)) for it in points] for name in names}

    sizes = [it.workers or (0 if it.seconds else None) for it in points]
    return [
        chart("Completed a minute", rates("completed")),
        chart("Failures a minute", rates("failed", "retried")),
        chart("Backlog, with what is blocked", {"waiting": [*(it.waiting for it in points[:-1]), waiting]}),
        chart("Mean wait for a slot", {"wait": [it.stats.mean_wait for it in points]}, is_time=True),
        chart("Mean run time", {"run": [it.stats.mean_run for it in points]}, is_time=True),
        chart("Fleet size", {"workers": [*sizes[:-1], workers]}),
    ]
