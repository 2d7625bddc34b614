"""Find the nodes that a failure needs: in memory, and with the runs that the testbed has stored."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from ..failures.signature import Failure
from ..model.files.render import Candidate
from ..model.model import Model
from ..reduction.goal import Retry
from ..reduction.reduce import reduce_model
from ..reduction.reduced import Reduced
from ..reduction.watchers import ProgressWatcher
from ..testbed.policy import Policy
from ..testbed.progress import Listener, Quiet
from ..testbed.testbed import Testbed

MOST_UNSURE_NODES = 1  # of a repro that is not minimal. More would take innocent nodes with them
LEAST_SECONDS = 1e-3  # a reduction with no time left still confirms what it starts from


@dataclass(frozen=True)
class Obstacle:
    """A model, and the failure that it has just shown on a testbed."""

    testbed: Testbed
    policy: Policy
    candidate: Candidate
    failure: Failure

    @contextmanager
    def settings_to_reduce(self, share: float = 1.0, **changes: Any) -> Iterator[None]:
        """Fit the testbed's settings to a reduction of this failure, which gets a `share` of the time that is left."""
        settings, seconds = self.testbed.settings, share * (self.policy.deadline - time.monotonic())
        # --expect describes one failure. Any other is known by its own message.
        expect = settings.expect if self.failure.signature.message == settings.expect else None
        max_time = max(LEAST_SECONDS, seconds) if math.isfinite(seconds) else None
        with self.testbed.under(replace(settings, expect=expect, max_time=max_time, **changes)):
            yield


AnyObstacle = TypeVar("AnyObstacle", bound=Obstacle)


@dataclass(frozen=True)
class Blocker(Generic[AnyObstacle]):
    """A failure, and the nodes that it needs."""

    obstacle: AnyObstacle
    repro: Model | None  # its nodes have the ids that they have in the obstacle
    failure: Failure  # as the repro shows it
    problem: str | None = None  # why there is no repro, or why taking its nodes out cannot help
    reduced: Reduced | None = None  # None if the repro was not made in this run

    @classmethod
    def of(cls, obstacle: AnyObstacle, reduced: Reduced) -> "Blocker[AnyObstacle]":
        repro = replace(reduced.best.model, files={})
        return cls(obstacle, repro, reduced.shown_failure, _why_no_node_is_to_blame(reduced), reduced)


def locate(obstacle: AnyObstacle, listener: Listener, share: float = 1.0) -> Blocker[AnyObstacle]:
    """The repro keeps the model's own names and weights, so that a rewrite fits it as it fits the whole model."""
    with obstacle.settings_to_reduce(share, strategy="quick", keep_names=True):
        watcher = ProgressWatcher(obstacle.testbed, Quiet(listener))
        reduced = reduce_model(obstacle.testbed, obstacle.candidate, watcher, Retry(obstacle.policy), any_trigger=True)
        return Blocker.of(obstacle, reduced)


def _why_no_node_is_to_blame(reduced: Reduced) -> str | None:
    if whole := reduced.whole_model:
        way = f"with {whole.passes_with}" if whole.passes_with else "without that"
        return f"any model with {whole.has} fails, and no cut helps. Export or convert yours {way}, and run again"
    if reduced.ran_out_of_time:
        return "--max-time was used up. Run the same command again to go on"
    if reduced.failure.signature.kind == "memory":
        return "memory adds up over nodes, so no pattern is to blame for it"
    if reduced.stopped and len(reduced.best.model.nodes) > MOST_UNSURE_NODES:
        return f"a reduction stopped: {reduced.stopped}"
    return None if reduced.best.model.nodes else "a failure needs no node, so no cut helps"
