"""Put several small models into one, so that one run of a converter tries them all."""

from collections.abc import Sequence
from dataclasses import replace

from onnx import FunctionProto, GraphProto, ModelProto

from ..graph.scopes import Scope, all_nodes, function_key, scopes
from ..model import Model, copy_of
from ..tensors import weights
from ..tensors.values import Value

SHARED_FROM = 1 << 20  # bytes of a weight that is stored once, however many parts read it


def prefix(position: int) -> str:
    """What the names of the part at this position start with."""
    return f"part{position}_"


def side_by_side(parts: Sequence[Model]) -> Model:
    """The parts must have the same opsets. They share no node, input or output."""
    first, graph, shared = parts[0].proto, GraphProto(name="parts"), dict[tuple[object, ...], str]()
    samples, origins, functions = dict[str, Value](), dict[str, str](), dict[object, FunctionProto]()
    for position, part in enumerate(parts):
        proto, names = copy_of(part.proto), dict[str, str]()
        for tensor in proto.graph.initializer:
            if (held := weights.reference(tensor)) and held.length >= SHARED_FROM:
                key = held.digest, tensor.data_type, *tensor.dims
                names[tensor.name] = shared.setdefault(key, f"{prefix(position)}w{len(shared)}")
        for scope in (scope for scope in scopes(proto) if not scope.in_function):
            _rename(scope, names, prefix(position))
        stored = {tensor.name for tensor in graph.initializer}
        graph.initializer.extend({t.name: t for t in proto.graph.initializer if t.name not in stored}.values())
        for field in ("node", "input", "output"):
            getattr(graph, field).extend(getattr(proto.graph, field))
        samples |= {names[name]: value for name, value in part.samples.items() if name in names}
        origins |= {new: part.origins.get(old, old) for old, new in names.items()}
        functions |= {function_key(function): function for function in proto.functions}
    proto = ModelProto(
        graph=graph, ir_version=first.ir_version, opset_import=first.opset_import, functions=functions.values()
    )
    for number, node in enumerate(all_nodes(proto)):
        node.metadata_props[-1].value = str(number)
    return replace(parts[0], proto=proto, samples=samples, origins=origins, path=None)


def _rename(scope: Scope, names: dict[str, str], start: str) -> None:
    def renamed(name: str) -> str:
        return name and names.setdefault(name, f"{start}t{len(names)}")

    graph = scope.graph
    assert graph
    for named in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        named.name = renamed(named.name)  # type: ignore[attr-defined]
    for node in graph.node:
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
        node.name = renamed(f"node {len(names)}")
