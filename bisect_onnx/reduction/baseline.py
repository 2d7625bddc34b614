"""The baseline: the original's failure, shown to be the model's own, and the policy that suits it."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..errors import NoFailure, UnusableOracle
from ..failures.judge import Judge
from ..failures.log_parser import log_end
from ..failures.signature import CUT_SHORT, Failure, was_killed
from ..model.analysis import Analysis
from ..model.files.render import Candidate, render, shared_pack
from ..model.model import Model
from ..runners.job import MODEL_FILE
from ..testbed.blame import check_blame
from ..testbed.examination import Examination, against_ordinary_model, examine, remarks
from ..testbed.first_run import first_run, or_raise, warmed
from ..testbed.policy import FRESH, PATIENT, RATE_RUNS, USUAL, Policy, repeats_for
from ..testbed.progress import Listener
from ..testbed.testbed import Testbed, default_jobs
from ..testbed.trials import Trials
from ..testbed.verdicts import Other, Passed, Same, Trial
from .dataset import with_few_samples
from .goal import Retry, SameFailure
from .groundwork import Groundwork

# A failure that shows half the time survives this many runs once in 256. A slow converter gets fewer.
RETRIES, LEAST_RETRIES, RETRY_SECONDS = 8, 3, 60.0
TRIES = 5  # runs that a doubtful model gets


@dataclass(frozen=True)
class Baseline:
    original: Same
    control: Candidate  # an ordinary model that does not fail in this way
    goal: SameFailure
    policy: Policy
    analysis: Analysis | None = None  # of the original, if that was made while its first run went on
    known: Mapping[int, bool] = field(default_factory=dict)  # whether the converter takes each node's kind

    @property
    def failure(self) -> Failure:
        """The original's failure, read with all that has been learnt about noise so far."""
        return self.goal.failures.target


def take_baseline(
    testbed: Testbed, given: Model | Candidate, policy: Policy, listener: Listener, deadline: float = math.inf
) -> Baseline | Retry:
    """These runs have no deadline, since there is nothing to deliver without them. Only the work beside them has.

    For a candidate that has been seen to fail, they are in the testbed's store already.
    """
    stays_warm = policy.auto_preload and policy.shortcuts and isinstance(given, Candidate)
    policy = replace(policy.for_own_nodes(), auto_preload=stays_warm)
    settings, groundwork = testbed.settings, Groundwork(testbed, deadline)
    try:
        first = first_run(testbed, given, policy, listener, meanwhile=groundwork.lay)
        policy = warmed(testbed, first, policy)
        if first.failure is None:
            first = _fail_again(testbed, first, policy, listener)
            if testbed.is_warm(policy) and first.failure:
                return Retry(replace(policy, shortcuts=False))
        if first.failure is None:
            raise NoFailure(f"The model does not fail with {testbed.oracle.label}.", *_assumptions(testbed, first))
        if first.observation.warm and first.failure.signature.kind == "memory":
            return without_shortcuts(policy)  # a fork is not charged for the libraries that it leaves alone
        goal = SameFailure(Judge(first.reader, first.observation, settings.match), frozenset(first.observation.refused))
        if not isinstance(original := goal.judge(first.candidate, first.observation), Same):
            raise NoFailure(
                f"The model fails, but its output does not match --expect {settings.expect!r}. It ends with:",
                *log_end(first.observation.log),
                "Change --expect, or leave it out.",
            )
        policy = _fitted(testbed, policy, original)
        control = check_blame(testbed, first, policy)
    except (NoFailure, UnusableOracle) as error:
        # A plain pass has been seen cold already.
        if testbed.is_warm(policy) and (settings.expect or isinstance(error, UnusableOracle)):
            return without_shortcuts(policy)
        raise
    finally:
        testbed.drop_early()
    if policy.auto_preload and not _fails_warm(Trials(testbed, policy, goal), first.candidate):
        return Retry(replace(policy, shortcuts=False), "No warm run gave the same failure, so each run is cold.")
    trials = Trials(testbed, policy, goal)
    known = trials.known(first.candidate, PATIENT)
    if policy.repeat == 1 and not settings.repeat and any(isinstance(trial, Passed) for trial in known):
        known += [trials.run(first.candidate, PATIENT) for _ in range(RATE_RUNS - len(known))]
        return with_repeats(testbed, policy, sum(isinstance(trial, Same) for trial in known), len(known))
    if isinstance(given, Model):
        listener.say(f"The model fails: {first.failure}")
    original = _as_candidate(trials, original)
    if first.candidate.model.listed:
        original = with_few_samples(trials, original.candidate, listener)
    return Baseline(original, control, goal, policy, groundwork.analysis)


def resume(testbed: Testbed, baseline: Baseline, saved: Model, listener: Listener) -> Same | Retry | None:
    """An earlier run's best model, if it still fails."""
    trials = Trials(testbed, baseline.policy, baseline.goal)
    earlier, baseline_ran = render(saved, shared_pack(baseline.original.candidate.model)), testbed.calls > 0
    known = set(map(type, trials.known(earlier, PATIENT)))
    for _ in range(TRIES if Passed in known else baseline.policy.repeat):
        if isinstance(trial := trials.run(earlier, FRESH), Same):
            listener.say(f"Going on from the earlier result ({len(saved.nodes)} nodes), which still fails.")
            return trial
    if Same in known and not baseline_ran:  # the oracle has changed in a way that its files do not show
        testbed.store.forget()
        return Retry(baseline.policy)
    listener.say("The earlier result does not fail in this way, so the run starts from the original.")
    return None


def without_shortcuts(policy: Policy) -> Retry:
    reason = "Starting again without shortcuts: each run is cold, and has the whole time limit."
    return Retry(replace(policy, shortcuts=False), reason)


def with_repeats(testbed: Testbed, policy: Policy, failed: int, runs: int) -> Retry:
    # Forks share one layout of memory, on which flaky failures often depend.
    shortcuts = policy.shortcuts and not testbed.is_warm(policy)
    policy = replace(policy, repeat=repeats_for(failed, runs), shortcuts=shortcuts)
    return Retry(policy, f"It fails in {failed} of {runs} runs, so each candidate gets up to {policy.repeat}.")


def _fails_warm(trials: Trials[SameFailure], given: Candidate) -> bool:
    """Whether a fork shows the failure. If not, every candidate would pass, and the original would seem minimal."""
    ours = replace(given, own={}, stands_apart=False)
    known = [trial for trial in trials.known(ours, USUAL) if isinstance(trial, Same) and trial.observation.warm]
    trial = known[0] if known else trials.run(ours, USUAL)
    return isinstance(trial, Same) and trial.observation.warm


def _as_candidate(trials: Trials[SameFailure], given: Same) -> Same:
    """The user's model in the form that its candidates have. Raises if that alone changes how it ends."""
    ours = replace(given.candidate, own={}, stands_apart=False)
    if not given.candidate.stands_apart:
        return Same(ours, given.observation)
    trial = trials.verdict(ours, PATIENT)
    if isinstance(trial, Other) and trials.goal.failures.learn_noise(trial.observation):
        trial = trials.goal.judge(ours, trial.observation)
    # The failure may be flaky, or the oracle unwell for a while, so the copy takes turns with the user's file.
    own: list[Trial] = []
    while not isinstance(trial, Same) and len(own) < RETRIES and sum(isinstance(run, Same) for run in own) < TRIES - 1:
        own.append(trials.run(given.candidate, FRESH))
        trial = trials.run(ours, FRESH)
    if any(isinstance(run, Other) for run in own):  # such runs say nothing about any model
        trials.testbed.store.discard(lambda run: isinstance(trials.goal.judge(ours, run), Other))
    if isinstance(trial, Same):
        return trial
    if not isinstance(last := own[-1], Same | Passed) or not any(isinstance(run, Same) for run in own):
        raise UnusableOracle(
            f"Your file failed at first, but now {last.why:.300}",
            "If the oracle needs something that comes and goes, such as a licence, run this again when it is back.",
            "If the failure is rare, pass --repeat.",
        )
    raise UnusableOracle(
        f"Your file fails, but not the copy that onnx-bisect works on: {trial.why:.300}",
        f"That is our fault. The copy is called {MODEL_FILE}, and has its external data in one new file.",
        f"If the oracle depends on the name, let it take any, or call your file {MODEL_FILE}.",
        "Otherwise, please report this to onnx-bisect.",
    )


def _fitted(testbed: Testbed, policy: Policy, original: Same) -> Policy:
    run = original.observation
    # Where a limit is the failure, a neighbour could be its cause.
    alone = testbed.runner.in_process or run.ending in CUT_SHORT or was_killed(run)
    jobs = 1 if alone else testbed.settings.jobs or default_jobs(testbed.oracle, testbed.runner, run.peak_memory)
    hung_size = original.candidate.extent if run.ending == "timeout" else None
    return replace(policy, jobs=jobs, first_seconds=run.seconds, best_seconds=run.seconds, hung_size=hung_size)


def _fail_again(testbed: Testbed, first: Examination, policy: Policy, listener: Listener) -> Examination:
    """A pass is believed only after further, cold runs."""
    repeat, began = testbed.settings.repeat, time.monotonic()
    runs = testbed.known(first.candidate, policy) or [first.observation]
    if first.observation.warm or not repeat:
        listener.say("The model passes. Trying again, in case it fails only some of the time.")
    while runs[-1].warm or len(runs) < (repeat or RETRIES):
        if not (repeat or runs[-1].warm) and len(runs) >= LEAST_RETRIES and time.monotonic() - began > RETRY_SECONDS:
            break
        again = or_raise(examine(testbed, first.candidate, first.reader, replace(policy, repeat=1), FRESH))
        if again.failure:
            return against_ordinary_model(testbed, again, policy)
        runs.append(again.observation)
    return first


def _assumptions(testbed: Testbed, first: Examination) -> list[str]:
    oracle, model = testbed.oracle, first.candidate.model
    lines = oracle.assumptions(log_end(first.observation.log)) + remarks(testbed, first)
    if oracle.needs_inputs(model) and not (testbed.settings.inputs or model.listed):
        shapes = ", ".join(f"{n}:{'x'.join(map(str, getattr(v, 'shape', '?')))}" for n, v in model.samples.items())
        lines.append(f"Assumed inputs: made-up values, {shapes}. Change them with --inputs or --input-shape.")
    if testbed.settings.compare:
        lines.append("The outputs agree within the tolerance. Tighten it with --rtol and --atol.")
    elif oracle.traits.writes_outputs:
        lines.append("If the outputs are wrong rather than missing, add --compare.")
    return lines
