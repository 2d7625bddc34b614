"""Take out the nodes between two others where a bypass cannot, since the second does not take what the first gives."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import networkx as nx

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit
from ..model.repair.fit import type_parameters
from ..model.repair.retype import Wanted
from ..model.tensors.values import is_tensor
from ..model.tensors.weights import Inapplicable
from .cut import Form, removal

MOST_NODES = 20  # each edit is a search that runs the model many times
MOST_BETWEEN = 2


def reconnect_nodes(analysis: Analysis) -> Iterator[Edit]:
    """Offer to feed a node's result straight to a later reader, in whichever rank and element type suit both."""
    topology = analysis.topology
    for scope in topology.scopes.values() if len(topology.nodes) <= MOST_NODES else ():
        dag = topology.dag(scope)
        for producer, reader in product(topology.order(scope), repeat=2):
            between = nx.descendants(dag, producer) & nx.ancestors(dag, reader)
            if not 0 < len(between) <= MOST_BETWEEN:
                continue
            operands = topology.nodes[reader].input
            slots = [slot for slot, name in enumerate(operands) if topology.producer(scope.key(name)) in between]
            # A shape or an index can be of one type only, so the reader's data is tried in its place.
            kinds = type_parameters(topology.nodes[reader], analysis.model.proto)
            if any(kinds[slot] != kinds[0] for slot in slots) and topology.producer(scope.key(operands[0])) is None:
                slots.append(0)
            for slot, result in product(slots, filter(None, topology.nodes[producer].output)):
                edit = partial(_reconnect, producer=producer, result=result, reader=reader, slot=slot, between=between)
                yield Edit((producer, reader), edit)


def _reconnect(editor: CandidateEditor, producer: int, result: str, reader: int, slot: int, between: set[int]) -> None:
    scope, node = editor.find(reader)
    before = editor.base.topology.scopes[scope.id]
    old, new = (editor.base.trace.fact(before.key(name)).type for name in (node.input[slot], result))
    if not (is_tensor(old) and is_tensor(new)):
        raise Inapplicable
    node.input[slot] = result
    for number in sorted(between):
        removal(number, Form.NATURAL).apply(editor)
    editor.wanted.append(Wanted(producer, old))
    editor.refit(reader)
