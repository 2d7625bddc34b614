"""Walk a model: its graph, the bodies of If, Loop and Scan, and its functions."""

import itertools
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from functools import cached_property
from typing import TypeAlias, TypeVar

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

ID_KEY = "onnx-bisect:id"
MAIN = ""
Key: TypeAlias = tuple[str, str]  # a tensor: the scope that defines it, and its name. Sibling bodies may share names
T = TypeVar("T")
PLAIN_TYPES = {getattr(AttributeProto, kind + plural) for kind in ("INT", "FLOAT", "STRING") for plural in ("", "S")}


def node_id(node: NodeProto) -> int:
    """A node's id. It travels as the node's last metadata entry, so it survives every copy and move."""
    return int(node.metadata_props[-1].value)


class Scope:
    def __init__(
        self, name: str, body: GraphProto | FunctionProto, parent: "Scope | None" = None, owner: NodeProto | None = None
    ) -> None:
        self.id, self.body, self.parent, self.owner = name, body, parent, owner
        self.graph = body if isinstance(body, GraphProto) else None
        self.in_function: bool = self.graph is None or bool(parent and parent.in_function)

    @property
    def inputs(self) -> list[str]:
        return [value if isinstance(value, str) else value.name for value in self.body.input]

    @property
    def outputs(self) -> list[str]:
        return [value if isinstance(value, str) else value.name for value in self.body.output]

    @cached_property
    def defined(self) -> set[str]:
        """The names that it defined when this was first asked."""
        return defined_names(self.body)

    def key(self, name: str) -> Key:
        return self.parent.key(name) if self.parent and name not in self.defined else (self.id, name)

    def bodies(self, node: NodeProto) -> Iterator["Scope"]:
        for label, graph in subgraphs(node):
            yield Scope(f"{node_id(node)}/{label}", graph, self, node)

    def with_descendants(self) -> Iterator["Scope"]:
        yield self
        for node in filter(unusual_attributes, self.body.node):
            for body in self.bodies(node):
                yield from body.with_descendants()


def scopes(model: ModelProto) -> Iterator[Scope]:
    """Every scope, each before those inside it."""
    yield from Scope(MAIN, model.graph).with_descendants()
    for function in model.functions:
        yield from Scope("function " + " ".join(function_key(function)), function).with_descendants()


def subgraphs(node: NodeProto) -> list[tuple[str, GraphProto]]:
    found = []
    for attribute in unusual_attributes(node):
        if attribute.HasField("g"):
            found.append((attribute.name, attribute.g))
        found += [(f"{attribute.name}.{index}", graph) for index, graph in enumerate(attribute.graphs)]
    return found


def unusual_attributes(node: NodeProto) -> list[AttributeProto]:
    # Every walk comes here for every node. Slicing is several times quicker than protobuf's own iteration.
    return [attribute for attribute in node.attribute[:] if attribute.type not in PLAIN_TYPES]


def nodes_within(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for _, graph in subgraphs(node):
            yield from nodes_within(graph.node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    yield from nodes_within(model.graph.node)
    for function in model.functions:
        yield from nodes_within(function.node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto)
    for node in filter(unusual_attributes, all_nodes(model)):
        yield from _attribute_tensors(node.attribute)
        for _, graph in subgraphs(node):
            yield from _graph_tensors(graph)


def _graph_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)


def _attribute_tensors(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
        single = [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
        for sparse in (*attribute.sparse_tensors, *single):
            yield from (sparse.values, sparse.indices)


def initializer_names(graph: GraphProto) -> set[str]:
    return {tensor.name for tensor in graph.initializer} | {sparse.values.name for sparse in graph.sparse_initializer}


def listed_initializers(graph: GraphProto) -> set[str]:
    """The initializers that are among the inputs too."""
    return initializer_names(graph).intersection(value.name for value in graph.input)


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The inputs that need a value. Initializers may be listed as inputs too, and in IR 3 they must be."""
    constant = initializer_names(graph)
    return [value for value in graph.input if value.name not in constant]


def defined_names(body: GraphProto | FunctionProto) -> set[str]:
    names = {name for node in body.node for name in node.output if name}
    if isinstance(body, FunctionProto):
        return names | set(body.input)
    return names | {value.name for value in body.input} | initializer_names(body)


def reads(node: NodeProto) -> list[str]:
    """The node's operands, and the names that its bodies capture."""
    names = node.input[:]
    for _, graph in subgraphs(node):
        local = defined_names(graph)
        used = [name for inner in graph.node for name in reads(inner)] + [value.name for value in graph.output]
        names += [name for name in used if name not in local]
    return [name for name in dict.fromkeys(names) if name]


def function_key(function: FunctionProto) -> tuple[str, str, str]:
    return function.domain, function.name, function.overload


def call_key(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def attribute(node: NodeProto, name: str) -> AttributeProto | None:
    return next((found for found in node.attribute if found.name == name), None)


def remove_where(items: MutableSequence[T], unwanted: Callable[[T], object]) -> None:
    """Filter a repeated field in place. Refilling it would detach the messages that others still hold."""
    end = len(items)
    for is_unwanted, run in itertools.groupby(reversed([bool(unwanted(item)) for item in items[:]])):
        start = end - len(list(run))
        if is_unwanted:
            del items[start:end]
        end = start
