"""Hold large tensors by reference, so that copying a model costs no more than its structure.

A held tensor keeps its name, type and shape. Its data is replaced by a `Reference`, stored among the entries that
ONNX has for external data.
"""

import itertools
import json
import math
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ...runners.scratch import need_room
from . import wire
from .fills import Array, fill_of
from .wire import Span

KEY = "onnx-bisect"
HELD_FROM = 1 << 10  # bytes
IN_MEMORY = 128 << 20  # bytes of the largest tensor that an edit may write
STREAMED_FROM = 16 << 20  # bytes of inline weights from which a model's file is never in memory as a whole
MAPPED_FROM = 4 << 20  # bytes. Each mapping takes a file descriptor, so only large inline tensors get one
VALUES_AT = 64  # where a tensor's values start in its file, so that they are aligned when it is mapped
DATA_FIELDS = ("raw_data", "float_data", "int32_data", "string_data", "int64_data", "double_data", "uint64_data")
RAW = TensorProto.RAW_DATA_FIELD_NUMBER
# The fields that hold the same bytes as `raw_data` would, for these types.
LIKE_RAW: dict[int, int] = {
    TensorProto.FLOAT: TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE: TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}
# An explicit default location is part of the bytes that `restore` gives back.
DEFAULT_LOCATION = TensorProto(data_location=TensorProto.DEFAULT).SerializeToString()


class Inapplicable(Exception):
    """An edit cannot give a valid model."""


class TooCostly(Inapplicable):
    """An edit would take too much memory or time. Whether it would work is unknown."""


@dataclass(frozen=True)
class Reference:
    path: str
    offset: int
    length: int
    digest: str
    external: bool  # the bytes are ONNX external data. Otherwise they are the tensor's serialized data fields
    neutral: bool  # see `fills`
    field: int = 0  # the number of the one field that has an inline tensor's values, if they are in one
    field_length: int = 0  # of its content

    @property
    def values(self) -> Span:
        """The content of that field, or else all the bytes."""
        place = (VALUES_AT, self.field_length) if self.field else (self.offset, self.length)
        return Span(Path(self.path), *place)

    def chunks(self) -> Iterator[bytes]:
        return wire.read_range(Path(self.path), self.offset, self.length)


def reference(tensor: TensorProto) -> Reference | None:
    held = tensor.external_data and tensor.external_data[0].key == KEY
    return Reference(**json.loads(tensor.external_data[0].value)) if held else None


def refer(tensor: TensorProto, target: Reference) -> None:
    for name in (*DATA_FIELDS, "external_data"):
        tensor.ClearField(name)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key=KEY, value=json.dumps(vars(target)))


def hold(tensor: TensorProto, folder: Path, seed: int, external: bool = False) -> None:
    """Move the data of a tensor into `folder`, if it is large or has to stay external."""
    if not external and (tensor.ByteSize() < HELD_FROM or tensor.external_data):
        return
    neutral = is_neutral(tensor, seed)
    data = tensor.raw_data if external else serialized_values(tensor)
    if not external and (first := next(wire.fields(data, 0, len(data)), None)) and first.end == len(data):
        held = _kept_field(tensor, folder, first.number, first.end - first.content, lambda: [data[first.content :]])
    else:
        data += b"" if external else _location(tensor)
        held = _kept(folder, lambda: [data], len(data), external)
    refer(tensor, replace(held, neutral=neutral))


def hold_from(tensor: TensorProto, field: int, values: Span, folder: Path, seed: int) -> None:
    """As `hold`, for a tensor whose values are still in the model's file, as the content of this field."""
    refer(tensor, held := _kept_field(tensor, folder, field, values.length, values.chunks))
    refer(tensor, replace(held, neutral=holds_a_fill(tensor, seed)))


def serialized_values(tensor: TensorProto) -> bytes:
    return TensorProto(**{f.name: v for f, v in tensor.ListFields() if f.name in DATA_FIELDS}).SerializeToString()


def _location(tensor: TensorProto) -> bytes:
    return DEFAULT_LOCATION if tensor.HasField("data_location") else b""


def _kept_field(
    tensor: TensorProto, folder: Path, field: int, length: int, chunks: Callable[[], Iterable[bytes]]
) -> Reference:
    head, tail = wire.header(field, length), _location(tensor)
    size, offset = len(head) + length + len(tail), VALUES_AT - len(head)
    held = _kept(folder, lambda: itertools.chain([head], chunks(), [tail]), size, False, offset)
    return replace(held, field=field, field_length=length)


def _kept(
    folder: Path, chunks: Callable[[], Iterable[bytes]], length: int, external: bool, offset: int = 0
) -> Reference:
    digest = wire.hashed(chunks()).hexdigest()
    if not (path := folder / f"{digest}.{offset}").exists():
        need_room(folder, length)
        # Another thread or worker may read the file as soon as it is there, and a worker may be killed at any time.
        partial = folder / f"{uuid.uuid4().hex}.partial"
        with partial.open("wb") as file:
            file.writelines(itertools.chain([bytes(offset)], chunks()))
        partial.replace(path)
    return Reference(str(path), offset, length, digest, external, neutral=False)


def mark(tensor: TensorProto, held: Reference, marker: bytes) -> None:
    """As `restore`, but with the marker in place of the values."""
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    location = DEFAULT_LOCATION if held.offset + held.length > VALUES_AT + held.field_length else b""
    tensor.MergeFromString(wire.header(held.field, len(marker)) + marker + location)


def plain_values(tensor: TensorProto) -> Span | None:
    """Where a held tensor's elements are, if they lie as in an array and are as many as its shape says."""
    held, kind = reference(tensor), tensor.data_type
    if not (held and (held.external or held.field in (RAW, LIKE_RAW.get(kind)))) or kind == TensorProto.STRING:
        return None
    if kind not in helper.get_all_tensor_dtypes() or min(tensor.dims, default=1) < 1 or tensor.HasField("segment"):
        return None
    size = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(kind).itemsize
    return held.values if held.values.length == size else None


def restore(tensor: TensorProto) -> None:
    """Put a held tensor's data inside it."""
    if held := reference(tensor):
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        if held.external:
            tensor.raw_data = b"".join(held.chunks())
        else:
            tensor.MergeFromString(b"".join(held.chunks()))


def read(tensor: TensorProto) -> Array:
    """The tensor's values. External data and large tensors are mapped, not loaded."""
    held, dtype = reference(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if held and (values := plain_values(tensor)):
        count = math.prod(tensor.dims)
        if held.external or values.length >= MAPPED_FROM:
            return np.asarray(np.memmap(values.path, dtype, "r", values.offset, (count,))).reshape(tuple(tensor.dims))
        return np.frombuffer(b"".join(values.chunks()), dtype).reshape(tuple(tensor.dims))
    whole = TensorProto()
    whole.CopyFrom(tensor)
    restore(whole)
    if tensor.data_type == TensorProto.STRING:
        return np.array([text.decode(errors="replace") for text in whole.string_data], object).reshape(tensor.dims)
    return numpy_helper.to_array(whole)


def write(tensor: TensorProto, array: Array, folder: Path, seed: int) -> None:
    """Give the tensor these values. It keeps its name, and stays external if it was."""
    check_size(array.shape, array.dtype.itemsize)
    held = reference(tensor)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name or None))
    hold(tensor, folder, seed, external=bool(held and held.external))


def check_size(shape: tuple[int, ...], itemsize: int) -> None:
    if math.prod(shape) * itemsize > IN_MEMORY:
        raise TooCostly(f"it needs a tensor of over {IN_MEMORY >> 20} MB")


def is_neutral(tensor: TensorProto, seed: int) -> bool:
    return held.neutral if (held := reference(tensor)) else holds_a_fill(tensor, seed)


def holds_a_fill(tensor: TensorProto, seed: int) -> bool:
    try:
        return fill_of(read(tensor), seed) is not None
    except (ValueError, TypeError, KeyError):  # its data does not match its type or shape, which may be the bug
        return False
