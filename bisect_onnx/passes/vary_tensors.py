"""Variations of a model's inputs and constants: their sizes, ranks, element types and values."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import methodcaller

import numpy as np

from ..model.analysis import Analysis
from ..model.differences import Place, node_label, shape_text
from ..model.editing.edits import CandidateEditor
from ..model.editor import Editor
from ..model.graph.scopes import MAIN, Key, node_id
from ..model.running.flaws import POSITIVE_OPERANDS, operands_in
from ..model.tensors.fills import NOISE, Array, Fill, Shape, is_float, unused_streams
from ..model.tensors.weights import Inapplicable, check_size
from .dimensions import resize_sources
from .fold import constant_to_input
from .values import held_arrays
from .variations import FITTED, Family, Scale, Trait, Variation

MOST_NAMED, MOST_CONSTANTS = 3, 4
USUAL_RANKS, IMAGE_RANK = (2, 3, 4), 4
ANY_RANK = {"Resize", "Upsample", "Pad", "BatchNormalization", "InstanceNormalization", "GroupNormalization"}
SPATIAL = {
    *("Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "AveragePool", "LpPool", "MaxPool"),
    *("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", *ANY_RANK),
}
LARGE_FROM = 16  # a value that is worth a search for the least that fails
NOISE_STYLES = ("varied", "positive", "negative", "large", "large negative")
OTHER_TYPES = {
    **dict.fromkeys(["float16", "bfloat16", "float64"], "float32"),
    "int64": "int32",
    "int32": "int64",
    "uint8": "int8",
    "int8": "uint8",
}


def _shapes(analysis: Analysis) -> dict[Key, Shape]:
    return {key: shape for key, shape in analysis.data_sources.items() if key[0] == MAIN}


def _leading_shapes(analysis: Analysis) -> dict[Key, Shape]:
    """The inputs, which weights follow. Without inputs, the constants."""
    shapes = _shapes(analysis)
    return {key: shape for key, shape in shapes.items() if key[1] in analysis.model.samples} or shapes


def _arrays(analysis: Analysis) -> dict[Key, Array]:
    editor, found = Editor(analysis.model), {}
    for key in _shapes(analysis):
        with suppress(Inapplicable):
            found[key] = editor.read(key)
    return found


def _listed(keys: Mapping[Key, object], noun: str) -> str:
    return ", ".join(key[1] for key in keys) if len(keys) <= MOST_NAMED else f"{len(keys)} {noun}"


def _promised(shapes: Mapping[Key, Shape]) -> dict[Place, str]:
    return {("shape", key): shape_text(key[1], shape) for key, shape in shapes.items()}


def _resized(trait: Trait, change: str, shapes: Mapping[Key, Shape], level: int | None = None) -> Variation:
    return Variation(trait, change, partial(resize_sources, shapes=shapes), _promised(shapes), level=level)


def empty_tensors(analysis: Analysis) -> Iterator[Variation]:
    if empty := {key: shape for key, shape in _shapes(analysis).items() if 0 in shape}:
        trait = Trait("form", f"a dimension of 0 in {_listed(empty, 'tensors')}", "an empty tensor", "a dimension of 0")
        yield _resized(trait, "a dimension of 1", {key: tuple(n or 1 for n in shape) for key, shape in empty.items()})
    for node in (node for node in analysis.model.proto.graph.node if node.op_type == "Slice"):
        if 0 in (analysis.trace.shape((MAIN, node.output[0])) or ()):
            trait = Trait("form", f"an empty result of {node_label(node)}", "an empty tensor", "a dimension of 0")
            apply = methodcaller("refit", node_id(node))
            yield Variation(
                trait, "bounds that take the whole axis", apply, covers=_bounds(node_id(node), node.input[1:])
            )


def _bounds(number: int, operands: list[str]) -> list[Place]:
    places: list[Place] = [("attribute", (number, name)) for name in ("starts", "ends")]
    return places + [("values", (MAIN, name)) for name in operands]


def size_scales(analysis: Analysis) -> list[Scale]:
    """One for each axis, the longest first."""

    def scale(key: Key, shape: Shape, axis: int) -> Scale:
        own, place = shape[axis], f"axis {axis} of {key[1]}"
        trait = Trait("size", f"size {own:,} on {place}", f"the size of {place}", level=own)

        def at(size: int) -> Variation:
            return _resized(trait, f"size {size:,}", {key: (*shape[:axis], size, *shape[axis + 1 :])}, size)

        return Scale(own, [size for size in (own * 3 // 4, own // 2, 1) if 0 < size < own], at)

    shapes = _leading_shapes(analysis) | _shapes(analysis)
    scales = [scale(key, shape, axis) for key, shape in shapes.items() for axis, size in enumerate(shape) if size]
    return sorted(scales, key=lambda found: -found.own)


def doubled_sizes(analysis: Analysis) -> Iterator[Variation]:
    if shapes := {key: shape for key, shape in _leading_shapes(analysis).items() if any(shape)}:
        names = _listed(shapes, "tensors")
        trait = Trait("tensor", f"the sizes of {names}", f"the sizes of {names}")
        yield _resized(trait, "every dimension doubled", {k: tuple(2 * n for n in s) for k, s in shapes.items()})


def ranks(analysis: Analysis) -> Iterator[Variation]:
    for key in (key for key, shape in _shapes(analysis).items() if not shape):
        trait = Trait("tensor", f"{key[1]} as a scalar", f"the rank of {key[1]}", "a scalar operand")
        yield _reshaped(trait, "shape [1]", {key: (1,)})
    shapes = _leading_shapes(analysis)
    rank = max(map(len, shapes.values()), default=0)
    if rank and not analysis.model.dynamic_dims:
        shapes = {key: shape for key, shape in shapes.items() if len(shape) == rank}
        names = _listed(shapes, "tensors")
        cause = "" if rank in USUAL_RANKS else f"a tensor of rank {rank}"
        trait = Trait("tensor", f"rank {rank} in {names}", f"the rank of {names}", cause)
        if rank > 1 and all(shape[0] == 1 for shape in shapes.values()):
            yield _reshaped(trait, f"rank {rank - 1}, without the first axis", {k: s[1:] for k, s in shapes.items()})
        yield _reshaped(trait, f"rank {rank + 1}, with a first axis of 1", {k: (1, *s) for k, s in shapes.items()})


def spatial_ranks(analysis: Analysis) -> Iterator[Variation]:
    """Converters are made for images. So give two spatial axes to an operator that has one, or over two."""
    for scope, node in analysis.topology.in_order():
        rank = len(analysis.trace.shape(scope.key(node.input[0])) or ()) if node.op_type in SPATIAL else 0
        if rank > 2 and rank != IMAGE_RANK and not (rank == 3 and node.op_type in ANY_RANK):
            shapes = {key: shape for key, shape in _leading_shapes(analysis).items() if len(shape) == rank}
            flat = {key: (*shape[:2], *(1, *shape[2:])[-2:]) for key, shape in shapes.items()}
            subject = f"{rank - 2}-D {node_label(node)}"
            trait = Trait("form", subject, f"the spatial rank of {node.op_type}", f"a {rank - 2}-D {node.op_type}")
            apply = partial(resize_sources, shapes=flat)
            yield Variation(trait, f"a 2-D {node.op_type}", apply, _promised(flat), FITTED)


def _reshaped(trait: Trait, change: str, shapes: Mapping[Key, Shape]) -> Variation:
    def apply(editor: CandidateEditor) -> None:
        for key, shape in shapes.items():
            editor.write(key, editor.read(key).reshape(shape))

    return Variation(trait, change, apply, _promised(shapes))


def element_types(analysis: Analysis, compares: bool) -> Iterator[Variation]:
    """Where outputs are compared, float16 would widen the tolerance, and pass for that reason."""
    arrays, others = _arrays(analysis), OTHER_TYPES | {"float32": "float64" if compares else "float16"}
    for old in dict.fromkeys(array.dtype.name for array in arrays.values() if array.dtype.name in others):
        chosen = {key: array for key, array in arrays.items() if array.dtype.name == old}
        names, cause = _listed(chosen, "tensors"), "" if old == "float32" else f"{old} tensors"
        trait = Trait("tensor", f"{old} in {names}", f"the element type of {names}", cause)
        yield Variation(trait, others[old], partial(_cast, arrays=chosen, dtype=others[old]), covers=["type"])


def _cast(editor: CandidateEditor, arrays: Mapping[Key, Array], dtype: str) -> None:
    for key, old in arrays.items():
        check_size(old.shape, np.dtype(dtype).itemsize)
        with np.errstate(over="ignore"):
            new = old.astype(dtype)
        if not (is_float(old.dtype) or np.array_equal(old, new)):
            raise Inapplicable
        editor.write(key, new)


def constants_as_inputs(analysis: Analysis) -> Iterator[Variation]:
    names = [tensor.name for tensor in analysis.model.proto.graph.initializer]
    for name in [name for name in names if (MAIN, name) in analysis.data_sources][:MOST_CONSTANTS]:
        trait = Trait("tensor", f"{name} as a constant", f"whether {name} is a constant")
        yield Variation(trait, "an input", partial(constant_to_input, name=name), {("role", (MAIN, name)): ""})


def _floats(analysis: Analysis, family: Family) -> dict[Key, Array]:
    arrays = {key: array for key, array in _arrays(analysis).items() if is_float(array.dtype) and array.size}
    return {key: array for key, array in arrays.items() if (key[1] in analysis.model.samples) == (family == "inputs")}


def _values_trait(family: Family, arrays: Mapping[Key, Array]) -> Trait:
    subject = f"the values of {_listed(arrays, family)}"
    return Trait(family, subject, subject)


def random_values(analysis: Analysis, family: Family) -> Iterator[Variation]:
    """For the inputs, or for the constants. Each tensor gets noise of its own."""
    model, arrays = analysis.model, _floats(analysis, family)
    streams = dict(zip(arrays, unused_streams(held_arrays(model), model.seed), strict=False))
    positive = operands_in(POSITIVE_OPERANDS, model).intersection(key[1] for key in arrays)
    signed = [array.size for key, array in arrays.items() if key[1] not in positive]
    places: list[Place] = [("values", key) for key in arrays]
    for style in NOISE_STYLES if arrays else ():
        low, high, _ = NOISE[style]
        # One value has only one sign, and the next two styles say which.
        if low > 0 or sum(signed) > (high > 0):
            kept = ", but positive scales and variances" if positive and low < 0 else ""
            fills = {key: Fill("positive" if kept and key[1] in positive else style, n) for key, n in streams.items()}
            change = f"random values from {low:,g} to {high:,g}{kept}"
            apply = partial(_randomize, fills=fills)
            yield Variation(_values_trait(family, arrays), change, apply, covers=places, level=style)


def _randomize(editor: CandidateEditor, fills: Mapping[Key, Fill]) -> None:
    for key, fill in fills.items():
        old = editor.read(key)
        check_size(old.shape, old.itemsize)
        editor.write(key, fill.make(old.shape, old.dtype, editor.seed))
    mixed = [editor.read(key) for key, fill in fills.items() if fill.style == "varied"]
    if mixed and not (any((array < 0).any() for array in mixed) and any((array > 0).any() for array in mixed)):
        raise Inapplicable


def value_scales(analysis: Analysis, family: Family) -> Iterator[Scale]:
    """For each tensor that holds one large value throughout."""

    def scale(key: Key, array: Array, value: float) -> Scale:
        own, sign = math.ceil(abs(value)), 1 if value > 0 else -1
        trait = Trait(family, f"the value {value:,g} in {key[1]}", f"the values of {key[1]}", level=own)

        def at(size: int) -> Variation:
            def apply(editor: CandidateEditor) -> None:
                editor.write(key, np.full(array.shape, sign * size, array.dtype))

            return Variation(trait, f"{sign * size:,}", apply, covers=[("values", key)], level=sign * size)

        return Scale(own, [1], at)

    for key, array in _floats(analysis, family).items():
        is_large = array.dtype.kind == "f" and LARGE_FROM <= abs(float(array.flat[0])) < math.inf
        if is_large and (array == array.flat[0]).all():
            yield scale(key, array, float(array.flat[0]))
