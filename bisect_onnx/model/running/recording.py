"""Record a run of a model, and compute again the values that it had no room for. Runs in the worker process.

Shapes and values must be those of one run. So whatever a second run might give differently is always recorded, and
a replay starts from there.
"""

import pickle
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from onnx import TypeProto

from ...runners.scratch import need_room
from ..graph.operators import may_be_random
from ..graph.scopes import MAIN, Key, Scope, call_key, function_key, node_id, nodes_within, reads, scopes, subgraphs
from ..model import Model
from ..tensors import weights
from ..tensors.values import Value, bytes_in
from .evaluate import Evaluator

SMALL_BYTES = 4 << 10  # shapes, axes and the like, which cuts need by the hundred, are recorded in any case


@dataclass(frozen=True)
class Fact:
    type: TypeProto  # concrete
    has_value: bool  # not for weights and inputs, and not for huge values
    invented: bool  # onnxruntime could not compute it


class SavedValue(NamedTuple):
    """Where a recorded value lies on disk."""

    path: Path
    offset: int
    size: int

    def read(self) -> Value:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return pickle.load(file)


def record(
    model: Model,
    orders: Mapping[str, list[int]],
    hints: Mapping[Key, TypeProto],
    path: Path,
    room: int,
    avoid: Collection[str],
    journal: Path | None,
) -> tuple[dict[Key, Fact], dict[Key, SavedValue]]:
    """`room` is in bytes, for the values that could be computed again."""
    facts: dict[Key, Fact] = {}
    places: dict[Key, SavedValue] = {}
    has_random_functions = any(may_be_random(node) for f in model.proto.functions for node in nodes_within(f.node))
    unsteady_calls = set(map(function_key, model.proto.functions)) if has_random_functions else set()

    def visit(scope: Scope, outer: Evaluator | None, bound: Mapping[str, Value], file: BinaryIO) -> None:
        nonlocal room
        assert scope.graph
        local = {name: hints[scope.id, name] for name in scope.defined if (scope.id, name) in hints}
        state = Evaluator(model, local, avoid, journal, outer)
        state.enter(scope.graph, bound)
        by_id = {node_id(node): node for node in scope.body.node}
        nodes = [by_id[number] for number in orders[scope.id]]
        # A body is replayed without the nodes around it.
        captured = {name for node in nodes if subgraphs(node) for name in reads(node)}
        sizes = {name: bytes_in(state.values[name]) for name in (bound if outer else ()) if name in state.values}
        places.update({(scope.id, name): _save(state.values[name], file, path) for name in sizes})
        for node in state.each(nodes):
            is_unsteady = any(may_be_random(n) or call_key(n) in unsteady_calls for n in nodes_within([node]))
            for name in filter(state.values.__contains__, node.output):
                size = sizes[name] = bytes_in(state.values[name])
                if size <= max(room, SMALL_BYTES) or is_unsteady or name in captured:
                    places[scope.id, name], room = _save(state.values[name], file, path), room - size
            for body in scope.bodies(node):
                visit(body, state, state.first_iteration(node, body), file)
        for name in sorted(scope.defined & state.types.keys()):
            has_value = name in sizes and sizes[name] <= weights.IN_MEMORY
            facts[scope.id, name] = Fact(state.types[name], has_value, name in state.invented)

    with path.open("wb") as file:
        visit(Scope(MAIN, model.proto.graph), None, model.samples, file)
    return facts, places


@dataclass(frozen=True)
class Replay:
    scope: str
    order: Sequence[int]  # the nodes to run
    known: Mapping[str, tuple[SavedValue, TypeProto]]  # what they read, apart from weights and the model's inputs
    hints: Mapping[str, TypeProto]
    wanted: str
    kept: Mapping[str, TypeProto]  # that result, and others to keep while there is room, with their recorded types
    room: int


def replay(model: Model, request: Replay, avoid: Collection[str], folder: Path) -> dict[str, SavedValue]:
    """Each value gets a file of its own in `folder`."""
    scope = next(scope for scope in scopes(model.proto) if scope.id == request.scope)
    by_id = {node_id(node): node for node in scope.body.node}
    nodes = [by_id[number] for number in request.order]
    state = _entered(model, scope, request, avoid, {name for node in nodes for name in reads(node)})
    places, room = {}, request.room
    for node in state.each(nodes):
        for name in node.output:
            if name in state.values and state.types[name] == request.kept.get(name):
                size = bytes_in(state.values[name])
                if name == request.wanted or size <= room:
                    with (path := folder / f"trace-{uuid.uuid4().hex}").open("wb") as file:
                        places[name], room = _save(state.values[name], file, path), room - size
    if request.wanted not in places:
        for place in places.values():
            place.path.unlink()
        raise weights.TooCostly("a value was too large to record, and a second run gave another")
    return places


def _entered(model: Model, scope: Scope, request: Replay, avoid: Collection[str], needed: set[str]) -> Evaluator:
    state, around = Evaluator(model, request.hints, avoid), [scope]
    while parent := around[-1].parent:
        around.append(parent)
    for outer in reversed(around):
        assert outer.graph
        state.enter(outer.graph, model.samples if outer.id == MAIN else {}, needed)
    for name, (place, kind) in request.known.items():
        state.set(name, place.read(), kind)
    return state


def _save(value: Value, file: BinaryIO, path: Path) -> SavedValue:
    size, offset = bytes_in(value), file.tell()
    if size > weights.HELD_FROM:
        need_room(path.parent, size)
    pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)  # which does not copy an array first
    return SavedValue(path, offset, size)
