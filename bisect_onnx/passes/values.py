"""Replace weights and sample inputs by ones, zeros or seeded noise."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from ..model.analysis import Analysis
from ..model.editing.edits import Draft, Edit, batched
from ..model.files import weights
from ..model.graph.scopes import all_tensors, attribute, node_id
from ..model.leftovers import attribute_data, original_attributes, original_samples, original_tensors
from ..model.samples.fills import ONES, STREAMS, ZEROS, Array, Fill, Shape, is_float
from ..model.samples.values import Value, arrays_in


def replace_values(analysis: Analysis) -> Iterator[Edit]:
    """Ones come first: a zero scale or variance would make a maintainer doubt the model."""
    model, streams = analysis.model, itertools.cycle(range(STREAMS))

    def fills() -> tuple[Fill, ...]:
        stream = next(streams)
        return ONES, ZEROS, Fill("varied", stream), Fill("positive", stream)

    for index, _, _ in original_tensors(model):
        for fill in fills():
            yield Edit(index, batched(_fill_tensors, (index, fill)))
    for name in original_samples(model):
        for fill in fills():
            yield Edit(name, partial(_fill_sample, name=name, fill=fill))
    for node, found in original_attributes(model):
        for fill in (ONES, ZEROS):
            yield Edit(
                (node_id(node), found.name), partial(_fill_attribute, number=node_id(node), name=found.name, fill=fill)
            )


def _make(draft: Draft, fill: Fill, shape: Shape, dtype: np.dtype[Any]) -> Array:
    draft.doubtful |= not is_float(dtype)  # it may serve as an index or a divisor
    return fill.make(shape, dtype, draft.seed)


def _fill_tensors(draft: Draft, items: list[tuple[int, Fill]]) -> None:
    tensors = list(all_tensors(draft.proto))
    for index, fill in items:
        tensor = tensors[index]
        try:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            weights.check_size(tuple(tensor.dims), dtype.itemsize)
            array = _make(draft, fill, tuple(tensor.dims), dtype)
        except (KeyError, ValueError):  # a malformed tensor
            raise weights.Inapplicable from None
        weights.write(tensor, array, draft.store, draft.seed)


def _fill_sample(draft: Draft, name: str, fill: Fill) -> None:
    def filled(value: Value) -> Value:
        if isinstance(value, list):
            return list(map(filled, value))
        if isinstance(value, dict):
            keys, items = (filled(part[:1]).tolist() for part in arrays_in(value))
            return dict(zip(keys, items, strict=True))
        return _make(draft, fill, value.shape, value.dtype)

    draft.samples[name] = filled(draft.samples[name])


def _fill_attribute(draft: Draft, number: int, name: str, fill: Fill) -> None:
    _, node = draft.find(number)
    found = attribute(node, name)
    assert found
    old = attribute_data(node, found)
    assert old is not None
    new = fill.make(old.shape, old.dtype, draft.seed).tolist()
    is_list = found.type in (AttributeProto.FLOATS, AttributeProto.INTS, AttributeProto.STRINGS)
    found.CopyFrom(helper.make_attribute(name, new if is_list else new[0]))
    draft.refit()
