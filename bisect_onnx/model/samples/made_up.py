"""Make up sample inputs that a model can run on."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto

from ...errors import BadInput
from ...texts import LONE_INPUT
from ..model import Model
from ..tensors.fills import ONES, STREAMS, Fill, Shape, is_float
from ..tensors.values import Value, dtype_of, is_dynamic, is_tensor, shape_of, symbol
from .sizes import has_room, pools

MOST_SAMPLE_BYTES = 2 << 30
SMALL_FLOATS = 4  # elements: such inputs are scales and speeds, for which 1 is right and noise is not
# What dynamic dimensions other than the batch become: (those before a fixed dimension, the trailing ones).
SIZES = ((1, 1), (32, 32), (256, 256), (64, 64), (1, 32), (1, 256), (1, 512), (224, 224), (1, 16000))
FALLBACK_SIZES = (32, 32)


def guesses(
    model: Model,
    shapes: Mapping[str, Shape],
    given: Mapping[str, Value],
    style: str,
    has_room: Callable[[ModelProto, Mapping[str, Shape]], bool] = has_room,
) -> Iterator[dict[str, Value]]:
    """Sets of samples, the likeliest first. The last is the one to use if the model runs on none.

    Outside the worker process, give a `has_room` that calls it there.
    """
    shapes = named_shapes(model.inputs, shapes)
    check_shapes(model.inputs, shapes)
    # A comparison needs room to show a difference, which dimensions of 1 do not give.
    ladder = SIZES if style == "bland" else (*SIZES[1:], SIZES[0])
    choices = [_shapes(model.inputs, shapes, given, sizes) for sizes in (*ladder, FALLBACK_SIZES)]
    affordable = [choice for choice in choices if _bytes(model.inputs, choice) <= MOST_SAMPLE_BYTES]
    if not affordable:
        raise BadInput(
            f"The model's inputs take over {MOST_SAMPLE_BYTES >> 30} GB, which is the limit for sample inputs.",
            "Export it with smaller inputs, or give smaller ones with --input-shape.",
        )
    distinct = [choice for index, choice in enumerate(affordable) if choice not in affordable[:index]]
    has_integers = any(is_tensor(value.type) and not is_float(dtype_of(value.type)) for value in model.inputs)
    # Integers are often indices, so they fall back on smaller ranges.
    integer_styles = dict.fromkeys([style, "bland", "ones"] if style != "bland" and has_integers else ["ones"])

    def samples(choice: Mapping[str, Shape], integers: str) -> dict[str, Value]:
        return {
            value.name: given[value.name]
            if value.name in given
            else made_up(value.type, model.seed, choice.get(value.name), Fill(style, index % STREAMS), integers)
            for index, value in enumerate(model.inputs)
        }

    cramped = []  # a converter may rightly refuse these, so they come last
    for choice in distinct:
        if len(distinct) > 1 and pools(model.proto) and not has_room(model.proto, choice):
            cramped.append(choice)
        else:
            yield from (samples(choice, integers) for integers in integer_styles)
    yield from (samples(choice, integers) for choice in cramped for integers in integer_styles)
    yield samples(affordable[-1], "ones")


def made_up(
    kind: TypeProto, seed: int, shape: Shape | None = None, fill: Fill | None = None, integers: str = "ones"
) -> Value:
    fill = fill or Fill("bland")
    field = kind.WhichOneof("value")
    if field == "sequence_type":
        return [made_up(kind.sequence_type.elem_type, seed, None, fill) for _ in range(2)]
    if field == "optional_type":
        return made_up(kind.optional_type.elem_type, seed, None, fill)
    if field == "map_type":
        key = "1" if kind.map_type.key_type == TensorProto.STRING else 1
        return {key: ONES.make((), dtype_of(kind.map_type.value_type), seed).item()}
    if shape is None:
        shape = shape_of(kind) if kind.tensor_type.HasField("shape") else (1,)
    dtype = dtype_of(kind)
    if not is_float(dtype):
        fill = Fill(integers, fill.stream)
    elif fill.style == "bland" and math.prod(shape) <= SMALL_FLOATS:
        fill = ONES
    return fill.make(shape, dtype, seed)


def named_shapes(inputs: Sequence[ValueInfoProto], shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """A shape that was given without a name gets that of the model's one input."""
    if LONE_INPUT in shapes and len(inputs) != 1:
        example = f"{inputs[0].name if inputs else 'x'}:{'x'.join(map(str, shapes[LONE_INPUT]))}"
        raise BadInput(
            f"--input-shape names no input, and the model has {', '.join(value.name for value in inputs) or 'none'}.",
            f"Give each shape with its input's name, as in: --input-shape {example}",
        )
    return {inputs[0].name if name == LONE_INPUT else name: shape for name, shape in shapes.items()}


def check_shapes(inputs: Sequence[ValueInfoProto], shapes: Mapping[str, Shape], source: str = "--input-shape") -> None:
    declared = {value.name: value.type for value in inputs}
    for name, kind in declared.items():
        known = kind.tensor_type.elem_type in TensorProto.DataType.values()[1:]
        if not (known or kind.WhichOneof("value") in ("sequence_type", "optional_type", "map_type")):
            raise BadInput(f"The input {name!r} has no type that a sample can be made for.", "Export it with a type.")
    for name, shape in shapes.items():
        if name not in declared:
            raise BadInput(
                f"{source} names {name!r}, which is not an input of the model.",
                f"Its inputs are: {', '.join(declared) or 'none'}",
            )
        dims = declared[name].tensor_type.shape.dim
        fits = len(dims) == len(shape) and all(is_dynamic(d) or d.dim_value == n for d, n in zip(dims, shape))  # noqa: B905
        if declared[name].tensor_type.HasField("shape") and not fits:
            wanted = "x".join("?" if is_dynamic(dim) else str(dim.dim_value) for dim in dims) or "a scalar"
            raise BadInput(
                f"{source} gives {name!r} the shape {'x'.join(map(str, shape)) or 'of a scalar'}, "
                f"but the model declares {wanted}.",
                "Only dynamic dimensions (?) can be chosen.",
            )


def _shapes(
    inputs: Sequence[ValueInfoProto], shapes: Mapping[str, Shape], given: Mapping[str, Value], sizes: tuple[int, int]
) -> dict[str, Shape]:
    tensors = {value.name: value.type.tensor_type.shape.dim for value in inputs if is_tensor(value.type)}
    ranked = {value.name for value in inputs if value.type.tensor_type.HasField("shape")}
    result = {**shapes, **{name: value.shape for name, value in given.items() if name in tensors}}
    tied = {symbol(dims[0]): 1 for dims in tensors.values() if len(dims) > 1}
    tied |= {symbol(dim): size for name in result for dim, size in zip(tensors[name], result[name], strict=False)}
    tied.pop(None, None)
    for name, dims in tensors.items():
        if name in ranked and name not in result:
            shape = []
            for axis, dim in enumerate(dims):
                guess = 1 if axis == 0 and len(dims) > 1 else sizes[all(map(is_dynamic, dims[axis:]))]
                size = tied.setdefault(symbol(dim), guess) if symbol(dim) else guess
                shape.append(size if is_dynamic(dim) else dim.dim_value)
            result[name] = tuple(shape)
    return result


def _bytes(inputs: Sequence[ValueInfoProto], shapes: Mapping[str, Shape]) -> int:
    return sum(math.prod(shapes[v.name]) * dtype_of(v.type).itemsize for v in inputs if v.name in shapes)
