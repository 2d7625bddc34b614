"""Give everything a short, neutral name."""

import itertools
from collections.abc import Iterator

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit, batched
from ..model.graph import names
from ..model.graph.names import NEUTRAL, PREFIXES
from ..model.graph.scopes import all_nodes


def rename(analysis: Analysis) -> Iterator[Edit]:
    gaps: dict[tuple[str, str], str] = {}
    for kind, found in names.names(analysis.model.proto).items():
        own = [name for name in found if not NEUTRAL.fullmatch(name)]
        yield from (Edit((kind, name), batched(_rename, (kind, name))) for name in own)
        if kind in ("tensor", "node") and not own:
            gaps |= {(kind, name): f"{PREFIXES[kind]}{index}" for index, name in enumerate(found)}
    # Nodes that went after the renaming leave gaps among the numbers.
    if sum(len(old) - len(new) for (_, old), new in gaps.items()) > 0:
        yield Edit("numbers", batched(_change, *gaps.items()))


def _rename(editor: CandidateEditor, targets: list[tuple[str, str]]) -> None:
    taken = set().union(*names.names(editor.proto).values())
    counters = {kind: itertools.count() for kind in PREFIXES}

    def fresh(kind: str) -> str:
        return next(name for index in counters[kind] if (name := f"{PREFIXES[kind]}{index}") not in taken)

    _change(editor, [((kind, name), fresh(kind)) for kind, name in targets])
    # Nodes that shared a name make onnxruntime refuse the model, so each gets its own.
    seen: set[str] = set()
    for node in all_nodes(editor.proto):
        if node.name in seen:
            node.name = fresh("node")
        if node.name and node.name not in taken:
            seen.add(node.name)


def _change(editor: CandidateEditor, pairs: list[tuple[tuple[str, str], str]]) -> None:
    changes = dict(pairs)
    names.rename(editor.proto, changes)
    editor.samples = {changes.get(("tensor", name), name): value for name, value in editor.samples.items()}
    editor.origins |= {new: editor.origins.pop(old, old) for (kind, old), new in pairs if kind == "tensor"}
