"""Runtime values (tensors, sequences, maps, optionals), their ONNX types, and their files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorShapeProto, TypeProto, helper, numpy_helper

from ...errors import Error
from .fills import Array, Shape

Value: TypeAlias = Any  # an array, a list of values, a dict, or None for an empty optional


def arrays_in(value: Value) -> Iterator[Array]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, dict):
        yield from (np.array(list(part), object if _is_text(part) else None) for part in (value, value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from arrays_in(item)


def bytes_in(value: Value) -> int:
    return sum(array.nbytes for array in arrays_in(value))


def _is_text(items: Any) -> bool:
    return any(isinstance(item, str) for item in items)


def is_tensor(kind: TypeProto) -> bool:
    return kind.HasField("tensor_type")


def dtype_of(kind: TypeProto) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)


def is_dynamic(dim: TensorShapeProto.Dimension) -> bool:
    return not dim.HasField("dim_value") or dim.dim_value < 0


def symbol(dim: TensorShapeProto.Dimension) -> str | None:
    """The name that ties this dimension to others. `?` and `-1` tie nothing."""
    return None if dim.dim_param in ("", "?", "-1") else dim.dim_param


def shape_of(kind: TypeProto) -> Shape:
    return tuple(1 if is_dynamic(dim) else dim.dim_value for dim in kind.tensor_type.shape.dim)


def tensor_type(array: Array) -> TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def type_of(value: Value, hint: TypeProto | None) -> TypeProto | None:
    """The value's concrete type. Only a `hint` tells an optional from its content, or what an empty sequence holds."""
    if hint is not None and hint.WhichOneof("value") not in (None, "tensor_type"):
        return without_shapes(hint)
    if isinstance(value, np.ndarray):
        return tensor_type(value)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return helper.make_sequence_type_proto(without_shapes(tensor_type(value[0])))
    return None


def without_shapes(kind: TypeProto) -> TypeProto:
    result = inner = TypeProto()
    result.CopyFrom(kind)
    while (field := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, field).elem_type
    if is_tensor(inner):
        inner.tensor_type.ClearField("shape")
    return result


def redeclare(kind: TypeProto, actual: TypeProto, keep_dynamic: bool) -> None:
    """Make a declared type agree with an actual one."""
    old = kind.tensor_type.shape.dim
    same_rank = is_tensor(kind) and is_tensor(actual) and len(old) == len(actual.tensor_type.shape.dim)
    if not (same_rank and keep_dynamic):
        kind.CopyFrom(actual)
        return
    kind.tensor_type.elem_type = actual.tensor_type.elem_type
    for dim, size in zip(old, shape_of(actual), strict=True):
        if not is_dynamic(dim):
            dim.dim_value = size


def to_bytes(value: Value, kind: TypeProto, name: str) -> bytes:
    """The value as a `.pb` file of ONNX's own test data."""
    return bytes(_to_proto(value, kind, name).SerializeToString())


def _to_proto(value: Value, kind: TypeProto, name: str | None = None) -> Any:
    """onnx 1.20's own functions fail on a map with string keys, wherever it is."""
    field = kind.WhichOneof("value")
    if field == "map_type":
        items = numpy_helper.from_list(
            [np.asarray(item, dtype_of(kind.map_type.value_type)) for item in value.values()]
        )
        proto = onnx.MapProto(name=name or None, key_type=kind.map_type.key_type, values=items)
        proto.string_keys.extend(key.encode() for key in value if isinstance(key, str))
        proto.keys.extend(key for key in value if not isinstance(key, str))
        return proto
    if field not in ("optional_type", "sequence_type"):
        return numpy_helper.from_array(np.asarray(value), name)
    inner = getattr(kind, field).elem_type
    content = (inner.WhichOneof("value") or "tensor_type").removesuffix("_type")
    if field == "sequence_type":
        held: dict[str, Any] = {f"{content}_values": [_to_proto(item, inner) for item in value]}
        return onnx.SequenceProto(name=name or None, elem_type=getattr(onnx.SequenceProto, content.upper()), **held)
    if value is None:
        return numpy_helper.from_optional(None, name)
    held = {f"{content}_value": _to_proto(value, inner)}
    return onnx.OptionalProto(name=name or None, elem_type=getattr(onnx.OptionalProto, content.upper()), **held)


@contextmanager
def as_value_error() -> Iterator[None]:
    """For reading a user's file. Damage comes as any error of zipfile, zlib, Python's tokenizer, NumPy or protobuf."""
    try:
        yield
    except (Error, OSError, ValueError):
        raise
    except Exception as error:
        raise ValueError(f"it is damaged, or of another kind ({str(error) or type(error).__name__})") from None


def from_file(path: Path, kind: TypeProto) -> Value:
    """Raises OSError or ValueError."""
    with as_value_error():
        return _from_proto(path.read_bytes(), kind) if path.suffix.lower() == ".pb" else _from_npy(path)


def _from_npy(path: Path) -> Array:
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            raise ValueError("it is a zip archive. If numpy.savez wrote it, let its name end in .npz")
        file.seek(0)
        array = np.lib.format.read_array(file, allow_pickle=False)
    return array.astype(object) if array.dtype.kind == "U" else array


def _from_proto(data: bytes, kind: TypeProto) -> Value:
    field = kind.WhichOneof("value")
    if field == "optional_type":
        return _plain(numpy_helper.to_optional(onnx.OptionalProto.FromString(data)))
    if field == "sequence_type":
        return _plain(numpy_helper.to_list(onnx.SequenceProto.FromString(data)))
    if field == "map_type":
        return _plain(numpy_helper.to_dict(onnx.MapProto.FromString(data)))
    tensor = onnx.TensorProto.FromString(data)
    if tensor.external_data:
        raise ValueError("it points to another file")
    return numpy_helper.to_array(tensor)


def _plain(value: Value) -> Value:
    """With maps as onnxruntime takes them."""
    if isinstance(value, dict):
        return {key.decode() if isinstance(key, bytes) else int(key): item.item() for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def as_npy(value: Value) -> Array | None:
    """The value as `numpy.save` can store it without pickling, if it can."""
    if not isinstance(value, np.ndarray):
        return None
    if value.dtype.kind == "O":
        return value.astype(str)
    return value if value.dtype.isbuiltin == 1 or value.dtype.type.__module__ == "numpy" else None
