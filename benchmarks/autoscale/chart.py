"""The chart of the workers that each way of scaling pays for, over time."""

import bisect
import math
from collections.abc import Mapping

from benchmarks.autoscale.loads import HOUR, Load
from benchmarks.autoscale.world import Outcome

_COLOURS = {"Fixed": "#8c959f", "KEDA's rule": "#e16f24", "Oracle": "#1a7f37", "autoscale": "#1f6feb"}
_LEFT, _WIDTH, _HEIGHT, _PANEL = 44, 660, 130, 190


def chart(panels: Mapping[str, tuple[Load, Mapping[str, Outcome]]]) -> str:
    shapes = [
        f'<path d="M{_LEFT + 130 * at} 16h22" stroke="{colour}" stroke-width="3"/>'
        f'<text x="{_LEFT + 130 * at + 28}" y="20">{name}</text>'
        for at, (name, colour) in enumerate(_COLOURS.items())
    ]
    for at, (title, (load, outcomes)) in enumerate(panels.items()):
        shapes += _panel(title, load, outcomes, _PANEL * (at + 1))
    height = 30 + _PANEL * len(panels)
    frame = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([frame, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])


def _panel(title: str, load: Load, outcomes: Mapping[str, Outcome], base: int) -> list[str]:
    top = 10 * math.ceil(max(size for name in _COLOURS for _, size in outcomes[name].sizes) / 10)
    shapes = [f'<text x="{_LEFT}" y="{base - _HEIGHT - 10}" font-weight="bold">{title}: workers paid for</text>']
    for size in (0, top // 2, top):
        y = base - _HEIGHT * size // top
        shapes.append(f'<path d="M{_LEFT} {y}h{_WIDTH}" stroke="#d8dee4"/>')
        shapes.append(f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{size}</text>')
    for hour in range(int(load.seconds // HOUR) + 1):
        x = _LEFT + _WIDTH * hour * HOUR / load.seconds
        shapes.append(f'<text x="{x:.0f}" y="{base + 16}" text-anchor="middle">{hour} h</text>')
    for name, colour in _COLOURS.items():
        sizes, path, last = outcomes[name].sizes, "", None
        for x in range(_WIDTH):
            size = sizes[bisect.bisect(sizes, (load.seconds * x / _WIDTH, math.inf)) - 1][1]
            if size != last:
                y = f"{base - _HEIGHT * size / top:.1f}"
                path, last = f"{path}H{_LEFT + x}V{y}" if path else f"M{_LEFT} {y}", size
        shapes.append(f'<path d="{path}H{_LEFT + _WIDTH}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
    return shapes
