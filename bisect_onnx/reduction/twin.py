"""A model's twin differs from it only in what no computation sees. What differs between their failures is noise."""

from dataclasses import replace

import numpy as np

from ..model.editor import Editor
from ..model.graph.names import names, rename
from ..model.graph.scopes import MAIN
from ..model.model import Model, copy_of

PADDING_TENSORS = 24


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
