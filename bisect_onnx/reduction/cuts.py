"""Build parts of the original.

Each part is cut from the original itself, so its nodes keep their ids, and a preset can fit its options to it.
"""

from collections.abc import Collection, Iterable

from onnx import FunctionProto

from ..model.analysis import Analysis
from ..model.editing.cut_edges import covered
from ..model.editing.edits import Edit
from ..model.files.render import Candidate, render, shared_pack
from ..model.graph.scopes import MAIN, call_key, function_key, node_id
from ..model.model import Model
from ..passes.bypass import bypass_nodes
from ..passes.cut import Form, removal
from ..testbed.trials import Trials
from ..testbed.verdicts import Invalid, Same, Unknown
from .goal import SameFailure
from .shrinker import Shrinker
from .watchers import Watcher

BuiltPart = Candidate | Invalid | Unknown


class Cuts:
    def __init__(self, trials: Trials[SameFailure], original: Same, analysis: Analysis | None = None) -> None:
        self.original = original.candidate.model
        self._shared = shared_pack(self.original)
        self._shrinker = Shrinker(trials, original, self._shared, Watcher(), analysis)
        self.trials, self.analysis = self._shrinker.trials, self._shrinker.analysis  # with the original's checks
        self.topology = self.analysis.topology
        self.dag = self.topology.dag(self.topology.scopes[MAIN])
        self._latest: tuple[set[int], BuiltPart] | None = None  # a part may be run before it is asked about

    def rendered(self, model: Model) -> Candidate:
        return render(model, self._shared)

    def with_callers(self, gone: Collection[int]) -> set[int]:
        """A node inside a function can go only with the function's calls."""
        return {caller for number in gone for caller in self._outside_functions(number)}

    def with_dead_constants_and_callers(self, gone: Collection[int]) -> set[int]:
        """A node that only computes shapes or constants for `gone` would become an output that needs no input."""
        found, outputs = self.with_callers(gone), set(self.topology.scopes[MAIN].outputs)
        for number in reversed(self.topology.order(self.topology.scopes[MAIN])):
            results, readers = self.topology.nodes[number].output, set(self.dag.successors(number))
            if self.is_foldable(number) and outputs.isdisjoint(results) and readers and readers <= found:
                found.add(number)
        return found

    def is_foldable(self, number: int) -> bool:
        return all((MAIN, name) in self.topology.foldable for name in self.topology.nodes[number].output)

    def outermost(self, number: int) -> int:
        """The node of the main graph that holds or calls this node. Of several calls, the first."""
        number = min(self._outside_functions(number), default=min(self.dag))
        while owner := self.topology.scope_of[number].owner:
            number = node_id(owner)
        return number

    def without(self, gone: Collection[int]) -> BuiltPart:
        if self._latest is None or self._latest[0] != set(gone):
            self._latest = set(gone), self._built(removal(number, Form.NATURAL) for number in sorted(gone))
        return self._latest[1]

    def only(self, kept: Collection[int]) -> BuiltPart:
        """The part with only these nodes of the main graph."""
        return self.without(set(self.dag) - set(kept))

    def covered(self, part: BuiltPart, suspects: Collection[int]) -> BuiltPart:
        """The part with nodes of ours on each cut edge. The operators of `suspects` are not used for those."""
        if not isinstance(part, Candidate):
            return part
        avoid = {self.topology.nodes[number].op_type for number in suspects}
        constant = {name for scope, name in self.topology.foldable if scope == MAIN}
        return self.rendered(covered(part.model, self.original, avoid, constant))

    def bridged(self, gone: Collection[int]) -> BuiltPart:
        """Where a node gives what it takes, in type and shape, its readers get its operand. That adds no input."""
        edits: dict[int, Edit] = {}
        for edit in bypass_nodes(self.analysis):
            if edit.node in gone and edit.node is not None and self._keeps_type(edit.node):
                edits.setdefault(edit.node, edit)
        cuts = [removal(number, Form.NATURAL) for number in sorted(gone) if number not in edits]
        return self._built([*edits.values(), *cuts])

    def _outside_functions(self, number: int) -> set[int]:
        scope = self.topology.scope_of[number]
        while scope.parent:
            scope = scope.parent
        if not isinstance(scope.body, FunctionProto):
            return {number}
        calls = [n for n, node in self.topology.nodes.items() if call_key(node) == function_key(scope.body)]
        return set[int]().union(*map(self._outside_functions, calls))

    def _keeps_type(self, number: int) -> bool:
        scope, node, facts = self.topology.scope_of[number], self.topology.nodes[number], self.analysis.trace.facts
        operands = [facts.get(scope.key(name)) for name in node.input if scope.key(name) not in self.topology.constants]
        result = facts.get((scope.id, node.output[0])) if len(node.output) == 1 else None
        is_inner = node.output[0] not in scope.outputs
        return is_inner and any(result and fact and fact.type == result.type for fact in operands)

    def _built(self, edits: Iterable[Edit]) -> BuiltPart:
        return self._shrinker.build(edits, self.analysis)
