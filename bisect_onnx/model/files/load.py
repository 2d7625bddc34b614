"""Read a model file, and refuse what cannot be reduced."""

import filecmp
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import networkx as nx
from google.protobuf.message import Message
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from ...errors import BadInput
from ..graph.scopes import (
    ID_KEY,
    all_nodes,
    all_tensors,
    call_key,
    function_key,
    nodes_within,
    reads,
    scopes,
    subgraphs,
)
from ..model import Model
from ..tensors import weights, wire
from .pack import PAIRED_SUFFIX
from .parse import MOST_NESTING, parse, too_deep
from .render import external_data

MOST_NODES = 500_000
MOST_EXPANDED_NODES = 5_000_000  # with every function call inlined, as onnxruntime does
MOST_CALL_DEPTH = 100


def load(path: Path, store: Path, seed: int = 0, related: Model | None = None) -> Model:
    """The model, still without samples.

    With `related`, its external data files may go afterwards: that model's data is used where it is the same, and the
    rest is copied. It also gets that model's layout.
    """
    shared = {held.digest: held for held in external_data(related)} if related else {}
    proto = (parsed := parse(path)).proto
    _check_extent(proto, path)
    _respell(proto)
    for index, node in enumerate(all_nodes(proto)):
        node.metadata_props.add(key=ID_KEY, value=str(index))
    _check_cycles(proto, path)
    data_files: dict[str, Path] = {}
    for tensor in all_tensors(proto):
        if tensor.data_location == TensorProto.EXTERNAL:
            location, held = _refer_to_external(tensor, path, seed)
            data_files[location] = Path(held.path)
            if held.digest in shared:
                weights.refer(tensor, shared[held.digest])
            elif related:
                weights.restore(tensor)
                weights.hold(tensor, store, seed, external=True)
        else:
            tensor.ClearField("external_data")  # without the location it means nothing, and it could pose as ours
            if left := parsed.left_of(tensor):
                weights.hold_from(tensor, *left, store, seed)
            else:
                weights.hold(tensor, store, seed)
    data_files |= _paired_copy(path, data_files)
    paired = related.paired if related else path.name + PAIRED_SUFFIX in data_files
    # Only a fresh message lets go of the memory that the weights had.
    proto = ModelProto.FromString(proto.SerializeToString())
    return Model(proto, {}, store, seed, paired=paired, files={path.name: path.resolve(), **data_files}, path=path)


def own_files(model: Model) -> dict[str, Path]:
    """The user's files that the model was loaded from, with links resolved. A model that was edited has none.

    The model comes first, under its name. Each file of external data follows, under its path from the model's folder.
    """
    return dict(model.files)


def _paired_copy(path: Path, data_files: dict[str, Path]) -> dict[str, Path]:
    """People copy or link the data to `<model>.data` for a converter that looks there, whatever the model says."""
    copy = path.with_name(path.name + PAIRED_SUFFIX)
    with suppress(OSError):
        if copy.name not in data_files and any(filecmp.cmp(copy, file, shallow=False) for file in data_files.values()):
            return {copy.name: copy.resolve()}
    return {}


def _check_extent(proto: ModelProto, path: Path) -> None:
    def depth(graph: GraphProto) -> int:
        return max((1 + depth(inner) for node in graph.node for _, inner in subgraphs(node)), default=0)

    advice = "Export the part that fails on its own."
    if len(proto.graph.node) > MOST_NODES or sum(1 for _ in all_nodes(proto)) > MOST_NODES:
        raise BadInput(f"{path} has over {MOST_NODES:,} nodes, which is the limit.", advice)
    if depth(proto.graph) > MOST_NESTING:
        raise too_deep(path)
    callees = {function_key(f): [call_key(node) for node in nodes_within(f.node)] for f in proto.functions}
    calls = nx.DiGraph((caller, key) for caller, keys in callees.items() for key in keys if key in callees)
    calls.add_nodes_from(callees)
    if not nx.is_directed_acyclic_graph(calls):
        name = nx.find_cycle(calls)[0][0][1]
        raise BadInput(
            f"{path} has a cycle: the function {name!r} calls itself.", "ONNX forbids that. Export it again."
        )
    expanded: dict[tuple[str, str, str], int] = {}
    for function in reversed(list(nx.topological_sort(calls))):
        expanded[function] = sum(expanded.get(key, 1) for key in callees[function])
    total = sum(expanded.get(call_key(node), 1) for node in nodes_within(proto.graph.node))
    if total > MOST_EXPANDED_NODES or nx.dag_longest_path_length(calls) > MOST_CALL_DEPTH:
        limit = f"{MOST_EXPANDED_NODES:,} nodes or {MOST_CALL_DEPTH} levels"
        raise BadInput(f"The functions in {path} expand beyond the limit of {limit}.", advice)


def _check_cycles(proto: ModelProto, path: Path) -> None:
    for scope in scopes(proto):
        nodes: list[NodeProto] = list(scope.body.node)
        producers = {name: index for index, node in enumerate(nodes) for name in node.output}
        edges = [(producers[name], i) for i, node in enumerate(nodes) for name in reads(node) if name in producers]
        if any(source >= target for source, target in edges) and not nx.is_directed_acyclic_graph(nx.DiGraph(edges)):
            cycle = [nodes[edge[0]].name or nodes[edge[0]].op_type for edge in nx.find_cycle(nx.DiGraph(edges))]
            raise BadInput(
                f"{path} has a cycle: {' -> '.join([*cycle[:8], cycle[0]])}.",
                "An ONNX graph must have none. Look for two tensors with one name in the step that wrote it.",
            )


def messages(message: Message) -> Iterator[Message]:
    """The message and all that are inside it."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None:
            value = getattr(message, field.name)
            for inner in ([value] if message.HasField(field.name) else []) if isinstance(value, Message) else value:
                yield from messages(inner)


def _respell(proto: ModelProto) -> None:
    """Escape the bytes of names that are not UTF-8: protobuf reads such names, but lets nobody write them."""
    for message in messages(proto):
        for field in message.DESCRIPTOR.fields:
            if field.type == field.TYPE_STRING:
                value = getattr(message, field.name)
                if isinstance(value, bytes):
                    setattr(message, field.name, value.decode(errors="backslashreplace"))
                elif not isinstance(value, str) and any(isinstance(item, bytes) for item in value):
                    value[:] = [v.decode(errors="backslashreplace") if isinstance(v, bytes) else v for v in value]


def _refer_to_external(tensor: TensorProto, model_path: Path, seed: int) -> tuple[str, weights.Reference]:
    """Returns the location that the tensor had, and what it refers to now."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    about = f"{model_path} keeps the tensor {tensor.name!r} in {location!r}"
    # A model that is itself a link, as in a download cache, has its data beside the link's target.
    folders = (model_path.absolute().parent.resolve(), model_path.resolve().parent)
    path = Path(os.path.realpath(folders[0] / location.replace("\0", "")))
    escapes = os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == ".."
    if escapes or not any(path.is_relative_to(folder) for folder in folders):
        raise BadInput(
            f"{about}, which leads outside the model's folder.",
            "External data must be a real file in that folder. Copy it there, and save the model again.",
        )
    if not path.is_file():
        raise BadInput(f"{about}, and that external data file is missing.", f"Copy it into {folders[0]}.")
    size = path.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    except ValueError:
        offset = length = -1
    if min(offset, length) < 0 or offset + length > size:
        raise BadInput(
            f"{about}, but that external data file is truncated or the wrong one ({size:,} bytes).",
            "Copy it again. If it is a Git LFS pointer, fetch it with: git lfs pull",
        )
    try:
        digest = wire.hashed(wire.read_range(path, offset, length))
    except OSError as error:
        raise BadInput(f"{about}, which cannot be read: {error.strerror}.", "Check its permissions.") from None
    held = weights.Reference(str(path), offset, length, digest.hexdigest(), external=True, neutral=False)
    weights.refer(tensor, held)
    if length <= wire.CHUNK and weights.holds_a_fill(tensor, seed):
        weights.refer(tensor, replace(held, neutral=True))
    return os.path.normpath(location.replace("\0", "")), held
