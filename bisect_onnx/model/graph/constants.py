"""Find the constants of a model."""

from collections.abc import Iterable, Iterator

from onnx import ModelProto, TensorProto

from .operators import is_standard
from .scopes import Key, Scope, attribute, scopes


def constants(proto: ModelProto) -> Iterator[tuple[Key, TensorProto]]:
    """Each initializer, and the value of each Constant node."""
    return constants_in(scopes(proto))


def constants_in(found: Iterable[Scope]) -> Iterator[tuple[Key, TensorProto]]:
    for scope in found:
        for tensor in scope.graph.initializer if scope.graph else ():
            yield (scope.id, tensor.name), tensor
        for node in scope.body.node:
            value = attribute(node, "value") if node.op_type == "Constant" and is_standard(node) else None
            if value and value.HasField("t") and node.output:
                yield (scope.id, node.output[0]), value.t
