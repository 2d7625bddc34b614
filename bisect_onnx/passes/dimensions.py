"""Shrink the dimensions of inputs and weights. The refit carries the change through the graph."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit
from ..model.graph.constants import constants
from ..model.graph.scopes import MAIN, Key, node_id
from ..model.tensors import weights
from ..model.tensors.fills import Shape, resized

CAPS = (1, 2, 4, 16)
SIZE_OPERANDS = {"ConstantOfShape": 0, "Expand": 1, "Tile": 1}  # their values are dimensions too


def shrink_dimensions(analysis: Analysis) -> Iterator[Edit]:
    """Offer all dimensions at once, then all that have the same size, then one at a time."""
    operands = _size_operands(analysis)
    shapes = analysis.data_sources | operands

    def shrunk(target: object, new: Mapping[Key, Shape]) -> Iterator[Edit]:
        if changed := {key: shape for key, shape in new.items() if shape != shapes[key]}:
            yield Edit(target, partial(resize_sources, shapes=changed, operands=frozenset(operands)))

    for cap in CAPS:
        yield from shrunk("all", {key: tuple(min(size, cap) for size in shape) for key, shape in shapes.items()})
    # The samples' dynamic dimensions can often shrink where those that the model fixes cannot.
    declared = {(MAIN, name): dims for name, dims in analysis.model.declared_shapes.items()}
    for cap in CAPS:
        capped = {key: _capped(shape, declared[key], cap) for key, shape in shapes.items() if key in declared}
        yield from shrunk("dynamic", capped)
    # An empty tensor that the failure does not need would only distract from it.
    yield from shrunk("empty", {key: tuple(n or 1 for n in shape) for key, shape in analysis.data_sources.items()})
    yield from _flat_results(analysis)
    for old in sorted({size for shape in shapes.values() for size in shape}, reverse=True):
        for new in _smaller(old):
            yield from shrunk(old, {key: tuple(new if n == old else n for n in s) for key, s in shapes.items()})
    for key, shape in shapes.items():
        for axis, old in enumerate(shape):
            for new in _smaller(old):
                yield from shrunk((key, axis), {key: (*shape[:axis], new, *shape[axis + 1 :])})


def _flat_results(analysis: Analysis) -> Iterator[Edit]:
    """A Reshape whose result no node reads can give a single axis."""
    for scope, node in analysis.topology.in_order():
        if node.op_type == "Reshape" and scope.id == MAIN and len(node.input) > 1:
            result, key = (MAIN, node.output[0]), scope.key(node.input[1])
            shape = None if analysis.topology.readers(result) else analysis.trace.shape(result)
            if shape and len(shape) > 1 and analysis.topology.readers(key) == [node_id(node)]:
                yield Edit(("flat", key), partial(_flatten, key=key, size=math.prod(shape)))


def _flatten(editor: CandidateEditor, key: Key, size: int) -> None:
    editor.write(key, np.array([size], editor.read(key).dtype))
    editor.refit()


def _capped(shape: Shape, declared: list[int | None], cap: int) -> Shape:
    fixed = {axis for axis, size in enumerate(declared) if size is not None}
    return tuple(size if axis in fixed else min(size, cap) for axis, size in enumerate(shape))


def _smaller(size: int) -> list[int]:
    return sorted({new for new in (1, size // 2, size * 3 // 4) if 0 < new < size})


def _size_operands(analysis: Analysis) -> dict[Key, Shape]:
    arrays = {(MAIN, name): value for name, value in analysis.model.samples.items()}
    tensors = dict(constants(analysis.model.proto))
    found = {}
    for scope, node in analysis.topology.in_order():
        for name in node.input[SIZE_OPERANDS[node.op_type] :][:1] if node.op_type in SIZE_OPERANDS else ():
            key = scope.key(name)
            if key in arrays or key in tensors:
                found[key] = tuple(np.ravel(arrays[key] if key in arrays else weights.read(tensors[key])).tolist())
    return found


def resize_sources(
    editor: CandidateEditor, shapes: Mapping[Key, Shape], operands: frozenset[Key] = frozenset()
) -> None:
    for key, shape in shapes.items():
        old = editor.read(key)
        if key in operands:
            editor.write(key, np.array(shape, old.dtype).reshape(old.shape))
        else:
            weights.check_size(shape, old.itemsize)
            editor.write(key, resized(old, shape, editor.seed))
    editor.refit()
