"""Move the line between what is computed, what is constant, and what is fed."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit
from ..model.graph.scopes import MAIN, node_id, remove_where
from ..model.tensors import weights
from ..model.tensors.values import tensor_type
from .cut import Form, removal

WORTH_AN_INPUT = 64  # elements: a smaller constant shows more in the model than in a file beside it


def fold_nodes(analysis: Analysis) -> Iterator[Edit]:
    """Offer to replace each node by its recorded results."""
    for _, node in analysis.topology.in_order():
        yield removal(node_id(node), Form.CONSTANT)


def fold_constants(analysis: Analysis) -> Iterator[Edit]:
    """The same, but only for the nodes that compute constants and shapes, which can usually all go at once.

    The failure may need something to be computed, so the alternative for all but Constant nodes is to stay.
    """
    for scope, node in analysis.topology.in_order():
        keys = [(scope.id, name) for name in node.output if analysis.topology.readers((scope.id, name))]
        if keys and analysis.topology.foldable.issuperset(keys) and not scope.in_function:
            yield removal(node_id(node), Form.NATURAL)
            if node.op_type != "Constant":
                yield Edit(node_id(node), lambda editor: None, node=node_id(node))


def turn_constants_into_inputs(analysis: Analysis) -> Iterator[Edit]:
    for tensor in analysis.model.proto.graph.initializer:
        if math.prod(tensor.dims) >= WORTH_AN_INPUT:
            yield Edit(tensor.name, partial(constant_to_input, name=tensor.name))


def constant_to_input(editor: CandidateEditor, name: str) -> None:
    array = editor.read((MAIN, name))
    weights.check_size(array.shape, array.itemsize)
    remove_where(editor.proto.graph.initializer, lambda tensor: tensor.name == name)
    remove_where(editor.proto.graph.input, lambda value: value.name == name)
    editor.add_input(name, tensor_type(array), np.array(array))
