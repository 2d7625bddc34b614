"""Check all that a result claims: that it fails in a fresh, cold run, how often, and that no node can go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..failures.sameness import Rules, is_alike
from ..failures.signature import Failure
from ..model.files.render import Candidate, render
from ..testbed.policy import FRESH, PATIENT, RATE_RUNS
from ..testbed.testbed import Testbed
from ..testbed.trials import Trials
from ..testbed.verdicts import Other, Passed, Same, Trial, Unknown
from .baseline import TRIES, Baseline, with_repeats, without_shortcuts
from .goal import Retry, SameFailure
from .schedule import Shrunk

MOST_STEADY_RUNS, MOST_TRANSIENT_FAILURES = 5, 3
Rehearsal = Callable[[Same], Callable[[], bool] | None]  # see `ProgressWatcher.rehearsal`


@dataclass(frozen=True)
class Confirmed:
    best: Same
    reproduced: tuple[int, int]  # the runs that failed, of how many
    doubt: str | None = None
    unresolved: dict[int, str] = field(default_factory=dict)  # why it is unknown whether each of these nodes can go


def confirm(
    testbed: Testbed,
    baseline: Baseline,
    shrunk: Shrunk,
    extra_runs: int,
    fresh: Same | None,
    may_recall: bool,
    rehearsal: Rehearsal | None,
) -> Confirmed | Retry:
    """Find the last of the search's models that fails again. `fresh` is a model that has just done so.

    With `may_recall`, a model that the store shows to have been confirmed before is not run again.
    A `rehearsal` that fails in the same way counts as the run in a new process.
    """
    policy, last = baseline.policy, shrunk.best
    trials = Trials(testbed, policy, baseline.goal)
    unresolved = {node: trial.why for node, trial in shrunk.sweep if isinstance(trial, Unknown)}
    # A flaky run can pass by chance and leave a needless node in, so larger results are run more often.
    # A node that is left for another failure is not among those: that failure is run again.
    rechecked = {node for node, trial in shrunk.sweep if isinstance(trial, Other)}
    hurry = shrunk.out_of_time or policy.hung_size is not None
    for earlier in (*reversed(shrunk.history), baseline.original):
        alone = render(earlier.candidate.model)  # with no weights beside it but its own
        wanted = 1 if hurry else min(MOST_STEADY_RUNS, max(1, len(alone.model.nodes) - len(rechecked)) + extra_runs)
        trial: Trial | None = fresh if fresh and fresh.candidate.digest == alone.digest else None
        if may_recall:
            trial = trial or _confirmed_before(trials, alone, wanted)
        rehearsed = None
        if trial is None and rehearsal and earlier is last and not hurry:
            trial = rehearsed = _rehearsed(trials, Same(alone, last.observation), wanted, rehearsal, bool(rechecked))
        trial = trial or _fresh_runs(trials, alone, wanted)
        if isinstance(trial, Same):
            unsteady = _recheck_other_failures(trials, baseline, shrunk)
            if isinstance(unsteady, Retry):
                return unsteady
            failed, runs = _rate(trials, alone, wanted, hurry, unstored=[rehearsed] if rehearsed else [])
            doubt = None if earlier is last else "the failure comes and goes: smaller models showed it once, not again"
            if failed < runs and policy.repeat == 1:
                if not (shrunk.out_of_time or testbed.settings.repeat):
                    return replace(with_repeats(testbed, policy, failed, runs), start=trial, goal=baseline.goal)
                doubt = doubt or "the failure comes and goes, so a smaller model may have it"
            return Confirmed(Same(alone, trial.observation), (failed, runs), doubt, unresolved | unsteady)
        if testbed.is_warm(policy) or (policy.shortcuts and policy.hung_size):
            return without_shortcuts(policy)
        if isinstance(trial, Other) and _is_like(trial, trials.run(baseline.control, FRESH)):
            doubt = f"it could not be confirmed, as the oracle now fails on any model: {trial.failure}"
            return Confirmed(Same(alone, earlier.observation), (1, 1), doubt, unresolved)
    runs = len(testbed.known(baseline.original.candidate, policy))
    doubt = "the failure did not come again, not even with the original under the name model.onnx"
    return Confirmed(baseline.original, (1, runs), doubt)


def _recheck_other_failures(trials: Trials[SameFailure], baseline: Baseline, shrunk: Shrunk) -> dict[int, str] | Retry:
    """A node stays because its removal gave another failure. That may have been the oracle's, as in a licence outage.

    The result has just failed in the usual way, so the oracle is well. What comes again now is the candidate's own.
    """
    unresolved = {}
    others = [(node, trial) for node, trial in shrunk.sweep if isinstance(trial, Other)]
    controls, steady = trials.known(baseline.control, PATIENT), list[Other]()
    reader = baseline.goal.failures.reader
    for node, other in others:
        if any(_is_like(other, control) for control in controls):
            unresolved[node] = f"it gives a failure that an ordinary one-layer model gives too: {other.failure}"
        elif any(_is_like(other, earlier) for earlier in steady):
            continue
        elif _is_like(other, trials.run(other.candidate, PATIENT)):
            steady.append(other)
        elif (faults := baseline.policy.transient_failures) < MOST_TRANSIENT_FAILURES:
            trials.testbed.store.discard(lambda run: _are_alike(other.failure, reader.failure(run)))  # noqa: B023
            reason = (
                f"This failure of a candidate did not come again, so those that had it are run anew: {other.failure}"
            )
            return Retry(replace(baseline.policy, transient_failures=faults + 1), reason, shrunk.best, baseline.goal)
        else:
            unresolved[node] = f"it gives a failure that comes and goes: {other.failure}"
    return unresolved


def _is_like(other: Other, trial: Trial | None) -> bool:
    return isinstance(trial, Other) and _are_alike(other.failure, trial.failure)


def _are_alike(first: Failure, second: Failure | None) -> bool:
    return second is not None and is_alike(first, second, Rules("message"))


def _confirmed_before(trials: Trials[SameFailure], candidate: Candidate, wanted: int) -> Same | None:
    """The stored cold run of a model that has failed in the same way in all its runs, and often enough."""
    known = trials.known(candidate, PATIENT)
    same = [trial for trial in known if isinstance(trial, Same)]
    cold = [trial for trial in same if not trial.observation.warm]
    return cold[-1] if cold and len(same) == len(known) >= max(2, wanted) else None


def _rehearsed(
    trials: Trials[SameFailure], likely: Same, wanted: int, rehearsal: Rehearsal, needs_new_run: bool
) -> Same | None:
    """One of the model's usual runs, if the rehearsal has failed in the same way too. The repeats go on beside that.

    A rehearsal may have started before the sweep. So it takes a new run to show that the oracle is well now.
    """
    if (fails_alike := rehearsal(likely)) is None:
        return None
    runs = trials.known(likely.candidate, PATIENT)
    runs += [trials.run(likely.candidate, PATIENT) for _ in range(max(max(1, wanted - 1) - len(runs), needs_new_run))]
    same = [run for run in runs if isinstance(run, Same)]
    return same[-1] if fails_alike() and len(same) == len(runs) else None


def _fresh_runs(trials: Trials[SameFailure], candidate: Candidate, wanted: int) -> Trial:
    """Run the model in new processes. Returns the first trial that fails in the same way, or else the last."""
    testbed, policy = trials.testbed, trials.policy
    first = testbed.start(candidate, policy, FRESH, alone=True)
    if policy.jobs > 1 and testbed.can_overlap(candidate):  # warm repeats take less than the cold run's imports
        for _ in range(wanted - len(testbed.known(candidate, policy)) - 1):
            testbed.run(candidate, policy, PATIENT)
    trial = trials.goal.judge(candidate, testbed.finish(first))
    if isinstance(trial, Other) and not any(run.warm for run in testbed.known(candidate, policy)):
        trials.goal.failures.learn_noise(
            trial.observation
        )  # this model has failed in the same way, and nothing has changed
        trial = trials.goal.judge(candidate, trial.observation)
    for _ in range(max(TRIES, 2 * policy.repeat) - 1):
        trial = trial if isinstance(trial, Same) else trials.run(candidate, FRESH)
    return trial


def _rate(
    trials: Trials[SameFailure], candidate: Candidate, wanted: int, hurry: bool, unstored: Sequence[Same]
) -> tuple[int, int]:
    """How many of the runs with a verdict failed. If any disagree, more are made."""

    def count(runs: Sequence[Trial]) -> tuple[int, int]:
        return sum(isinstance(run, Same) for run in runs), sum(isinstance(run, Same | Other | Passed) for run in runs)

    def without_noise(trial: Trial) -> Trial:
        """A site or a word that differs between two runs of one model is noise."""
        if isinstance(trial, Other) and trials.goal.failures.learn_noise(trial.observation):
            return trials.goal.judge(candidate, trial.observation)
        return trial

    runs = [*unstored, *map(without_noise, trials.known(candidate, PATIENT))]
    while len(runs) < (wanted if len(set(count(runs))) == 1 or hurry else RATE_RUNS):
        runs.append(without_noise(trials.run(candidate, PATIENT)))
    return count(runs)
