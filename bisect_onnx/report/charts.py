"""Two small SVG charts for the page."""

import math
from collections.abc import Callable, Sequence

from ..engine.progress import Progress

WIDTH, LEFT, RIGHT = 900, 100, 20


def positions(marked: Sequence[int], total: int) -> str:
    """A strip that stands for the original's nodes in file order, with a mark for each that is left."""
    span = WIDTH - 2 * RIGHT
    size = f'width="{max(3, span / total):.1f}" height="26"'
    marks = "".join(f'<rect class="mark" x="{RIGHT + span * index / total:.1f}" y="4" {size}/>' for index in marked)
    labels = (
        f'<text x="{RIGHT}" y="48">node 1</text><text x="{WIDTH - RIGHT}" y="48" text-anchor="end">node {total}</text>'
    )
    track = f'<rect class="track" x="{RIGHT}" y="10" width="{span}" height="14"/>'
    return _chart("Where the nodes sit in the original", 56, track + marks + labels)


def size_against_time(history: Sequence[Progress], seconds: float, unit: str, size: Callable[[Progress], int]) -> str:
    """A step curve on a logarithmic scale."""
    top, bottom, end = 14, 114, max(seconds, 0.001)
    decades = max(1, math.ceil(math.log10(max(1, *map(size, history)))))

    def x(time: float) -> str:
        return f"{LEFT + (WIDTH - LEFT - RIGHT) * min(time / end, 1):.1f}"

    def y(value: int) -> float:
        return round(bottom - (bottom - top) * math.log10(max(value, 1)) / decades, 1)

    parts = []
    for value in (10**power for power in range(0, decades + 1, -(-decades // 4))):
        parts.append(f'<path class="axis" d="M{LEFT} {y(value)}H{WIDTH - RIGHT}"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{y(value) + 4}" text-anchor="end">{value:,}</text>')
    steps = "".join(f"H{x(point.seconds)}V{y(size(point))}" for point in history[1:])
    parts.append(f'<path class="curve" d="M{LEFT} {y(size(history[0]))}{steps}H{x(end)}"/>')
    parts.append(f'<text x="{LEFT}" y="134">0 s</text><text x="{x(end)}" y="134" text-anchor="end">{end:.1f} s</text>')
    parts.append(f'<text x="{x(end / 2)}" y="134" text-anchor="middle">{unit}</text>')
    return _chart(f"{unit} against time", 142, "".join(parts))


def _chart(label: str, height: int, content: str) -> str:
    return f'<svg class="chart" role="img" aria-label="{label}" viewBox="0 0 {WIDTH} {height}">{content}</svg>'
