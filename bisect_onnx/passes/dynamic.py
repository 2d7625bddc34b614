"""Freeze dynamic dimensions at the sizes that the sample inputs have."""

from collections.abc import Iterator
from functools import partial

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit
from ..model.graph.scopes import fed_inputs
from ..model.tensors.values import is_dynamic, is_tensor, symbol, tensor_type

Places = list[tuple[str, int | None]]  # an input and one of its axes, or None where not even its rank is declared


def freeze_dimensions(analysis: Analysis) -> Iterator[Edit]:
    """Dimensions that share a name are frozen together."""
    groups: dict[object, Places] = {}
    for value in analysis.model.inputs:
        if is_tensor(value.type) and not value.type.tensor_type.HasField("shape"):
            groups[value.name, None] = [(value.name, None)]
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if is_dynamic(dim):
                groups.setdefault(symbol(dim) or (value.name, axis), []).append((value.name, axis))
    for target, places in groups.items():
        yield Edit(target, partial(_freeze, places=places))


def _freeze(editor: CandidateEditor, places: Places) -> None:
    declared = {value.name: value.type for value in fed_inputs(editor.proto.graph)}
    for name, axis in places:
        if axis is None:
            declared[name].CopyFrom(tensor_type(editor.samples[name]))
        else:
            declared[name].tensor_type.shape.dim[axis].dim_value = editor.samples[name].shape[axis]
