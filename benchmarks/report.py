"""The tables and the chart of the comparison with the peers."""

from collections.abc import Mapping, Sequence
from statistics import median

from benchmarks import rig

Figures = Mapping[str, Mapping[str, Sequence[float]]]

_TABLES = {
    "Tasks a second": {
        "one": "Drain, one slot",
        "many": "Drain, concurrent",
        "enqueue": "Enqueue",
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
        "memory": "Bytes for a finished task",
        "command": "List the workers, ms",
    },
}
_RQ = "RQ SimpleWorker"
# What is compared: a label, the figure, ours, theirs (None for the best peer), and how many times better ours must be.
_TARGETS = [
    ("Drain, one slot", "one", "Clockout", _RQ, 12),
    ("Drain, one slot", "one", "Clockout", None, 1.5),
    ("Drain of stock RQ jobs", "one", "Clockout, stock RQ jobs", _RQ, 10),
    ("Drain, 32 slots, async", "many", "Clockout, async activity", None, 3),
    ("Drain, 32 slots, threads", "many", "Clockout", None, 3),
    ("Enqueue", "enqueue", "Clockout", None, 1),
    ("Enqueue in bulk", "bulk", "Clockout", _RQ, 4),
    ("Enqueue to result, busy, p50", "p50", "Clockout", None, 1),
    ("Enqueue to result, busy, p99", "p99", "Clockout", None, 1),
    ("Enqueue to result, idle, p50", "idle p50", "Clockout", None, 1),
    ("Enqueue to result, idle, worst", "idle worst", "Clockout", None, 1),
    ("Workflows a second", "runs", "Clockout", None, 8),
    ("One workflow", "run", "Clockout", "DBOS", 2),
    ("Memory for a finished task", "memory", "Clockout", _RQ, 2),
    ("`starter workers` beside `rq info`", "command", "Clockout", _RQ, 1),
]
_RATES = ("one", "many", "enqueue", "bulk", "runs")


def write(figures: Figures, setting: str) -> None:
    parts = [
        setting,
        rig.table(("Measure", "Against", "Target", "Measured", ""), [_judge(figures, *it) for it in _TARGETS]),
    ]
    for title, columns in _TABLES.items():
        names = [name for name in figures["one"] if any(figures[key][name] for key in columns)]
        rows = [
            [name, *(rig.spread(figures[key][name]) if figures[key][name] else "" for key in columns)] for name in names
        ]
        parts.append(rig.table((title, *columns.values()), rows))
    print(text := "\n\n".join(parts))
    rig.publish("peers", text)
    (rig.ROOT / "docs/benchmarks.svg").write_text(_chart(figures))


def _judge(figures: Figures, label: str, key: str, ours: str, theirs: str | None, target: float) -> list[str]:
    def score(name: str) -> float:
        # At its best, a peer may well be one with a single slot.
        values = [
            median(figures[it][name])
            for it in {key, "one" if key == "many" and name != ours else key}
            if figures[it][name]
        ]
        return max(values) if key in _RATES else 1 / values[0]

    peers = [name for name, values in figures[key].items() if values and not name.startswith("Clockout")]
    rival = theirs or max(peers, key=score)
    ratio = score(ours) / score(rival)
    against = rival if theirs else f"the best peer, {rival}"
    return [label, against, f"{target:g}x", f"{ratio:.2f}x", "met" if ratio >= target else "**missed**"]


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
