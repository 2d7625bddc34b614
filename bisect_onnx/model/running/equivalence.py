"""Whether two models give the same results under unoptimized onnxruntime. Runs in the worker process."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from ..model import Model
from ..samples import made_up
from ..tensors.fills import Array, Shape, is_float
from ..tensors.values import Value, arrays_in
from .allowance import allowance, finite_sizes
from .compare_outputs import difference
from .reference import NoReference
from .rounding import HALF, SINGLE, Rounding, rounded_results
from .runtime import open_session, run_session

STYLES = ("varied", "positive", "wide", "bland")
TOLERANCE, HALF_TOLERANCE = 1e-4, 1e-2  # as a share of the value's own size, beside what rounding does
FLOOR = 1e-6  # for outputs alone: a saturated Sigmoid is right only to about this
FLAT = 1e-3
FLOAT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


@dataclass(frozen=True)
class Sample:
    label: str
    values: Mapping[str, Value]
    is_resized: bool = False  # its dynamic dimensions differ from the first sample's
    is_flat: bool = False  # the outputs are about the same everywhere, so a wrong model may give them too

    def values_for(self, model: Model) -> dict[str, Value]:
        """The sample's values for `model`, which may take float32 where the original takes half precision."""
        wide = [value.name for value in model.inputs if value.type.tensor_type.elem_type == TensorProto.FLOAT]
        return {**self.values, **{name: self.values[name].astype(np.float32, copy=False) for name in wide}}

    def fits(self, model: Model) -> bool:
        return all(
            size in (None, actual)
            for name, dims in model.declared_shapes.items()
            for size, actual in zip(dims, self.values[name].shape, strict=False)
        )


@dataclass(frozen=True)
class Comparison:
    max_error: float  # the largest absolute difference in an output
    objection: str | None


def find_samples(
    model: Model, path: Path, shapes: Mapping[str, Shape], given: Sequence[Mapping[str, Value]]
) -> list[Sample]:
    """Several samples that the model runs on, the user's first. Raises `NoReference` if none can tell models apart."""
    problem = "every sample gives only NaN or infinity"
    try:
        session = open_session(str(path))
    except Exception as error:
        raise NoReference(str(error)) from None

    def first_usable(label: str, choices: Iterable[dict[str, Value]], is_resized: bool = False) -> list[Sample]:
        nonlocal problem
        for values in choices:
            try:
                arrays = list(arrays_in(run_session(session, values)))
            except Exception as error:
                problem = str(error)
                continue
            if any(not is_float(a.dtype) or np.isfinite(a.astype(np.float64)).any() for a in arrays):
                return [Sample(label, values, is_resized, all(map(_is_flat, arrays)))]
        return []

    found: list[Sample] = []
    for number, values in enumerate(given, 1):
        label = "--inputs" if len(given) == 1 else f"sample {number} of --inputs"
        if not (usable := first_usable(label, made_up.guesses(model, {} if found else shapes, values, STYLES[0]))):
            raise NoReference(f"on {label}, {problem}")
        is_resized = bool(found) and _shapes_of(usable[0], model) != _shapes_of(found[0], model)
        found.append(replace(usable[0], is_resized=is_resized))
    for style in STYLES:
        sizes = _shapes_of(found[0], model) if found else shapes
        found += first_usable(f"{style} values", made_up.guesses(model, sizes, {}, style))
    if not found:
        raise NoReference(problem)
    first, again = (list(arrays_in(run_session(session, found[0].values))) for _ in range(2))
    if any(difference(a, b, 0.0, 0.0)[1] > 1 for a, b in zip(first, again, strict=True)):
        raise NoReference("two runs on the same inputs differ, so it has random operators")
    if model.dynamic_dims:
        declared, sizes = model.declared_shapes, _shapes_of(found[0], model)
        for axes in (slice(None), slice(1, None), slice(1)):  # a model may have a batch size built in
            larger = {name: _doubled(shape, declared[name], axes) for name, shape in sizes.items()}
            with suppress(Exception):  # too large
                choices = made_up.guesses(model, larger, {}, STYLES[0])
                if larger != sizes and (more := first_usable("other shapes", choices, is_resized=True)):
                    return found + more
    return found


def further_samples(model: Model, path: Path, like: Sample, count: int) -> list[Sample]:
    """Up to `count` samples with the shapes of `like` and other seeds. The model runs on each."""
    session, found = open_session(str(path)), []
    for number in range(1, count + 1):
        seeded = replace(model, seed=model.seed + number)
        for values in made_up.guesses(seeded, _shapes_of(like, model), {}, STYLES[0]):
            with suppress(Exception):
                run_session(session, values)
                found.append(Sample(f"further values {number}", values))
                break
    return found


def _is_flat(array: Array) -> bool:
    if array.dtype.kind in "Oc" or array.size < 2:
        return False
    with np.errstate(invalid="ignore"):
        return bool(np.ptp(array.astype(np.float64)) < FLAT)


def _shapes_of(sample: Sample, model: Model) -> dict[str, Shape]:
    return {name: sample.values[name].shape for name in model.declared_shapes}


def _doubled(shape: Shape, declared: Sequence[int | None], axes: slice) -> Shape:
    dynamic = [axis for axis in range(len(declared))[axes] if declared[axis] is None]
    return tuple(size * 2 if axis in dynamic else size for axis, size in enumerate(shape))


def carried(path: Path, names: Sequence[str], samples: Sequence[Sample]) -> list[Sample]:
    """Each sample with the values that it gives these tensors of the model, in place of its own."""
    session = open_session(str(_returning(path, [name for name in names if name not in samples[0].values])))
    outputs, found = [output.name for output in session.get_outputs()], list[Sample]()
    for sample in samples:
        known = {**dict(zip(outputs, run_session(session, sample.values), strict=True)), **sample.values}
        is_flat = all(map(_is_flat, arrays_in([known[name] for name in names])))
        found.append(replace(sample, values={name: known[name] for name in names}, is_flat=is_flat))
    shapes = [[array.shape for array in arrays_in(list(sample.values.values()))] for sample in found]
    return [replace(sample, is_resized=own != shapes[0]) for sample, own in zip(found, shapes, strict=True)]


def compare(
    original: Path, chain: Sequence[Path], inner: Sequence[str], samples: Sequence[Sample], is_half: bool
) -> Comparison:
    """The models of the `chain` run in order, and pass tensors by name.

    `inner` are tensors that both sides have. A change there counts, even if the outputs hide it on these samples.
    """
    first = open_session(str(original := _returning(original, inner)))
    try:
        sessions = [open_session(str(_returning(path, inner))) for path in chain]
    except Exception as error:
        return Comparison(np.inf, f"onnxruntime does not load it: {error}")
    worst, objection = 0.0, None
    for sample in samples:
        expected, known = _arrays(first, run_session(first, sample.values)), dict(sample.values)
        try:
            for session in sessions:
                results = run_session(session, _feeds(session, known))
                known |= dict(zip((output.name for output in session.get_outputs()), results, strict=True))
        except Exception as error:
            return Comparison(np.inf, f"onnxruntime does not run it on {sample.label}: {error}")
        actual = {name: list(arrays_in(known[name])) for name in expected}
        rounded = cache(partial(_rounded, original, first, sample, is_half))
        for name, arrays in expected.items():
            if [a.shape for a in arrays] != [a.shape for a in actual[name]]:
                return Comparison(np.inf, f"{name} has another shape on {sample.label}")
            for index, (want, got) in enumerate(zip(arrays, actual[name], strict=True)):
                size, floor = _largest_difference(want, got), 0.0 if name in inner else FLOOR
                worst = worst if name in inner else max(worst, size)
                if not (objection or agrees(want, got, is_half, floor, _others(rounded, name, index))):
                    objection = f"{name} differs by {size:.3g} on {sample.label}"
    return Comparison(worst, objection)


def agrees(want: Array, got: Array, is_half: bool, floor: float, others: Iterable[Array]) -> bool:
    """Only floats may differ at all. `others` are `want` with other rounding, and are read only if need be."""
    if want.dtype.kind == "c" or not is_float(want.dtype):
        return bool(np.array_equal(want, got))
    rtol = HALF_TOLERANCE if is_half else TOLERANCE
    excess = difference(want, got, rtol, floor)[1]
    return excess <= 1 or difference(want, got, rtol, floor + allowance(want, list(others)))[1] <= 1


def _rounded(path: Path, session: Any, sample: Sample, is_half: bool) -> list[dict[str, list[Array]]]:
    rounding = Rounding(HALF if is_half else SINGLE)
    return [_arrays(session, results) for results in rounded_results(path, sample.values, rounding, 0)]


def _others(rounded: Callable[[], list[dict[str, list[Array]]]], name: str, index: int) -> Iterator[Array]:
    for results in rounded():
        yield from results[name][index : index + 1]


def _returning(path: Path, inner: Sequence[str]) -> Path:
    """The model with these further outputs, beside it and its external data."""
    if not inner:
        return path
    proto, watched = ModelProto.FromString(path.read_bytes()), path.with_name(f"{path.name}.part")
    for name in (name for name in inner if all(value.name != name for value in proto.graph.output)):
        proto.graph.output.add(name=name)
    watched.write_bytes(proto.SerializeToString())
    return watched


def _feeds(session: Any, known: Mapping[str, Value]) -> dict[str, Value]:
    """A changed model may take and give float32 where the original has half precision."""
    types = {value.name: FLOAT_TYPES.get(value.type) for value in session.get_inputs() if value.name in known}
    return {name: known[name].astype(kind, copy=False) if kind else known[name] for name, kind in types.items()}


def _arrays(session: Any, results: Sequence[Value]) -> dict[str, list[Array]]:
    return {output.name: list(arrays_in(value)) for output, value in zip(session.get_outputs(), results, strict=True)}


def _largest_difference(want: Array, got: Array) -> float:
    if want.dtype.kind in "Oc":
        return 0.0 if np.array_equal(want, got) else np.inf
    if difference(want, got, 0.0, np.inf)[1] > 1:  # NaN or infinity on one side
        return np.inf
    with np.errstate(invalid="ignore"):
        return float(finite_sizes(want.astype(np.float64) - got.astype(np.float64)).max(initial=0))
