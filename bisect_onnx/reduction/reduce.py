"""One reduction, in memory: take the baseline, shrink, confirm, explain."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..model.files.render import Candidate, shared_pack
from ..model.graph.scopes import node_id
from ..model.model import Model
from ..passes.tidy import without_free_text
from ..runners.job import OutOfTime
from ..testbed.policy import Policy
from ..testbed.testbed import Testbed
from ..testbed.trials import Trials
from ..testbed.verdicts import Other, Same
from .baseline import Baseline, resume, take_baseline, without_shortcuts
from .confirm import Confirmed, confirm
from .explain import Explanation, explain
from .goal import Retry, until_settled
from .notes import without_notes
from .origin import Origin, OriginSearch
from .polishing import hides_a_cure
from .reduced import Reduced
from .schedule import Shrunk, shrink
from .shrinker import Shrinker
from .strategy import Strategy, strategy_for
from .watchers import ProgressWatcher
from .whole_model import whole_model


def reduce_model(
    testbed: Testbed,
    given: Model | Candidate,
    watcher: ProgressWatcher,
    first: Retry | None = None,
    saved: Model | None = None,
    any_trigger: bool = False,
    known: Callable[[Model], Mapping[int, bool]] = lambda model: {},
) -> Reduced:
    """Reduce a model that was just loaded, or a candidate that has been seen to fail, under the testbed's settings.

    `first` may carry a policy and a smaller failing model that are known. `saved` is an earlier run's best model.
    `any_trigger` is for a caller that takes out one trigger after the other, so that their order does not matter.
    `known` says for some of a model's nodes whether the converter takes their kind.
    """
    strategy, deadline = strategy_for(testbed.settings), time.monotonic() + (testbed.settings.max_time or math.inf)

    def attempt(retry: Retry) -> Reduced | Retry:
        watcher.restarted(retry)
        baseline = take_baseline(testbed, given, retry.policy, watcher.listener, deadline)
        if isinstance(baseline, Retry):
            return baseline
        baseline = replace(baseline, goal=retry.goal or baseline.goal, known=known(baseline.original.candidate.model))
        resumed = resume(testbed, baseline, saved, watcher.listener) if saved and not retry.start else None
        if isinstance(resumed, Retry):
            return resumed
        start = retry.start or resumed or baseline.original
        watcher.started(baseline, start)

        origins = None if any_trigger else OriginSearch(testbed, baseline, strategy, deadline, watcher)

        def expect(likely: Same, is_polished: bool) -> None:
            """What is left to do seldom changes the result, so the slow runs that check it start beside that."""
            if origins:
                origins.expect(likely)
            if is_polished and not resumed and without_free_text(likely.candidate.model) is None:
                watcher.rehearsal(baseline, likely, at_once=False)

        shrunk = shrink(testbed, baseline, start, strategy, deadline, watcher, expect)
        if not shrunk.out_of_time:
            shrunk = without_notes(testbed, baseline, shrunk)
            expect(shrunk.best, is_polished=True)
        searched, retry_plainer = shrunk, _without_second_bug(testbed, baseline, shrunk, deadline, watcher)
        shrunk, origin = origins.trace(shrunk) if origins else (shrunk, None)
        if shrunk.best is not searched.best:
            retry_plainer = _without_second_bug(testbed, baseline, shrunk, deadline, watcher)
        if retry_plainer:
            return retry_plainer

        watcher.began("confirming")
        shrunk = without_notes(testbed, baseline, shrunk)
        rehearsal = None if resumed else partial(watcher.rehearsal, baseline, at_once=True)
        is_part = isinstance(given, Candidate)
        confirmed = confirm(testbed, baseline, shrunk, 1 + strategy.explain, resumed, is_part, rehearsal)
        if isinstance(confirmed, Retry):
            return confirmed
        best = confirmed.best
        watcher.confirmed(baseline, best)
        reduced = _result(testbed, baseline, shrunk, confirmed, origin, strategy, watcher)
        if not strategy.explain:
            return reduced

        if not shrunk.out_of_time:
            watcher.answered(reduced)
        explanation = _explain(testbed, baseline, best, deadline, watcher)
        if testbed.is_warm(baseline.policy) and explanation.has_needless_node:
            return replace(without_shortcuts(baseline.policy), start=best, goal=baseline.goal)
        return replace(reduced, explanation=explanation)

    return until_settled(testbed, first or Retry(Policy.of(testbed.settings, shortcuts=True)), attempt)


def _without_second_bug(
    testbed: Testbed, baseline: Baseline, shrunk: Shrunk, deadline: float, watcher: ProgressWatcher
) -> Retry | None:
    trials = Trials(testbed, replace(baseline.policy, deadline=deadline), baseline.goal)
    watcher.began("checking the polish")
    with suppress(OutOfTime):
        if shrunk.unpolished and hides_a_cure(trials, shrunk.unpolished, shrunk.best, watcher):
            reason = "Dropping operands, attributes or declarations has added a second bug, so they stay."
            return Retry(baseline.policy, reason, shrunk.unpolished, replace(baseline.goal, keeps_structure=True))
    return None


def _explain(
    testbed: Testbed, baseline: Baseline, best: Same, deadline: float, watcher: ProgressWatcher
) -> Explanation:
    """It is left out, or cut short, once `--max-time` is used up."""
    trials = Trials(testbed, replace(baseline.policy, deadline=deadline), baseline.goal)
    watcher.began("what matters")
    with suppress(OutOfTime):
        return explain(Shrinker(trials, best, shared_pack(baseline.original.candidate.model), watcher), baseline.goal)
    return Explanation()


def _result(
    testbed: Testbed,
    baseline: Baseline,
    shrunk: Shrunk,
    confirmed: Confirmed,
    origin: Origin | None,
    strategy: Strategy,
    watcher: ProgressWatcher,
) -> Reduced:
    best, failures = confirmed.best, baseline.goal.failures
    repro, own_failure = best.candidate.model, failures.failure(best.observation) or baseline.failure
    logs = [trial.observation.log for _, trial in shrunk.sweep if isinstance(trial, Other)]
    better_oracle, stopped, whole = testbed.oracle.better_oracle(logs), None, None
    if confirmed.doubt or shrunk.out_of_time:
        stopped = confirmed.doubt or "--max-time was used up"
    elif better_oracle:
        stopped = "the script's own settings fit only the original's inputs and outputs, and reject cuts"
    elif confirmed.unresolved:
        nodes = (node for node in baseline.original.candidate.model.nodes if node_id(node) in confirmed.unresolved)
        names = ", ".join(node.name or f"#{node_id(node)}" for node in nodes)
        stopped = f"there is no verdict on taking out {names} ({min(confirmed.unresolved.values())})"
    elif not strategy.has("cut") and len(repro.nodes) > 1:
        stopped = "the strategy lacks the pass cut, so it did not try to take out each node"
    else:  # the advice rests on this, so it is not bound by --max-time
        trials = Trials(testbed, baseline.policy, baseline.goal)
        whole = whole_model(trials, failures.reader, repro, own_failure, watcher.passed)
        if origin and not (origin.is_explained or whole):
            stopped = f"the repro was not shown to explain the original: {origin.why}"
    return Reduced(
        baseline=baseline,
        best=best.candidate,
        observation=best.observation,
        own_failure=own_failure,
        stopped=stopped,
        ran_out_of_time=shrunk.out_of_time,
        unresolved=tuple(confirmed.unresolved),
        reproduced=confirmed.reproduced,
        checks=testbed.validator.passed(best.candidate, baseline.policy.bound()),
        origin=None if whole else origin,
        whole_model=whole,
        better_oracle=better_oracle,
    )
