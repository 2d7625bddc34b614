"""Parts of the original, and how the oracle ends on them.

Each part is cut from the original itself, so its nodes keep their ids, and a preset can fit its options to it.
"""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import networkx as nx
from onnx import FunctionProto

from ..failures.sameness import Rules, is_alike
from ..failures.signature import Failure
from ..model.editing.cut_edges import covered
from ..model.editing.edits import Edit
from ..model.files.render import Candidate, render, shared_pack
from ..model.graph.scopes import MAIN, Key, call_key, function_key, node_id, reads
from ..model.model import Model
from ..model.tensors.values import arrays_in
from ..model.tensors.weights import Inapplicable
from ..passes.bypass import bypass_nodes
from ..passes.cut import Form, removal
from ..reduction.baseline import Baseline
from ..reduction.shrinker import Shrinker
from ..reduction.watchers import Watcher
from ..testbed.examination import Examination, examine, with_controls
from ..testbed.policy import FIRST, FRESH, Policy, RunMode
from ..testbed.testbed import Testbed
from ..testbed.trials import Trials
from ..testbed.verdicts import Invalid, Unknown

BuiltPart = Candidate | Invalid | Unknown
PartEnding = Failure | Unknown | None  # None is a pass
PASSING_RUNS = 3
MOST_COMPARED_ELEMENTS = 4096  # of a constant. Nodes with larger ones are never taken for copies of each other


class Parts:
    def __init__(self, testbed: Testbed, baseline: Baseline, deadline: float) -> None:
        self.testbed, self.baseline, self.deadline = testbed, baseline, deadline
        self.original = baseline.original.candidate.model
        self._shared, trials = shared_pack(self.original), Trials(testbed, baseline.policy, baseline.goal)
        self._shrinker = Shrinker(trials, baseline.original, self._shared, Watcher())
        self.analysis = self._shrinker.analysis
        self.topology = self.analysis.topology
        self.dag = self.topology.dag(self.topology.scopes[MAIN])
        self._passed_nodes: set[int] = set()
        self._sure_passes: set[str] = set()  # digests

    @property
    def policy(self) -> Policy:
        return self.baseline.policy.for_own_nodes(self.deadline)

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

    def not_seen_to_pass(self) -> set[int]:
        """The nodes that were in no part that passed. Constant nodes and calls of functions compute nothing."""
        functions = set(map(function_key, self.original.proto.functions))
        working = (
            node for node in self.original.nodes if node.op_type != "Constant" and call_key(node) not in functions
        )
        return set(map(node_id, working)) - self._passed_nodes

    def is_foldable(self, number: int) -> bool:
        return all((MAIN, name) in self.topology.foldable for name in self.topology.nodes[number].output)

    def outermost(self, number: int) -> int:
        """The node of the main graph that holds or calls this node. Of several calls, the first."""
        number = min(self._outside_functions(number), default=min(self.dag))
        while owner := self.topology.scope_of[number].owner:
            number = node_id(owner)
        return number

    def _outside_functions(self, number: int) -> set[int]:
        scope = self.topology.scope_of[number]
        while scope.parent:
            scope = scope.parent
        if not isinstance(scope.body, FunctionProto):
            return {number}
        calls = [n for n, node in self.topology.nodes.items() if call_key(node) == function_key(scope.body)]
        return set[int]().union(*map(self._outside_functions, calls))

    def without(self, gone: Collection[int]) -> BuiltPart:
        return self._built(removal(number, Form.NATURAL) for number in sorted(gone))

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

    def ways_without(self, gone: set[int]) -> Iterator[tuple[BuiltPart | None, PartEnding]]:
        """Run the rest: cut, bridged, and piece by piece. Yields for each way the first part that does not pass."""
        rest = self.dag.subgraph(set(self.dag) - gone)
        pieces = (
            self.without(gone | (set(self.dag) - p)) for p in sorted(nx.weakly_connected_components(rest), key=min)
        )
        for way in (map(self.without, [gone]), map(self._bridged, [gone]), pieces) if rest else [pieces]:
            endings = ((part, self.sure_ending(part)) for part in way)
            yield next(((part, ending) for part, ending in endings if ending is not None), (None, None))

    def _bridged(self, gone: Collection[int]) -> BuiltPart:
        """Where a node gives what it takes, in type and shape, its readers get its operand. That adds no input."""
        edits: dict[int, Edit] = {}
        for edit in bypass_nodes(self.analysis):
            if edit.node in gone and edit.node is not None and self._keeps_type(edit.node):
                edits.setdefault(edit.node, edit)
        cuts = [removal(number, Form.NATURAL) for number in sorted(gone) if number not in edits]
        return self._built([*edits.values(), *cuts])

    def grouped(self, places: Iterable[set[int]], by_values: bool) -> list[list[set[int]]]:
        """Group places whose nodes have equal attributes, types and shapes, and `by_values` equal constants too."""

        def tensor(key: Key) -> Hashable:
            fact, is_constant = self.analysis.trace.facts.get(key), key in self.topology.foldable
            has_values = by_values and (is_constant or self.testbed.settings.compare)
            return is_constant, fact and str(fact.type), has_values and self._values(key)

        def described(number: int) -> Hashable:
            node, scope = self.topology.nodes[number], self.topology.scope_of[number]
            tensors = [tensor(scope.key(name)) for name in (*reads(node), *node.output)]
            return node.op_type, *(attribute.SerializeToString() for attribute in node.attribute), *tensors

        groups: dict[Hashable, list[set[int]]] = {}
        for place in places:
            groups.setdefault(tuple(map(described, sorted(place))), []).append(place)
        return list(groups.values())

    def _values(self, key: Key) -> Hashable:
        """A small tensor's values. Any other tensor equals only itself."""
        with suppress(Inapplicable):
            if (shape := self.analysis.trace.shape(key)) is not None and math.prod(shape) <= MOST_COMPARED_ELEMENTS:
                return tuple(array.tobytes() for array in arrays_in(self.analysis.trace.value(key)))
        return key

    def ending(self, part: BuiltPart, mode: RunMode = FIRST, checked: bool = True) -> PartEnding:
        """Unless the part is `checked`, it need not be as valid as the original, and has no deadline."""
        if not isinstance(part, Candidate):
            return Unknown(f"it cannot be cut out of the model: {part.why}")
        policy = self.policy if checked else replace(self.policy, deadline=math.inf)
        checks = self._shrinker.trials.checks if checked else frozenset()
        seen = examine(self.testbed, part, self.baseline.goal.failures.reader, policy, mode, checks)
        if not isinstance(seen, Examination):
            return Unknown(
                f"it is no valid model: {seen.why}" if isinstance(seen, Invalid) else " ".join(seen.why.split())
            )
        seen = with_controls(self.testbed, seen, self.original.path, policy)
        self.baseline.goal.judge(part, seen.observation)  # so that the reader learns from the run
        if failure := seen.reader.failure(seen.observation):
            return failure
        self._passed_nodes.update(part.model.ids)
        return None

    def sure_ending(self, part: BuiltPart) -> PartEnding:
        """A pass is believed after further runs, of which the last is new and cold."""
        ending = self.ending(part)
        if ending is None and isinstance(part, Candidate) and part.digest not in self._sure_passes:
            for _ in range(max(1, PASSING_RUNS - len(self.testbed.known(part, self.policy)))):
                ending = ending or self.ending(part, FRESH)
            if ending is None:
                self._sure_passes.add(part.digest)
        return ending

    def fails_like(self, failure: Failure, part: BuiltPart, suspects: Collection[int]) -> bool:
        """A failure that the cut provokes may hide this one, so the part gets a second run with covered edges."""
        ending = self.ending(part)
        if ending is not None and not self.is_like(failure, ending):
            ending = self.ending(self.covered(part, suspects))
        return self.is_like(failure, ending)

    def is_like(self, failure: Failure, ending: PartEnding) -> bool:
        return isinstance(ending, Failure) and is_alike(failure, ending, Rules(self.testbed.settings.match))

    def _keeps_type(self, number: int) -> bool:
        scope, node, facts = self.topology.scope_of[number], self.topology.nodes[number], self.analysis.trace.facts
        operands = [facts.get(scope.key(name)) for name in node.input if scope.key(name) not in self.topology.constants]
        result = facts.get((scope.id, node.output[0])) if len(node.output) == 1 else None
        is_inner = node.output[0] not in scope.outputs
        return is_inner and any(result and fact and fact.type == result.type for fact in operands)

    def _built(self, edits: Iterable[Edit]) -> BuiltPart:
        return self._shrinker.build(edits, self.analysis)
