"""What holds inside the bodies of If, Loop and Scan, and so for their results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, TypeProto, helper

from ..graph.scopes import attribute, defined_names, subgraphs
from ..model import Model

if TYPE_CHECKING:
    from .facts import Facts

Dims: TypeAlias = list[int | None] | None


def facts_inside(node: NodeProto, body: GraphProto, outer: "Facts", model: Model) -> "Facts":
    """The facts inside a body. What a loop carries has a shape only if one pass through the body keeps that shape."""
    entering, carried = _entering(node, body, outer)
    while True:
        facts = _learn_body(body, entering, outer, model)
        common = {slot: _common(entering[slot], facts.dims(name)) for slot, name in carried.items()}
        if all(entering[slot] == dims for slot, dims in common.items()):
            return facts
        entering = [common.get(slot, dims) for slot, dims in enumerate(entering)]


def result_types(node: NodeProto, outer: "Facts", model: Model) -> dict[str, TypeProto]:
    bodies = [body for _, body in subgraphs(node)]
    if node.op_type == "If" and (taken := taken_branch(node, outer)) is not None:
        bodies = [taken]
    inside = [facts_inside(node, body, outer, model) for body in bodies]
    body, facts = bodies[0], inside[0]
    results = [value.name for value in body.output][node.op_type == "Loop" :]
    if node.op_type == "If":
        shapes = [_common(facts.dims(a), inside[-1].dims(b.name)) for a, b in zip(results, bodies[-1].output)]  # noqa: B905
    elif node.op_type == "Loop":
        shapes = [facts.dims(value.name) for value in body.input[2:]]
        count = _trip_count(node, body, outer, facts)
        shapes += [_with_axis(facts.dims(name), 0, count) for name in results[len(shapes) :]]
    else:
        states = scan_states(node)
        shapes, scanned = [facts.dims(value.name) for value in body.input[:states]], outer.dims(node.input[states])
        count = scanned[scan_setting(node, "scan_input_axes", 0)] if scanned else None
        for position, name in enumerate(results[states:]):
            shapes.append(_with_axis(facts.dims(name), scan_setting(node, "scan_output_axes", position), count))
    return {
        name: helper.make_tensor_type_proto(facts.types[result].tensor_type.elem_type, dims)
        for name, result, dims in zip(node.output, results, shapes, strict=False)
        if name and result in facts.types and facts.types[result].tensor_type.elem_type
    }


def truth(name: str, facts: "Facts") -> bool | None:
    """The value of a condition, or None if it is not constant."""
    return bool(np.all(facts.value(name))) if facts.is_constant(name) and facts.value(name).size == 1 else None


def taken_branch(node: NodeProto, facts: "Facts") -> GraphProto | None:
    condition = truth(node.input[0], facts)
    return None if condition is None else dict(subgraphs(node))["then_branch" if condition else "else_branch"]


def scan_states(node: NodeProto) -> int:
    found = attribute(node, "num_scan_inputs")
    return len(node.input) - (found.i if found else 0)


def scan_setting(node: NodeProto, name: str, position: int) -> int:
    found = attribute(node, name)
    return found.ints[position] if found and position < len(found.ints) else 0


def _entering(node: NodeProto, body: GraphProto, outer: "Facts") -> tuple[list[Dims], dict[int, str]]:
    """The shapes of the body's inputs in the first pass, and the result that takes each one's place in the next."""
    shapes, results = [outer.dims(name) for name in node.input], [value.name for value in body.output]
    if node.op_type == "Loop" and len(shapes) == len(body.input) >= 2:
        is_scalar = not body.input[0].type.tensor_type.shape.dim
        shapes[:2] = [[] if is_scalar else [1], shapes[1] if node.input[1] else []]
        return shapes, dict(zip(range(1, len(shapes)), results, strict=False))
    if node.op_type == "Scan" and len(shapes) == len(body.input):
        states = scan_states(node)
        for position, dims in enumerate(shapes[states:]):
            if dims:
                del dims[scan_setting(node, "scan_input_axes", position) % len(dims)]
        return shapes, dict(zip(range(states), results, strict=False))
    return [None] * len(body.input), {}


def _learn_body(body: GraphProto, entering: Sequence[Dims], outer: "Facts", model: Model) -> "Facts":
    facts = outer.copy()
    for name in defined_names(body):  # the outer graph may use the name again, further on
        facts.types.pop(name, None)
        facts.stored.pop(name, None)
        facts.computed.pop(name, None)
    for value, dims in zip(body.input, entering, strict=True):
        if element := value.type.tensor_type.elem_type:
            facts.types[value.name] = helper.make_tensor_type_proto(element, dims)
    for tensor in body.initializer:
        facts.store(tensor.name, tensor)
    facts.learn_all(body, model)
    return facts


def _trip_count(node: NodeProto, body: GraphProto, outer: "Facts", inside: "Facts") -> int | None:
    passed_on = {body.input[1].name}
    for inner in body.node:
        if inner.op_type == "Identity" and inner.input[0] in passed_on:
            passed_on.add(inner.output[0])
    goes_on = body.output[0].name in passed_on or truth(body.output[0].name, inside)
    if goes_on and outer.is_constant(node.input[0]) and (not node.input[1] or truth(node.input[1], outer)):
        return max(0, int(outer.value(node.input[0]).item()))
    return None


def _common(first: Dims, second: Dims) -> Dims:
    if first is None or second is None or len(first) != len(second):
        return None
    return [a if a == b else None for a, b in zip(first, second, strict=True)]


def _with_axis(dims: Dims, axis: int, size: int | None) -> Dims:
    if dims is None or size == 0:  # without a pass, the runtime has no shape to go by
        return None
    axis %= len(dims) + 1
    return [*dims[:axis], size, *dims[axis:]]
