"""Find what a minimal model's failure depends on, by changing one thing at a time."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from ..model.files import Rendered
from ..model.weights import Inapplicable
from ..oracles.signature import Verdict
from ..passes.variations import Variation, variations
from .examiner import OutOfTime
from .reducer import Reducer

BUDGET = 20  # oracle runs. What the reduction already observed is free


@dataclass(frozen=True)
class Finding:
    subject: str
    change: str
    verdict: Verdict


@dataclass(frozen=True)
class Explanation:
    findings: tuple[Finding, ...] = ()
    passing: tuple[Finding, Rendered] | None = None


def explain(reducer: Reducer) -> Explanation:
    """Only valid models that the oracle gave a verdict on are reported."""
    findings, passing, chosen = [], None, deque[Variation]()
    with suppress(OutOfTime), closing(reducer.tests(_candidates(reducer, chosen))) as results:
        for result in results:
            variation = chosen.popleft()
            # A difference that has only become fainter has not gone away.
            if result.seen and (verdict := reducer.judge.verdict(result.seen)) is not Verdict.UNKNOWN:
                findings.append(Finding(variation.subject, variation.change, verdict))
                if verdict is Verdict.PASS and not passing and result.rendered and not result.rendered.packs:
                    passing = findings[-1], result.rendered
    return Explanation(tuple(findings), passing)


def _candidates(reducer: Reducer, chosen: deque[Variation]) -> Iterator[Rendered]:
    """Adds to `chosen` the variation of each."""
    examiner = reducer.examiner
    tried = {examiner.key(reducer.best)}
    # Counting stored runs too makes a second run stop where the first did.
    remaining = BUDGET
    for variation in variations(reducer.study):
        takes_out_node = variation.edits[0].node is not None
        if takes_out_node and reducer.judge.target.kind == "memory":  # memory adds up, so no node is the cause
            continue
        with suppress(Inapplicable):
            rendered = reducer.build(variation.edits)
            is_known = bool(examiner.known(rendered))
            is_free, is_late = takes_out_node and is_known, not is_known and time.monotonic() > examiner.deadline
            if (
                examiner.key(rendered) in tried
                or is_late
                or not (is_free or remaining)
                or not reducer.is_valid(rendered)
            ):
                continue
            tried.add(examiner.key(rendered))
            remaining -= not is_free
            chosen.append(variation)
            yield rendered
