"""The tables and the chart of the comparison with the peers."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from benchmarks import rig

Figures = Mapping[str, Mapping[str, Sequence[float]]]

_TABLES = {
    "Tasks a second": {
        "one": "Drain, one slot",
        "many": "Drain, concurrent",
        "enqueue": "Enqueue",
        "awaited": "Enqueue, awaited",
        "bulk": "Enqueue in bulk",
    },
    "Enqueue to result, ms": {
        "p50": "Busy, p50",
        "p99": "Busy, p99",
        "idle p50": "Idle, p50",
        "idle worst": "Idle, worst",
    },
    "Other": {
        "runs": "Workflows a second",
        "run": "One workflow, p50, ms",
        "busy": "Slots busy, 2 ms from Redis, %",
        "cpu": "Redis's CPU for a task, µs",
        "memory": "Bytes for a finished task",
        "command": "List the workers, ms",
    },
}
_MORE_IS_BETTER = ("one", "many", "enqueue", "awaited", "bulk", "busy", "runs")
_ASYNC = "Clockout, async activity"


class _Comparison(NamedTuple):
    label: str
    key: str
    ours: str = "Clockout"
    # None for whichever peer does best.
    theirs: str | None = None


_COMPARISONS = [
    _Comparison("Drain, one slot, tasks a second", "one"),
    _Comparison("Drain, 32 threads, tasks a second", "many"),
    _Comparison("Drain, 32 async slots, tasks a second", "many", _ASYNC),
    _Comparison("Drain, 32 async slots, against ArdiQ", "many", _ASYNC, "ArdiQ"),
    _Comparison("Drain of stock RQ jobs, one slot, against RQ", "one", "Clockout, stock RQ jobs", "RQ SimpleWorker"),
    _Comparison("100 slots of 10 ms tasks, 2 ms from Redis, % busy", "busy", _ASYNC),
    _Comparison("Enqueue, tasks a second", "enqueue"),
    _Comparison("Enqueue, awaited, tasks a second", "awaited"),
    _Comparison("Enqueue in bulk, tasks a second", "bulk"),
    _Comparison("Enqueue to result, busy, p50, ms", "p50"),
    _Comparison("Enqueue to result, busy, p99, ms", "p99"),
    _Comparison("Enqueue to result, idle, p50, ms", "idle p50"),
    _Comparison("Enqueue to result, idle, worst, ms", "idle worst"),
    _Comparison("Workflows a second", "runs"),
    _Comparison("One workflow, p50, ms", "run"),
    _Comparison("Redis's CPU for a task, 32 slots, µs", "cpu"),
    _Comparison("Bytes for a finished task", "memory"),
    _Comparison("List the workers, ms", "command"),
]
_LEGEND = (
    "A ratio is the median of those taken within each round. Above 1, Clockout is better, whatever the unit. "
    "Its range holds the true median at least nine times in ten, and a tie is a range that includes 1."
)


def comparison(figures: Figures, setting: str) -> str:
    """Whatever was not measured is left out, here and in `every_system`."""
    rows = [row for it in _COMPARISONS if (row := _compare(figures, it))]
    return "\n\n".join([setting, rig.table(("Measure", "Clockout", "The best peer", "Ratio"), rows), _LEGEND])


def every_system(figures: Figures, names: Sequence[str]) -> str:
    parts = []
    for title, columns in _TABLES.items():
        cells = {name: [_measured(figures, key).get(name) for key in columns] for name in names}
        if rows := [[name, *(rig.spread(it) if it else "" for it in row)] for name, row in cells.items() if any(row)]:
            parts.append(rig.table((title, *columns.values()), rows))
    return "\n\n".join(parts)


def publish(figures: Figures, compared: str, in_full: str) -> None:
    rig.publish("peers", compared)
    rig.publish("every system", in_full)
    (rig.ROOT / "docs/benchmarks.svg").write_text(_chart(figures))


def _measured(figures: Figures, key: str) -> dict[str, Sequence[float]]:
    return {name: values for name, values in figures.get(key, {}).items() if values}


def _compare(figures: Figures, comparison: _Comparison) -> list[str] | None:
    label, key, ours, theirs = comparison
    found = _measured(figures, key)
    rivals = dict(found)
    if key == "many":  # At its best, a peer may well be one with a single slot.
        rivals |= {f"{name}, one slot": values for name, values in _measured(figures, "one").items()}
    names = [name for name in rivals if not name.startswith("Clockout") and theirs in (None, name)]
    if ours not in found or not names:
        return None
    is_rate = key in _MORE_IS_BETTER
    rival = (max if is_rate else min)(names, key=lambda name: median(rivals[name]))
    ratios = [a / b if is_rate else b / a for a, b in zip(found[ours], rivals[rival], strict=False)]
    low, high = rig.range_of_median(ratios)
    verdict = "a win" if low > 1 else "**a loss**" if high < 1 else "a tie"
    mine, other = (rig.number(median(values)) for values in (found[ours], rivals[rival]))
    ratio = f"{rig.ratio(ratios)}, {verdict}" if len(ratios) > 1 else f"{ratios[0]:.2f}, from one round"
    return [label, mine, f"{rival}: {other}", ratio]


def beside_the_best(found: Mapping[str, Sequence[float]], *, is_rate: bool) -> str:
    """The best peer's figure, and Clockout's ratio to it within a round, which is bold if Clockout is behind."""
    if not (peers := [name for name in found if name != "Clockout"]):
        return ""
    best = (max if is_rate else min)(peers, key=lambda name: median(found[name]))
    ratio = median(a / b if is_rate else b / a for a, b in zip(found["Clockout"], found[best], strict=True))
    return f"{best} {rig.number(median(found[best]))}, " + (f"**{ratio:.2f}**" if ratio < 1 else f"{ratio:.2f}")


def _chart(figures: Figures) -> str:
    panels = {"one": "No-op tasks a second, one slot", "many": "No-op tasks a second, concurrent"}
    most = max(max(values) for key in panels for values in figures[key].values() if values)
    shapes, y = [], 0
    for key, title in panels.items():
        shapes.append(f'<text x="10" y="{(y := y + 32)}" font-weight="bold">{title} (median and range)</text>')
        for name, values in sorted(((n, v) for n, v in figures[key].items() if v), key=lambda it: -median(it[1])):
            low, middle, high = (
                round(190 + 460 * value / most, 1) for value in (min(values), median(values), max(values))
            )
            colour, y = "#1f6feb" if name.startswith("Clockout") else "#afb8c1", y + 22
            shapes += [
                f'<text x="182" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="190" y="{y - 12}" width="{middle - 190:.1f}" height="15" fill="{colour}"/>',
                f'<path d="M{low} {y - 4.5}H{high}" stroke="#24292f"/>',
                f'<text x="{high + 6:.1f}" y="{y}">{rig.number(median(values))}</text>',
            ]
    frame = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {y + 16}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([frame, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
