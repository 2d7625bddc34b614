"""Find what a minimal model's failure depends on, by changing one thing at a time."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from ..failures.signature import Verdict
from ..model.files.render import Candidate
from ..passes.variations import Variation, variations
from ..runners.job import OutOfTime
from .goals import Other, Passed, Same, SameFailure
from .policy import USUAL
from .shrinker import Shrinker

BUDGET = 20  # oracle runs. What the reduction already observed is free
VERDICTS = {Same: Verdict.SAME, Other: Verdict.OTHER, Passed: Verdict.PASS}


@dataclass(frozen=True)
class Finding:
    subject: str
    change: str
    verdict: Verdict


@dataclass(frozen=True)
class Explanation:
    findings: tuple[Finding, ...] = ()
    passing: tuple[Finding, Candidate] | None = None


def explain(shrinker: Shrinker, goal: SameFailure) -> Explanation:
    """Only valid models that the oracle gave a verdict on are reported.

    `goal` is the baseline's, since a difference that has only become fainter has not gone away.
    """
    findings, passing, chosen = [], None, deque[Variation]()
    candidates = _candidates(shrinker, chosen, blames_nodes=goal.failures.target.signature.kind != "memory")
    with suppress(OutOfTime), closing(replace(shrinker.trials, goal=goal).each(candidates)) as trials:
        for trial in trials:
            variation = chosen.popleft()
            shrinker.watcher.tried(f"{variation.subject} -> {variation.change}", trial)
            if verdict := VERDICTS.get(type(trial)):
                findings.append(Finding(variation.subject, variation.change, verdict))
            if isinstance(trial, Passed) and not passing and not trial.candidate.packs:
                passing = findings[-1], trial.candidate
    return Explanation(tuple(findings), passing)


def _candidates(shrinker: Shrinker, chosen: deque[Variation], blames_nodes: bool) -> Iterator[Candidate]:
    """Adds to `chosen` the variation of each."""
    trials, key = shrinker.trials, shrinker.trials.testbed.key
    tried, remaining = {key(shrinker.best.candidate)}, BUDGET
    for variation in variations(shrinker.analysis):
        takes_out_node = variation.edits[0].node is not None
        if takes_out_node and not blames_nodes:
            continue
        candidate = shrinker.build(variation.edits, shrinker.analysis)
        if not isinstance(candidate, Candidate) or key(candidate) in tried:
            continue
        # Other stored runs count against the budget, so that a second run stops where the first did.
        is_free = takes_out_node and bool(trials.known(candidate, USUAL))
        if (is_free or remaining) and not trials.rejection(candidate):
            tried.add(key(candidate))
            remaining -= not is_free
            chosen.append(variation)
            yield candidate
