"""Run onnxslim on a model whose weights are held by reference."""

import contextlib
import io
import warnings
from collections.abc import Collection

from onnx import ModelProto, TensorProto, helper

from ..model.files.render import external_data
from ..model.graph.scopes import (
    all_tensors,
    initializer_names,
    listed_initializers,
    remove_where,
    scopes,
)
from ..model.model import copy_of
from ..model.running.facts import Facts
from ..model.running.runtime import is_out_of_memory
from ..model.tensors import weights
from ..model.tensors.weights import Inapplicable
from .lineage import changed_ids, inherit_ids, values_of
from .rewriter import Rewriter
from .site import need

MOST_RESTORED = 256 << 20  # bytes of initializers that onnxslim gets. The others are inputs to it
MOST_COMPUTED = 256 << 20  # bytes of the large constants that it may compute from them
MOST_IN_NODES = 1 << 30  # bytes of weights in nodes and bodies, which cannot be inputs
LEAST_FOLDING_LIMIT = 4 << 20  # bytes. The limit is higher where a weight is, so that its Transpose or Cast is folded


def simplify(rewriter: Rewriter) -> None:
    old, proto = rewriter.source.proto, copy_of(rewriter.proto)
    withheld = _withhold(proto, _sources_of_large_constants(proto, rewriter.facts))
    sizes = [held.length for held in map(weights.reference, all_tensors(proto)) if held]
    need(sum(sizes) <= MOST_RESTORED + MOST_IN_NODES)
    for tensor in all_tensors(proto):
        weights.restore(tensor)
    # onnxslim can keep to its limit only where it knows a result's size beforehand.
    declared, facts = {value.name for value in (*old.graph.output, *old.graph.value_info)}, rewriter.facts
    computed = [name for name in facts.computed if name not in declared]
    proto.graph.value_info.extend(helper.make_value_info(name, facts.types[name]) for name in computed)
    slim = _slimmed(proto, max(LEAST_FOLDING_LIMIT, 2 * max(sizes, default=0)))
    del proto
    _hold_again(slim, rewriter)
    new = _with_interface(slim, old, withheld)
    inherit_ids(new.graph, old.graph)
    _name_nodes_apart(new, rewriter)
    rewriter.adopt(new, changed_ids(new, rewriter.source, facts))
    rewriter.drop_unused_imports()


def _sources_of_large_constants(proto: ModelProto, facts: Facts) -> set[str]:
    """onnxslim computes all constants at once, also those that it then finds too large to store."""
    large = {name for name in facts.computed if facts.bytes(name) > LEAST_FOLDING_LIMIT}
    if sum(map(facts.bytes, large)) <= MOST_COMPUTED:
        return set()
    for node in reversed(proto.graph.node):
        large.update(() if large.isdisjoint(node.output) else node.input)
    return large


def _withhold(proto: ModelProto, names: Collection[str]) -> set[str]:
    """Turn initializers into inputs: these, the largest, and those that are only defaults. Returns all their names."""
    graph, listed = proto.graph, listed_initializers(proto.graph)
    withheld, total = listed.copy() if proto.ir_version >= 4 else set(), 0
    for size, tensor in sorted(((_size(tensor), tensor) for tensor in graph.initializer), key=lambda pair: pair[0]):
        total += size
        if total > MOST_RESTORED or tensor.name in names:
            withheld.add(tensor.name)
            if tensor.name not in listed:
                graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    remove_where(graph.initializer, lambda tensor: tensor.name in withheld)
    remove_where(graph.value_info, lambda value: value.name in withheld)
    proto.ir_version = max(4, proto.ir_version)
    return withheld


def _size(tensor: TensorProto) -> int:
    return held.length if (held := weights.reference(tensor)) else tensor.ByteSize()


def _slimmed(proto: ModelProto, most_folded: int) -> ModelProto:
    silence = io.StringIO()
    with contextlib.redirect_stdout(silence), contextlib.redirect_stderr(silence), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import onnxruntime
        import onnxslim

        onnxruntime.disable_telemetry_events()
        try:
            result: ModelProto = onnxslim.slim(proto, size_threshold=most_folded)
        except Exception as error:
            raise MemoryError if is_out_of_memory(error) else Inapplicable from None
    return result


def _hold_again(slim: ModelProto, rewriter: Rewriter) -> None:
    """A weight that onnxslim left alone gets its old reference back. A new one is external where the model has such."""
    old = {tensor.name: tensor for tensor in all_tensors(rewriter.source.proto) if weights.reference(tensor)}
    has_external_data = bool(external_data(rewriter.source))
    for tensor in all_tensors(slim):
        before = old.get(tensor.name)
        if before is not None and values_of(before) == values_of(tensor):
            tensor.CopyFrom(before)
        else:
            is_external = has_external_data and len(tensor.raw_data) >= weights.HELD_FROM
            weights.hold(tensor, rewriter.store, rewriter.seed, is_external)


def _with_interface(slim: ModelProto, old: ModelProto, withheld: set[str]) -> ModelProto:
    """The old model, with the nodes, initializers and inner types of `slim`."""
    need([value.name for value in slim.graph.output] == [value.name for value in old.graph.output])
    new = copy_of(old)
    graph, ends = new.graph, {value.name for value in (*old.graph.input, *old.graph.output)}
    for field in ("node", "value_info"):
        graph.ClearField(field)
    graph.node.extend(slim.graph.node)
    graph.value_info.extend(value for value in slim.graph.value_info if value.name not in ends)
    remove_where(graph.initializer, lambda tensor: tensor.name not in withheld)
    graph.initializer.extend(slim.graph.initializer)
    if old.ir_version < 4:
        need(not any(scope.graph.initializer for scope in scopes(new) if scope.parent and scope.graph))
        listed = listed_initializers(old.graph)
        remove_where(graph.input, lambda value: value.name in listed)
        graph.input.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer)
        remove_where(graph.value_info, lambda value: value.name in initializer_names(graph))
    return ModelProto.FromString(new.SerializeToString())  # only a fresh message lets go of the weights' memory


def _name_nodes_apart(new: ModelProto, rewriter: Rewriter) -> None:
    """onnxslim names fused nodes anew in each of its rounds, and onnxruntime refuses a name that is used twice."""
    for scope in scopes(new):
        taken: set[str] = set()
        for node in scope.body.node:
            if node.name and node.name in taken:
                node.name = rewriter.fresh_name(f"{node.name}_")
            taken.add(node.name)
