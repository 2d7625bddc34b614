"""Find the types of a node's results by running it, where onnx's inference does not give them."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from onnx import NodeProto, TypeProto, helper

from ..graph.operators import DATA_DEPENDENT_SHAPES, STRUCTURAL_OPERANDS, is_standard
from ..graph.scopes import call_key, function_key, nodes_within
from ..model import Model
from ..tensors.fills import Array, is_float
from ..tensors.values import dtype_of, tensor_type
from .runtime import run_nodes

if TYPE_CHECKING:
    from .facts import Facts

MOST_PROBED_ELEMENTS = 1 << 24
DYNAMIC_SIZE = 2
SIZED_BY_VALUES = DATA_DEPENDENT_SHAPES | {
    *("BlackmanWindow", "HammingWindow", "HannWindow", "ImageDecoder", "MelWeightMatrix", "StringSplit", "Tokenizer"),
}


def probed_types(
    node: NodeProto, facts: "Facts", model: Model, declared: Mapping[str, TypeProto]
) -> dict[str, TypeProto]:
    """The types of the results, or none. A shape counts if two runs agree on it, or one run and `declared`."""
    dims = {name: facts.dims(name) for name in node.input if name}
    is_static = all(found is not None and None not in found for found in dims.values())
    if None in dims.values() or (is_standard(node) and not is_static) or _is_sized_by_values(node, facts, model):
        return {}
    shapes = {name: [DYNAMIC_SIZE if size is None else size for size in found or ()] for name, found in dims.items()}
    if any(math.prod(shape) > MOST_PROBED_ELEMENTS for name, shape in shapes.items() if not facts.is_constant(name)):
        return {}
    runs = [found for varied in (False, True) if (found := _run(node, facts, model, shapes, varied))]
    types = {}
    for name, kind in runs[0].items() if runs else ():
        rank, other = len(kind.tensor_type.shape.dim), runs[1][name] if len(runs) > 1 else declared.get(name)
        if is_static and other == kind:
            types[name] = kind
        else:
            has_rank = other is not None and len(other.tensor_type.shape.dim) == rank > 0
            types[name] = helper.make_tensor_type_proto(kind.tensor_type.elem_type, [None] * rank if has_rank else None)
    return types


def is_refused(node: NodeProto, facts: "Facts", model: Model) -> bool:
    """Whether onnxruntime fails on a node whose operands have static shapes, and values that should not matter."""
    shapes = {name: facts.shape(name) or [] for name in node.input if name}
    if _is_sized_by_values(node, facts, model) or max(map(facts.elements, shapes), default=0) > MOST_PROBED_ELEMENTS:
        return False
    return not any(_run(node, facts, model, shapes, varied) for varied in (False, True))


def _is_sized_by_values(node: NodeProto, facts: "Facts", model: Model) -> bool:
    if any(call_key(node) == function_key(function) for function in model.proto.functions):
        inner = nodes_within(found for function in model.proto.functions for found in function.node)
        return any(found.op_type in SIZED_BY_VALUES for found in inner)
    settings = [name for slot, name in enumerate(node.input) if slot in STRUCTURAL_OPERANDS.get(node.op_type, ())]
    return node.op_type in SIZED_BY_VALUES or not all(map(facts.is_constant, filter(None, settings)))


def _run(
    node: NodeProto, facts: "Facts", model: Model, shapes: Mapping[str, list[int]], varied: bool
) -> dict[str, TypeProto]:
    try:
        known = {
            name: facts.value(name) if facts.is_constant(name) else _made_up(facts.types[name], shape, varied)
            for name, shape in shapes.items()
        }
        results = run_nodes(model, [node], known, facts.types)
    except Exception:  # onnxruntime lacks the kernel, or refuses these values
        return {}
    return {name: tensor_type(value) for name, value in results.items() if isinstance(value, np.ndarray)}


def _made_up(kind: TypeProto, shape: list[int], varied: bool) -> Array:
    """Zeros, or else other values. Integers may be indices or lengths, so they stay at 0 and 1."""
    dtype = dtype_of(kind)
    if not varied:
        return np.zeros(shape, dtype)
    if is_float(dtype):
        return np.asarray(np.random.default_rng(0).uniform(0.5, 4, shape)).astype(dtype)
    return np.resize(np.array([1, 0], dtype), shape)
