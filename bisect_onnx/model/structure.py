"""A model's structure: all that is left of it without its names, sizes and values."""

from collections.abc import Hashable

from .graph.scopes import node_id
from .model import Model

MOST_DESCRIBED = 200  # nodes. Of more, only which they are is looked at


def structure(model: Model) -> Hashable:
    if len(model.ids) > MOST_DESCRIBED:
        return hash(frozenset(model.ids))
    nodes = frozenset(
        (node_id(node), *(tuple(map(bool, names)) for names in (node.input, node.output)), len(node.attribute))
        for node in model.nodes
    )
    return nodes, len(model.proto.graph.output), bool(model.proto.graph.value_info)


def is_stripped(new: Model, old: Model) -> bool:
    """Whether `new` has the same nodes, but other operands, results, attributes or declarations."""
    return len(new.ids) == len(old.ids) and structure(new) != structure(old)
