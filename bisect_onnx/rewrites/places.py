"""Cut each rewritten place out of a model, as it was and as it is now.

Both are read from the finished models, so a mistake in putting a rewrite into its graph shows too.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import networkx as nx
import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ..model.analysis import Analysis
from ..model.graph.constants import constants
from ..model.graph.operators import FLOATS, PRODUCTS, SELECTIONS, SHAPE_READERS, structural_names
from ..model.graph.scopes import MAIN, Key, Scope, call_key, function_key, node_id, nodes_within, reads, scopes
from ..model.model import Model
from ..model.tensors import weights
from ..model.tensors.fills import Array, is_float
from ..model.tensors.values import dtype_of, is_tensor, shape_of
from .site import need

MOST_TELLING_ELEMENTS = 64  # a larger constant is a weight, whose values hardly change how a rewrite behaves
STEPS = {
    *("Ceil", "Floor", "Mod", "Round", "Sign", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Cast", "CastLike"),  # to integers or truth values
}
MAGNIFIERS = {"Log": 0, "Reciprocal": 0, "Div": 1}  # with the operand whose relative error counts


@dataclass(frozen=True)
class Place:
    """Two small models that should give the same outputs. Samples that are floats have only a type and a shape."""

    operator: str
    before: Model
    after: Model
    step: str | None  # a later operator that can turn the last bit of the result into a whole step
    magnifier: str | None  # and one that needs results near 0 to be right in all their digits

    @property
    def operands(self) -> dict[str, Array]:
        return {**self.before.samples, **self.after.samples}

    @property
    def has_new_arithmetic(self) -> bool:
        """Whether the rewrite computes with operators that the original nodes did not use."""
        had = {node.op_type for node in self.before.nodes}
        return any(node.op_type not in had | SELECTIONS - {"Clip", "Max", "Min", "Relu"} for node in self.after.nodes)

    @cached_property
    def kind(self) -> Hashable:
        """A key that is equal for places that differ only in their names, sizes and weights."""
        types = tuple(value.type.tensor_type.elem_type for value in self.before.inputs)
        return _outline(self.before), _outline(self.after), types, self.step, self.magnifier


class Places:
    """Cuts places out of one model. Operands get the shapes from its samples, even in a branch that is not taken."""

    def __init__(self, old: Analysis) -> None:
        self._old, self._stored = old, dict(constants(old.model.proto))
        self._structure = structural_names(old.model.proto)
        self._made: dict[str, dict[str, tuple[int, NodeProto]]] = {}

    def changed_in(self, new: Model, numbers: Collection[int]) -> Iterator[tuple[NodeProto, Place | None]]:
        """Each of `numbers` whose results `new` still needs, with its place, or None if the place cannot be cut out."""
        stored = dict(constants(new.proto))
        for scope in scopes(new.proto):
            used = {*scope.outputs, *(name for node in scope.body.node for name in reads(node))}
            made = {name: (index, node) for index, node in enumerate(scope.body.node) for name in node.output if name}
            # What was folded in the main graph is the same on every sample, so the whole model's check covers it.
            wanted = made.keys() if scope.id == MAIN else made.keys() | used - {""}
            for number in (number for number in numbers if self._old.topology.scope_of[number].id == scope.id):
                node = self._old.topology.nodes[number]
                if results := [name for name in node.output if name in wanted]:
                    try:
                        yield node, self._cut(node, results, made, scope, stored, new)
                    except weights.Inapplicable:
                        yield node, None

    def alone(self, number: int) -> Model:
        """One node as a model, with the values that reach it and with its dynamic sizes. Raises `Inapplicable`."""
        topology, trace = self._old.topology, self._old.trace
        node, scope = topology.nodes[number], topology.scope_of[number]
        keys = {name: scope.key(name) for name in reads(node)}
        stored = {name: self._constant(key) for name, key in keys.items() if key in topology.foldable}
        samples = {name: self._value(key) for name, key in keys.items() if name not in stored}
        ends = {name: scope.key(name) for name in node.output if name in self._old.model.used}
        need(samples and ends)
        model = self._model(self._old.model, [node], stored, samples, ends)
        for value in (*model.proto.graph.input, *model.proto.graph.output):
            key = scope.key(value.name)
            value.type.CopyFrom(trace.declared(key, key in topology.varying))
        return model

    def _cut(
        self,
        node: NodeProto,
        results: list[str],
        made: Mapping[str, tuple[int, NodeProto]],
        new_scope: Scope,
        new_stored: dict[Key, TensorProto],
        new: Model,
    ) -> Place:
        """Both sides reach back to the nearest tensors that both models compute."""
        scope = self._old.topology.scope_of[node_id(node)]
        had = self._producers(scope)
        written = _leading_to(results, made, lambda name: name in had)
        read = _operands(written, results)
        theirs = {name: new_stored[new_scope.key(name)] for name in read if new_scope.key(name) in new_stored}
        starts = set(read) - set(theirs)
        replaced = _behind(starts, _leading_to(results, had, lambda name: name in starts), node)
        ours, samples = dict[str, TensorProto](), dict[str, Array]()
        for name in dict.fromkeys([*_operands(replaced, results), *sorted(starts)]):
            if (key := scope.key(name)) in self._stored or self._is_fixed(key, name in starts):
                ours[name] = self._constant(key)
            else:
                samples[name] = self._sample(key)
        theirs = {name: ours[name] for name in starts & ours.keys()} | theirs
        ends = {name: scope.key(name) for name in results}
        models = (
            self._model(self._old.model, replaced, ours, samples, ends),
            self._model(new, written, theirs, samples, ends),
        )
        return Place(node.op_type, *models, *self._readers(ends.values()))

    def _producers(self, scope: Scope) -> dict[str, tuple[int, NodeProto]]:
        if scope.id not in self._made:
            nodes = enumerate(scope.body.node)
            self._made[scope.id] = {name: (index, node) for index, node in nodes for name in node.output if name}
        return self._made[scope.id]

    def _constant(self, key: Key) -> TensorProto:
        if key in self._stored:
            return self._stored[key]
        tensor = numpy_helper.from_array(self._value(key))
        weights.hold(tensor, self._old.model.store, self._old.model.seed)
        return tensor

    def _is_fixed(self, key: Key, is_read_now: bool) -> bool:
        """Whether the tensor is a constant of the place. A dynamic size that was cast to float counts as data."""
        topology = self._old.topology
        if key[1] in self._structure or key in topology.constants:
            return True
        varies = is_read_now and self._old.model.dynamic_dims and is_float(self._like(key).dtype)
        return key in topology.foldable and not varies

    def _like(self, key: Key) -> Array:
        """An array of the tensor's type and shape, which takes no memory."""
        need(is_tensor(kind := self._old.trace.fact(key).type))
        return np.broadcast_to(np.zeros((), dtype_of(kind)), shape_of(kind))

    def _sample(self, key: Key) -> Array:
        return like if is_float((like := self._like(key)).dtype) else self._value(key)

    def _value(self, key: Key) -> Array:
        samples = self._old.model.samples
        value = samples[key[1]] if key[0] == MAIN and key[1] in samples else self._old.trace.value(key)
        need(isinstance(value, np.ndarray))
        return np.asarray(value)

    def _model(
        self,
        whole: Model,
        nodes: Sequence[NodeProto],
        stored: dict[str, TensorProto],
        samples: dict[str, Array],
        ends: dict[str, Key],
    ) -> Model:
        needed = _operands(nodes, list(ends))
        graph = GraphProto(name="place", node=nodes)
        for name in (name for name in needed if name in stored):
            graph.initializer.append(stored[name])
            graph.initializer[-1].name = name
        samples = {name: samples[name] for name in needed if name not in stored}
        for name, array in samples.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
        graph.output.extend(helper.make_value_info(name, self._old.trace.fact(key).type) for name, key in ends.items())
        proto = ModelProto(
            graph=graph, ir_version=max(4, whole.proto.ir_version), opset_import=whole.proto.opset_import
        )
        if {call_key(node) for node in nodes} & set(map(function_key, whole.proto.functions)):
            proto.functions.extend(whole.proto.functions)
        return replace(whole, proto=proto, samples=samples, files={}, listed=(), more_samples=())

    def _readers(self, results: Collection[Key]) -> tuple[str | None, str | None]:
        """The first step and the first magnifier that these results reach."""
        flow, found = self._flow, dict[str, str]()
        for layer in nx.bfs_layers(flow, [key for key in results if key in flow]):
            for key in layer:
                found = flow.nodes[key] | found
        return found.get("step"), found.get("magnifier")

    @cached_property
    def _flow(self) -> "nx.DiGraph[Key]":
        """Where each tensor's last bits go. No converter keeps them through a product, so the flow ends there."""
        flow: nx.DiGraph[Key] = nx.DiGraph()
        functions = {function_key(f): f for f in self._old.model.proto.functions}
        for scope, node in self._old.topology.in_order():
            operands = [scope.key(name) for name in node.input]
            flow.add_nodes_from(operands)
            inside = nodes_within(functions[call_key(node)].node) if call_key(node) in functions else [node]
            for step in filter(_is_step, inside):
                nx.set_node_attributes(flow, dict.fromkeys(operands, step.op_type), "step")
            if MAGNIFIERS.get(node.op_type, math.inf) < len(operands):
                flow.nodes[operands[MAGNIFIERS[node.op_type]]]["magnifier"] = node.op_type
            results = [(scope.id, name) for name in node.output if name]
            for body in scope.bodies(node):
                entering = [(body.id, name) for name in body.inputs]
                flow.add_edges_from((start, end) for start in operands for end in entering)
                flow.add_edges_from((body.key(name), end) for name in body.outputs for end in (*entering, *results))
            if node.op_type not in PRODUCTS | SHAPE_READERS:
                flow.add_edges_from((start, end) for start in operands for end in results)
        return flow


def _leading_to(
    results: Sequence[str], made: Mapping[str, tuple[int, NodeProto]], is_start: Callable[[str], bool]
) -> list[NodeProto]:
    """The nodes that give `results`, back to the tensors that are starts. `made` has each node with its position."""
    found, pending = dict[int, NodeProto](), list(results)
    while pending:
        if (name := pending.pop()) in made and made[name][0] not in found:
            position, node = made[name]
            found[position] = node
            pending += (read for read in reads(node) if read in results or not is_start(read))
    return [found[position] for position in sorted(found)]


def _behind(starts: Collection[str], nodes: Sequence[NodeProto], last: NodeProto) -> list[NodeProto]:
    """`last`, and those of the nodes before it that depend on `starts`."""
    reached, found = set(starts), []
    for node in nodes:
        if not reached.isdisjoint(reads(node)) or node_id(node) == node_id(last):
            reached.update(node.output)
            found.append(node)
    return found


def _is_step(node: NodeProto) -> bool:
    return node.op_type in STEPS and not any(found.name == "to" and found.i in FLOATS for found in node.attribute)


def _operands(nodes: Sequence[NodeProto], results: Sequence[str]) -> list[str]:
    """What the nodes need from outside to give these results."""
    made = {name for node in nodes for name in node.output}
    return [n for n in dict.fromkeys([*(name for node in nodes for name in reads(node)), *results]) if n not in made]


def _outline(model: Model) -> Hashable:
    structure, values = structural_names(model.proto), []
    for tensor in model.proto.graph.initializer:
        is_telling = tensor.name not in structure and math.prod(tensor.dims) <= MOST_TELLING_ELEMENTS
        values.append(weights.serialized_values(tensor) if is_telling else tensor.data_type)
    nodes = [(node.op_type, *(found.SerializeToString() for found in node.attribute)) for node in model.nodes]
    return tuple(nodes), tuple(values)
