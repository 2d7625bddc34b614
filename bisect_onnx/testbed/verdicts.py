"""What came of trying a candidate, and the goal that decides it."""

from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeAlias

from ..failures.judge import Judge
from ..failures.signature import Failure, Verdict
from ..model.files.render import Candidate
from ..model.size import is_smaller
from ..runners.job import Observation
from .policy import Policy

CLEAR_OF_NOISE = 10.0  # tolerances
MOST_GROWTH = 1 << 20


@dataclass(frozen=True)
class Judged:
    candidate: Candidate
    observation: Observation


class Same(Judged):
    why = "it fails in the same way"


class Passed(Judged):
    why = "it passes"


@dataclass(frozen=True)
class Other(Judged):
    failure: Failure

    @property
    def why(self) -> str:
        return f"it fails in another way: {self.failure}"


@dataclass(frozen=True)
class Invalid:
    why: str


@dataclass(frozen=True)
class NoGain:
    why = "it is no smaller"


@dataclass(frozen=True)
class Unknown:
    """The oracle, or a check of ours, was cut short. No claim may rest on this."""

    why: str


Trial: TypeAlias = Same | Other | Passed | Invalid | NoGain | Unknown


@dataclass(frozen=True)
class Retry:
    """A step found the policy unfit. The reduction begins again under the next one."""

    policy: Policy
    reason: str = ""  # for the user
    start: Same | None = None  # what it may go on from. Without one, all that it has found is in doubt


class Goal(Protocol):
    def admits(self, candidate: Candidate, best: Candidate) -> bool:
        """Whether the candidate would be a gain, should the oracle agree."""

    def judge(self, candidate: Candidate, observation: Observation) -> Trial: ...

    def after(self, best: Same) -> Self:
        """The goal for the candidates of this model."""

    def is_near_miss(self, trial: Other) -> bool:
        """Whether noise could be all that keeps it from the goal."""

    def learn_noise(self, observation: Observation) -> bool:
        """From a model that meets the goal for certain. Returns whether there was any."""

    def loosen(self) -> None:
        """The search has ended. From now on, candidates are parts of its result."""


@dataclass(frozen=True)
class SameFailure:
    """The goal of a reduction: a smaller model that fails in the same way."""

    failures: Judge
    refused: frozenset[str] = frozenset()  # what the sandbox refused the original, to no effect
    least_excess: float = 1.0  # for wrong values: how many tolerances they must be off

    def admits(self, candidate: Candidate, best: Candidate) -> bool:
        # Where memory is the failure, the constants that stand for cut nodes must not become its cause.
        is_bloated = self.failures.target.signature.kind == "memory" and candidate.size > best.size + MOST_GROWTH
        return is_smaller(candidate, best) and not is_bloated

    def judge(self, candidate: Candidate, observation: Observation) -> Trial:
        verdict, difference = self.failures.verdict(observation), observation.difference
        if verdict is Verdict.SAME and not (difference and difference.excess < self.least_excess):
            if refused := sorted(set(observation.refused) - self.refused):
                return Unknown(f"the sandbox refused {refused[0]}, which may be why it fails")
            return Same(candidate, observation)
        if (failure := self.failures.reader.failure(observation)) is None:
            return Passed(candidate, observation)
        if verdict is Verdict.UNKNOWN:
            return Unknown(f"the oracle gave no verdict: {failure}")
        return Other(candidate, observation, failure)

    def after(self, best: Same) -> Self:
        # A difference must not drift down to the tolerance, where rounding alone would keep it alive.
        excess = best.observation.difference.excess if best.observation.difference else 0.0
        return replace(self, least_excess=min(CLEAR_OF_NOISE, max(self.least_excess, excess / 2)))

    def is_near_miss(self, trial: Other) -> bool:
        return self.failures.may_be_noise(trial.observation)

    def learn_noise(self, observation: Observation) -> bool:
        return self.failures.learn_noise(observation)

    def loosen(self) -> None:
        self.failures.loosen()
