"""The editor that rewrites work with. It keeps the model's inputs and outputs, and knows types and constants."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ..model.editor import Editor
from ..model.files.render import external_data
from ..model.graph.scopes import (
    ID_KEY,
    MAIN,
    Scope,
    all_nodes,
    node_id,
    nodes_within,
    reads,
    remove_where,
    subgraphs,
)
from ..model.model import Model
from ..model.running.bodies import facts_inside
from ..model.running.facts import Facts
from ..model.running.recipes import Constant, Recipe, value_of
from ..model.tensors import weights
from ..model.tensors.fills import Array
from ..model.tensors.values import tensor_type

LARGE = 1 << 20  # bytes of a constant that adds much to a model's size


def opset_of(proto: ModelProto) -> int:
    return next((opset.version for opset in proto.opset_import if opset.domain in ("", "ai.onnx")), 0)


def tag(node: NodeProto, number: int, noted: NodeProto) -> None:
    """Give `node` this id, and the exporter's notes that `noted` has."""
    notes = [(entry.key, entry.value) for entry in noted.metadata_props if entry.key != ID_KEY]
    node.ClearField("metadata_props")
    for key, value in (*notes, (ID_KEY, str(number))):
        node.metadata_props.add(key=key, value=value)


class Rewriter(Editor):
    """A new node has the id of the node that it stands for, so ids need not be unique here."""

    def __init__(self, model: Model, facts: Facts) -> None:
        super().__init__(model)
        self.graph = self.proto.graph
        self._enter(model.proto.graph, facts.copy())
        self.replaced: dict[int, list[NodeProto]] = {}
        self._offered: dict[str, Array] = {}
        self._results: dict[int, dict[str, Constant]] = {}  # the constants that go into each node's own graph
        self._numbers = Counter[str]()  # of the names given with each prefix
        self._is_adopted = False

    def model(self) -> Model:
        return replace(self.source, proto=self.proto, samples=self.samples, paired=self.paired, files={})

    def fresh_name(self, prefix: str = "t", instead_of: str | None = None) -> str:
        while (name := f"{prefix}{self._numbers[prefix]}") in self._taken:
            self._numbers[prefix] += 1
        self._taken.add(name)
        if instead_of:
            self.origins[name] = self.origins.get(instead_of, instead_of)
        return name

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
                    self._enter(body, facts_inside(node, body, facts, self.source))
                    yield from self.visit(numbers, body)
                    self._enter(graph, facts)

    def offer_constant(self, name: str, array: Array) -> str:
        """Register a constant, which becomes an initializer only if a node reads it in the end."""
        self._offered[name] = self.facts.computed[name] = array
        self.facts.types[name] = tensor_type(array)
        return name

    def add_result(self, node: NodeProto, name: str, constant: Constant) -> None:
        """Make a node's result a constant of the node's own graph, since other bodies may use the name too."""
        self._results.setdefault(node_id(node), {})[name] = constant
        if isinstance(constant, TensorProto):
            self.facts.store(name, constant)
            return
        self.facts.computed[name] = constant
        if not isinstance(constant, Recipe):
            self.facts.types[name] = tensor_type(constant)

    def put(self, node: NodeProto, nodes: list[NodeProto]) -> None:
        """Replace `node` by `nodes`. Those without notes of the exporter on where they came from get the node's."""
        for new in nodes_within(nodes):
            tag(new, node_id(node), new if len(new.metadata_props) > 1 else node)
        self.replaced[node_id(node)] = nodes

    def adopt(self, proto: ModelProto, replaced: Collection[int]) -> None:
        """Take a whole model as the result. Its nodes have their ids, and `replaced` are those that changed."""
        self.proto, self.graph, self._is_adopted = proto, proto.graph, True
        self.replaced = {number: [] for number in sorted(replaced)}
        for node in all_nodes(proto):
            self.replaced.get(node_id(node), []).append(node)

    def finish(self) -> Model:
        if not self._is_adopted:
            self._replace_nodes(Scope(MAIN, self.proto.graph), self._offered)
        self.reindex()
        # Before IR 4, an initializer is among the inputs only because it has to be.
        inputs = self.proto.graph.input if self.proto.ir_version >= 4 else self.source.inputs
        self.drop_unread(spared={value.name for value in inputs})
        self.drop_stale_declarations()
        return self.model()

    def drop_unused_imports(self) -> None:
        used = {"", "ai.onnx", *(node.domain for node in all_nodes(self.proto))}
        used.update(function.domain for function in self.proto.functions)
        remove_where(self.proto.opset_import, lambda opset: opset.domain not in used)

    def _held(self, name: str, constant: Constant) -> TensorProto:
        if isinstance(constant, TensorProto):
            tensor = TensorProto.FromString(constant.SerializeToString())
            tensor.name = name
        else:
            tensor = numpy_helper.from_array(value_of(constant), name)
        is_external = len(tensor.raw_data) > LARGE and bool(external_data(self.source))
        weights.hold(tensor, self.store, self.seed, is_external)
        return TensorProto.FromString(tensor.SerializeToString())  # only a fresh message lets go of the memory

    def _store(self, scope: Scope, constants: Iterable[tuple[int, str, Constant]]) -> None:
        """Store constants, each with the id of its node. Of held ones that are equal, the first serves for all."""
        graph, twins = scope.graph, dict[str, str]()
        assert graph is not None
        inputs = set(scope.inputs) if self.proto.ir_version >= 4 else set()
        first: dict[Hashable, str] | None = None
        for number, name, constant in constants:
            tensor = self._held(name, constant)
            if (content := _content(tensor)) and name not in scope.outputs:
                if first is None:
                    first = {_content(old): old.name for old in graph.initializer if old.name not in inputs}
                if first.setdefault(content, name) != name:
                    twins[name] = first[content]
                    continue
            if not self.takes_initializers(scope):
                graph.node.insert(0, helper.make_node("Constant", [], [name], value=tensor))
                graph.node[0].metadata_props.add(key=ID_KEY, value=str(number))
                continue
            graph.initializer.append(tensor)
            if self.proto.ir_version < 4:
                graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
        if twins:
            self.rewire(scope, twins)

    def _replace_nodes(self, scope: Scope, offered: Mapping[str, Array]) -> None:
        """Put the new nodes in place, drop the nodes that lost their readers, and store the constants in use."""
        graph, live = scope.body, set(scope.outputs)
        read = live.union(*map(reads, graph.node))
        live |= {node.output[0] for node in graph.node if node.output and read.isdisjoint(node.output)}
        folded = [number for number in map(node_id, graph.node) if number in self._results]
        for body in (body for node in graph.node for body in scope.bodies(node)):
            self._replace_nodes(body, {})
        if any(node_id(node) in self.replaced for node in graph.node):
            nodes = [new for old in graph.node for new in self.replaced.get(node_id(old), [old])]
            nodes = list(GraphProto(node=nodes).node)
            del graph.node[:]
            graph.node.extend(nodes)
        for node in reversed(graph.node):
            if not live.isdisjoint(filter(None, node.output)):
                live.update(reads(node))
        remove_where(graph.node, lambda node: live.isdisjoint(filter(None, node.output)))
        constants = [(number, name, found) for number in folded for name, found in self._results[number].items()]
        constants += [(0, name, array) for name, array in offered.items()]
        self._store(scope, (constant for constant in constants if constant[1] in live))


def _content(tensor: TensorProto) -> Hashable:
    """A key that is equal for held tensors with equal values, and None for a tensor that is not held."""
    held = weights.reference(tensor)
    return held and (tensor.data_type, tuple(tensor.dims), held.digest)
