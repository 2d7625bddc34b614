"""Find what a minimal model's failure depends on, by changing one thing at a time."""

from contextlib import suppress
from dataclasses import dataclass

from ..model.files import Rendered
from ..model.weights import Inapplicable
from ..oracles.signature import Verdict
from ..passes.variations import variations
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
    examiner, findings, passing = reducer.examiner, [], None
    tried = {(reducer.best.digest, reducer.best.inputs_digest)}
    # Counting stored runs too makes a second run stop where the first did.
    remaining = BUDGET
    for variation in variations(reducer.study):
        with suppress(Inapplicable, OutOfTime):
            rendered = reducer.build(variation.edits)
            key = (
                rendered.digest,
                rendered.inputs_digest if examiner.uses_inputs(rendered) else reducer.best.inputs_digest,
            )
            is_removal = variation.edits[0].node is not None and bool(examiner.known(rendered))
            if key in tried or not (is_removal or remaining) or not reducer.is_valid(rendered):
                continue
            tried.add(key)
            remaining -= not is_removal
            if result := reducer.test(rendered):
                # A difference that has only become fainter has not gone away.
                verdict = reducer.judge.verdict(result[1])
                if verdict is not Verdict.UNKNOWN:
                    findings.append(Finding(variation.subject, variation.change, verdict))
                if verdict is Verdict.PASS and not passing and not rendered.packs:
                    passing = findings[-1], rendered
    return Explanation(tuple(findings), passing)
