"""How the oracle ends on parts of the original."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import networkx as nx

from ..failures.sameness import Rules, is_alike
from ..failures.signature import Failure
from ..model.files.render import Candidate
from ..model.graph.scopes import Key, call_key, function_key, node_id, reads
from ..model.tensors.values import arrays_in
from ..model.tensors.weights import Inapplicable
from ..reduction.baseline import Baseline
from ..reduction.cuts import BuiltPart, Cuts
from ..testbed.examination import Examination, examine, with_controls
from ..testbed.policy import FIRST, FRESH, Policy, RunMode
from ..testbed.testbed import Testbed
from ..testbed.trials import Trials
from ..testbed.verdicts import Invalid, Unknown

PartEnding = Failure | Unknown | None  # None is a pass
PASSING_RUNS = 3
MOST_COMPARED_ELEMENTS = 4096  # of a constant. Nodes with larger ones are never taken for copies of each other


class Parts(Cuts):
    def __init__(self, testbed: Testbed, baseline: Baseline, deadline: float) -> None:
        super().__init__(Trials(testbed, baseline.policy, baseline.goal), baseline.original)
        self.testbed, self.baseline, self.deadline = testbed, baseline, deadline
        self._passed_nodes: set[int] = set()
        self._sure_passes: set[str] = set()  # digests

    @property
    def policy(self) -> Policy:
        return self.baseline.policy.for_own_nodes(self.deadline)

    def not_seen_to_pass(self) -> set[int]:
        """The nodes that were in no part that passed. Constant nodes and calls of functions compute nothing."""
        functions = set(map(function_key, self.original.proto.functions))
        working = (
            node for node in self.original.nodes if node.op_type != "Constant" and call_key(node) not in functions
        )
        return set(map(node_id, working)) - self._passed_nodes

    def ways_without(self, gone: set[int]) -> Iterator[tuple[BuiltPart | None, PartEnding]]:
        """Run the rest: cut, bridged, and piece by piece. Yields for each way the first part that does not pass."""
        rest = self.dag.subgraph(set(self.dag) - gone)
        pieces = (
            self.without(gone | (set(self.dag) - p)) for p in sorted(nx.weakly_connected_components(rest), key=min)
        )
        for way in (map(self.without, [gone]), map(self.bridged, [gone]), pieces) if rest else [pieces]:
            endings = ((part, self.sure_ending(part)) for part in way)
            yield next(((part, ending) for part, ending in endings if ending is not None), (None, None))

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
        checks = self.trials.checks if checked else frozenset()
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
