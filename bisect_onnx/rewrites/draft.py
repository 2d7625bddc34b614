"""A model that is being rewritten."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from ..model.files import weights
from ..model.graph.names import tensor_names
from ..model.graph.scopes import (
    ID_KEY,
    defined_names,
    listed_initializers,
    node_id,
    nodes_within,
    reads,
    remove_where,
    subgraphs,
)
from ..model.model import Model, copy_of
from ..model.running.facts import Facts
from ..model.samples.fills import Array
from ..model.samples.values import tensor_type


def opset_of(proto: ModelProto) -> int:
    return next((opset.version for opset in proto.opset_import if opset.domain in ("", "ai.onnx")), 0)


class Draft:
    """A new node has the id of the one that it stands for, so ids need not be unique here."""

    def __init__(self, model: Model, facts: Facts) -> None:
        self.source, self.facts, self.proto = model, facts.copy(), copy_of(model.proto)
        self.model = replace(model, proto=self.proto, files={})
        self.graph = self.proto.graph
        self._enter(model.proto.graph, self.facts)
        self.replaced: dict[int, list[NodeProto]] = {}
        self.constants: dict[str, Array] = {}  # only those that end up being read become initializers
        self._results: dict[int, dict[str, Array]] = {}  # the constants that keep the names of each node's results
        self._taken = {*tensor_names(model.proto), *(node.name for node in model.nodes)}

    def _enter(self, graph: GraphProto, facts: Facts) -> None:
        """The next nodes to be rewritten are in this graph of the source."""
        self.facts, self.returned = facts, {value.name for value in graph.output}
        self.producers = {name: node for node in graph.node for name in node.output}

    def visit(self, numbers: Collection[int], graph: GraphProto | None = None) -> Iterator[NodeProto]:
        """These nodes, also in the bodies of If, Loop and Scan. At each, the draft knows the graph that it is in."""
        graph, facts = graph or self.source.proto.graph, self.facts
        for node in graph.node:
            if node_id(node) in numbers:
                yield node
            for _, body in subgraphs(node) if node_id(node) not in self.replaced else ():
                if any(node_id(inner) in numbers for inner in nodes_within(body.node)):
                    self._enter(body, _facts_inside(body, facts, self.source))
                    yield from self.visit(numbers, body)
                    self._enter(graph, facts)

    def fresh(self, stem: str) -> str:
        name = next(name for index in itertools.count() if (name := f"{stem}_{index}") not in self._taken)
        self._taken.add(name)
        return name

    def add_constant(self, name: str, array: Array) -> str:
        self.constants[name] = self.facts.computed[name] = array
        self.facts.types[name] = tensor_type(array)
        return name

    def add_result(self, node: NodeProto, name: str, array: Array) -> None:
        """It stays in the node's own graph, since other bodies may use the name too."""
        self._results.setdefault(node_id(node), {})[name] = self.facts.computed[name] = array
        self.facts.types[name] = tensor_type(array)

    def put(self, node: NodeProto, nodes: list[NodeProto]) -> None:
        """Have `nodes` in its place. They keep what its exporter said about where it came from."""
        for new in nodes:
            notes = [(entry.key, entry.value) for entry in node.metadata_props[:-1]]
            new.ClearField("metadata_props")
            for key, value in (*notes, (ID_KEY, str(node_id(node)))):
                new.metadata_props.add(key=key, value=value)
        self.replaced[node_id(node)] = nodes

    def finish(self) -> Model:
        """What nothing reads any more goes. What nothing read before stays, as the user had it."""
        graph, before = self.graph, self.source.proto.graph
        had = {name for node in before.node for name in node.output} | {t.name for t in before.initializer}
        read, live = _read_names(before), self._replace_nodes(graph)
        gone = (had & read) - live - {name for node in graph.node for name in node.output}
        gone -= listed_initializers(graph) if self.proto.ir_version >= 4 else set()
        remove_where(graph.initializer, lambda tensor: tensor.name in gone)
        for values in (graph.input, graph.value_info):
            remove_where(values, lambda value: value.name in gone)
        self._store(graph, self.constants, live)
        return replace(self.model)

    def _store(
        self, graph: GraphProto, constants: Mapping[str, Array], live: Collection[str], number: int | None = None
    ) -> None:
        """In a body, they are the results of the node with this `number`."""
        for name in (name for name in constants if name in live):
            tensor = numpy_helper.from_array(constants[name], name)
            weights.hold(tensor, self.model.store, self.model.seed)
            if self.proto.ir_version < 4 and graph is not self.graph:  # there, an initializer would be an input
                graph.node.insert(0, helper.make_node("Constant", [], [name], value=tensor))
                graph.node[0].metadata_props.add(key=ID_KEY, value=str(number))
                continue
            graph.initializer.append(tensor)
            if self.proto.ir_version < 4:
                graph.input.append(helper.make_value_info(name, tensor_type(constants[name])))

    def _replace_nodes(self, graph: GraphProto) -> set[str]:
        """Returns the names that are still read."""
        read = _read_names(graph)
        folded = [number for number in map(node_id, graph.node) if number in self._results]
        live = {value.name for value in graph.output}
        live |= {node.output[0] for node in graph.node if node.output and read.isdisjoint(node.output)}
        for body in (body for node in graph.node for _, body in subgraphs(node)):
            self._replace_nodes(body)
        if any(node_id(node) in self.replaced for node in graph.node):
            nodes = [new for old in graph.node for new in self.replaced.get(node_id(old), [old])]
            nodes = list(GraphProto(node=nodes).node)
            graph.ClearField("node")
            graph.node.extend(nodes)
        for node in reversed(graph.node):
            if not live.isdisjoint(filter(None, node.output)):
                live.update(reads(node))
        remove_where(graph.node, lambda node: live.isdisjoint(filter(None, node.output)))
        for number in folded:
            self._store(graph, self._results[number], live, number)
        return live


def _read_names(graph: GraphProto) -> set[str]:
    return {name for node in graph.node for name in reads(node)} | {value.name for value in graph.output}


def _facts_inside(body: GraphProto, outer: Facts, model: Model) -> Facts:
    """What a loop carries may change its shape from round to round, so only the inputs' element types count."""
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
