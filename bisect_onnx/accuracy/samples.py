"""The user's samples: read them in every form, and hold some out of the calibration."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image

from ..errors import BadInput
from ..model.files.render import npy_bytes
from ..model.model import Model
from ..model.samples.given import InMemory, read_all_inputs, read_inputs
from ..model.samples.made_up import check_shapes
from ..model.tensors.fills import Array, Shape
from ..model.tensors.values import as_npy, dtype_of, is_tensor
from ..oracles.datasets import load_sample, read_list
from ..oracles.keeping import Keeping
from ..oracles.protocol import Preprocessing

Sample: TypeAlias = Mapping[str, Array]
ARRAY_FILES = (".npy", ".npz", ".pb")
HELD_OUT_EVERY, ENOUGH_SAMPLES = 3, 8
FORMS = (
    "Give --inputs a folder of test_data_set_N folders, a folder with a file for each sample, "
    "or a text file that lists images or .npy files."
)


@dataclass(frozen=True)
class Samples:
    calibration: Sequence[Sample]
    judged: Mapping[int, Sample]  # by their numbers among those that the user gave
    caveats: Sequence[str]


def require_inputs(has_any: bool) -> None:
    if not has_any:
        raise BadInput(
            "precision needs real inputs: quantization rests on ranges, and made-up values have no true ranges.",
            FORMS,
        )


def gather(
    source: Path | InMemory | None,
    model: Model,
    shapes: Mapping[str, Shape],
    how: Preprocessing | None,
    keeping: Keeping,
) -> tuple[Model, Samples]:
    """The model with the samples that its quantizer is to get. `model.listed` is the user's own calibration list."""
    require_inputs(bool(source or model.listed))
    reader = _Reader(model, shapes, how or Preprocessing())
    given = _distinct(reader.read(source) if source else reader.lines(model.listed))
    if source and model.listed:
        calibration = reader.lines(model.listed[:ENOUGH_SAMPLES])
        seen = {_digest(sample) for line in model.listed for sample in reader.lines([line])}
        judged = {number: sample for number, sample in given.items() if _digest(sample) not in seen}
    else:
        numbers = list(given)[::HELD_OUT_EVERY] if keeping.calibrates else list(given)
        numbers = numbers[:1] if keeping.runs_one_sample else numbers
        judged = {number: given[number] for number in numbers}
        calibration = [sample for number, sample in given.items() if number not in judged]
        model = replace(model, listed=tuple(line for number, line in enumerate(model.listed) if number not in judged))
    if not judged or (keeping.calibrates and not calibration and not keeping.runs_one_sample):
        raise BadInput(
            "The error must be measured on samples that the calibration did not use, and there is none to spare.",
            f"Give {ENOUGH_SAMPLES} or more different samples. {FORMS}",
        )
    first, *more = [*judged.values(), *calibration] if keeping.runs_one_sample or not calibration else calibration
    model = replace(model, samples=first, more_samples=tuple(more) if keeping.calibrates and not model.listed else ())
    return model, Samples(calibration, judged, [*reader.caveats, *_caveats(len(given), keeping)])


def _caveats(count: int, keeping: Keeping) -> Iterator[str]:
    if keeping.runs_one_sample:
        yield (
            "The error is of one sample, input_N.npy, which your script must not calibrate with. "
            "To use more, let the script run the samples in {held_out}."
        )
    elif count < ENOUGH_SAMPLES:
        yield f"The result rests on few samples, and may not hold for others. Give {ENOUGH_SAMPLES} or more."


class _Reader:
    def __init__(self, model: Model, shapes: Mapping[str, Shape], how: Preprocessing) -> None:
        check_shapes(model.inputs, shapes)
        if others := [value.name for value in model.inputs if not is_tensor(value.type)]:
            raise BadInput(f"The input {others[0]!r} is no tensor.", "Export the part that is to be quantized alone.")
        self._model, self._shapes, self._how = model, shapes, how
        self.caveats: list[str] = []

    def read(self, source: Path | InMemory) -> list[Sample]:
        inputs = self._model.inputs
        if isinstance(source, Path) and source.is_file() and source.suffix.lower() not in ARRAY_FILES:
            return self.lines([str(source)] if _is_image(source) else read_list(source, self._model, self._how))
        if isinstance(source, Path) and source.is_file():
            return list(map(self._whole, self._stacked(source)))
        files = self._sample_files(source) if isinstance(source, Path) and source.is_dir() else []
        found = [self.lines([str(file)])[0] if _is_image(file) else read_inputs(file, inputs) for file in files]
        return [self._whole(sample) for sample in found or read_all_inputs(source, inputs)]

    def _stacked(self, file: Path) -> list[Sample]:
        """Where the model takes a batch of 1, a file with a larger one holds that many samples."""
        if not all(dims[:1] == [1] for dims in self._model.declared_shapes.values()):
            return [read_inputs(file, self._model.inputs)]
        any_batch = deepcopy(self._model.inputs)
        for value in any_batch:
            value.type.tensor_type.shape.dim[0].dim_param = "samples"
        stacks = read_inputs(file, any_batch)
        if len(counts := set(map(len, stacks.values()))) != 1:
            raise BadInput(f"The arrays in {file} do not have one number of samples.", FORMS)
        return [{name: stack[n : n + 1] for name, stack in stacks.items()} for n in range(counts.pop())]

    def _sample_files(self, folder: Path) -> list[Path]:
        """The files of a folder in which each is a sample. There are none if the folder has another form."""
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        if any(path.is_dir() and path.name.startswith("test_data_set_") for path in entries):
            return []
        if len(self._model.inputs) > 1:
            return [path for path in entries if path.suffix.lower() == ".npz"]
        files = (path for path in entries if path.suffix.lower() in ARRAY_FILES or _is_image(path))
        return [path for path in files if not path.stem.startswith("output_")]

    def lines(self, lines: Sequence[str]) -> list[Sample]:
        """Each has the files of one sample, with tabs between them."""
        found: list[Sample] = []
        for line in lines:
            has_images = any(_is_image(Path(file)) for file in line.split("\t"))
            like = replace(self._model, samples=self._blank(has_images))
            try:
                found.append(load_sample(line, like, self._how))
            except ValueError as error:
                raise BadInput(f"A sample gives no input for the model: {error}", FORMS) from None
            is_raw = has_images and not (self._how.means or self._how.scales)
            if is_raw and not self.caveats and any(value.dtype.kind == "f" for value in found[-1].values()):
                self.caveats.append(
                    "The model got the images as RGB values from 0 to 255. If it takes others, give .npy files, "
                    "or a preset's -O mean_values and -O std_values."
                )
        return found

    def _blank(self, for_images: bool) -> Sample:
        """A sample with the shapes that images are resized to."""
        blank = {}
        for value in self._model.inputs:
            dims = self._shapes.get(value.name) or self._model.declared_shapes[value.name]
            if for_images and len(dims) > 2 and None in dims[1:]:
                raise BadInput(
                    f"The size of {value.name!r} is dynamic, so there is no telling how large to make the images.",
                    f"Give it with --input-shape, as in {value.name}:1x3x224x224.",
                )
            blank[value.name] = np.zeros([size or 1 for size in dims], dtype_of(value.type))
        return blank

    def _whole(self, sample: Sample) -> Sample:
        for name in (value.name for value in self._model.inputs):
            if name not in sample:
                raise BadInput(f"--inputs has nothing for {name!r}, and made-up values have no true ranges.", FORMS)
            if as_npy(sample[name]) is None:
                raise BadInput(f"NumPy's files cannot hold the type of {name!r}.", "Export the model in float32.")
        return {value.name: sample[value.name] for value in self._model.inputs}  # renamed inputs go by position


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in Image.registered_extensions()


def _digest(sample: Sample) -> bytes:
    return hashlib.sha256(b"".join(npy_bytes(as_npy(sample[name])) for name in sorted(sample))).digest()


def _distinct(samples: Sequence[Sample]) -> dict[int, Sample]:
    """By their numbers. A copy of a calibration sample must not be taken for one that is held out."""
    firsts = {_digest(sample): number for number, sample in reversed(list(enumerate(samples)))}
    return {number: samples[number] for number in sorted(firsts.values())}
