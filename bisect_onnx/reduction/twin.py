"""A model's twin differs from it only in what no computation sees. What differs between their failures is noise."""

import itertools
from dataclasses import replace

import numpy as np
from onnx import helper

from ..model.editor import Editor
from ..model.graph.names import names, rename
from ..model.graph.scopes import ID_KEY, MAIN
from ..model.model import Model, copy_of
from ..model.tensors.values import tensor_type

PADDING_TENSORS = 24
BRANCH = ("Add", "Mul")  # each with a weight of its own


def twin(model: Model, number: int) -> Model:
    """Longer names move things in a converter's memory. The interface stays, since a user's script may name it."""
    proto, suffix = copy_of(model.proto), "_" + "0" * 24 * (number % 9)
    ends = {value.name for value in (*proto.graph.input, *proto.graph.output)}
    found = names(proto)
    changes = {(kind, name): name + suffix for kind in ("tensor", "graph") for name in found[kind] if name not in ends}
    rename(proto, changes)
    for index, node in enumerate(proto.graph.node):
        node.doc_string += "0" * 16 * (1 + (index + number) % 9)
    origins = {new: model.origins.get(old, old) for (_, old), new in changes.items()}
    return replace(model, proto=proto, origins={**model.origins, **origins})


def padded_twin(model: Model, number: int) -> Model:
    """Weights that nothing reads move more. A converter may mind them, so a new failure of this twin shows nothing."""
    editor = Editor(twin(model, number))
    for index in range(PADDING_TENSORS):
        editor.add_constant(editor.scopes[MAIN], editor.fresh_name(), np.ones(number + 2 * index, np.float32))
    return editor.model()


def with_side_branches(model: Model) -> Model:
    """Unrelated nodes before and after the model's own move what a converter counts: nodes, tensors or inputs."""
    editor, numbers = Editor(model), itertools.count(max(model.ids, default=0) + 1)
    graph, value = editor.proto.graph, np.full((1, 2), 2, np.float32)
    for start in (len(graph.node), 0):
        editor.add_input(name := editor.fresh_name(), tensor_type(value), value)
        for position, operator in enumerate(BRANCH, start):
            editor.add_constant(editor.scopes[MAIN], weight := editor.fresh_name(), value)
            node = helper.make_node(operator, [name, weight], [name := editor.fresh_name()])
            node.metadata_props.add(key=ID_KEY, value=str(next(numbers)))
            graph.node.insert(position, node)
        graph.output.append(helper.make_value_info(name, tensor_type(value)))
    graph.input.insert(0, graph.input.pop())
    return editor.model()
