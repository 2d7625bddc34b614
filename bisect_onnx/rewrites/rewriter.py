"""The editor that rewrites work with. It keeps the model's inputs and outputs, and knows types and constants."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from ..model.editor import Editor
from ..model.graph.scopes import (
    ID_KEY,
    MAIN,
    Scope,
    defined_names,
    node_id,
    nodes_within,
    reads,
    remove_where,
    subgraphs,
)
from ..model.model import Model
from ..model.running.facts import Facts
from ..model.tensors import weights
from ..model.tensors.fills import Array
from ..model.tensors.values import tensor_type


def opset_of(proto: ModelProto) -> int:
    return next((opset.version for opset in proto.opset_import if opset.domain in ("", "ai.onnx")), 0)


class Rewriter(Editor):
    """A new node has the id of the node that it stands for, so ids need not be unique here."""

    def __init__(self, model: Model, facts: Facts) -> None:
        super().__init__(model)
        self.graph = self.proto.graph
        self._enter(model.proto.graph, facts.copy())
        self.replaced: dict[int, list[NodeProto]] = {}
        self._offered: dict[str, Array] = {}
        self._results: dict[int, dict[str, Array]] = {}  # the constants that keep the names of each node's results

    def model(self) -> Model:
        return replace(self.source, proto=self.proto, samples=self.samples, paired=self.paired, files={})

    def _enter(self, graph: GraphProto, facts: Facts) -> None:
        """Take the facts, outputs and producers of `graph`, which holds the next nodes to be rewritten."""
        self.facts, self.returned = facts, {value.name for value in graph.output}
        self.producers = {name: node for node in graph.node for name in node.output}

    def visit(self, numbers: Collection[int], graph: GraphProto | None = None) -> Iterator[NodeProto]:
        """Yield the nodes with these ids, also inside If, Loop and Scan, and know the graph that each is in."""
        graph, facts = graph or self.source.proto.graph, self.facts
        for node in graph.node:
            if node_id(node) in numbers:
                yield node
            for _, body in subgraphs(node) if node_id(node) not in self.replaced else ():
                if any(node_id(inner) in numbers for inner in nodes_within(body.node)):
                    self._enter(body, _facts_inside(body, facts, self.source))
                    yield from self.visit(numbers, body)
                    self._enter(graph, facts)

    def offer_constant(self, name: str, array: Array) -> str:
        """Register a constant, which becomes an initializer only if a node reads it in the end."""
        self._offered[name] = self.facts.computed[name] = array
        self.facts.types[name] = tensor_type(array)
        return name

    def add_result(self, node: NodeProto, name: str, array: Array) -> None:
        """Make a node's result a constant of the node's own graph, since other bodies may use the name too."""
        self._results.setdefault(node_id(node), {})[name] = self.facts.computed[name] = array
        self.facts.types[name] = tensor_type(array)

    def put(self, node: NodeProto, nodes: list[NodeProto]) -> None:
        """Replace `node` by `nodes`, which keep the exporter's notes on where it came from."""
        for new in nodes:
            notes = [(entry.key, entry.value) for entry in node.metadata_props[:-1]]
            new.ClearField("metadata_props")
            for key, value in (*notes, (ID_KEY, str(node_id(node)))):
                new.metadata_props.add(key=key, value=value)
        self.replaced[node_id(node)] = nodes

    def finish(self) -> Model:
        main = Scope(MAIN, self.proto.graph)
        self._store(main, self._offered, self._replace_nodes(main))
        self.reindex()
        # Before IR 4, an initializer is among the inputs only because it has to be.
        inputs = self.proto.graph.input if self.proto.ir_version >= 4 else self.source.inputs
        self.drop_unread(spared={value.name for value in inputs})
        self.drop_stale_declarations()
        return self.model()

    def _store(self, scope: Scope, constants: Mapping[str, Array], live: Collection[str], number: int = 0) -> None:
        """Store the constants that are `live`. In a body, they are the results of the node with this `number`."""
        for name in (name for name in constants if name in live):
            if self.takes_initializers(scope):
                self.add_constant(scope, name, constants[name])
                continue
            tensor = numpy_helper.from_array(constants[name], name)
            weights.hold(tensor, self.store, self.seed)
            scope.body.node.insert(0, helper.make_node("Constant", [], [name], value=tensor))
            scope.body.node[0].metadata_props.add(key=ID_KEY, value=str(number))

    def _replace_nodes(self, scope: Scope) -> set[str]:
        """Put the new nodes in place, and drop the nodes that lost their readers. Returns the names still in use."""
        graph, live = scope.body, set(scope.outputs)
        read = live.union(*map(reads, graph.node))
        live |= {node.output[0] for node in graph.node if node.output and read.isdisjoint(node.output)}
        folded = [number for number in map(node_id, graph.node) if number in self._results]
        for body in (body for node in graph.node for body in scope.bodies(node)):
            self._replace_nodes(body)
        if any(node_id(node) in self.replaced for node in graph.node):
            nodes = [new for old in graph.node for new in self.replaced.get(node_id(old), [old])]
            nodes = list(GraphProto(node=nodes).node)
            del graph.node[:]
            graph.node.extend(nodes)
        for node in reversed(graph.node):
            if not live.isdisjoint(filter(None, node.output)):
                live.update(reads(node))
        remove_where(graph.node, lambda node: live.isdisjoint(filter(None, node.output)))
        for number in folded:
            self._store(scope, self._results[number], live, number)
        return live


def _facts_inside(body: GraphProto, outer: Facts, model: Model) -> Facts:
    """The facts inside a body. Of its inputs only element types count, since a loop may change their shapes."""
    facts = outer.copy()
    for name in defined_names(body):  # the outer graph may use the name again, further on
        facts.types.pop(name, None)
        facts.stored.pop(name, None)
        facts.computed.pop(name, None)
    for value in body.input:
        if element := value.type.tensor_type.elem_type:
            facts.types[value.name] = helper.make_tensor_type_proto(element, None)
    for tensor in body.initializer:
        facts.store(tensor.name, tensor)
    for node in body.node:
        facts.learn(node, model)
    return facts
