"""Read the user's own sample inputs: `.npz`, `.npy`, `.pb`, or a folder such as `test_data_set_0`."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, ValueInfoProto

from ...errors import BadInput
from ..files.render import more_sample_name
from ..tensors.fills import is_float
from ..tensors.values import Value, as_value_error, dtype_of, from_file, is_tensor
from .made_up import check_shapes

FORMS = "Pass an .npz, .npy or .pb file, or a folder with input_0.pb, input_1.pb and so on."
UNREADABLE = (OSError, ValueError)


def read_inputs(path: Path, inputs: Sequence[ValueInfoProto]) -> dict[str, Value]:
    """Samples by input name. Inputs that `path` has nothing for are left out."""
    if not path.exists():
        raise BadInput(f"--inputs: {path} does not exist.", FORMS)
    try:
        found = _read_folder(path, inputs) if path.is_dir() else _read_file(path, inputs)
    except UNREADABLE as error:
        raise BadInput(f"--inputs: {path} cannot be read: {error}", FORMS) from None
    if inputs and not found:
        raise BadInput(f"--inputs: {path} holds no sample inputs.", FORMS)
    types = {value.name: value.type for value in inputs}
    for name in (name for name, value in found.items() if isinstance(value, np.ndarray)):
        if types[name].WhichOneof("value") in ("sequence_type", "map_type"):
            raise BadInput(f"--inputs gives {name!r} one array, but it is no tensor.", "Save it as a .pb file.")
    tensors = {name: array for name, array in found.items() if is_tensor(types[name])}
    check_shapes(inputs, {name: array.shape for name, array in tensors.items()}, "--inputs")
    return found | {name: _converted(name, array, dtype_of(types[name])) for name, array in tensors.items()}


def read_more_samples(folder: Path, inputs: Sequence[ValueInfoProto]) -> tuple[dict[str, Value], ...]:
    """The further calibration samples in a repro's `inputs` folder."""
    found: list[dict[str, Value]] = []
    while inputs and (folder / more_sample_name(len(found) + 1, 0)).exists():
        paths = (folder / more_sample_name(len(found) + 1, index) for index in range(len(inputs)))
        try:
            found.append({value.name: from_file(path, value.type) for value, path in zip(inputs, paths, strict=True)})
        except UNREADABLE as error:
            raise BadInput(f"A calibration sample in {folder} cannot be read: {error}", FORMS) from None
    return tuple(found)


def _read_file(path: Path, inputs: Sequence[ValueInfoProto]) -> dict[str, Value]:
    if path.suffix.lower() == ".npz":
        return {_input_for([key], inputs).name: array for key, array in _read_archive(path).items()}
    if path.suffix.lower() not in (".npy", ".pb"):
        raise BadInput(f"--inputs: {path} is not a kind of file that onnx-bisect reads.", FORMS)
    target = inputs[0] if len(inputs) == 1 else _input_for(_labels(path), inputs)
    return {target.name: from_file(path, target.type)}


def _read_archive(path: Path) -> dict[str, Value]:
    with as_value_error(), path.open("rb") as file:
        if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
            raise ValueError("it is one array, as numpy.save writes it. Let its name end in .npy")
        with zipfile.ZipFile(file) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
            }


def _read_folder(folder: Path, inputs: Sequence[ValueInfoProto]) -> dict[str, Value]:
    found = {}
    names = {value.name for value in inputs}
    for path in [*sorted(folder.glob("*.npy")), *sorted(folder.glob("*.pb"))]:
        if path.stem in names or not path.stem.startswith(("output", "sample_", ".")):
            target = _input_for(_labels(path), inputs)
            found[target.name] = from_file(path, target.type)
    return found


def _labels(path: Path) -> list[str]:
    """What may tell which input a file is for: the name stored in it, then its own."""
    if path.suffix.lower() == ".pb":
        try:
            return [TensorProto.FromString(path.read_bytes()).name, path.stem]
        except DecodeError:
            pass
    return [path.stem]


def _input_for(labels: list[str], inputs: Sequence[ValueInfoProto]) -> ValueInfoProto:
    by_name = {value.name: value for value in inputs}
    for label in labels:
        if label in by_name:
            return by_name[label]
    position = re.fullmatch(r"(?:input|arr)_(\d+)", labels[-1])
    if position and int(position[1]) < len(inputs):
        return inputs[int(position[1])]
    raise BadInput(
        f"--inputs holds {labels[-1]!r}, which is not an input of the model.",
        f"Name each array after its input ({', '.join(by_name)}), or input_0, input_1 and so on.",
    )


def _converted(name: str, array: Value, dtype: np.dtype[np.generic]) -> Value:
    """NumPy's defaults are float64 and int64, so other widths are taken if nothing but precision is lost."""
    is_alike = (array.dtype.kind in "OU") == (dtype.kind == "O") and (array.dtype.kind != "c" or dtype.kind == "c")
    if (is_alike and array.dtype.kind not in "SVMm") or array.dtype == dtype:
        result = np.array(array, dtype, order="C")
        if dtype.kind == "O" or is_float(dtype) or np.array_equal(result, array):
            return result
    raise BadInput(
        f"--inputs gives {name!r} values of type {array.dtype}, but the model takes {dtype}.",
        "Convert them with .astype() before saving.",
    )
