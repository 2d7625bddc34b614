"""The boxes and arrows of a model, for Mermaid and for SVG."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from html import escape

import networkx as nx
from onnx import TensorProto, TypeProto

from ...model.graph.scopes import Key, node_id, scopes
from ...model.model import Model
from ...model.tensors import weights
from ...model.tensors.values import is_dynamic, is_tensor
from ...model.tensors.weights import Inapplicable
from ..text import printable, shortened

MOST_BOXES = 120
BOX_HEIGHT, ROW_GAP, COLUMN_GAP, LETTER_WIDTH, MARGIN = 44, 34, 18, 7.4, 12


@dataclass(frozen=True)
class Box:
    kind: str  # "input", "constant", "node" or "output"
    title: str
    detail: str


def diagram(model: Model) -> "nx.DiGraph[str] | None":
    """A graph with a `box` for each node. None if it would be too large to read."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    sources: dict[Key, str] = {}

    def add(kind: str, title: str, detail: str, number: int | None = None) -> str:
        name = f"b{len(graph)}" if number is None else f"n{number}"
        graph.add_node(name, box=Box(kind, printable(shortened(title, 36)), printable(shortened(detail, 36))))
        return name

    everything = list(scopes(model.proto))
    for scope in everything:
        for value in scope.graph.input if scope.graph else ():
            if all(tensor.name != value.name for tensor in getattr(scope.body, "initializer", ())):
                sources[scope.id, value.name] = add("input", value.name, type_text(value.type))
        for tensor in scope.graph.initializer if scope.graph else ():
            sources[scope.id, tensor.name] = add("constant", tensor.name, _constant_text(tensor))
        for node in scope.body.node:
            box = add("node", node.op_type, node.name, node_id(node))
            sources |= {(scope.id, name): box for name in node.output if name}
    for scope in everything:
        for node in scope.body.node:
            inner = [body.key(name) for body in scope.bodies(node) for name in body.outputs]
            keys = [*map(scope.key, node.input), *inner]
            graph.add_edges_from((sources[key], f"n{node_id(node)}") for key in keys if key in sources)
    for value in model.proto.graph.output:
        box = add("output", value.name, type_text(value.type))
        graph.add_edges_from((sources[key], box) for key in [everything[0].key(value.name)] if key in sources)
    return graph if len(graph) <= MOST_BOXES else None


def _boxes(graph: "nx.DiGraph[str]") -> dict[str, Box]:
    return {name: graph.nodes[name]["box"] for name in graph}


def type_text(kind: TypeProto) -> str:
    if not is_tensor(kind):
        return (kind.WhichOneof("value") or "").removesuffix("_type")
    dims = [dim.dim_param or "?" if is_dynamic(dim) else dim.dim_value for dim in kind.tensor_type.shape.dim]
    return _shape_text(kind.tensor_type.elem_type, dims)


def _constant_text(tensor: TensorProto) -> str:
    """A single number is shown, since it may be the trigger."""
    text = _shape_text(tensor.data_type, tensor.dims)
    with suppress(Inapplicable, ValueError, TypeError, KeyError):  # a malformed tensor, or one that is no number
        if math.prod(tensor.dims) == 1:
            return f"{text} = {float(weights.read(tensor).item()):g}"
    return text


def _shape_text(data_type: int, dims: Iterable[object]) -> str:
    known = data_type in TensorProto.DataType.values()
    return f"{TensorProto.DataType.Name(data_type).lower() if known else '?'}[{','.join(map(str, dims))}]"


def mermaid(graph: "nx.DiGraph[str]") -> str:
    def label(text: str) -> str:
        """Mermaid reads markup in labels, so all but plain characters are written as entities."""
        return "".join(c if c.isalnum() or c in " ,.[]?" else f"#{ord(c)};" for c in text)

    brackets = {"input": ("([", "])"), "output": ("([", "])"), "constant": ("[/", "/]"), "node": ("[", "]")}
    names = {name: f"b{index}" for index, name in enumerate(graph)}
    lines = ["flowchart TD"]
    for name, box in _boxes(graph).items():
        opening, closing = brackets[box.kind]
        lines.append(f'    {names[name]}{opening}"{label(box.title)}<br>{label(box.detail)}"{closing}')
    return "\n".join(lines + [f"    {names[source]} --> {names[target]}" for source, target in graph.edges])


def svg(graph: "nx.DiGraph[str]") -> str:
    """Rows from the top down, each box as low as its readers allow, so that weights sit just above their node."""
    rows = [list(row) for row in nx.topological_generations(graph.reverse())][::-1]
    boxes = _boxes(graph)
    widths = {name: max(len(box.title), len(box.detail), 6) * LETTER_WIDTH + 2 * MARGIN for name, box in boxes.items()}
    spans = [sum(widths[name] + COLUMN_GAP for name in row) - COLUMN_GAP for row in rows]
    width, height = max(spans, default=0) + 10 * MARGIN, len(rows) * (BOX_HEIGHT + ROW_GAP) - ROW_GAP + 2 * MARGIN
    centres: dict[str, tuple[float, float]] = {}
    for index, row in enumerate(rows):
        left = (width - spans[index]) / 2
        for name in row:
            centres[name] = left + widths[name] / 2, MARGIN + index * (BOX_HEIGHT + ROW_GAP)
            left += widths[name] + COLUMN_GAP
    parts = []
    for source, target in graph.edges:
        (x1, y1), (x2, y2) = centres[source], centres[target]
        y1 += BOX_HEIGHT
        # An edge that skips rows swings out, or it would run behind the boxes between.
        swing = (max(widths.values()) * 0.8) * (1 if x1 > x2 else -1) if y2 - y1 > ROW_GAP else 0
        middle = (y1 + y2) / 2
        parts.append(
            f'<path class="edge" d="M{x1:.0f} {y1}C{x1 + swing:.0f} {middle} {x2 + swing:.0f} {middle} {x2:.0f} {y2}"/>'
        )
    for name, (x, y) in centres.items():
        box, radius = boxes[name], 18 if boxes[name].kind in ("input", "output") else 5
        parts.append(
            f'<g class="{box.kind}"><rect x="{x - widths[name] / 2:.0f}" y="{y}" width="{widths[name]:.0f}" '
            f'height="{BOX_HEIGHT}" rx="{radius}"/>'
            f'<text class="title" x="{x:.0f}" y="{y + 18}">{escape(box.title)}</text>'
            f'<text x="{x:.0f}" y="{y + 35}">{escape(box.detail)}</text></g>'
        )
    size = f'width="{width:.0f}" height="{height}" viewBox="0 0 {width:.0f} {height}"'
    return f'<svg class="graph" role="img" aria-label="The minimal graph" {size}>{"".join(parts)}</svg>'
