"""What a reduction found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..failures.signature import Failure
    from ..model.files.render import Candidate
    from ..runners.job import Observation
    from .baseline import Baseline
    from .explain import Explanation
    from .origin import Origin
    from .whole_model import WholeModel


@dataclass(frozen=True, kw_only=True)
class Reduced:
    """The defaults describe a reduction that has not ended."""

    baseline: Baseline
    best: Candidate
    observation: Observation  # a failing run of `best`, or of an earlier best model until `best` is confirmed
    own_failure: Failure | None = None  # as `best` shows it
    stopped: str | None = "the run has not ended"  # why the result is not called minimal
    ran_out_of_time: bool = False
    unresolved: tuple[int, ...] = ()  # nodes of which it is unknown whether they can go
    reproduced: tuple[int, int] = (1, 1)  # the runs that failed, of how many
    checks: frozenset[str] = frozenset()  # the validity checks that `best` passes
    origin: Origin | None = None  # None if no node is to blame, or if it was not looked for
    explanation: Explanation | None = None  # None if the strategy does not look for one
    whole_model: WholeModel | None = None
    better_oracle: str | None = None  # the arguments for a preset that would get further

    @property
    def failure(self) -> Failure:
        """The failure of the model that the reduction started from."""
        return self.baseline.failure

    @property
    def shown_failure(self) -> Failure:
        return self.own_failure or self.failure

    @property
    def repeat(self) -> int:
        """The runs that a candidate had to pass."""
        return self.baseline.policy.repeat
