"""Who produces and who reads each tensor, in every scope.

graphsurgeon's importer and exporter change and corrupt models, so it never sees the real thing: it gets bare nodes
that carry their ids, and answers questions about them. Edits are made on the original protos.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import networkx as nx
import onnx_graphsurgeon as gs
from onnx import ModelProto, NodeProto

from ..tensors.values import is_dynamic
from .operators import DATA_DEPENDENT_SHAPES, RANDOM, SHAPE_READERS
from .scopes import MAIN, Key, Scope, fed_inputs, initializer_names, node_id, reads, scopes


class Topology:
    def __init__(self, proto: ModelProto) -> None:
        self._proto = proto
        self.scopes = {scope.id: scope for scope in scopes(proto)}
        self.nodes: dict[int, NodeProto] = {}
        self.scope_of: dict[int, Scope] = {}
        self._tensors: dict[Key, Any] = {}
        self._bare: dict[int, Any] = {}
        self._graphs: dict[str, Any] = {}
        for scope in self.scopes.values():
            bare = [self._add(scope, node) for node in scope.body.node]
            self._graphs[scope.id] = gs.Graph(bare, outputs=[self._tensor(scope, name) for name in scope.outputs])

    def _tensor(self, scope: Scope, name: str) -> Any:
        key = scope.key(name)
        if key not in self._tensors:
            self._tensors[key] = gs.Variable(name)
        return self._tensors[key]

    def _add(self, scope: Scope, node: NodeProto) -> Any:
        number = node_id(node)
        self.nodes[number], self.scope_of[number] = node, scope
        # A body's own nodes link only to its own tensors. What they capture is read by the node that owns the body.
        inputs = [self._tensor(scope, name) for name in reads(node) if name in scope.defined]
        outputs = [self._tensor(scope, name) for name in node.output if name]
        self._bare[number] = gs.Node(node.op_type, attrs={"id": number}, inputs=inputs, outputs=outputs)
        return self._bare[number]

    def producer(self, key: Key) -> int | None:
        tensor = self._tensors.get(key)
        return tensor.inputs[0].attrs["id"] if tensor is not None and tensor.inputs else None

    def readers(self, key: Key) -> list[int]:
        tensor = self._tensors.get(key)
        return [node.attrs["id"] for node in tensor.outputs] if tensor is not None else []

    def cut_edges(self, scope: Scope, removed: Collection[int]) -> list[str]:
        """The results of the `removed` nodes that the scope's other nodes still read."""
        return [
            tensor.name
            for node in self._graphs[scope.id].nodes
            if node.attrs["id"] in removed
            for tensor in node.outputs
            if any(reader.attrs["id"] not in removed for reader in tensor.outputs)
        ]

    def dag(self, scope: Scope) -> "nx.DiGraph[int]":
        return self._dags[scope.id]

    def order(self, scope: Scope) -> list[int]:
        """The scope's nodes, each after those that it reads, and otherwise as in the file."""
        return self._orders[scope.id]

    def in_order(self) -> Iterator[tuple[Scope, NodeProto]]:
        for scope in self.scopes.values():
            for number in self.order(scope):
                yield scope, self.nodes[number]

    @cached_property
    def _dags(self) -> dict[str, "nx.DiGraph[int]"]:
        dags: dict[str, nx.DiGraph[int]] = {}
        for name, graph in self._graphs.items():
            dag = dags[name] = nx.DiGraph()
            dag.add_nodes_from(node.attrs["id"] for node in graph.nodes)
            for node in graph.nodes:
                dag.add_edges_from((p.attrs["id"], node.attrs["id"]) for tensor in node.inputs for p in tensor.inputs)
        return dags

    @cached_property
    def _orders(self) -> dict[str, list[int]]:
        position = {number: index for index, number in enumerate(self.nodes)}
        return {
            name: list(nx.lexicographical_topological_sort(dag, key=position.__getitem__))
            for name, dag in self._dags.items()
        }

    @cached_property
    def constants(self) -> set[Key]:
        """Tensors that no input has any part in."""
        return self._settled(())

    @cached_property
    def foldable(self) -> set[Key]:
        """Constants, and what is derived from them and from shapes."""
        return self._settled(SHAPE_READERS)

    def _settled(self, seeds: Collection[str]) -> set[Key]:
        found = {(s.id, name) for s in self.scopes.values() if s.graph for name in initializer_names(s.graph)}
        for scope, node in self.in_order():
            if node.op_type in seeds or (
                node.op_type not in RANDOM and all(scope.key(name) in found for name in reads(node))
            ):
                found.update((scope.id, name) for name in node.output)
        return found

    @cached_property
    def dynamic(self) -> set[Key]:
        """Tensors whose shape may follow a dynamic dimension of an input."""
        inputs = [(value.name, value.type.tensor_type) for value in fed_inputs(self._proto.graph)]
        loose = {
            (MAIN, name) for name, kind in inputs if not kind.HasField("shape") or any(map(is_dynamic, kind.shape.dim))
        }
        return self._downstream(loose, ())

    @cached_property
    def varying(self) -> set[Key]:
        """Tensors whose shape may change with the inputs' shapes or values."""
        return self._downstream(self.dynamic, DATA_DEPENDENT_SHAPES)

    def _downstream(self, start: set[Key], seeds: Collection[str]) -> set[Key]:
        found = set(start)
        for scope, node in self.in_order():
            if node.op_type in seeds or any(scope.key(name) in found for name in reads(node)):
                found.update((scope.id, name) for name in node.output)
        return found
