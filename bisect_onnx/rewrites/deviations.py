"""Find the values on which a rewritten place gives other results than before. Runs in the worker process."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from onnx import TypeProto

from ..model.graph.scopes import reads
from ..model.model import Model
from ..model.running.allowance import EPSILON, MARGIN, finite_sizes
from ..model.running.equivalence import agrees
from ..model.running.rounding import DRAWS, SINGLE, shaken
from ..model.running.runtime import open_nodes, run_session
from ..model.samples.edges import ORDINARY, Edge, Kind, Operands, Probes, largest, smallest
from ..model.tensors import weights
from ..model.tensors.fills import Array, is_float
from ..model.tensors.values import tensor_type
from .places import Place

SINGLE_EDGES: tuple[Kind, ...] = ("zero", "tiny", "negative", "infinite", "NaN")
# The first is beyond Exp, and beyond a square in float16. The last leaves room for sums, whose order no runtime keeps.
LARGE = (300.0, 1e4, 1e9, 1e30)
BISECTIONS = 5
SMALL_RESULTS = (Edge("tiny"), Edge("large", 20.0))  # operands that give results near 0
MOST_RELATIVE_ERROR = 0.01
SPARE_BITS = 4  # of a result that is a whole number or a half on purpose, and not for lack of digits


@dataclass(frozen=True)
class Deviation:
    kind: Kind | Literal["small results", "unknown"]
    size: float | None = None  # up to which large values were seen to be fine, if that was measured

    @property
    def is_finite(self) -> bool:
        return self.kind not in ("infinite", "NaN")


def deviations(place: Place, with_edges: bool) -> list[Deviation]:
    """The kinds of values on which the place differs. Edge values are tried only if ordinary ones run and agree."""
    with np.errstate(all="ignore"):
        pair = _Pair(place)
        if not pair.runs():
            return [Deviation("unknown")]
        if not pair.agrees_at(Edge("ordinary")):
            return [Deviation("ordinary")]
        return list(pair.at_edges()) if with_edges and place.after.inputs else []


class _Nodes:
    """Runs each node alone, so that results have their declared type. In a chain, onnxruntime keeps more digits."""

    def __init__(self, model: Model) -> None:
        self._model, self._sessions = model, dict[int, Any]()
        self.constants = {tensor.name: weights.read(tensor) for tensor in model.proto.graph.initializer}

    def run(self, operands: Operands) -> list[Array]:
        values = {**operands, **self.constants}
        for position, node in enumerate(self._model.proto.graph.node):
            feeds = {name: values[name] for name in reads(node)}
            if position not in self._sessions:
                types: dict[str, TypeProto] = {name: tensor_type(value) for name, value in feeds.items()}
                self._sessions[position] = open_nodes(self._model, [node], types)
            values.update(zip(filter(None, node.output), run_session(self._sessions[position], feeds), strict=True))
        return [values[value.name] for value in self._model.proto.graph.output]


class _Pair:
    def __init__(self, place: Place) -> None:
        self._place, self._before, self._after = place, _Nodes(place.before), _Nodes(place.after)
        self._like = place.operands
        constants = [array for array in self._before.constants.values() if is_float(array.dtype)]
        self._probes, self._random = Probes(self._like, constants), np.random.default_rng(0)
        self._is_half = any(a.itemsize < 4 for a in (*self._like.values(), *constants) if is_float(a.dtype))
        self._floors: list[float] = []

    def runs(self) -> bool:
        """Whether the original nodes run. Also learns which results count as 0, and which operands are sizes."""
        for operands, results in self._expected(Edge("ordinary")):
            if all(isinstance(result, np.ndarray) for result in results):
                self._floors = [MARGIN * _epsilon(r) * min(1.0, _top(r)) if _epsilon(r) else 0.0 for r in results]
                self._probes.fixed = {name for name in operands if self._is_size(name, operands, results)}
                return True
        return False

    def _is_size(self, name: str, operands: Operands, results: Sequence[Array]) -> bool:
        """Whether the operand sets a result's shape, so that a large value would only fill the memory."""
        with suppress(Exception):
            if operands[name].dtype.kind in "iu":
                others = self._before.run({**operands, name: np.asarray(operands[name] + 1)})
                return [other.shape for other in others] != [result.shape for result in results]
        return False

    def at_edges(self) -> Iterator[Deviation]:
        if self._place.step and not self._keeps_round_results():
            yield Deviation("whole")
        if self._place.magnifier and not all(map(self._keeps_small_results, SMALL_RESULTS)):
            yield Deviation("small results")
        if (limit := self._largest_that_agrees()) is not None:
            yield Deviation("large", limit)
        yield from (Deviation(kind) for kind in SINGLE_EDGES if not self.agrees_at(Edge(kind)))

    def agrees_at(self, edge: Edge) -> bool:
        for operands, expected in self._expected(edge):
            if (actual := self._actual(operands, expected)) is None:
                return False
            for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
                if edge.kind == "large" and _epsilon(want):  # what overflows in the user's own nodes is not to be kept
                    got = np.where(np.isfinite(want), got, want)
                others = self._rounded(operands, index)
                if not (np.array_equal(want, got) or agrees(want, got, self._is_half, self._floors[index], others)):
                    return False
        return True

    def _largest_that_agrees(self) -> float | None:
        """The largest operand size at which both versions agree. None if they agree at every size."""
        top = max((largest(a.dtype) for a in self._like.values() if Edge("large").fits(a.dtype)), default=0.0)
        low = ORDINARY
        for high in sorted({min(size, top) for size in LARGE if top > ORDINARY}):
            if not self.agrees_at(Edge("large", high)):
                for _ in range(BISECTIONS):
                    middle = math.sqrt(low) * math.sqrt(high)
                    low, high = (middle, high) if self.agrees_at(Edge("large", middle)) else (low, middle)
                return low
            low = high
        return None

    def _keeps_round_results(self) -> bool:
        for want, got, _ in self._float_results(Edge("whole")):
            doubled = 2 * want.astype(np.float64)
            is_round = (doubled == np.rint(doubled)) & (np.abs(doubled) < 2.0**-SPARE_BITS / _epsilon(want))
            if (want != got)[is_round].any():
                return False
        return True

    def _keeps_small_results(self, edge: Edge) -> bool:
        for want, got, others in self._float_results(edge):
            sizes, errors = finite_sizes(want), finite_sizes(want.astype(np.float64) - got)
            is_off = (errors > MOST_RELATIVE_ERROR * sizes) & (sizes >= smallest(want.dtype))
            if is_off.any():
                moved = np.max([finite_sizes(want.astype(np.float64) - other) for other in others], 0)
                if (is_off & (errors > MARGIN * moved)).any():
                    return False
        return True

    def _float_results(self, edge: Edge) -> Iterator[tuple[Array, Array, Iterator[Array]]]:
        """Each float result before the rewrite, after the rewrite, and before it with other rounding."""
        for operands, expected in self._expected(edge):
            for index, (want, got) in enumerate(zip(expected, self._actual(operands, expected) or (), strict=False)):
                if _epsilon(want):
                    yield want, got, self._rounded(operands, index)

    def _expected(self, edge: Edge) -> Iterator[tuple[Operands, list[Array]]]:
        """Operands at this edge, with the original nodes' results. Operands that the nodes refuse are skipped."""
        for operands in self._probes.at(edge):
            try:
                results = self._before.run(operands)
            except Exception:
                continue
            yield operands, results

    def _actual(self, operands: Operands, expected: Sequence[Array]) -> list[Array] | None:
        """The rewritten nodes' results. None unless they have the `expected` types and shapes."""
        with suppress(Exception):
            results = self._after.run(operands)
            if [(r.dtype, r.shape) for r in results] == [(r.dtype, r.shape) for r in expected]:
                return results
        return None

    def _rounded(self, operands: Operands, index: int) -> Iterator[Array]:
        """One result of the nodes as they were, for operands with other last bits."""
        for _ in range(DRAWS):
            yield self._before.run({name: shaken(x, SINGLE, self._random) for name, x in operands.items()})[index]


def _epsilon(array: Array) -> float:
    return EPSILON.get(array.dtype.name, 0.0)


def _top(array: Array) -> float:
    return float(finite_sizes(array).max(initial=0))
