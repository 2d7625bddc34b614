"""The names in a model, by kind, and how to change them."""

import re
from collections.abc import Iterator, Mapping

from onnx import ModelProto, TensorShapeProto, TypeProto, ValueInfoProto

from .scopes import all_nodes, all_tensors, call_key, function_key, scopes, unusual_attributes

PREFIXES = dict(tensor="t", node="n", dimension="d", graph="g", function="f", domain="local", parameter="p")  # noqa: C408
NEUTRAL = re.compile(
    rf"(?:{'|'.join(PREFIXES.values())})\d{{1,5}}|\?|-1"
)  # names that tell nothing of the user's model
RESERVED_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")


def _declarations(proto: ModelProto) -> Iterator[ValueInfoProto]:
    for scope in scopes(proto):
        yield from (*scope.graph.input, *scope.graph.output) if scope.graph else ()
        yield from scope.body.value_info


def _dims(kind: TypeProto) -> Iterator[TensorShapeProto.Dimension]:
    field = kind.WhichOneof("value")
    if field in ("tensor_type", "sparse_tensor_type"):
        yield from getattr(kind, field).shape.dim
    elif field in ("sequence_type", "optional_type"):
        yield from _dims(getattr(kind, field).elem_type)
    elif field == "map_type":
        yield from _dims(kind.map_type.value_type)


def _all_dims(proto: ModelProto) -> Iterator[TensorShapeProto.Dimension]:
    """Those of declared tensors, and those of types that are attributes."""
    kinds = [value.type for value in _declarations(proto)]
    defaults = (attribute for function in proto.functions for attribute in function.attribute_proto)
    for attribute in (*defaults, *(found for node in all_nodes(proto) for found in unusual_attributes(node))):
        kinds += [attribute.tp, *attribute.type_protos]
    return (dim for kind in kinds for dim in _dims(kind))


def tensor_names(proto: ModelProto) -> Iterator[str]:
    yield from (value.name for value in proto.graph.input)
    for node in all_nodes(proto):
        yield from (*node.input, *node.output)
    yield from (value.name for value in _declarations(proto))
    yield from (tensor.name for tensor in all_tensors(proto))
    for function in proto.functions:
        yield from (*function.input, *function.output)


def names(proto: ModelProto) -> dict[str, list[str]]:
    """The distinct names of each kind in PREFIXES."""
    local = set(map(function_key, proto.functions))
    foreign = {node.domain for node in all_nodes(proto) if call_key(node) not in local}.union(RESERVED_DOMAINS)
    found = {
        "tensor": tensor_names(proto),
        "node": (node.name for node in all_nodes(proto)),
        "dimension": (dim.dim_param for dim in _all_dims(proto)),
        "graph": (scope.graph.name for scope in scopes(proto) if scope.graph),
        "function": (name for function in proto.functions for name in (function.name, function.overload)),
        "domain": (function.domain for function in proto.functions if function.domain not in foreign),
        "parameter": (n for f in proto.functions for n in (*f.attribute, *(a.name for a in f.attribute_proto))),
    }
    return {kind: [name for name in dict.fromkeys(items) if name] for kind, items in found.items()}


def has_new_names(proto: ModelProto, original: ModelProto) -> bool:
    known = names(original)
    return any(not set(found) <= set(known[kind]) for kind, found in names(proto).items())


def rename(proto: ModelProto, changes: Mapping[tuple[str, str], str]) -> None:
    """Change every use of each (kind, name) in `changes`."""

    def change(message: object, field: str, kind: str) -> None:
        old = getattr(message, field)
        if not isinstance(old, str):
            old[:] = [changes.get((kind, name), name) for name in old]
        elif (kind, old) in changes:
            setattr(message, field, changes[kind, old])

    local = set(map(function_key, proto.functions))
    for value in _declarations(proto):
        change(value, "name", "tensor")
    for dim in _all_dims(proto):
        change(dim, "dim_param", "dimension")
    for tensor in all_tensors(proto):
        change(tensor, "name", "tensor")
    for graph in (scope.graph for scope in scopes(proto) if scope.graph):
        change(graph, "name", "graph")
    for node in all_nodes(proto):
        calls = call_key(node) in local
        fields = {"input": "tensor", "output": "tensor", "name": "node"}
        fields |= {"op_type": "function", "overload": "function", "domain": "domain"} if calls else {}
        for field, kind in fields.items():
            change(node, field, kind)
        for attribute in node.attribute:
            for field in ("ref_attr_name", "name") if calls else ("ref_attr_name",):
                change(attribute, field, "parameter")
    for function in proto.functions:
        fields = {"input": "tensor", "output": "tensor", "name": "function", "overload": "function"}
        for field, kind in (fields | {"domain": "domain", "attribute": "parameter"}).items():
            change(function, field, kind)
        for attribute in function.attribute_proto:
            change(attribute, "name", "parameter")
    for opset in (*proto.opset_import, *(opset for function in proto.functions for opset in function.opset_import)):
        change(opset, "domain", "domain")
