"""Tell which old node each node stands for, and which have changed, in a graph that a library has rewritten."""

from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from ..model.graph.scopes import all_tensors, node_id, nodes_within, reads, remove_where, scopes, subgraphs
from ..model.model import Model, copy_of
from ..model.running.facts import Facts
from ..model.running.runtime import open_session, run_session
from ..model.tensors import weights
from ..model.tensors.fills import is_float
from ..model.tensors.values import Value
from ..model.tensors.weights import Inapplicable
from .rewriter import tag

OTHER_VALUE = 1e-2  # of a tensor's largest element. A larger difference is not rounding


def inherit_ids(new: GraphProto, old: GraphProto, owner: NodeProto | None = None) -> None:
    """Give each node the id and notes of the old node that made the same tensor, or else those of its nearest reader.

    A node that was moved out of a body gets the id of the node that had the body.
    """
    makers = {name: node for node in old.node for name in node.output if name}
    named = {node.name: node for node in old.node if node.name}
    inner = {name: found for found in nodes_within(old.node) for name in found.output if name}
    owners = {name: node for node in old.node for found in nodes_within([node]) for name in found.output if name}
    readers: dict[str, NodeProto] = {}
    last = owner or (old.node[-1] if old.node else None)
    for node in reversed(new.node):
        found = (known[name] for known in (makers, owners, readers) for name in node.output if name in known)
        origin = next(found, named.get(node.name, last))
        if subgraphs(node) and node.name in named:  # its results may have taken the names of Identity nodes after it
            origin = named[node.name]
        if origin is None:
            raise Inapplicable
        tag(node, node_id(origin), next((inner[n] for n in node.output if n in inner and n not in makers), origin))
        readers |= dict.fromkeys(reads(node), origin)
        old_bodies = dict(subgraphs(origin)) if origin.op_type == node.op_type else {}
        for label, body in subgraphs(node):
            inherit_ids(body, old_bodies.get(label, GraphProto()), origin)


def changed_ids(new: ModelProto, old: Model, facts: Facts) -> set[int]:
    """The ids in the main graph whose nodes compute in another way, or are gone.

    Nodes that read an equal tensor from elsewhere in the graph are left out, as only the whole model shows them right.
    """
    written: dict[int, list[NodeProto]] = {}
    for node in new.graph.node:
        written.setdefault(node_id(node), []).append(node)
    kept = {name for node in new.graph.node for name in node.output}
    gone = {name: node for node in old.proto.graph.node for name in node.output if name not in kept}
    before, after = _initializers(old.proto), _initializers(new)
    known = {name: values for name, values in after.items() if name not in gone}  # the others were only stored
    changed = set()
    for node in old.proto.graph.node:
        nodes = written.get(node_id(node), [])
        if node.op_type == "Constant" or [_outline(found, known) for found in nodes] == [_outline(node, before)]:
            continue
        made = {name for found in nodes for name in found.output}
        starts = {name for found in nodes for name in reads(found)} - made - after.keys()
        ends = {name for name in _sources(node, gone, after) if name not in before and not facts.is_constant(name)}
        is_gone = not nodes and kept.isdisjoint(node.output)
        if is_gone or (nodes and starts == ends and not any(map(subgraphs, nodes))):
            changed.add(node_id(node))
    return changed - _with_other_values(new, old, changed)


def _initializers(proto: ModelProto) -> dict[str, Hashable]:
    tensors = [tensor for scope in scopes(proto) if scope.graph for tensor in scope.graph.initializer]
    return {tensor.name: weights.reference(tensor) or values_of(tensor) for tensor in tensors}


def _outline(node: NodeProto, constants: Mapping[str, Hashable]) -> Hashable:
    attributes = () if subgraphs(node) else node.attribute
    settings = frozenset((found.name, str(helper.get_attribute_value(found))) for found in attributes)
    return node.op_type, settings, tuple(constants.get(name, name) for name in node.input)


def _sources(node: NodeProto, gone: Mapping[str, NodeProto], stored: Collection[str]) -> set[str]:
    """What the node reads, directly or through nodes that are `gone`."""
    seen, pending = set[str](), reads(node)
    while pending:
        if (name := pending.pop()) not in seen and name not in stored:
            seen.add(name)
            pending += reads(gone[name]) if name in gone else []
    return seen - gone.keys()


def values_of(tensor: TensorProto) -> Hashable:
    array = weights.read(tensor)
    return tensor.data_type, array.shape, tuple(array.flat) if array.dtype.kind == "O" else array.tobytes()


def _with_other_values(new: ModelProto, old: Model, ids: Collection[int]) -> set[int]:
    """Those of `ids` with a tensor that keeps its name but not its value, as when a later Mul went into a weight."""
    made = [{name for node in proto.graph.node for name in node.output if name} for proto in (old.proto, new)]
    nodes = [node for node in new.graph.node if node_id(node) in ids]
    names = sorted({name for node in nodes for name in (*reads(node), *node.output)}.intersection(*made))
    try:
        before, after = (_results(proto, names, old.samples) if names else [] for proto in (old.proto, new))
    except Exception:  # the checks of the places and of the whole model are still to come
        return set()
    other = {name for name, first, second in zip(names, before, after, strict=True) if not _is_near(first, second)}
    return {node_id(node) for node in nodes if not other.isdisjoint((*reads(node), *node.output))}


def _results(proto: ModelProto, names: Sequence[str], samples: Mapping[str, Value]) -> list[Value]:
    """Run the model for these tensors. Its held initializers are fed, so that they are not copied."""
    part, feeds = copy_of(proto), dict(samples)
    graph, part.ir_version = part.graph, max(4, part.ir_version)
    held = {tensor.name: tensor for tensor in proto.graph.initializer if weights.reference(tensor)}
    feeds |= {name: weights.read(tensor) for name, tensor in held.items()}
    remove_where(graph.initializer, lambda tensor: tensor.name in held)
    remove_where(graph.input, lambda value: value.name in held)
    graph.input.extend(helper.make_tensor_value_info(name, t.data_type, t.dims) for name, t in held.items())
    graph.ClearField("output")
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    for tensor in all_tensors(part):
        weights.restore(tensor)
    return run_session(open_session(part.SerializeToString()), feeds)


def _is_near(first: Value, second: Value) -> bool:
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)) or first.shape != second.shape:
        return False
    if not is_float(first.dtype):
        return np.array_equal(first, second)
    first, second = first.astype(np.float64), second.astype(np.float64)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, 0, OTHER_VALUE * largest, equal_nan=True)
