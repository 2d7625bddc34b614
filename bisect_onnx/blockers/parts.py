"""Parts of the original, and how the oracle ends on them.

Each is cut from the original itself. So its nodes keep their ids, and a preset fits its options to it.
"""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

import networkx as nx
from onnx import FunctionProto

from ..errors import UnusableOracle
from ..failures.sameness import Rules, is_alike
from ..failures.signature import Failure
from ..model.editing.edits import Edit
from ..model.files.render import Candidate, render, shared_pack
from ..model.graph.scopes import MAIN, call_key, function_key, node_id, reads
from ..model.model import Model
from ..model.running.reference import NoReference
from ..passes.bypass import bypass_nodes
from ..passes.cut import Form, removal
from ..reduction.baseline import Baseline
from ..reduction.shrinker import Shrinker
from ..runners.job import Observation
from ..runners.worker import Exhausted
from ..testbed.as_typed import switch_if_needed
from ..testbed.first_run import check_ending
from ..testbed.policy import FIRST, FRESH, Policy, RunMode
from ..testbed.progress import Watcher
from ..testbed.testbed import Testbed
from ..testbed.trials import Trials
from ..testbed.verdicts import Invalid, Unknown

Part = Candidate | Invalid | Unknown
Ending = Failure | Unknown | None  # None is a pass
PASSING_RUNS = 3


@dataclass
class Parts:
    testbed: Testbed
    baseline: Baseline
    deadline: float

    def __post_init__(self) -> None:
        self.original, self.reader = self.baseline.original.candidate.model, self.baseline.goal.failures.reader
        self._shared = shared_pack(self.original)
        trials = Trials(self.testbed, self.baseline.policy, self.baseline.goal)
        self._shrinker = Shrinker(trials, self.baseline.original, self._shared, Watcher())
        self._controlled = {self.baseline.failure.signature.id}
        self.analysis = self._shrinker.analysis
        self.topology = self.analysis.topology
        self.dag = self.topology.dag(self.topology.scopes[MAIN])

    @property
    def _policy(self) -> Policy:
        """The original may have failed at once, so its time says nothing about a part that gets further."""
        return replace(self.baseline.policy, deadline=self.deadline, first_seconds=None, hung_size=None)

    def rendered(self, model: Model) -> Candidate:
        return render(model, self._shared)

    def with_what_goes_too(self, gone: Collection[int]) -> set[int]:
        """A function's node goes with its calls. What only computes shapes and constants for the others goes too.

        Left alone, it would become an output that no input has a part in.
        """
        found = {caller for number in gone for caller in self._outside_functions(number)}
        outputs = set(self.topology.scopes[MAIN].outputs)
        for number in reversed(self.topology.order(self.topology.scopes[MAIN])):
            results, readers = self.topology.nodes[number].output, set(self.dag.successors(number))
            if self.is_foldable(number) and outputs.isdisjoint(results) and readers and readers <= found:
                found.add(number)
        return found

    def is_foldable(self, number: int) -> bool:
        return all((MAIN, name) in self.topology.foldable for name in self.topology.nodes[number].output)

    def outermost(self, number: int) -> int:
        """The node of the main graph that holds or calls this one, or the first of those."""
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

    def without(self, gone: Collection[int]) -> Part:
        return self._built(removal(number, Form.NATURAL) for number in sorted(gone))

    def only(self, kept: Collection[int]) -> Part:
        """For nodes of the main graph."""
        return self.without(set(self.dag) - set(kept))

    def bridged(self, gone: Collection[int]) -> Part:
        """Where a node gives what it takes, in type and shape, its readers get its operand. That adds no input."""
        edits: dict[int, Edit] = {}
        for edit in bypass_nodes(self.analysis):
            if edit.node in gone and edit.node is not None and self._keeps_type(edit.node):
                edits.setdefault(edit.node, edit)
        cuts = [removal(number, Form.NATURAL) for number in sorted(gone) if number not in edits]
        return self._built([*edits.values(), *cuts])

    def pieces(self, gone: Collection[int]) -> Iterator[Part]:
        """Each connected piece of the rest, as a model of its own."""
        for piece in sorted(nx.weakly_connected_components(self.dag.subgraph(set(self.dag) - set(gone))), key=min):
            yield self.without({*gone, *(set(self.dag) - piece)})

    def kind(self, numbers: Iterable[int]) -> Hashable:
        """It is the same for nodes that differ in nothing but their names and the values of their weights."""

        def described(number: int) -> Hashable:
            node, facts = self.topology.nodes[number], self.analysis.trace.facts
            keys = [self.topology.scope_of[number].key(name) for name in (*reads(node), *node.output)]
            tensors = [(key in self.topology.foldable, key in facts and str(facts[key].type)) for key in keys]
            return node.op_type, *(attribute.SerializeToString() for attribute in node.attribute), *tensors

        return tuple(map(described, sorted(numbers)))

    def ending(self, part: Part, mode: RunMode = FIRST, checked: bool = True) -> Ending:
        """A cold run is a new one. Unless `checked`, it need not be as valid as the original, and has no deadline."""
        testbed, policy = self.testbed, self._policy if checked else replace(self._policy, deadline=math.inf)
        if not isinstance(part, Candidate):
            return Unknown(f"it cannot be cut out of the model: {part.why}")
        runs = [] if mode.cold else testbed.known(part, policy, mode)
        trials = replace(self._shrinker.trials, policy=policy)
        if checked and (rejection := trials.rejection(part, mode)):
            return Unknown(f"it is no valid model: {rejection.why}")
        try:
            while len(runs) < policy.repeat and not any(map(self.reader.failure, runs)):
                runs.append(testbed.run(part, policy, mode))
            run = next(filter(self.reader.failure, reversed(runs)), runs[-1])
            run = self._against_own_command(part, run, policy)
            check_ending(run, policy)
        except (NoReference, Exhausted, UnusableOracle) as error:
            return Unknown(" ".join(str(error).split()))
        self.baseline.goal.judge(part, run)  # so that the reader learns from it
        return self.reader.failure(run)

    def sure_ending(self, part: Part) -> Ending:
        """A pass is believed after further runs, of which the last is new and cold."""
        ending = self.ending(part)
        if ending is None and isinstance(part, Candidate):
            for _ in range(max(1, PASSING_RUNS - len(self.testbed.known(part, self._policy)))):
                ending = ending or self.ending(part, FRESH)
        return ending

    def is_like(self, failure: Failure, ending: Ending) -> bool:
        return isinstance(ending, Failure) and is_alike(failure, ending, Rules(self.testbed.settings.match))

    def _against_own_command(self, part: Candidate, run: Observation, policy: Policy) -> Observation:
        """Once for each distinct failure."""
        failure, path = self.reader.failure(run), self.original.path
        if not (failure and path) or failure.signature.id in self._controlled:
            return run
        self._controlled.add(failure.signature.id)
        return switch_if_needed(self.testbed, part, failure, self.reader, path, policy, policy) or run

    def _keeps_type(self, number: int) -> bool:
        scope, node, facts = self.topology.scope_of[number], self.topology.nodes[number], self.analysis.trace.facts
        operands = [facts.get(scope.key(name)) for name in node.input if scope.key(name) not in self.topology.constants]
        result = facts.get((scope.id, node.output[0])) if len(node.output) == 1 else None
        is_inner = node.output[0] not in scope.outputs
        return is_inner and any(result and fact and fact.type == result.type for fact in operands)

    def _built(self, edits: Iterable[Edit]) -> Part:
        return self._shrinker.build(edits, self.analysis)
