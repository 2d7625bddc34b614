"""Run the original without what a repro has. If the failure is still there, something else triggers it too."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..model.files.render import Candidate
from ..model.graph.instances import instances
from ..model.graph.topology import Topology
from ..model.model import Model
from ..testbed.policy import PATIENT
from ..testbed.trials import Trials
from ..testbed.verdicts import Invalid, Other, Passed, Same, Trial
from .cuts import BuiltPart, Cuts
from .goal import SameFailure
from .watchers import Watcher


@dataclass(frozen=True)
class Remainder:
    gone: Sequence[set[int]]  # for each repro, the original's nodes that were taken out
    trial: Trial | None  # None if no node is left
    is_pattern: bool = True  # all nodes that look like the repros' went, and not only their own


def count_instances(original: Model, repro: Model) -> int:
    return min(map(len, instances(Topology(original.proto), repro.nodes).values()), default=0)


def start_remainder(cuts: Cuts, repro: Model) -> None:
    """Start the first run of `try_remainder`, to go on beside other work."""
    gone = cuts.with_dead_constants_and_callers(_pattern(cuts, repro))
    if gone and not gone >= set(cuts.dag) and isinstance(part := cuts.without(gone), Candidate):
        cuts.trials.start_early(part, PATIENT)


def _pattern(cuts: Cuts, repro: Model) -> set[int]:
    return set[int]().union(*instances(cuts.topology, repro.nodes).values())


def try_remainder(cuts: Cuts, repros: Sequence[Model], watcher: Watcher) -> Remainder:
    """A cut can provoke a failure, or hide one behind another. So a failing remainder is built in other ways too."""
    patterns = [_pattern(cuts, repro) for repro in repros]
    own = [set(repro.ids) for repro in repros]
    gone, only_own = (cuts.with_dead_constants_and_callers(set[int]().union(*sets)) for sets in (patterns, own))
    if not gone or gone >= set(cuts.dag):
        return Remainder(patterns, None)

    def run(part: BuiltPart, how: str = "", without: set[int] = gone) -> Trial:
        return try_part(cuts.trials, part, f"the original without {len(without)} nodes{how}", watcher)

    trial = run(cut := cuts.without(gone))
    less = run(cuts.without(only_own), "", only_own) if isinstance(trial, Same | Invalid) and only_own != gone else None
    if isinstance(less, Passed):
        return Remainder(own, less, is_pattern=False)
    if isinstance(trial, Same) and isinstance(covered := run(cuts.covered(cut, gone), ", edges covered"), Passed):
        return Remainder(patterns, covered)
    is_refused = isinstance(trial, Invalid) or (isinstance(trial, Other) and trial.failure.signature.kind == "error")
    if is_refused and isinstance(bridged := run(cuts.bridged(gone), ", bridged"), Same | Passed):
        return Remainder(patterns, bridged)
    return Remainder(patterns, trial)


def try_part(trials: Trials[SameFailure], part: BuiltPart, what: str, watcher: Watcher) -> Trial:
    trial = trials.verdict(part, PATIENT) if isinstance(part, Candidate) else part
    watcher.tried(what, trial)
    return trial
