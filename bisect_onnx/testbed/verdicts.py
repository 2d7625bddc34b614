"""What can come of trying a candidate."""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

from ..failures.signature import Failure
from ..model.files.render import Candidate
from ..runners.job import Observation


@dataclass(frozen=True)
class Judged:
    candidate: Candidate
    observation: Observation


class Same(Judged):
    why = "it fails in the same way"


class Failed(Judged):
    """The verdict of a goal that takes any failure."""

    why = "it fails"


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
    observation: Observation | None = None  # the oracle's run, if it came to one


Trial: TypeAlias = Same | Other | Failed | Passed | Invalid | NoGain | Unknown


class Goal(Protocol):
    """Says what a run means to whoever asked for it."""

    def judge(self, candidate: Candidate, observation: Observation, /) -> Trial: ...
