"""Small SVG charts for the pages."""

import html
import math
from collections.abc import Sequence
from operator import attrgetter

from ...testbed.progress import Progress
from ..results.outcome import Peak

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
    return chart("Where the nodes sit in the original", 56, track + marks + labels)


def size_against_time(history: Sequence[Progress], seconds: float, unit: str) -> str:
    """A step curve on a logarithmic scale."""
    top, bottom, end, size = 14, 114, max(seconds, 0.001), attrgetter(unit)
    decades = max(1, math.ceil(math.log10(max(1, *map(size, history)))))

    def x(time: float) -> str:
        return f"{LEFT + (WIDTH - LEFT - RIGHT) * min(time / end, 1):.1f}"

    def y(value: int) -> float:
        return round(bottom - (bottom - top) * math.log10(max(value, 1)) / decades, 1)

    parts = []
    for value in (10**power for power in range(0, decades + 1, -(-decades // 4))):
        parts.append(level(y(value), f"{value:,}"))
    steps = "".join(f"H{x(point.seconds)}V{y(size(point))}" for point in history[1:])
    parts.append(f'<path class="curve" d="M{LEFT} {y(size(history[0]))}{steps}H{x(end)}"/>')
    parts.append(ends("0 s", f"{end:.1f} s", 134))
    parts.append(f'<text x="{x(end / 2)}" y="134" text-anchor="middle">{unit}</text>')
    return chart(f"{unit} against time", 142, "".join(parts))


def memory_against_size(peaks: Sequence[Peak]) -> str:
    """A dot for each run, with the nodes on a logarithmic scale. Those that ran out are marked."""
    top, bottom = 14, 164
    most_nodes, most_memory = max(2, *(peak.nodes for peak in peaks)), max(1, *(peak.memory for peak in peaks))
    parts = [level(top, f"{most_memory / 2**20:,.0f} MB"), level(bottom, "0")]
    for peak in peaks:
        x = LEFT + (WIDTH - LEFT - RIGHT) * math.log(max(1, peak.nodes)) / math.log(most_nodes)
        y = bottom - (bottom - top) * peak.memory / most_memory
        parts.append(f'<circle class="{"mark" if peak.fails else "dot"}" cx="{x:.1f}" cy="{y:.1f}" r="4"/>')
    return chart("Peak memory against nodes", 192, "".join(parts) + ends("1 node", f"{most_nodes:,} nodes", 184))


def trend(nights: Sequence[tuple[str, int, int]]) -> str:
    """A bar for each night: its date, the failures that it saw, and how many of those were new or back."""
    top, bottom, most = 14, 114, max(1, *(failing for _, failing, _ in nights))
    step = min(40.0, (WIDTH - LEFT - RIGHT) / len(nights))
    parts = [level(top, str(most)), level(bottom, "0")]
    for index, (_, *counts) in enumerate(nights):
        for style, number in zip(("dot", "mark"), counts, strict=True):
            height = (bottom - top) * number / most
            place = f'x="{LEFT + index * step:.1f}" y="{bottom - height:.1f}"'
            parts.append(f'<rect class="{style}" {place} width="{step * 0.8:.1f}" height="{height:.1f}"/>')
    span = html.escape(" to ".join(dict.fromkeys([nights[0][0], nights[-1][0]])))
    return chart("Failures by night", 142, "".join(parts) + ends(span, "", 134))


def level(y: float, label: str) -> str:
    text = f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{label}</text>'
    return f'<path class="axis" d="M{LEFT} {y}H{WIDTH - RIGHT}"/>{text}'


def ends(left: str, right: str, y: int) -> str:
    return f'<text x="{LEFT}" y="{y}">{left}</text><text x="{WIDTH - RIGHT}" y="{y}" text-anchor="end">{right}</text>'


def chart(label: str, height: int, content: str) -> str:
    return f'<svg class="chart" role="img" aria-label="{label}" viewBox="0 0 {WIDTH} {height}">{content}</svg>'
