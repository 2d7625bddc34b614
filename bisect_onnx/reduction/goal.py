"""The goal of a reduction, and the loop that starts a reduction again when its policy turns out to be unfit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from ..failures.judge import Judge
from ..failures.signature import Verdict
from ..model.files.render import Candidate
from ..model.size import is_smaller
from ..model.structure import is_stripped, structure
from ..runners.job import Observation
from ..testbed.policy import Policy
from ..testbed.testbed import Testbed
from ..testbed.verdicts import Other, Passed, Same, Trial, Unknown

T = TypeVar("T")
CLEAR_OF_NOISE = 10.0  # tolerances
MOST_GROWTH = 1 << 20


@dataclass(frozen=True)
class SameFailure:
    """A smaller model that fails in the same way."""

    failures: Judge
    refused: frozenset[str] = frozenset()  # what the sandbox refused the original, to no effect
    least_excess: float = 1.0  # for wrong values: how many tolerances they must be off
    keeps_structure: bool = False  # dropping an operand, an attribute or a declaration was seen to add a second bug

    def admits(self, candidate: Candidate, best: Candidate) -> bool:
        """Whether the candidate would be a gain, should the oracle agree."""
        # Where memory is the failure, the constants that stand for cut nodes must not become its cause.
        is_bloated = self.failures.target.signature.kind == "memory" and candidate.size > best.size + MOST_GROWTH
        may_add_bug = self.keeps_structure and is_stripped(candidate.model, best.model)
        return is_smaller(candidate, best) and not (is_bloated or may_add_bug)

    def judge(self, candidate: Candidate, observation: Observation) -> Trial:
        verdict, difference = self.failures.verdict(observation), observation.difference
        if verdict is Verdict.SAME:
            self.failures.wording.learn(candidate.digest, structure(candidate.model), observation.log)
            verdict = verdict if self.failures.wording.has_required(observation.log) else Verdict.OTHER
        if verdict is Verdict.SAME and not (difference and difference.excess < self.least_excess):
            if refused := sorted(set(observation.refused) - self.refused):
                return Unknown(f"the sandbox refused {refused[0]}, which may be why it fails")
            return Same(candidate, observation)
        if (failure := self.failures.reader.failure(observation)) is None:
            return Passed(candidate, observation)
        if verdict is Verdict.UNKNOWN:
            return Unknown(f"the oracle gave no verdict: {failure}", observation)
        return Other(candidate, observation, failure)

    def after(self, best: Same) -> Self:
        """The goal for the candidates that are made from `best`."""
        # A difference must not drift down to the tolerance, where rounding alone would keep it alive.
        excess = best.observation.difference.excess if best.observation.difference else 0.0
        return replace(self, least_excess=min(CLEAR_OF_NOISE, max(self.least_excess, excess / 2)))


@dataclass(frozen=True)
class Retry:
    """A step found the policy unfit. The reduction begins again under this policy."""

    policy: Policy
    reason: str = ""  # for the user
    start: Same | None = None  # the model to go on from. Without one, all that was found is in doubt
    goal: SameFailure | None = None  # that `start` meets, with what it has learnt about noise


def until_settled(testbed: Testbed, first: Retry, attempt: Callable[[Retry], T | Retry]) -> T:
    """The loop ends, because each retry gives up a shortcut, adds repeats, or is counted."""
    result: T | Retry = first
    while isinstance(result, Retry):
        if testbed.store.distrusts_shortcuts or not result.policy.shortcuts:
            testbed.store.distrust_shortcuts()
            result = replace(result, policy=replace(result.policy, shortcuts=False))
        result = attempt(result)
    return result
