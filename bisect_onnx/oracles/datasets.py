"""Calibration data: a text file with one sample on each line, as images or `.npy` files."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import BadInput
from ..model.model import Model
from ..model.samples.made_up import check_shapes
from ..model.tensors.fills import Array
from ..model.tensors.values import Value
from ..texts import read_text
from .protocol import Preprocessing

FORM = "Each line names one sample: an image or a .npy file for each input, with spaces between them."
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_list(path: Path, model: Model, how: Preprocessing) -> tuple[str, ...]:
    """The samples, each as the full paths of its files with tabs between them."""
    if inner := set(how.inputs) - {value.name for value in model.inputs}:
        raise BadInput(
            f"The dataset is for {min(inner)!r}, which is inside the model, so cuts cannot be given its values.",
            "Cut the model there first (onnx.utils.extract_model), or leave the dataset out and pass -O quantize=true.",
        )
    samples, inputs = [], len(how.inputs or model.inputs)
    for number, line in enumerate(read_text(path, "The dataset", FORM).splitlines(), 1):
        names = line.split() if inputs > 1 else [line.strip()]
        if not line.strip():
            continue
        if len(names) != inputs:
            raise BadInput(f"Line {number} of {path} has {len(names)} files for {inputs} inputs.", FORM)
        # rknn takes them from the list's folder, and ncnn2table from the current one.
        found = [next((p for p in (path.parent / name, Path(name)) if os.path.isfile(p)), None) for name in names]
        if None in found:
            raise BadInput(f"Line {number} of {path} names {names[found.index(None)]!r}, which is not a file.", FORM)
        samples.append("\t".join(str(file.absolute()) for file in found if file))
    if not samples:
        raise BadInput(f"The dataset {path} is empty.", FORM)
    return tuple(samples)


def load_sample(line: str, model: Model, how: Preprocessing) -> dict[str, Value]:
    """Images take the size of the model's own samples. Raises ValueError for a file that gives no input."""
    sample, inputs = dict(model.samples), {value.name: value for value in model.inputs}
    for index, (name, path) in enumerate(zip(how.inputs or inputs, line.split("\t"), strict=True)):
        declared, like, is_array = inputs[name], model.samples[name], path.lower().endswith(".npy")
        try:
            data = np.load(path, allow_pickle=False) if is_array else _image(path, like.shape, how.blue_first)
            data = data[None] if data.ndim == like.ndim - 1 else data
            if (data.ndim == 4 and like.dtype.kind == "f") if how.arrays_too else not is_array:
                data = (data - _by_channel(how.means, index, 0, data)) * _by_channel(how.scales, index, 1, data)
            if data.ndim == 4 and data.shape[1:] != like.shape[1:] == (*data.shape[2:], data.shape[1]):
                data = data.transpose(0, 2, 3, 1)
            check_shapes([declared], {declared.name: data.shape}, "it")
        except (OSError, ValueError, EOFError, IndexError, BadInput) as error:
            raise ValueError(f"{path}: {error}") from None
        sample[declared.name] = np.ascontiguousarray(data, like.dtype)
    return sample


def _image(path: str, shape: tuple[int, ...], blue_first: bool) -> Array:
    from PIL import Image

    channels, height, width = shape[-3:] if shape[-3] in MODES else (shape[-1], *shape[-3:-1])
    with Image.open(path) as image:
        resized = image.convert(MODES.get(channels, "RGB")).resize((width, height), Image.Resampling.BILINEAR)
    planes = np.atleast_3d(np.asarray(resized, np.float32)).transpose(2, 0, 1)
    return np.concatenate([planes[2::-1], planes[3:]]) if blue_first else planes


def _by_channel(table: Sequence[Sequence[float]], index: int, default: float, data: Array) -> Array:
    row = table[index] if index < len(table) else [default]
    return np.resize(np.array(row, np.float32), data.shape[1]).reshape(-1, *[1] * (data.ndim - 2))
