"""Replace weights and sample inputs by plain numbers or seeded noise."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit, batched
from ..model.graph.constants import constants
from ..model.graph.scopes import MAIN, all_tensors, attribute, node_id
from ..model.leftovers import attribute_data, bulky_samples, original_attributes, original_samples, original_tensors
from ..model.model import Model
from ..model.running.flaws import flaws
from ..model.tensors import weights
from ..model.tensors.fills import ONES, ZEROS, Array, Fill, Shape, is_float, unused_streams
from ..model.tensors.values import Value, arrays_in

# Ones come first: they are the least likely to make a maintainer doubt the model.
STYLES = (
    "ones",
    "zeros",
    "minus ones",
    "varied",
    "positive",
    "hundreds",
    "negative",
    "minus hundreds",
    "large",
    "huge",
)


def replace_values(analysis: Analysis) -> Iterator[Edit]:
    """Offer fills for the user's values, for noise that takes much room, and for all where a result is undefined."""
    model = analysis.model
    streams = unused_streams(held_arrays(model), model.seed)

    def fills() -> list[Fill]:
        stream = next(streams)
        return [Fill(style, stream) for style in STYLES]

    tensors, samples = [index for index, _, _ in original_tensors(model)], list(original_samples(model))
    if (flawed := flaws(model)) and flawed.undefined:
        data = [tensor for key, tensor in constants(model.proto) if key in analysis.data_sources]
        tensors = sorted({*tensors, *(i for i, tensor in enumerate(all_tensors(model.proto)) if tensor in data)})
        samples += [name for name in model.samples if (MAIN, name) in analysis.data_sources and name not in samples]
    for index in tensors:
        for fill in fills():
            yield Edit(index, batched(_fill_tensors, (index, fill)))
    for name in samples:
        for fill in fills():
            yield Edit(name, partial(_fill_sample, name=name, fill=fill))
    for name, noise in bulky_samples(model).items():
        for fill in (ONES, replace(noise, repeats=True)) if name not in samples else ():
            yield Edit(name, partial(_fill_sample, name=name, fill=fill))
    for node, found in original_attributes(model):
        for fill in (ONES, ZEROS):
            yield Edit(
                (node_id(node), found.name), partial(_fill_attribute, number=node_id(node), name=found.name, fill=fill)
            )


def held_arrays(model: Model) -> Iterator[Array]:
    """The samples, and the tensors that hold a fill."""
    yield from arrays_in(list(model.samples.values()))
    yield from (weights.read(tensor) for tensor in all_tensors(model.proto) if weights.is_neutral(tensor, model.seed))


def _make(editor: CandidateEditor, fill: Fill, shape: Shape, dtype: np.dtype[Any]) -> Array:
    editor.doubtful |= not is_float(dtype)  # it may serve as an index or a divisor
    return fill.make(shape, dtype, editor.seed)


def _fill_tensors(editor: CandidateEditor, items: list[tuple[int, Fill]]) -> None:
    tensors = list(all_tensors(editor.proto))
    for index, fill in items:
        tensor = tensors[index]
        try:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            weights.check_size(tuple(tensor.dims), dtype.itemsize)
            array = _make(editor, fill, tuple(tensor.dims), dtype)
        except (KeyError, ValueError):  # a malformed tensor
            raise weights.Inapplicable from None
        weights.write(tensor, array, editor.store, editor.seed)


def _fill_sample(editor: CandidateEditor, name: str, fill: Fill) -> None:
    def filled(value: Value) -> Value:
        if isinstance(value, list):
            return list(map(filled, value))
        if isinstance(value, dict):
            keys, items = (filled(part[:1]).tolist() for part in arrays_in(value))
            return dict(zip(keys, items, strict=True))
        return _make(editor, fill, value.shape, value.dtype)

    editor.samples[name] = filled(editor.samples[name])


def _fill_attribute(editor: CandidateEditor, number: int, name: str, fill: Fill) -> None:
    _, node = editor.find(number)
    found = attribute(node, name)
    assert found
    old = attribute_data(node, found)
    assert old is not None
    new = fill.make(old.shape, old.dtype, editor.seed).tolist()
    is_list = found.type in (AttributeProto.FLOATS, AttributeProto.INTS, AttributeProto.STRINGS)
    found.CopyFrom(helper.make_attribute(name, new if is_list else new[0]))
    editor.refit()
