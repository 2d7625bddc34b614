"""The type and shape of every tensor, from one run, and the values of that run for whoever asks."""

import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import onnx
from onnx import TypeProto

from ...runners import worker
from ..graph.constants import constants
from ..graph.scopes import MAIN, Key, reads, scopes
from ..graph.topology import Topology
from ..model import Model, copy_of
from ..tensors import weights
from ..tensors.fills import Shape
from ..tensors.values import Value, is_dynamic, is_tensor, shape_of, symbol
from .evaluate import EVERY_OPERATOR
from .recording import Fact, Replay, SavedValue, record, replay

MOST_CRASHES, MOST_TIMEOUTS = 6, 3
RECORDED_BYTES = 128 << 20  # of values that the run keeps at once. Most models have no more, and never run again
REPLAYED_BYTES = 64 << 20  # of the values that were last computed again


class Trace:
    def __init__(self, model: Model, topology: Topology, avoid: set[str], bound: worker.Bound) -> None:
        """`avoid` has the operators that are known to crash onnxruntime, and gets those that turn out to."""
        self._folder = Path(tempfile.mkdtemp(prefix="trace-", dir=model.store))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self.hints = _static_types(model, bound)
        self.avoid, self._bound, self._model, self._topology = avoid, bound, model, topology
        self.facts, self._recorded = self._take({name: topology.order(s) for name, s in topology.scopes.items()})
        self._replayed: dict[Key, SavedValue] = {}  # the latest comes last

    def _take(self, orders: dict[str, list[int]]) -> tuple[dict[Key, Fact], dict[Key, SavedValue]]:
        """After a crash, go node by node with a journal, and leave out each operator that crashes or hangs."""
        journal, timeouts = self._folder / "journal", 0
        arguments = self._model, orders, self.hints, self._folder / "trace-recorded", RECORDED_BYTES
        for crashes in range(MOST_CRASHES):
            try:
                return worker.call(self._bound, record, *arguments, self.avoid, journal if crashes else None)
            except worker.Died as death:
                if journal.exists():
                    self.avoid.add(journal.read_text())
                if (timeouts := timeouts + isinstance(death, worker.Exhausted)) == MOST_TIMEOUTS:
                    break
        self.avoid = self.avoid | {EVERY_OPERATOR}
        with suppress(worker.Died):
            return worker.call(self._bound, record, *arguments, self.avoid, None)
        raise weights.TooCostly("the model's values could not be recorded")

    def fact(self, key: Key) -> Fact:
        if key not in self.facts:
            raise weights.Inapplicable
        return self.facts[key]

    def shape(self, key: Key) -> Shape | None:
        fact = self.facts.get(key)
        return shape_of(fact.type) if fact and is_tensor(fact.type) else None

    def value(self, key: Key) -> Value:
        if not self.fact(key).has_value:
            raise weights.TooCostly("a value was too large to record")
        if key not in self._recorded:
            if key not in self._replayed:
                self._replay(key)
            self._replayed[key] = self._replayed.pop(key)
            self._make_room()
        return (self._recorded.get(key) or self._replayed[key]).read()

    def any_value(self, key: Key) -> Value:
        """As `value`, and for weights and inputs too."""
        if key[0] == MAIN and key[1] in self._model.samples:
            return self._model.samples[key[1]]
        stored = next((tensor for found, tensor in constants(self._model.proto) if found == key), None)
        return self.value(key) if stored is None else weights.read(stored)

    def _replay(self, key: Key) -> None:
        """Compute a value again, from the nearest that are on disk."""
        topology, scope = self._topology, self._topology.scopes[key[0]]
        places, numbers, known, pending = self._recorded | self._replayed, set[int](), {}, [key]
        while pending:
            if (wanted := pending.pop()) in places:
                known[wanted[1]] = places[wanted], self.facts[wanted].type
            elif (number := topology.producer(wanted)) is not None and number not in numbers:
                numbers.add(number)
                pending += map(scope.key, reads(topology.nodes[number]))
        order = [number for number in topology.order(scope) if number in numbers]
        results = [(scope.id, name) for number in order for name in topology.nodes[number].output]
        # A cut seldom has one edge. Its others start from what the rest of the model reads of these nodes.
        read_outside = [k for k in results if k not in places and not numbers.issuperset(topology.readers(k))]
        hints = {name: self.hints[scope.id, name] for _, name in results if (scope.id, name) in self.hints}
        kept = {
            name: self.facts[scope.id, name].type for _, name in (*read_outside, key) if (scope.id, name) in self.facts
        }
        request = Replay(scope.id, order, known, hints, key[1], kept, REPLAYED_BYTES)
        try:
            found = worker.call(self._bound, replay, self._model, request, self.avoid, self._folder)
        except worker.Died as death:
            raise weights.TooCostly(f"onnxruntime did not compute a value again: {death}") from None
        self._replayed |= {(scope.id, name): place for name, place in found.items()}

    def _make_room(self) -> None:
        total = sum(place.size for place in self._replayed.values())
        for key in list(self._replayed)[:-1]:
            if total > REPLAYED_BYTES:
                total -= (place := self._replayed.pop(key)).size
                place.path.unlink()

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
