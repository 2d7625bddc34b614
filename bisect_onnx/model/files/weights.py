"""Hold large tensors by reference, so that copying a model costs no more than its structure.

A held tensor keeps its name, type and shape. Its data is replaced by a `Reference`, stored among the entries that
ONNX has for external data.
"""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ...runners.scratch import need_room
from ..samples.fills import Array, fill_of

KEY = "onnx-bisect"
HELD_FROM = 1 << 10  # bytes
IN_MEMORY = 128 << 20  # bytes of the largest tensor that an edit may write
CHUNK = 8 << 20
DATA_FIELDS = ("raw_data", "float_data", "int32_data", "string_data", "int64_data", "double_data", "uint64_data")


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

    def chunks(self) -> Iterator[bytes]:
        yield from read_range(Path(self.path), self.offset, self.length)


def read_range(path: Path, offset: int, length: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, length, CHUNK):
            yield file.read(min(CHUNK, length - start))


def reference(tensor: TensorProto) -> Reference | None:
    held = tensor.external_data and tensor.external_data[0].key == KEY
    return Reference(**json.loads(tensor.external_data[0].value)) if held else None


def refer(tensor: TensorProto, target: Reference) -> None:
    for name in (*DATA_FIELDS, "external_data"):
        tensor.ClearField(name)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key=KEY, value=json.dumps(asdict(target)))


def hold(tensor: TensorProto, folder: Path, seed: int, external: bool = False) -> None:
    """Move the data of a tensor into `folder`, if it is large or has to stay external."""
    if not external and (tensor.ByteSize() < HELD_FROM or tensor.external_data):
        return
    neutral = is_neutral(tensor, seed)
    if external:
        data = tensor.raw_data
    else:
        # An explicit default location is part of the bytes that `restore` gives back.
        fields = {f.name: v for f, v in tensor.ListFields() if f.name in (*DATA_FIELDS, "data_location")}
        data = TensorProto(**fields).SerializeToString()
    digest = hashlib.sha256(data).hexdigest()
    if not (path := folder / digest).exists():
        need_room(folder, len(data))
        path.write_bytes(data)
    refer(tensor, Reference(str(path), 0, len(data), digest, external, neutral))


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
    """The tensor's values. External data is mapped, not loaded."""
    held, dtype = reference(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if held and held.external and 0 < held.length == math.prod(tensor.dims) * dtype.itemsize:
        return np.asarray(np.memmap(held.path, dtype, "r", held.offset, tuple(tensor.dims) or (1,))).reshape(
            tuple(tensor.dims)
        )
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
