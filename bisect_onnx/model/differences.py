"""Compare a model with a variation of it, so that nothing is said to matter which was not all that changed."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from .analysis import Analysis
from .graph.constants import constants
from .graph.operators import MOST_STRUCTURAL_ELEMENTS
from .graph.scopes import MAIN, Key, node_id, scopes
from .model import Model, copy_of
from .tensors import weights
from .tensors.fills import Array, Shape, is_float
from .tensors.values import arrays_in, is_dynamic, is_tensor, redeclare, shape_of

Kind: TypeAlias = Literal[
    "version", "node", "name", "attribute", "role", "storage", "type", "shape", "values", "outputs", "declaration"
]
Place: TypeAlias = tuple[Kind, Hashable]
Differences: TypeAlias = Iterator[tuple[Place, str]]


def differences(old: Analysis, new: Analysis) -> dict[Place, str]:
    """Each place where they differ, with what `new` has there. A declaration that only follows its tensor is none."""
    return dict([*_in_header(old.model, new.model), *_in_nodes(old, new), *_in_sources(old, new), *_declared(old, new)])


def node_label(node: NodeProto) -> str:
    return f"{node.op_type} ({node.name or node.output[0]})"


def shape_text(name: str, shape: Shape) -> str:
    return f"{name} of shape {list(shape)}"


def attribute_text(found: AttributeProto) -> str:
    value = "@" if found.ref_attr_name else helper.get_attribute_value(found)
    return f"{found.name}={value.decode(errors='replace') if isinstance(value, bytes) else value}"


def _in_header(old: Model, new: Model) -> Differences:
    if old.proto.ir_version != new.proto.ir_version:
        yield ("version", "IR"), str(new.proto.ir_version)
    if old.proto.opset_import != new.proto.opset_import:
        yield ("version", "opset"), ""
    if [value.name for value in old.proto.graph.output] != [value.name for value in new.proto.graph.output]:
        yield ("outputs", None), ""


def _in_nodes(old: Analysis, new: Analysis) -> Differences:
    before, after = ({node_id(node): node for node in side.model.nodes} for side in (old, new))
    for number in sorted(before.keys() | after.keys()):
        ours, theirs = before.get(number), after.get(number)
        if not ours or not theirs or _wiring(ours) != _wiring(theirs):
            yield ("node", number), ""
            continue
        if ours.name != theirs.name:
            yield ("name", number), theirs.name
        had, has = _settings(ours), _settings(theirs)
        for name in (name for name in sorted(had.keys() | has.keys()) if had.get(name) != has.get(name)):
            yield ("attribute", (number, name)), attribute_text(has[name]) if name in has else f"the default {name}"


def _wiring(node: NodeProto) -> object:
    return node.domain, node.op_type, node.input[:], node.output[:]


def _settings(node: NodeProto) -> dict[str, AttributeProto]:
    """Bodies are compared node by node, and a Constant's tensor as a source."""
    apart = [AttributeProto.GRAPH, AttributeProto.GRAPHS]
    if node.op_type == "Constant":
        apart.append(AttributeProto.TENSOR)
    return {found.name: found for found in node.attribute if found.type not in apart}


def _in_sources(old: Analysis, new: Analysis) -> Differences:
    before, after = _sources(old.model), _sources(new.model)
    for key in sorted(before.keys() | after.keys()):
        ours, theirs = before.get(key), after.get(key)
        if ours is None or theirs is None or isinstance(ours, TensorProto) != isinstance(theirs, TensorProto):
            yield ("role", key), ""
        elif isinstance(ours, TensorProto) and isinstance(theirs, TensorProto):
            if _is_external(ours) != _is_external(theirs):
                yield ("storage", key), ""
            if ours != theirs:
                yield from _in_array(key, weights.read(ours), weights.read(theirs))
        elif isinstance(ours, list) and isinstance(theirs, list):
            for first, second in zip(ours, theirs, strict=False):
                yield from _in_array(key, first, second)


def _sources(model: Model) -> dict[Key, TensorProto | list[Array]]:
    samples = {(MAIN, name): list(arrays_in(value)) for name, value in model.samples.items()}
    return {**samples, **dict(constants(model.proto))}


def _is_external(tensor: TensorProto) -> bool:
    return bool((held := weights.reference(tensor)) and held.external)


def _in_array(key: Key, old: Array, new: Array) -> Differences:
    if old.dtype != new.dtype:
        yield ("type", key), f"{key[1]} as {new.dtype.name}"
    if old.shape != new.shape:
        yield ("shape", key), shape_text(key[1], new.shape)
    elif old.dtype == new.dtype and not np.array_equal(old, new, equal_nan=is_float(old.dtype)):
        is_short = new.size <= MOST_STRUCTURAL_ELEMENTS and not is_float(new.dtype)
        yield ("values", key), f"{key[1]}={new.tolist()}" if is_short else f"other values in {key[1]}"


def _declared(old: Analysis, new: Analysis) -> Differences:
    before, after = _graphs(old.model), _graphs(new.model)
    for scope in (scope for scope in after if scope in before):
        for field in ("input", "output", "value_info"):
            had, has = ({v.name: v.type for v in getattr(graph, field)} for graph in (before[scope], after[scope]))
            # An input or output that came or went is a difference of another kind.
            for name in sorted(had.keys() | has.keys() if field == "value_info" else had.keys() & has.keys()):
                if name not in had or has.get(name) != _followed(had[name], (scope, name), old, new):
                    yield ("declaration", (scope, name)), ""


def _graphs(model: Model) -> Mapping[str, GraphProto]:
    return {scope.id: scope.graph for scope in scopes(model.proto) if scope.graph}


def with_declarations_of(old: Analysis, new: Analysis) -> Model:
    """The new model with the old one's declarations, changed only as far as their tensors have changed.

    A refit declares everything afresh, which would cure a failure that comes from a missing or wrong declaration.
    """
    result, before = replace(new.model, proto=copy_of(new.model.proto)), _graphs(old.model)
    for scope, graph in ((scope, graph) for scope, graph in _graphs(result).items() if scope in before):
        del graph.value_info[:]
        graph.value_info.extend(before[scope].value_info)
        for field in ("input", "output", "value_info"):
            had = {value.name: value.type for value in getattr(before[scope], field)}
            for value in getattr(graph, field):
                if value.name in had and value.type != (
                    kind := _followed(had[value.name], (scope, value.name), old, new)
                ):
                    value.type.CopyFrom(kind)
    return result


def is_wrong(declared: ValueInfoProto, analysis: Analysis) -> bool:
    """Whether a declaration in the main graph contradicts what the model computes."""
    fact = analysis.trace.facts.get((MAIN, declared.name))
    return bool(fact and not fact.invented and _contradicts(declared.type, fact.type))


def _contradicts(declared: TypeProto, actual: TypeProto) -> bool:
    if not (is_tensor(declared) and is_tensor(actual)):
        return False
    tensor, shape = declared.tensor_type, shape_of(actual)
    fits = len(tensor.shape.dim) == len(shape) and all(
        is_dynamic(dim) or dim.dim_value == size for dim, size in zip(tensor.shape.dim, shape, strict=True)
    )
    return tensor.elem_type not in (0, actual.tensor_type.elem_type) or (tensor.HasField("shape") and not fits)


def _followed(declared: TypeProto, key: Key, old: Analysis, new: Analysis) -> TypeProto:
    """What was wrong or left open stays so."""
    before, after = old.trace.facts.get(key), new.trace.facts.get(key)
    if not (before and after and is_tensor(declared) and is_tensor(after.type)) or before.type == after.type:
        return declared
    if _contradicts(declared, before.type):
        return declared
    result, dims = TypeProto(), declared.tensor_type.shape.dim
    result.CopyFrom(declared)
    redeclare(result, after.type, keep_dynamic=True)
    if not declared.tensor_type.HasField("shape"):
        result.tensor_type.ClearField("shape")
    elif len(dims) != len(shape_of(after.type)) and any(map(is_dynamic, dims)):
        for dim in result.tensor_type.shape.dim:
            dim.Clear()
    return result


def same_results(old: Analysis, new: Analysis) -> bool:
    """Whether both have the same outputs, with the same values as far as those can be computed."""
    names = [[value.name for value in side.model.proto.graph.output] for side in (old, new)]
    if names[0] != names[1]:
        return False
    for key in ((MAIN, name) for name in names[0]):
        facts = [side.trace.facts.get(key) for side in (old, new)]
        if all(fact and not fact.invented and fact.has_value for fact in facts):
            for ours, theirs in zip(arrays_in(old.trace.value(key)), arrays_in(new.trace.value(key)), strict=False):
                if any(_in_array(key, ours, theirs)):
                    return False
    return True
