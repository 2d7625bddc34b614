"""Sort nodes into kinds that a converter is likely to treat alike. A kind has no name, size or weight in it."""

import math
from typing import NamedTuple

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, TypeProto

from ..model.graph.operators import FLOATS, REDUCTIONS, schema_of
from ..model.graph.scopes import node_id
from ..model.model import Model
from ..model.running.facts import Facts
from ..model.tensors.fills import is_float
from .rewriter import Rewriter
from .site import operator_of

# The constant operands whose values work like attributes.
SETTINGS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys([*REDUCTIONS, "Squeeze", "Unsqueeze", "CumSum", "Pow"], (1,)),
    "Slice": (3, 4),
}
SIZE_ATTRIBUTES = {"group", "hidden_size", "split", "num_outputs", "num_groups", "starts", "ends"}
MOST_SETTING_ELEMENTS, USUAL_RANK = 8, 4
LARGEST_HALF = 65504.0
TABLE_ROWS = 256  # of a table that holds every index which a converter makes up to try the model


class Kind(NamedTuple):
    operator: str
    family: str  # its modes, and its tensors' types and ranks
    detail: str  # the other attributes, the dimensions of 1, and the constants that matter
    traits: tuple[str, ...] = ()  # what some converters refuse in any operator, such as "reads BOOL"


def kind_of(node: NodeProto, facts: Facts, proto: ModelProto) -> Kind:
    schema = schema_of(node, proto)
    modes = sorted(f"{found.name}={found.s!r}" for found in node.attribute if found.type == AttributeProto.STRING)
    tensors = [",".join(_tensor(name, facts) for name in side) for side in (node.input, node.output)]
    shapes = [_shape(name, facts) for name in (*node.input, *node.output) if name]
    constants = [_constant(node, slot, facts) for slot, name in enumerate(node.input) if facts.is_constant(name)]
    detail = [str(schema and schema.since_version), *sorted(map(_attribute, node.attribute)), *shapes, *constants]
    return Kind(operator_of(node), " ".join([*modes, *tensors]), " ".join(detail), _traits(node, facts))


def kinds_in(model: Model, facts: Facts) -> dict[int, Kind]:
    """The kind of each node outside functions, by its id. Constant nodes compute nothing, and have none."""
    rewriter = Rewriter(model, facts)
    nodes = (node for node in rewriter.visit(set(model.ids)) if node.op_type != "Constant")
    return {node_id(node): kind_of(node, rewriter.facts, model.proto) for node in nodes}


def is_unusual(kind: TypeProto) -> bool:
    """Whether many devices refuse an input or an output of this type and rank."""
    return kind.tensor_type.elem_type not in FLOATS or not 0 < len(kind.tensor_type.shape.dim) <= USUAL_RANK


def _traits(node: NodeProto, facts: Facts) -> tuple[str, ...]:
    found = set()
    for verb, names in (("reads", node.input), ("writes", node.output)):
        for name in (name for name in names if name in facts.types and not facts.is_constant(name)):
            if (element := facts.types[name].tensor_type.elem_type) != TensorProto.FLOAT:
                found.add(f"{verb} {TensorProto.DataType.Name(element)}")
            if (rank := len(facts.dims(name) or ())) > USUAL_RANK:
                found.add(f"{verb} rank {rank}")
    read, written = ({trait.partition(" ")[2] for trait in found if trait.startswith(verb)} for verb in "rw")
    return tuple(sorted(found | {f"keeps {both}" for both in read & written}))


def _tensor(name: str, facts: Facts) -> str:
    if name not in facts.types:
        return "?" if name else ""
    element, dims = TensorProto.DataType.Name(facts.types[name].tensor_type.elem_type), facts.dims(name)
    form = "constant " if facts.is_constant(name) else "dynamic " if dims is None or None in dims else ""
    return f"{form}{element}[{'?' if dims is None else len(dims)}]"


def _shape(name: str, facts: Facts) -> str:
    return (
        "(" + "".join("?" if size is None else str(size) if size < 2 else "n" for size in facts.dims(name) or ()) + ")"
    )


def _attribute(found: AttributeProto) -> str:
    numbers = [found.i] if found.type == AttributeProto.INT else list(found.ints)
    if found.name in SIZE_ATTRIBUTES:
        numbers = [min(number, 2) for number in numbers]
    return f"{found.name}{numbers[:MOST_SETTING_ELEMENTS] or list(found.strings[:MOST_SETTING_ELEMENTS])}"


def _constant(node: NodeProto, slot: int, facts: Facts) -> str:
    name = node.input[slot]
    if (node.op_type, slot) == ("Gather", 0) and (facts.shape(name) or [0])[0] < TABLE_ROWS:
        return "short table"
    if not 0 < math.prod(facts.shape(name) or ()) <= MOST_SETTING_ELEMENTS:
        return ""
    value = np.asarray(facts.value(name))
    if slot in SETTINGS.get(node.op_type, ()):
        return str(value.tolist())
    if value.dtype.kind in "iu":
        size = int(value.max()).bit_length() if node.op_type == "TopK" else ""
        return f"{'negative' if value.min() < 0 else ''}{size}"
    if value.dtype.kind != "c" and is_float(value.dtype):
        top = np.abs(value.astype(np.float64)).max()
        return "not finite" if not np.isfinite(top) else "huge" if top > LARGEST_HALF else ""
    return ""
