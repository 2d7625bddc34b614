"""Read the user's own sample inputs: `.npz`, `.npy`, `.pb`, folders such as `test_data_set_0`, or arrays in memory."""

import hashlib
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, TypeProto, ValueInfoProto

from ...errors import BadInput
from ..files.render import more_sample_name
from ..tensors.fills import is_float
from ..tensors.values import Value, as_value_error, dtype_of, from_file, is_tensor
from .made_up import check_shapes

FORMS = "Pass an .npz, .npy or .pb file, a folder with input_0.pb and so on, or a folder of test_data_set_N folders."
PYTHON_FORMS = "Pass a path, a dict such as {'x': array}, or a list of such dicts for several samples."
UNREADABLE = (OSError, ValueError)
DATA_SET = re.compile(r"test_data_set_([0-9]+)")


@dataclass(frozen=True, eq=False, repr=False)
class InMemory:
    """Samples that a Python caller gave, each a value by input name."""

    samples: tuple[Mapping[str, object], ...]

    @classmethod
    def of(cls, given: object) -> "InMemory":
        samples = tuple(given) if isinstance(given, list | tuple) else (given,)
        if not samples:
            raise BadInput("inputs= is an empty list.", PYTHON_FORMS)
        for sample in samples:
            if not isinstance(sample, Mapping):
                verb = "is" if sample is given else "holds"
                raise BadInput(f"inputs= {verb} a value of type {type(sample).__name__}, not a dict.", PYTHON_FORMS)
            if strangers := [key for key in sample if not isinstance(key, str)]:
                raise BadInput(f"inputs= has the key {strangers[0]!r}, which is no input's name.", PYTHON_FORMS)
        return cls(tuple(map(dict, samples)))

    def __repr__(self) -> str:
        """Stored results are known by their settings' text, and NumPy's own text leaves out most values."""
        digest = hashlib.sha256()
        for piece in _content(self.samples):
            digest.update(piece)
        return f"InMemory({digest.hexdigest()})"


def read_inputs(source: Path | InMemory, inputs: Sequence[ValueInfoProto]) -> dict[str, Value]:
    """The first sample, by input name. Inputs that `source` has nothing for are left out."""
    return next(_samples(source, inputs))


def read_all_inputs(source: Path | InMemory, inputs: Sequence[ValueInfoProto]) -> list[dict[str, Value]]:
    """Every sample, in order. There is at least one, and all have values for the same inputs."""
    samples = list(_samples(source, inputs))
    for number, sample in enumerate(samples):
        if odd := sorted(sample.keys() ^ samples[0].keys()):
            has, lacks = (number, 0) if odd[0] in sample else (0, number)
            raise BadInput(
                f"Of the given inputs, sample {has} has a value for {odd[0]!r}, and sample {lacks} has none.",
                "Give the same inputs in every sample.",
            )
    return samples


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


def _samples(source: Path | InMemory, inputs: Sequence[ValueInfoProto]) -> Iterator[dict[str, Value]]:
    """Each is read only when it is asked for."""
    if isinstance(source, InMemory):
        for number, sample in enumerate(source.samples):
            label = f"inputs[{number}]" if len(source.samples) > 1 else "inputs="
            yield _checked(_read_values(sample, inputs, label), inputs, label)
        return
    if not source.exists():
        raise BadInput(f"--inputs: {source} does not exist.", FORMS)
    for path in _data_sets(source) or [source]:
        label = "--inputs" if path is source else f"--inputs ({path.name})"
        yield _checked(_read_path(path, inputs, label), inputs, label)


def _data_sets(folder: Path) -> list[Path]:
    """In the order of their numbers, so that 10 comes after 9."""
    try:
        found = [(DATA_SET.fullmatch(path.name), path) for path in folder.iterdir()] if folder.is_dir() else []
        return [path for _, path in sorted((int(name[1]), path) for name, path in found if name and path.is_dir())]
    except OSError as error:
        raise BadInput(f"--inputs: {folder} cannot be read: {error}", FORMS) from None


def _read_path(path: Path, inputs: Sequence[ValueInfoProto], label: str) -> dict[str, Value]:
    try:
        found = _read_folder(path, inputs, label) if path.is_dir() else _read_file(path, inputs, label)
    except UNREADABLE as error:
        raise BadInput(f"--inputs: {path} cannot be read: {error}", FORMS) from None
    if inputs and not found:
        raise BadInput(f"--inputs: {path} holds no sample inputs.", FORMS)
    types = {value.name: value.type for value in inputs}
    for name in (name for name, value in found.items() if isinstance(value, np.ndarray)):
        if types[name].WhichOneof("value") in ("sequence_type", "map_type"):
            raise BadInput(f"{label} gives {name!r} one array, but it is no tensor.", "Save it as a .pb file.")
    return found


def _read_values(sample: Mapping[str, object], inputs: Sequence[ValueInfoProto], label: str) -> dict[str, Value]:
    if inputs and not sample:
        raise BadInput(f"{label} holds no sample inputs.", PYTHON_FORMS)
    found = {}
    for key, value in sample.items():
        target = _input_for([key], inputs, label)
        found[target.name] = _as_value(value, target.type, target.name, label)
    return found


def _as_value(given: object, kind: TypeProto, name: str, label: str) -> Value:
    field = kind.WhichOneof("value")
    if field == "optional_type":
        return None if given is None else _as_value(given, kind.optional_type.elem_type, name, label)
    if field == "sequence_type":
        if not isinstance(given, list | tuple):
            raise BadInput(f"{label} gives {name!r} no list, but it is a sequence.", "Give a list of arrays.")
        return [_as_value(item, kind.sequence_type.elem_type, name, label) for item in given]
    if field == "map_type":
        if not isinstance(given, Mapping):
            raise BadInput(f"{label} gives {name!r} no dict, but it is a map.", "Give a dict.")
        return dict(given)
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:  # ragged lists, and tensors that are on a GPU
        raise BadInput(f"{label} gives {name!r} a value that is no array: {error}", "Give a NumPy array.") from None
    if array.dtype.kind == "O" and not all(isinstance(item, str) for item in array.flat):
        raise BadInput(
            f"{label} gives {name!r} a value of type {type(given).__name__} that is no array of numbers or strings.",
            "Give a NumPy array.",
        )
    return _converted(name, array, dtype_of(kind), label) if is_tensor(kind) else array


def _content(value: object) -> Iterator[bytes]:
    if isinstance(value, Mapping | list | tuple):
        yield b"["
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _content(item)
        yield b"]"
    elif (array := np.asarray(value)).dtype.kind == "O":
        yield ascii(array.tolist()).encode()
    else:
        yield f"{array.dtype}{array.shape}".encode() + array.tobytes()


def _checked(found: dict[str, Value], inputs: Sequence[ValueInfoProto], label: str) -> dict[str, Value]:
    types = {value.name: value.type for value in inputs}
    tensors = {name: array for name, array in found.items() if is_tensor(types[name])}
    check_shapes(inputs, {name: array.shape for name, array in tensors.items()}, label)
    return found | {name: _converted(name, array, dtype_of(types[name]), label) for name, array in tensors.items()}


def _read_file(path: Path, inputs: Sequence[ValueInfoProto], label: str) -> dict[str, Value]:
    if path.suffix.lower() == ".npz":
        return {_input_for([key], inputs, label).name: array for key, array in _read_archive(path).items()}
    if path.suffix.lower() not in (".npy", ".pb"):
        raise BadInput(f"--inputs: {path} is not a kind of file that onnx-bisect reads.", FORMS)
    target = inputs[0] if len(inputs) == 1 else _input_for(_names(path), inputs, label)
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


def _read_folder(folder: Path, inputs: Sequence[ValueInfoProto], label: str) -> dict[str, Value]:
    found = {}
    names = {value.name for value in inputs}
    for path in [*sorted(folder.glob("*.npy")), *sorted(folder.glob("*.pb"))]:
        if path.stem in names or not path.stem.startswith(("output", "sample_", ".")):
            target = _input_for(_names(path), inputs, label)
            found[target.name] = from_file(path, target.type)
    return found


def _names(path: Path) -> list[str]:
    """What may tell which input a file is for: the name stored in it, then its own."""
    if path.suffix.lower() == ".pb":
        try:
            return [TensorProto.FromString(path.read_bytes()).name, path.stem]
        except DecodeError:
            pass
    return [path.stem]


def _input_for(names: list[str], inputs: Sequence[ValueInfoProto], label: str) -> ValueInfoProto:
    by_name = {value.name: value for value in inputs}
    for name in names:
        if name in by_name:
            return by_name[name]
    position = re.fullmatch(r"(?:input|arr)_(\d+)", names[-1])
    if position and int(position[1]) < len(inputs):
        return inputs[int(position[1])]
    raise BadInput(
        f"{label} holds {names[-1]!r}, which is not an input of the model.",
        f"Name each array after its input ({', '.join(by_name)}), or input_0, input_1 and so on.",
    )


def _converted(name: str, array: Value, dtype: np.dtype[np.generic], label: str) -> Value:
    """NumPy's defaults are float64 and int64, so other widths are taken if nothing but precision is lost."""
    is_alike = (array.dtype.kind in "OU") == (dtype.kind == "O") and (array.dtype.kind != "c" or dtype.kind == "c")
    if (is_alike and array.dtype.kind not in "SVMm") or array.dtype == dtype:
        result = np.array(array, dtype, order="C")
        if dtype.kind == "O" or is_float(dtype) or np.array_equal(result, array):
            return result
    raise BadInput(
        f"{label} gives {name!r} values of type {array.dtype}, but the model takes {dtype}.",
        "Convert them with .astype() first.",
    )
