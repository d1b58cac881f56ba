"""The overview, and the activity log."""

from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import Response

from clockout._console.pages.charts import Chart, chart
from clockout._console.pages.rendering import render
from clockout._console.state import Console
from clockout._core.text import span
from clockout._fleet.statistics import Trend

router = APIRouter()

_FEWEST_POINTS = 7
_WINDOWS = {"10m": 600, "1h": 3600, "6h": 6 * 3600, "24h": 86400, "7d": 7 * 86400}


@router.get("/")
def overview(request: Request, console: Console, last: Literal["10m", "1h", "6h", "24h", "7d"] = "10m") -> Response:
    service = console.service
    workers, lists = console.workers(), console.lists()
    findings = console.search("findings", lambda _: service.inspect.findings(workers))
    trend = console.read(("trend", last), lambda: service.statistics.trend(_WINDOWS[last]))
    # A young fleet's charts begin where it did.
    first = next((at for at, it in enumerate(trend.points) if it.workers is not None), 0)
    trend = trend._replace(points=trend.points[max(min(first, len(trend.points) - _FEWEST_POINTS), 0) :])
    return render(
        request,
        "overview.html",
        charted=last if first <= 1 else span(len(trend.points) * trend.step),
        last=last,
        windows=_WINDOWS,
        workers=workers,
        lists=lists,
        oldest=max((it.oldest_wait for it in lists if it.oldest_wait is not None), default=None),
        trend=trend,
        charts=_charts(trend),
        findings=findings,
    )


def _charts(trend: Trend) -> list[Chart]:
    points, stats = trend.points, [it.stats for it in trend.points]
    per_minute = 60 / trend.step
    return [
        chart("Completed a minute", {"completed": [it.completed * per_minute for it in stats]}),
        chart(
            "Failures a minute",
            {"failed": [it.failed * per_minute for it in stats], "retried": [it.retried * per_minute for it in stats]},
        ),
        chart("Backlog", {"waiting": [it.waiting for it in points]}),
        chart("Mean wait for a slot", {"wait": [it.mean_wait for it in stats]}, is_time=True),
        chart("Mean run time", {"run": [it.mean_run for it in stats]}, is_time=True),
        chart("Fleet size", {"workers": [it.workers for it in points]}),
    ]
