"""Whether two models give the same results under unoptimized onnxruntime. Runs in the worker process."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from ..model import Model
from ..samples import made_up
from ..samples.fills import Array, Shape, is_float
from ..samples.values import Value, arrays_in
from .reference import NoReference
from .runtime import open_session, run_session

STYLES = ("varied", "positive", "wide", "bland")
# A value may be off by this share of its own size plus the tensor's mean size.
TOLERANCE, HALF_TOLERANCE = 1e-4, 1e-2
FLOOR = 1e-6  # for outputs alone: a saturated Sigmoid is right only to about this
FLAT = 1e-3
MASKS_FROM = 1e4  # larger values stand for infinity, and say nothing about the size of the others


@dataclass(frozen=True)
class Sample:
    label: str
    values: Mapping[str, Value]
    is_resized: bool = False  # its dynamic dimensions differ from the first sample's
    is_flat: bool = False  # the outputs are about the same everywhere, so a wrong model may give them too

    def values_for(self, model: Model) -> dict[str, Value]:
        """It may take float32 where the original takes half precision."""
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


def find_samples(model: Model, path: Path, shapes: Mapping[str, Shape], given: Mapping[str, Value]) -> list[Sample]:
    """Several that the model runs on, the user's first. Raises `NoReference` if none can tell models apart."""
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

    found = first_usable("--inputs", made_up.guesses(model, shapes, given, STYLES[0])) if given else []
    for style in STYLES if found or not given else ():
        sizes = _shapes_of(found[0], model) if found else shapes
        found += first_usable(f"{style} values", made_up.guesses(model, sizes, {}, style))
    if not found:
        raise NoReference(problem)
    first, again = (list(arrays_in(run_session(session, found[0].values))) for _ in range(2))
    if any(_difference(a, b, 0.0, 0.0)[1] for a, b in zip(first, again, strict=True)):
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
    """Of the same shapes, with other seeds. Fewer, if the model does not run on some."""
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


def compare(original: Path, other: Path, inner: Sequence[str], samples: Sequence[Sample], is_half: bool) -> Comparison:
    """`inner` are tensors that both have. A change there counts, even if the outputs hide it on these samples."""
    first = _session(original, inner)
    try:
        second = _session(other, inner)
    except Exception as error:
        return Comparison(np.inf, f"onnxruntime does not load it: {error}")
    worst, objection = 0.0, None
    for sample in samples:
        expected = _results(first, sample)
        try:
            actual = _results(second, sample)
        except Exception as error:
            return Comparison(np.inf, f"onnxruntime does not run it on {sample.label}: {error}")
        for name, arrays in expected.items():
            if [a.shape for a in arrays] != [a.shape for a in actual[name]]:
                return Comparison(np.inf, f"{name} has another shape on {sample.label}")
            for want, got in zip(arrays, actual[name], strict=True):
                tolerance = HALF_TOLERANCE if is_half else TOLERANCE
                size, is_wrong = _difference(want, got, tolerance, 0.0 if name in inner else FLOOR)
                worst = worst if name in inner else max(worst, size)
                if is_wrong:
                    objection = objection or f"{name} differs by {size:.3g} on {sample.label}"
    return Comparison(worst, objection)


def _session(path: Path, inner: Sequence[str]) -> Any:
    if not inner:
        return open_session(str(path))
    proto, watched = ModelProto.FromString(path.read_bytes()), path.with_name(f"{path.name}.part")
    for name in (name for name in inner if all(value.name != name for value in proto.graph.output)):
        proto.graph.output.add(name=name)
    watched.write_bytes(proto.SerializeToString())
    return open_session(str(watched))


def _results(session: Any, sample: Sample) -> dict[str, list[Array]]:
    wide = [value.name for value in session.get_inputs() if value.type == "tensor(float)"]
    feeds = {**sample.values, **{name: sample.values[name].astype(np.float32, copy=False) for name in wide}}
    pairs = zip(session.get_outputs(), run_session(session, feeds), strict=True)
    return {output.name: list(arrays_in(value)) for output, value in pairs}


def _difference(want: Array, got: Array, tolerance: float, floor: float) -> tuple[float, bool]:
    """Its size, and whether it is too much. Only floats may differ at all, and NaN and infinity must match."""
    if want.shape != got.shape or want.dtype.kind in "Oc":
        return (0.0, False) if np.array_equal(want, got) else (np.inf, True)
    first, second = want.astype(np.float64), got.astype(np.float64)
    finite = np.isfinite(first) & np.isfinite(second)
    if not np.array_equal(first[~finite], second[~finite], equal_nan=True):
        return np.inf, True
    sizes, errors = np.abs(first[finite]), np.abs(first[finite] - second[finite])
    if not is_float(want.dtype):
        return float(errors.max(initial=0)), not np.array_equal(want, got)
    ordinary = sizes[sizes < max(MASKS_FROM, sizes.min(initial=np.inf) * MASKS_FROM)]
    allowed = floor + tolerance * (sizes + (ordinary.mean() if ordinary.size else 0))
    return float(errors.max(initial=0)), bool((errors > allowed).any())
