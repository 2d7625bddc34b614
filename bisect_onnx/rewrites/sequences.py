"""Replace sequences whose items and positions are known by the tensors in them."""

import itertools
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..model.tensors.weights import Inapplicable
from .rewriter import Rewriter
from .site import Site, need, operator_of

MOST_ITEMS = 2048


@dataclass(frozen=True)
class Piece:
    """An item that SplitToSequence cuts out of a tensor."""

    tensor: str
    axis: int
    start: int
    end: int
    keeps_axis: bool


def sequences_as_tensors(rewriter: Rewriter) -> None:
    """The nodes that read a known sequence are replaced. Those that made it go when nothing reads it any more."""
    known: dict[str, list[str | Piece]] = {}
    for node in rewriter.source.proto.graph.node:
        if "Sequence" in operator_of(node) or (node.op_type == "Identity" and node.input[0] in known):
            with suppress(Inapplicable):
                g = Site(rewriter, node)
                if node.op_type in ("SequenceAt", "SequenceLength", "ConcatFromSequence"):
                    need(g.x in known)
                    g.finish(_read(g, known[g.x]))
                else:
                    known[g.y] = _items(g, known)
    need(rewriter.replaced)


def _items(g: Site, known: dict[str, list[str | Piece]]) -> list[str | Piece]:
    if g.op in ("SequenceEmpty", "SequenceConstruct"):
        return list(g.inputs)
    if g.op == "SplitToSequence":
        return list(_pieces(g))
    need(g.op in ("Identity", "SequenceInsert", "SequenceErase") and g.x in known)
    items = list(known[g.x])
    if g.op == "SequenceInsert":
        items.insert(_position(g, 2, len(items), len(items) + 1) if g.operand(2) else len(items), g.inputs[1])
    elif g.op == "SequenceErase":
        need(items)
        del items[_position(g, 1, len(items), len(items)) if g.operand(1) else -1]
    return items


def _position(g: Site, slot: int, length: int, end: int) -> int:
    position = int(g.value(g.inputs[slot]).item())
    need(-length <= position < end)
    return position


def _pieces(g: Site) -> list[Piece]:
    axis = g.get("axis") % g.rank(g.x)
    split = g.value(g.inputs[1]) if g.operand(1) else np.array(1)
    if split.ndim:
        ends = [0, *itertools.accumulate(split.tolist())]
    else:
        need(split > 0)
        ends = [*range(0, g.size(g.x, axis), int(split)), g.size(g.x, axis)]
    need(len(ends) <= MOST_ITEMS)
    keeps_axis = bool(g.operand(1) or g.get("keepdims"))
    return [Piece(g.x, axis, start, end, keeps_axis) for start, end in itertools.pairwise(ends)]


def _read(g: Site, items: list[str | Piece]) -> str:
    if g.op == "SequenceLength":
        return g.constant(len(items))
    if g.op == "SequenceAt":
        return _tensor(g, items[_position(g, 1, len(items), len(items))])
    need(items)
    tensors, axis = [_tensor(g, item) for item in items], g.get("axis")
    if g.get("new_axis"):
        tensors = [g.along("Unsqueeze", name, [axis]) for name in tensors]
    return g.Concat(*tensors, axis=axis)


def _tensor(g: Site, item: str | Piece) -> str:
    if isinstance(item, str):
        return item
    cut = g.slice(item.tensor, item.axis, item.start, item.end)
    return cut if item.keeps_axis else g.along("Squeeze", cut, [item.axis])
