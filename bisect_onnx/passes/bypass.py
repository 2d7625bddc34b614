"""Join a node's readers to its operand, so that needed nodes which were far apart end up adjacent."""

from collections.abc import Iterator
from functools import partial

import networkx as nx
from onnx import NodeProto

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit
from ..model.graph.operators import STRUCTURAL_OPERANDS
from ..model.graph.scopes import Scope, node_id, reads
from ..model.tensors.values import is_tensor
from ..model.tensors.weights import Inapplicable

MOST_NODES_FOR_CHAINS = 60
MOST_SOURCES = 3


def bypass_nodes(analysis: Analysis) -> Iterator[Edit]:
    for scope, node in analysis.topology.in_order():
        if any(name in analysis.model.used for name in node.output):
            yield from bypasses(analysis, scope, node)


def bypasses(analysis: Analysis, scope: Scope, node: NodeProto) -> Iterator[Edit]:
    """Offer each operand that could stand in for the node's results. Those of the same type come first."""
    facts, number = analysis.trace.facts, node_id(node)
    result = facts.get((scope.id, node.output[0]))
    slots = [
        (not (result and (fact := facts.get(scope.key(name))) and fact.type == result.type), slot)
        for slot, name in enumerate(node.input)
        if name and node.input[:slot].count(name) == 0
        # Joining to a weight or a shape brings no two nodes together, unless a node computes it.
        if not _is_parameter(analysis, scope, node, slot) or analysis.topology.producer(scope.key(name)) is not None
    ]
    for differs, slot in sorted(slots, key=lambda pair: (_is_parameter(analysis, scope, node, pair[1]), pair)):
        yield Edit(number, partial(_bypass, number=number, slot=slot), node=number, is_seamless=not differs)


def _is_parameter(analysis: Analysis, scope: Scope, node: NodeProto, slot: int) -> bool:
    is_weight = slot > 0 and scope.key(node.input[slot]) in analysis.topology.constants
    return is_weight or slot in STRUCTURAL_OPERANDS.get(node.op_type, ())


def _bypass(editor: CandidateEditor, number: int, slot: int) -> None:
    scope, node = editor.find(number)
    source, results = node.input[slot], [name for name in node.output if name and name in editor.base.model.used]
    editor.remove_nodes(scope, {number})
    for name in results:
        _join(editor, scope, name, source)


def _join(editor: CandidateEditor, scope: Scope, old: str, new: str) -> None:
    before = editor.base.topology.scopes[scope.id]
    facts = [editor.base.trace.facts.get(before.key(name)) for name in (old, new)]
    if not (facts[0] and facts[1] and facts[0].type == facts[1].type):
        if facts[0] and facts[1] and not (is_tensor(facts[0].type) and is_tensor(facts[1].type)):
            raise Inapplicable
        editor.refit()
    editor.replace_result(scope, old, new)


def bypass_chains(analysis: Analysis) -> Iterator[Edit]:
    """Offer to skip several nodes at once, as where a Reshape and the Reshape that undoes it can only go together."""
    topology = analysis.topology
    for scope in topology.scopes.values():
        order, dag = topology.order(scope), topology.dag(scope)
        for number in order if len(order) <= MOST_NODES_FOR_CHAINS else ():
            old = topology.nodes[number].output[0]
            shape = analysis.trace.shape((scope.id, old))
            if shape is None or not topology.readers((scope.id, old)):
                continue
            above = nx.ancestors(dag, number)
            sources = {
                name: found
                for other in order
                if other in above
                for name in topology.nodes[other].input
                if topology.producer(scope.key(name)) is not None and scope.key(name) not in topology.constants
                if (found := analysis.trace.shape(scope.key(name))) is not None
            }
            ranked = sorted(sources, key=lambda name: (sources[name] != shape, len(sources[name]) != len(shape)))
            for new in ranked[:MOST_SOURCES]:
                yield Edit(number, partial(_skip, number=number, old=old, new=new))


def _skip(editor: CandidateEditor, number: int, old: str, new: str) -> None:
    scope, _ = editor.find(number)
    if not any(new in node.output for outer in editor.scopes.values() for node in outer.body.node):
        raise Inapplicable
    _join(editor, scope, old, new)
    while True:
        used = {name for node in scope.body.node for name in reads(node)}.union(scope.outputs)
        dead = [
            n for n in scope.body.node if used.isdisjoint(n.output) and not editor.base.model.used.isdisjoint(n.output)
        ]
        if not dead:
            return
        editor.remove_nodes(scope, set(map(node_id, dead)))
