"""Relate a candidate to the model that the user wrote their options for: its names, and its shapes."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from ..errors import BadInput
from ..model.graph.names import tensor_names
from ..model.graph.operators import INDEX_TYPES, structural_names
from ..model.graph.scopes import node_id, reads
from ..model.model import Model
from ..model.running.evaluate import Evaluator
from ..model.samples.made_up import guesses
from ..model.samples.sizes import inferred_shapes
from ..model.tensors.fills import Shape, resized
from ..runners import worker

BOUND = worker.Bound(60.0)


@dataclass(frozen=True)
class Original:
    model: Model
    shaped: Collection[str] = ()  # the inputs that `--input-shape` names
    _inferred: dict[object, dict[str, Shape]] = field(default_factory=dict)
    _runs: dict[object, bool] = field(default_factory=dict)

    @cached_property
    def tensors(self) -> set[str]:
        return set(tensor_names(self.model.proto))

    def shapes_with(self, given: Mapping[str, Shape]) -> dict[str, Shape]:
        """Of each tensor whose shape follows from these of the inputs."""
        if (key := tuple(given.items())) not in self._inferred:
            self._inferred[key] = {}
            with suppress(worker.Died):
                self._inferred[key] = worker.call(BOUND, inferred_shapes, self.model.proto, dict(given))
        return {**self._inferred[key], **given}

    def runs_with(self, given: Mapping[str, Shape]) -> bool:
        if (key := tuple(given.items())) not in self._runs:
            self._runs[key] = _runs_with(self.model, given)
        return self._runs[key]


@dataclass(frozen=True)
class Correspondence:
    """Maps the original's names to a candidate's. Unknown names stay, so a typo fails for the control models too."""

    original: Original
    model: Model

    @property
    def is_original(self) -> bool:
        return self.model.proto is self.original.model.proto

    def origin(self, name: str) -> str:
        """What the original calls this tensor of the candidate."""
        return self.model.origins.get(name, name)

    def tensor(self, name: str) -> str | None:
        """What the candidate calls this tensor of the original. None if it is gone."""
        return self._now_called.get(name) if name in self.original.tensors else name

    def node(self, name: str) -> str | None:
        numbers = {node_id(node) for node in self.original.model.nodes if node.name == name}
        return next((node.name for node in self.model.nodes if node_id(node) in numbers), None) if numbers else name

    @cached_property
    def _now_called(self) -> dict[str, str]:
        return {self.origin(name): name for name in tensor_names(self.model.proto)}

    def shape(self, name: str) -> Shape:
        """The shape of an input of the candidate. A static input may have no sample."""
        sample = self.model.samples.get(name)
        return tuple(size or 0 for size in self.model.declared_shapes[name]) if sample is None else sample.shape

    def shapes_with(self, given: Mapping[str, Sequence[int]]) -> dict[str, Shape] | None:
        """The shapes of the candidate's inputs, where the original's have those `given` and else their samples'.

        None if they can't be told, or if only the original runs with them.
        """
        table = {name: tuple(shape) for name, shape in given.items()}
        known, found = self.original.shapes_with(table), {}
        for name, dims in self.model.declared_shapes.items():
            origin, sizes = self.origin(name), known.get(self.origin(name), ())
            if None not in dims or (origin in self.original.model.declared_shapes and origin not in table):
                found[name] = self.shape(name)
            elif len(sizes) == len(dims):
                found[name] = tuple(size if dim is None else dim for dim, size in zip(dims, sizes, strict=True))
            else:
                return None
        is_new = any(shape != self.shape(name) for name, shape in found.items())
        return None if is_new and not _runs_with(self.model, found) and self.original.runs_with(table) else found

    def needed_inputs(self, starts: Collection[str], ends: Sequence[str]) -> list[str]:
        """Those of `starts`, and then of the candidate's inputs, that it takes to compute `ends`."""
        needed = set(ends)
        for node in reversed(self.model.proto.graph.node):
            if any(name in needed and name not in starts for name in node.output):
                needed.update(reads(node))
        return [name for name in dict.fromkeys([*starts, *(v.name for v in self.model.inputs)]) if name in needed]


def shape_tensors(model: Model) -> set[str]:
    """The inputs whose values are sizes or axes."""
    small = {name for name, dims in model.declared_shapes.items() if len(dims) <= 1 and None not in dims}
    integers = {value.name for value in model.inputs if value.type.tensor_type.elem_type in INDEX_TYPES} & small
    return integers and integers & structural_names(model.proto)


def _runs_with(model: Model, shapes: Mapping[str, Shape]) -> bool:
    try:
        return worker.call(BOUND, _run, model, dict(shapes))
    except worker.Died:
        return False


def _run(model: Model, shapes: Mapping[str, Shape]) -> bool:
    try:
        own = {n: resized(value, shapes[n], model.seed) if n in shapes else value for n, value in model.samples.items()}
        samples = own or next(guesses(model, shapes, {}, "bland"))  # the original has none
    except (BadInput, MemoryError, ValueError):
        return False
    state = Evaluator(model, {}, ())
    state.enter(model.proto.graph, samples)
    return state.attempt(model.proto.graph.node)
