"""The one editor: a copy of a model, with the steps that passes, repairs and rewrites are made of."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from onnx import FunctionProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from .graph.constants import constants_in
from .graph.names import tensor_names
from .graph.scopes import MAIN, Key, Scope, defined_names, node_id, nodes_within, reads, remove_where, scopes, subgraphs
from .model import Model, copy_of
from .tensors import weights
from .tensors.fills import Array
from .tensors.values import Value, redeclare, tensor_type
from .tensors.weights import Inapplicable


class Editor:
    def __init__(self, model: Model) -> None:
        self.source, self.proto = model, copy_of(model.proto)
        self.samples = dict(model.samples)
        self.origins = dict(model.origins)
        self.store, self.seed, self.paired = model.store, model.seed, model.paired
        self.reindex(model.ids)

    def reindex(self, known: Sequence[int] | None = None) -> None:
        """Look the nodes up again, after some were moved to another scope. `known` has their ids, scope by scope."""
        self.scopes = {scope.id: scope for scope in scopes(self.proto)}
        found = [(scope, node) for scope in self.scopes.values() for node in scope.body.node[:]]
        self._nodes = dict(zip(known or (node_id(node) for _, node in found), found, strict=True))
        self._constants = dict(constants_in(self.scopes.values()))

    def model(self) -> Model:
        return Model(self.proto, self.samples, self.store, self.seed, self.origins, paired=self.paired)

    def has(self, number: int) -> bool:
        return number in self._nodes

    def find(self, number: int) -> tuple[Scope, NodeProto]:
        if number not in self._nodes:
            raise Inapplicable
        return self._nodes[number]

    def remove_nodes(self, scope: Scope, numbers: Collection[int]) -> None:
        inner = nodes_within(self._nodes[number][1] for number in numbers)
        for number in list(map(node_id, inner) if len(self.scopes) > 1 else numbers):
            home, node = self._nodes.pop(number)
            for name in node.output if node.op_type == "Constant" else ():
                self._constants.pop((home.id, name), None)
        remove_where(scope.body.node, lambda node: node_id(node) in numbers)

    @cached_property
    def _taken(self) -> set[str]:
        return {*tensor_names(self.proto), *(node.name for _, node in self._nodes.values())}

    def fresh_name(self, prefix: str = "t", instead_of: str | None = None) -> str:
        """A name that no tensor or node has. Reports show the new tensor under the original name of `instead_of`."""
        name = next(name for index in itertools.count() if (name := f"{prefix}{index}") not in self._taken)
        self._taken.add(name)
        if instead_of:
            self.origins[name] = self.origins.get(instead_of, instead_of)
        return name

    def rewire(self, scope: Scope, replacements: Mapping[str, str]) -> None:
        """Make the scope's nodes, and the bodies inside them, read other tensors."""

        def visit(nodes: Collection[NodeProto], visible: Mapping[str, str]) -> None:
            for node in nodes:
                if any(name in visible for name in node.input):
                    node.input[:] = [visible.get(name, name) for name in node.input]
                for _, graph in subgraphs(node):
                    shadowed = defined_names(graph)
                    visit(graph.node, {old: new for old, new in visible.items() if old not in shadowed})

        visit(scope.body.node, replacements)

    def replace_result(self, scope: Scope, old: str, new: str) -> None:
        """Use `new` wherever `old` is read or returned."""
        self.rewire(scope, {old: new})
        if old not in scope.outputs:
            return
        computed = any(new in node.output for node in scope.body.node) and new not in scope.outputs
        if scope.id == MAIN and not computed:
            remove_where(self.proto.graph.output, lambda value: value.name == old)
        elif isinstance(scope.body, FunctionProto) and computed:
            scope.body.output[:] = [new if name == old else name for name in scope.outputs]
        elif scope.graph and (computed or (new in scope.inputs and new not in scope.outputs)):
            for value in scope.graph.output:
                value.name = new if value.name == old else value.name
        else:  # a body cannot return what it captured
            raise Inapplicable

    def add_input(self, name: str, kind: TypeProto, value: Value) -> None:
        self.proto.graph.input.append(helper.make_value_info(name, kind))
        self.samples[name] = value

    def add_constant(self, scope: Scope, name: str, array: Array) -> None:
        """Add an initializer. Raises `Inapplicable` if the scope cannot have one."""
        if scope.graph is None or not self.takes_initializers(scope):
            raise Inapplicable
        tensor = self._constants[scope.id, name] = scope.graph.initializer.add()
        tensor.CopyFrom(numpy_helper.from_array(array, name))
        weights.hold(tensor, self.store, self.seed)
        if self.proto.ir_version < 4:
            scope.graph.input.append(helper.make_value_info(name, tensor_type(array)))

    def takes_initializers(self, scope: Scope) -> bool:
        """IR 3 wants each initializer listed as an input too, which only the main graph can do."""
        return self.proto.ir_version >= 4 or scope.id == MAIN

    def drop_unread(self, spared: Collection[str]) -> None:
        """Drop the initializers and inputs that lost their last reader, apart from those that are `spared`.

        What was unread before stays: it is as the user had it, and it may be the trigger of a failure.
        """
        for scope in reversed(self._current_scopes()):
            if graph := scope.graph:
                still_read = {name for node in graph.node for name in reads(node)}
                gone = self.source.used.difference(still_read, scope.outputs, spared)
                remove_where(graph.initializer, lambda tensor: tensor.name in gone)  # noqa: B023
                remove_where(graph.sparse_initializer, lambda sparse: sparse.values.name in gone)  # noqa: B023
                if scope.id == MAIN:
                    remove_where(graph.input, lambda value: value.name in gone)  # noqa: B023
        inputs = {value.name for value in self.proto.graph.input}
        self.samples = {name: value for name, value in self.samples.items() if name in inputs}

    def drop_stale_declarations(self) -> None:
        """Drop the `value_info` of tensors that are gone, or that have become inputs or outputs."""
        for graph in (scope.graph for scope in self._current_scopes()):
            if graph and graph.value_info:
                inner = defined_names(graph) - {value.name for value in (*graph.input, *graph.output)}
                stale = self.source.used - inner
                remove_where(graph.value_info, lambda value: value.name in stale)  # noqa: B023

    def _current_scopes(self) -> list[Scope]:
        return list(scopes(self.proto) if len(self.scopes) > 1 else self.scopes.values())

    def constant(self, key: Key) -> TensorProto | None:
        return self._constants.get(key)

    def is_source(self, key: Key) -> bool:
        """Whether the tensor is a constant or an input, so that an edit can give it any value."""
        return key in self._constants or (key[0] == MAIN and key[1] in self.samples)

    def read(self, key: Key) -> Value:
        if not self.is_source(key):
            raise Inapplicable
        try:
            return weights.read(self._constants[key]) if key in self._constants else self.samples[key[1]]
        except (ValueError, TypeError, KeyError):  # a malformed tensor
            raise Inapplicable from None

    def write(self, key: Key, array: Array) -> None:
        if key in self._constants:
            weights.write(self._constants[key], array, self.store, self.seed)
        else:
            self.samples[key[1]] = array
        for value in self.proto.graph.input if key[0] == MAIN else ():
            if value.name == key[1] and value.type.tensor_type.HasField("shape"):
                redeclare(value.type, tensor_type(array), keep_dynamic=True)
