"""A model's twin differs from it only in names. What differs between their failures is noise."""

from dataclasses import replace

from ..model.graph.names import names, rename
from ..model.model import Model, copy_of


def twin(model: Model, number: int) -> Model:
    """Longer names move things in a converter's memory. The interface stays, since a user's script may name it."""
    proto, suffix = copy_of(model.proto), "_" + "0" * 24 * number
    ends = {value.name for value in (*proto.graph.input, *proto.graph.output)}
    found = names(proto)
    changes = {(kind, name): name + suffix for kind in ("tensor", "graph") for name in found[kind] if name not in ends}
    rename(proto, changes)
    origins = {new: model.origins.get(old, old) for (_, old), new in changes.items()}
    return replace(model, proto=proto, origins={**model.origins, **origins})
