"""One scope's nodes, for searches that choose a set to keep."""

from collections.abc import Collection, Hashable, Iterable
from enum import Enum, auto
from functools import cached_property

import networkx as nx
from onnx import AttributeProto

from ..model.analysis import Analysis
from ..model.editing.edits import CandidateEditor, Edit
from ..model.graph.scopes import Scope
from .bypass import bypasses
from .cut import Form, removal

LARGEST_TOLD_APART = 2  # of an attribute's numbers. Larger ones follow the layer's size


class Keep(Enum):
    """What stays of the model's interface."""

    NOTHING = auto()  # the other nodes are cut
    INPUTS = auto()  # those that lead to the kept ones are bypassed
    BOTH = auto()  # and the nodes that give the outputs stay


class NodeSets:
    """With `attach`, what only computes constants is no item of its own, and stays while its readers stay.

    With `shapes`, what computes a dynamic shape stays with its readers too. A cut would put a constant in its place,
    and the rest of the model would no longer be dynamic.
    """

    def __init__(self, analysis: Analysis, scope: Scope, attach: bool, shapes: bool = False) -> None:
        self.analysis, self.scope, topology = analysis, scope, analysis.topology
        self._whole = topology.dag(scope)
        self._results = {n: {(scope.id, name) for name in topology.nodes[n].output} for n in topology.order(scope)}
        dynamic = topology.foldable & topology.dynamic if shapes else set()
        plain = [n for n in self._whole if attach and not any(scope.bodies(topology.nodes[n]))]
        constant = {n for n in plain if self._whole.out_degree(n) and self._results[n] <= topology.constants}
        self._attached = constant | {n for n in plain if self._results[n] <= dynamic}
        self.has_shapes = self._attached != constant
        self.order = [number for number in topology.order(scope) if number not in constant]
        self.dag: nx.DiGraph[int] = self._whole.subgraph(self.order).copy()

    @cached_property
    def kinds(self) -> dict[int, Hashable]:
        return {number: self._kind(number) for number in self.order}

    def _kind(self, number: int) -> Hashable:
        """What a converter is likely to treat alike, whatever the sizes are."""
        topology, facts = self.analysis.topology, self.analysis.trace.facts
        node = topology.nodes[number]
        keys = [self.scope.key(name) for name in node.input if name]
        types = [(key, facts[key].type.tensor_type) for key in keys if key in facts]
        operands = tuple((key in topology.constants, kind.elem_type, len(kind.shape.dim)) for key, kind in types)
        return node.domain, node.op_type, operands, *sorted(map(_setting, node.attribute))

    def with_attached(self, numbers: Iterable[int], keep: Keep = Keep.NOTHING) -> set[int]:
        kept, pending = set(), list(numbers)
        if keep is Keep.BOTH:
            producers = (self.analysis.topology.producer(self.scope.key(name)) for name in self.scope.outputs)
            pending += [number for number in producers if number is not None and number in self._whole]
        while pending:
            if (number := pending.pop()) not in kept:
                kept.add(number)
                pending += self._attached.intersection(self._whole.predecessors(number))
        return kept

    def is_whole(self, kept: Collection[int]) -> bool:
        """Whether each of these nodes has its producers."""
        return all(other in kept for number in kept for other in self._whole.predecessors(number))

    def keeping(self, numbers: Iterable[int], keep: Keep = Keep.NOTHING) -> list[Edit]:
        kept, topology = self.with_attached(numbers), self.analysis.topology
        layers = () if keep is Keep.NOTHING else nx.bfs_layers(self._whole.reverse(copy=False), list(kept))
        before = {n for layer in layers for n in layer if not self._results[n] <= topology.foldable}

        def take_out_the_rest(editor: CandidateEditor) -> None:
            for number in topology.order(self.scope):
                if number not in kept:
                    ways = bypasses(self.analysis, self.scope, topology.nodes[number]) if number in before else ()
                    next(iter(ways), removal(number, Form.NATURAL)).apply(editor)

        return [Edit(("keep", *sorted(kept)), take_out_the_rest)]

    def alone_with_inputs(self, number: int) -> list[Edit] | None:
        """None unless a plain cut would make a constant of one of the node's computed operands."""
        foldable, producers = self.analysis.topology.foldable, set(self._whole.predecessors(number))
        if all(self._results[n].isdisjoint(foldable) for n in producers):
            return None

        def take_out_the_rest(editor: CandidateEditor) -> None:
            for other in (n for n in self._results if n != number):
                removal(other, Form.INPUT).apply(editor)

        return [Edit(("keep, with inputs", number), take_out_the_rest)]


def _setting(attribute: AttributeProto) -> tuple[str, bytes, tuple[int, ...]]:
    return attribute.name, attribute.s, tuple(min(n, LARGEST_TOLD_APART) for n in (attribute.i, *attribute.ints))
