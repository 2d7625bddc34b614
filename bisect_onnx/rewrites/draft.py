"""A model whose main graph is being rewritten."""

import itertools
from dataclasses import replace

from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from ..model.files import weights
from ..model.graph.names import tensor_names
from ..model.graph.scopes import ID_KEY, listed_initializers, node_id, reads, remove_where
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
        self.producers = {name: node for node in model.proto.graph.node for name in node.output}
        self.replaced: dict[int, list[NodeProto]] = {}
        self.constants: dict[str, Array] = {}  # only those that end up being read become initializers
        self._taken = {*tensor_names(model.proto), *(node.name for node in model.nodes)}

    def fresh(self, stem: str) -> str:
        name = next(name for index in itertools.count() if (name := f"{stem}_{index}") not in self._taken)
        self._taken.add(name)
        return name

    def add_constant(self, name: str, array: Array) -> str:
        self.constants[name] = self.facts.computed[name] = array
        self.facts.types[name] = tensor_type(array)
        return name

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
        if self.replaced:
            nodes = [new for old in graph.node for new in self.replaced.get(node_id(old), [old])]
            nodes = list(GraphProto(node=nodes).node)
            graph.ClearField("node")
            graph.node.extend(nodes)
        had = {name for node in before.node for name in node.output} | {t.name for t in before.initializer}
        read = {name for node in before.node for name in reads(node)} | {value.name for value in before.output}
        idle = {node.output[0] for node in before.node if node.output and read.isdisjoint(node.output)}
        live = {value.name for value in graph.output} | idle
        for node in reversed(graph.node):
            if not live.isdisjoint(filter(None, node.output)):
                live.update(reads(node))
        remove_where(graph.node, lambda node: live.isdisjoint(filter(None, node.output)))
        gone = (had & read) - live - {name for node in graph.node for name in node.output}
        gone -= listed_initializers(graph) if self.proto.ir_version >= 4 else set()
        remove_where(graph.initializer, lambda tensor: tensor.name in gone)
        for values in (graph.input, graph.value_info):
            remove_where(values, lambda value: value.name in gone)
        for name, array in self.constants.items():
            if name in live:
                tensor = graph.initializer.add()
                tensor.CopyFrom(numpy_helper.from_array(array, name))
                weights.hold(tensor, self.model.store, self.model.seed)
                if self.proto.ir_version < 4:
                    graph.input.append(helper.make_value_info(name, tensor_type(array)))
        return replace(self.model)
