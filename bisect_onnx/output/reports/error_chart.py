"""The charts of `precision`: errors against the position in the network, on a logarithmic scale."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ...model.graph.scopes import node_id
from ..text import printable
from .charts import LEFT, RIGHT, WIDTH, chart, ends, level

if TYPE_CHECKING:
    from ..results.precision import Recommendation

TOP, BOTTOM, DECADES = 24, 204, 4  # the top is an error of 1


def measured(result: Recommendation) -> str:
    """A curve for all nodes quantized, and one for the answer. Empty if the oracle shows nothing inside the model."""
    plot, curves = _Plot(result), []
    for style, along in (("before", result.answer.before.along), ("after", result.answer.best.along)):
        if points := plot.points(along):
            curves.append(f'<path class="curve {style}" d="M{"L".join(f"{x} {y}" for x, y, _ in points)}"/>')
            curves += [f'<circle class="{style}" cx="{x}" cy="{y}" r="2">{title}</circle>' for x, y, title in points]
    return plot.framed("The error along the network", curves) if curves else ""


def estimated(result: Recommendation) -> str:
    """A bar for each tensor that was rounded alone in the simulation."""
    plot, found = _Plot(result), result.estimate
    harms = {name: found.harms[name] for name in found.alone} if found else {}
    bars = [
        f'<rect class="dot" x="{x - 1.5}" y="{y}" width="3" height="{BOTTOM - y:.1f}">{title}</rect>'
        for x, y, title in plot.points(harms)
    ]
    return plot.framed("What the rounding of each tensor costs", bars) if bars else ""


class _Plot:
    def __init__(self, result: Recommendation) -> None:
        nodes = [node for node in result.named.model.proto.graph.node if node.op_type != "Constant"]
        step = (WIDTH - LEFT - RIGHT) / max(1, len(nodes) - 1)
        places = [(node, round(LEFT + step * position, 1)) for position, node in enumerate(nodes)]
        self._x = {name: x for node, x in reversed(places) for name in node.input}  # a weight is at its first reader
        self._x |= {name: x for node, x in places for name in node.output}
        self._kept, self._count = (
            [(node, x) for node, x in places if node_id(node) in result.answer.best.keep],
            len(nodes),
        )

    def points(self, errors: Mapping[str, float]) -> list[tuple[float, float, str]]:
        return sorted(
            (self._x[name], _y(error), _title(f"{name}: {error:.2g}"))
            for name, error in errors.items()
            if name in self._x
        )

    def framed(self, label: str, parts: list[str]) -> str:
        levels = [level(_y(10.0**-power), f"{10.0**-power:g}") for power in range(DECADES + 1)]
        marks = [
            f'<rect class="after" x="{x - 2}" y="4" width="4" height="10">{_title(node.name)}</rect>'
            for node, x in self._kept
        ]
        marks.append(f'<text x="{LEFT - 8}" y="13" text-anchor="end">in float</text>')
        return chart(
            label, BOTTOM + 28, "".join([*levels, *marks, *parts, ends("node 1", f"node {self._count:,}", BOTTOM + 20)])
        )


def _title(text: str) -> str:
    return f"<title>{html.escape(printable(text))}</title>"


def _y(error: float) -> float:
    return round(TOP + (BOTTOM - TOP) * min(1, max(0, -math.log10(error + 1e-30) / DECADES)), 1)
