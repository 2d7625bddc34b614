"""Estimate how much arithmetic a node does, from its shapes."""

import math
from collections.abc import Iterable

from onnx import NodeProto

from ..graph.operators import SELECTIONS, SHAPE_READERS
from ..graph.scopes import attribute
from .facts import Facts

MOVEMENTS = (SELECTIONS | SHAPE_READERS | {"Constant"}) - {
    *("Clip", "GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu", "TopK", "Where")
}


def operations(nodes: Iterable[NodeProto], facts: Facts) -> int | None:
    """A multiply-add counts as one, and so does each element of other arithmetic. None if a size is not known."""
    counts = [_of_node(node, facts) for node in nodes if node.op_type not in MOVEMENTS]
    return None if None in counts else sum(filter(None, counts))


def _of_node(node: NodeProto, facts: Facts) -> int | None:
    found = [facts.shape(name) for name in (*node.input[:3], *node.output) if name]
    if not found or None in found:
        return None
    shapes = [shape or [] for shape in found]
    sizes, result = list(map(math.prod, shapes)), math.prod(facts.shape(next(filter(None, node.output))) or ())
    if node.op_type in ("Conv", "ConvInteger", "DeformConv"):
        return result * math.prod(shapes[1][1:])
    if node.op_type == "ConvTranspose":
        return sizes[0] * math.prod(shapes[1][1:])
    if node.op_type in ("MatMul", "MatMulInteger", "Gemm"):
        is_transposed = bool((flag := attribute(node, "transA")) and flag.i)
        return result * shapes[0][0 if is_transposed else -1]
    if node.op_type in ("LSTM", "GRU", "RNN"):
        return math.prod(shapes[0][:2]) * (sizes[1] + sizes[2])
    window = attribute(node, "kernel_shape")
    return result * math.prod(window.ints) if window else max(sizes)
