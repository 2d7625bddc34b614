"""Estimate how much arithmetic a node does, from its shapes."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from onnx import NodeProto

from ..graph.operators import SELECTIONS, SHAPE_READERS
from ..graph.scopes import Scope, attribute
from ..tensors.weights import Inapplicable
from .facts import Facts
from .trace import Trace

MOVEMENTS = (SELECTIONS | SHAPE_READERS | {"Constant"}) - {
    *("Clip", "GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu", "TopK", "Where")
}
MOST_ROUNDS = 1 << 20  # a loop's larger count stands for "until the condition fails"


def operations(nodes: Iterable[NodeProto], facts: Facts) -> int | None:
    """A multiply-add counts as one, and so does each element of other arithmetic. None if a size is not known."""
    counts = [_of_node(node, facts) for node in nodes if node.op_type not in MOVEMENTS]
    return None if None in counts else sum(filter(None, counts))


def _of_node(node: NodeProto, facts: Facts) -> int | None:
    found = [facts.shape(name) for name in (*node.input[:3], *node.output) if name]
    if not found or None in found:
        return None
    if products := _multiply_adds(node, facts.shape):
        return products
    window, result = attribute(node, "kernel_shape"), facts.elements(next(filter(None, node.output)))
    return result * math.prod(window.ints) if window else max(math.prod(shape or ()) for shape in found)


def multiply_adds_in(node: NodeProto, scope: Scope, trace: Trace) -> int:
    """In the traced run, with those of the node's bodies. An If counts as its larger branch."""
    bodies = [sum(multiply_adds_in(inner, body, trace) for inner in body.body.node) for body in scope.bodies(node)]
    if any(bodies):
        return max(bodies) * _rounds(node, scope, trace)
    return _multiply_adds(node, lambda name: trace.shape(scope.key(name)))


def _rounds(node: NodeProto, scope: Scope, trace: Trace) -> int:
    """How often a body runs, or 1 if that is not known."""
    if node.op_type == "Scan":
        axes = attribute(node, "scan_input_axes")
        return (trace.shape(scope.key(node.input[-1])) or [1])[axes.ints[-1] if axes else 0]
    if node.op_type == "Loop" and len(node.output) > len(node.input) - 2:  # it stacks a result of each round
        return (trace.shape(scope.key(node.output[-1])) or [1])[0]
    if node.op_type == "Loop" and node.input[0]:
        with suppress(Inapplicable):
            if 0 < (count := int(trace.any_value(scope.key(node.input[0])).item())) < MOST_ROUNDS:
                return count
    return 1


def _multiply_adds(node: NodeProto, shape_of: Callable[[str], Sequence[int] | None]) -> int:
    """Quantized and fused products and convolutions have the plain one's name in theirs."""
    operands = [shape_of(name) or () for name in node.input if name]
    result, operator = shape_of(next(filter(None, node.output), "")) or (), node.op_type
    if len(operands) < 2 or not operands[0]:
        return 0
    first, size = operands[0], math.prod(result)
    if "Conv" in operator:
        kernel = next((shape for shape in operands[1:] if len(shape) == len(first)), ())
        return (math.prod(first) if "Transpose" in operator else size) * math.prod(kernel[1:])
    if "MatMul" in operator or "Gemm" in operator:
        is_transposed = bool((flag := attribute(node, "transA")) and flag.i) and len(first) > 1
        return size * first[-2 if is_transposed else -1]
    if operator.endswith(("LSTM", "GRU", "RNN")):
        return math.prod(first[:2]) * sum(map(math.prod, operands[1:3]))
    if operator == "Einsum" and (equation := attribute(node, "equation")):
        return size * _summed_sizes(equation.s.decode().replace(" ", ""), operands)
    if operator.endswith("Attention") and len(first) > 2:
        if len(weights := operands[1]) == 2:  # it also projects its input to queries, keys and values
            return math.prod(first[:-1]) * math.prod(weights) + 2 * size * first[-2]
        return (math.prod(first) + size) * (operands[1] if len(operands[1]) > 2 else first)[-2]
    return 0


def _summed_sizes(equation: str, operands: Sequence[Sequence[int]]) -> int:
    left, arrow, kept = equation.partition("->")
    sizes: dict[str, int] = {}
    for term, shape in zip(left.split(","), operands, strict=False):
        head, _, tail = term.partition("...")
        sizes |= dict(zip(head, shape, strict=False)) | dict(zip(reversed(tail), reversed(shape), strict=False))
    outer = kept if arrow else [letter for letter in sizes if left.count(letter) == 1]
    return math.prod(size for letter, size in sizes.items() if letter not in outer)
