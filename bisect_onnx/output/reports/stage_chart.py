"""Draw a split: its stages in order, the host's on the left and the device's on the right."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from onnx import ValueInfoProto

from ..text import count, first_few, percent, printable, shortened
from .diagram import type_text

if TYPE_CHECKING:
    from ...legalize.split.results import Split, Stage

WIDTH, BOX_WIDTH, BOX_HEIGHT, LINE, TOP = 900, 300, 58, 16, 28
CENTRES = {False: 160, True: 490}  # by whether it is the device
MOST_TENSORS = 4


def svg(split: Split) -> str:
    parts = [_text(CENTRES[side], 14, label, "title") for side, label in ((False, "Host"), (True, "Device"))]
    x, y = CENTRES[False], TOP
    for number, stage in enumerate(split.stages, 1):
        y = _arrow(parts, (x, y), CENTRES[stage.is_device], stage.revision.model.inputs)
        x = CENTRES[stage.is_device]
        parts.append(_box(number, stage, x, y))
        y += BOX_HEIGHT
    outputs = [value for stage in split.stages for value in stage.revision.model.proto.graph.output]
    y = _arrow(parts, (x, y), CENTRES[False], [value for value in outputs if value.name in split.expected])
    size = f'viewBox="0 0 {WIDTH} {y + 4}"'
    return f'<svg class="graph stages" role="img" aria-label="The stages in order" {size}>{"".join(parts)}</svg>'


def _arrow(parts: list[str], start: tuple[int, int], target: int, tensors: Sequence[ValueInfoProto]) -> int:
    """Add an arrow with these tensors beside it. Returns the height at which it ends."""
    labels = first_few([f"{shortened(value.name, 26)} {type_text(value.type)}" for value in tensors], MOST_TENSORS)
    (x, y), end = start, start[1] + LINE * (len(labels) + 2)
    middle = (y + end) // 2
    parts.append(f'<path class="edge" d="M{x} {y}C{x} {middle} {target} {middle} {target} {end}m-5 -7l5 7l5 -7"/>')
    left = max(x, target) + 16
    parts += [_text(left, y + LINE * row + 12, label, "tensor") for row, label in enumerate(labels, 1)]
    return end


def _box(number: int, stage: Stage, x: int, y: int) -> str:
    causes = [node for _, nodes in stage.reasons for node in nodes]
    operators = list(dict.fromkeys(node.op_type for node in (*causes, *stage.nodes)))
    return (
        f'<g class="{"device" if stage.is_device else "host"}">'
        f'<rect x="{x - BOX_WIDTH // 2}" y="{y}" width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="5"/>'
        + _text(x, y + 18, f"Stage {number}: {percent(stage.share)} of the work", "title")
        + _text(x, y + 34, count(len(stage.nodes), "node"))
        + _text(x, y + 49, textwrap.shorten(", ".join(operators), 38, placeholder=" ..."))
        + "</g>"
    )


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(printable(text))}</text>'
