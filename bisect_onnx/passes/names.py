"""Give everything a short, neutral name."""

import itertools
from collections.abc import Iterator

from ..model.analysis import Analysis
from ..model.editing.edits import Draft, Edit, batched
from ..model.graph import names
from ..model.graph.names import NEUTRAL, PREFIXES
from ..model.graph.scopes import all_nodes


def rename(analysis: Analysis) -> Iterator[Edit]:
    """A neutral name gives way too, once a shorter one is free."""
    for kind, found in names.names(analysis.model.proto).items():
        longest = len(f"{PREFIXES[kind]}{len(found) - 1}")
        for name in found:
            if not NEUTRAL.fullmatch(name) or len(name) > longest:
                yield Edit((kind, name), batched(_rename, (kind, name)))


def _rename(draft: Draft, targets: list[tuple[str, str]]) -> None:
    taken = set().union(*names.names(draft.proto).values())
    counters = {kind: itertools.count() for kind in PREFIXES}

    def fresh(kind: str) -> str:
        return next(name for index in counters[kind] if (name := f"{PREFIXES[kind]}{index}") not in taken)

    changes = {(kind, name): fresh(kind) for kind, name in targets}
    names.rename(draft.proto, changes)
    # Nodes that shared a name make onnxruntime refuse the model, so each gets its own.
    seen: set[str] = set()
    for node in all_nodes(draft.proto):
        if node.name in seen:
            node.name = fresh("node")
        if node.name and node.name not in taken:
            seen.add(node.name)
    draft.samples = {changes.get(("tensor", name), name): value for name, value in draft.samples.items()}
    for (kind, old), new in changes.items():
        if kind == "tensor":
            draft.origins[new] = draft.origins.pop(old, old)
