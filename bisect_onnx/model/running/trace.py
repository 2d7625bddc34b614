"""The type, shape and value of every tensor, from one run. The values stay on disk."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx
from onnx import TypeProto

from ...runners import worker
from ...runners.scratch import need_room
from ..files import weights
from ..graph.scopes import MAIN, Key, Scope, node_id, scopes
from ..graph.topology import Topology
from ..model import Model, copy_of
from ..samples.fills import Shape
from ..samples.values import Value, arrays_in, is_dynamic, is_tensor, shape_of, symbol
from .evaluate import EVERY_OPERATOR, Evaluator

MOST_CRASHES, MOST_TIMEOUTS = 6, 3


@dataclass(frozen=True)
class Fact:
    type: TypeProto  # concrete
    offset: int | None  # of the value in the trace's file. None for weights and inputs, and for huge values
    invented: bool  # onnxruntime could not compute it


class Trace:
    def __init__(self, model: Model, topology: Topology, avoid: set[str], bound: worker.Bound) -> None:
        """`avoid` has the operators that are known to crash onnxruntime, and gets those that turn out to."""
        descriptor, name = tempfile.mkstemp(prefix="trace-", dir=model.store)
        os.close(descriptor)
        self._path = Path(name)
        weakref.finalize(self, self._path.unlink, missing_ok=True)
        self.hints = _static_types(model, bound)
        self.avoid, self._bound = avoid, bound
        self.facts = self._take(model, {name: topology.order(scope) for name, scope in topology.scopes.items()})

    def _take(self, model: Model, orders: dict[str, list[int]]) -> dict[Key, Fact]:
        """After a crash, go node by node with a journal, and leave out each operator that crashes or hangs."""
        journal, timeouts = self._path.with_suffix(".journal"), 0
        for crashes in range(MOST_CRASHES):
            try:
                arguments = (model, orders, self.hints, self.avoid, self._path, journal if crashes else None)
                return worker.call(self._bound, _record, *arguments)
            except worker.Died as death:
                if journal.exists():
                    self.avoid.add(journal.read_text())
                if (timeouts := timeouts + isinstance(death, worker.Exhausted)) == MOST_TIMEOUTS:
                    break
        self.avoid = self.avoid | {EVERY_OPERATOR}
        with suppress(worker.Died):
            return worker.call(self._bound, _record, model, orders, self.hints, self.avoid, self._path, None)
        raise weights.TooCostly("the model's values could not be recorded")

    def fact(self, key: Key) -> Fact:
        if key not in self.facts:
            raise weights.Inapplicable
        return self.facts[key]

    def shape(self, key: Key) -> Shape | None:
        fact = self.facts.get(key)
        return shape_of(fact.type) if fact and is_tensor(fact.type) else None

    def value(self, key: Key) -> Value:
        if (offset := self.fact(key).offset) is None:
            raise weights.TooCostly("a value was too large to record")
        with self._path.open("rb") as file:
            file.seek(offset)
            return pickle.load(file)

    def declared(self, key: Key, loose: bool) -> TypeProto:
        """A type to declare. If `loose`, the dimensions that static inference cannot fix are dynamic."""
        result = TypeProto()
        result.CopyFrom(self.fact(key).type)
        dims = result.tensor_type.shape.dim
        hinted = self.hints.get(key, TypeProto()).tensor_type.shape.dim
        for axis, dim in enumerate(dims if loose else ()):
            if len(hinted) != len(dims) or is_dynamic(hinted[axis]):
                dim.Clear()
                name = symbol(hinted[axis]) if len(hinted) == len(dims) else None
                if name and not name.startswith("unk__"):
                    dim.dim_param = name
        return result


def _static_types(model: Model, bound: worker.Bound) -> dict[Key, TypeProto]:
    """What inference finds without the declared shapes, which may be stale; and else what is declared."""
    declared = _declared_types(model.proto)
    bare = copy_of(model.proto)
    for scope in scopes(bare):
        scope.body.ClearField("value_info")
        for value in scope.graph.output if scope.graph else ():
            if is_tensor(value.type):
                value.type.tensor_type.ClearField("shape")
    for dim in (dim for value in bare.graph.input for dim in value.type.tensor_type.shape.dim):
        if is_dynamic(dim) and not symbol(dim):
            dim.Clear()
    with suppress(worker.Died):
        for key, kind in worker.call(bound, _infer, bare).items():
            if kind.tensor_type.HasField("shape") or key not in declared:
                declared[key] = kind
    return declared


def _infer(proto: onnx.ModelProto) -> dict[Key, TypeProto]:
    try:
        return _declared_types(onnx.shape_inference.infer_shapes(proto, data_prop=True))
    except Exception:
        return {}


def _declared_types(proto: onnx.ModelProto) -> dict[Key, TypeProto]:
    graphs = [(scope.id, scope.graph) for scope in scopes(proto) if scope.graph]
    return {(name, v.name): v.type for name, graph in graphs for v in (*graph.value_info, *graph.output, *graph.input)}


def _record(
    model: Model,
    orders: Mapping[str, list[int]],
    hints: Mapping[Key, TypeProto],
    avoid: set[str],
    path: Path,
    journal: Path | None,
) -> dict[Key, Fact]:
    facts: dict[Key, Fact] = {}

    def visit(scope: Scope, outer: Evaluator | None, bound: Mapping[str, Value], file: BinaryIO) -> None:
        assert scope.graph
        local = {name: hints[scope.id, name] for name in scope.defined if (scope.id, name) in hints}
        state = Evaluator(model, local, avoid, journal, outer)
        state.enter(scope.graph, bound)
        by_id = {node_id(node): node for node in scope.body.node}
        nodes = [by_id[number] for number in orders[scope.id]]
        state.run(nodes)
        results = {name for node in nodes for name in node.output}.union(bound if outer else ())
        for name in sorted(scope.defined & state.types.keys()):
            offset = _save(state.values[name], file, path) if name in results else None
            facts[scope.id, name] = Fact(state.types[name], offset, name in state.invented)
        for node in nodes:
            for body in scope.bodies(node):
                visit(body, state, state.first_iteration(node, body), file)

    with path.open("wb") as file:
        visit(Scope(MAIN, model.proto.graph), None, model.samples, file)
    return facts


def _save(value: Value, file: BinaryIO, path: Path) -> int | None:
    size = sum(array.nbytes for array in arrays_in(value))
    if size > weights.IN_MEMORY:
        return None
    if size > weights.HELD_FROM:
        need_room(path.parent, size)
    offset = file.tell()
    pickle.dump(value, file)
    return offset
