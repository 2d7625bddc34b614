"""Put "What matters" into words. Each claims only what the rows prove, and uses only the repro's own names."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...failures.signature import Failure, Verdict
from ...model.model import Model
from ...passes.variations import Family, Trait
from ...reduction.experiments import Finding
from ...reduction.explain import Explanation
from ..text import shortened

HEADS = ("The model has", "Changed to", "Then it")
MOST_CAUSES, MOST_CHANGES, MOST_PRINTED, LONGEST_FAILURE = 3, 2, 16, 200
# What the verdicts on noise must be for the values to be to blame: the style that fails, and those that pass.
VALUE_CAUSES = (
    ("negative values", "negative", ("positive", "large")),
    ("positive values", "positive", ("negative", "large negative")),
    ("large values", "large", ("positive", "negative", "varied")),
    ("large negative values", "large negative", ("negative", "positive", "varied")),
)


@dataclass(frozen=True)
class Row:
    subject: str
    change: str
    effect: str
    failure: str  # the other failure, if it ends in one
    passes: bool


@dataclass(frozen=True)
class _Cause:
    """Something that the failure depends on."""

    words: str
    evidence: str
    title: str = ""  # only where the rows single out what the model has, and most models lack it
    family: Family | None = None
    threshold: int | None = None  # the highest level that passes


def rows(explanation: Explanation | None, describe: Callable[[Failure], str]) -> list[Row]:
    """By subject, those first where a change cures the failure. `describe` makes a failure fit for the reader."""
    passes = "is within the tolerance" if explanation and explanation.compares else "passes"
    effects = {Verdict.PASS: passes, Verdict.SAME: "fails in the same way", Verdict.OTHER: "fails in another way"}

    def row(found: Finding) -> Row:
        failure = shortened(describe(found.failure), LONGEST_FAILURE) if found.failure else ""
        effect = effects[found.verdict] + (", tried with others" if found.in_group else "")
        return Row(found.subject, found.change, effect, failure, found.verdict is Verdict.PASS)

    groups = sorted(_groups(explanation).items(), key=lambda item: (not _passes(item[1]), item[0].family == "node"))
    return [row(finding) for _, group in groups for finding in group]


def workarounds(explanation: Explanation | None) -> list[tuple[str, list[str]]]:
    """Each subject with the changes that cure the failure. Nobody can take a node out, or use random values."""
    groups = _groups(explanation).items()
    found = [(t.subject, _cures(group)) for t, group in groups if t.family not in ("node", "inputs", "constants")]
    return [(subject, changes) for subject, changes in found if changes]


def lead(explanation: Explanation | None) -> str | None:
    """One sentence on the cause. None where no change of one thing cures the failure."""
    causes = list({cause.words: cause for cause in _causes(explanation)}.values())  # two nodes may share one
    if not causes:
        return None
    first, *others = ([cause for cause in causes if cause.title] or causes)[:MOST_CAUSES]
    others = [cause for cause in others if cause.family != "opset"]  # an older definition may just lack the first cause
    verb = "needs" if first.title else "depends on"
    sentence = f"The failure {verb} {first.words}" + (f": {first.evidence}" if first.evidence else "")
    return sentence + (f"; it also {verb} {' and '.join(cause.words for cause in others)}." if others else ".")


def title_cause(explanation: Explanation | None) -> str | None:
    """A few words, such as "a dimension of 0". None where the rows single out nothing unusual."""
    return next((cause.title for cause in _causes(explanation) if cause.title), None)


def threshold(explanation: Explanation | None) -> int | None:
    """The highest size or number that passes, if the failure needs a higher one."""
    return next((cause.threshold for cause in _causes(explanation) if cause.family in ("size", "number")), None)


def trigger_inputs(explanation: Explanation | None, model: Model) -> list[str]:
    """A line for each input that can be given in one, if the inputs' values are part of the trigger."""
    findings = explanation.findings if explanation else ()
    if not any(finding.trait.family == "inputs" and finding.verdict is not Verdict.SAME for finding in findings):
        return []
    lines = []
    for name, value in model.samples.items():
        if isinstance(value, np.ndarray) and value.size:
            start = f"{name}: {value.dtype.name}{list(value.shape)} ="
            if value.size <= MOST_PRINTED:
                lines.append(f"{start} [{', '.join(map(str, value.flat))}]")
            elif (value == value.flat[0]).all():
                lines.append(f"{start} {value.flat[0]!s} throughout")
    return lines


def to_json(explanation: Explanation | None) -> list[dict[str, str | bool]]:
    return [
        {"subject": finding.subject, "change": finding.change, "verdict": finding.verdict.value}
        | ({"failure": str(finding.failure)} if finding.failure else {})
        | ({"with_others": True} if finding.in_group else {})
        for finding in (explanation.findings if explanation else ())
    ]


def _groups(explanation: Explanation | None) -> dict[Trait, list[Finding]]:
    groups = defaultdict(list)
    for finding in explanation.findings if explanation else ():
        groups[finding.trait].append(finding)
    return groups


def _passes(group: Sequence[Finding]) -> bool:
    return any(finding.verdict is Verdict.PASS for finding in group)


def _cures(group: Sequence[Finding]) -> list[str]:
    return [finding.change for finding in group if finding.verdict is Verdict.PASS and finding.is_alone]


def _goes_away(changes: Sequence[str]) -> str:
    return f"it goes away with {' or '.join(changes[:MOST_CHANGES])}"


def _causes(explanation: Explanation | None) -> list[_Cause]:
    """One for each topic, in the order in which they were tried. That has the most telling first."""
    topics = defaultdict(list)
    for finding in explanation.findings if explanation else ():
        topics[finding.trait.topic].append(finding)
    return [_cause(group) for group in topics.values() if _cures(group) and group[0].trait.family != "node"]


def _cause(group: Sequence[Finding]) -> _Cause:
    trait = next(finding.trait for finding in group if _cures([finding]))
    if trait.family in ("inputs", "constants"):
        return _in_values(trait.topic, group)
    own = [finding for finding in group if finding.trait == trait]  # other nodes of its kind may be innocent
    if limit := _limit(own):
        what = {"opset": "an opset", "size": "a dimension"}.get(trait.family, trait.topic)
        title = f"{what} above {limit.level:,}"
        words = title if trait.family == "opset" else f"{trait.topic} to be above {limit.level:,}"
        return _Cause(words, "", title, trait.family, int(limit.level or 0))
    if trait.family == "value" and all(finding.verdict is Verdict.PASS for finding in own):
        return _Cause(
            trait.cause, f"it passes with each finite value that was tried ({', '.join(_cures(own))})", trait.cause
        )
    if trait.cause and all(finding.verdict is not Verdict.SAME for finding in own):
        return _Cause(trait.cause, _goes_away(_cures(own)), trait.cause)
    return _Cause(trait.topic, "" if trait.topic.startswith("whether") else _goes_away(_cures(own)))


def _limit(group: Sequence[Finding]) -> Finding | None:
    """The level that passes, where the next one fails, and so does each higher one and no lower one."""
    steps = {abs(finding.level): finding for finding in group if isinstance(finding.level, int)}
    low = max((level for level, finding in steps.items() if finding.verdict is not Verdict.SAME), default=None)
    if low is None or not _cures([steps[low]]):
        return None
    trait = steps[low].trait
    failing = {trait.level or 0, *(level for level, finding in steps.items() if finding.verdict is Verdict.SAME)}
    # Two sizes in a row rule out a failure that needs a multiple. That a size of 1 passes says little.
    is_sure = trait.family not in ("size", "number") or (low + 2 in failing and low > 1)
    return steps[low] if is_sure and min(failing) == low + 1 else None


def _in_values(topic: str, group: Sequence[Finding]) -> _Cause:
    """Of the styles of noise that must pass for a cause, the first must have been tried."""
    found, where = {finding.level: finding for finding in group}, topic.removeprefix("the values of ")
    limit = _limit(group)
    for title, failing, passing in VALUE_CAUSES:
        wanted = {failing: Verdict.SAME} | dict.fromkeys(passing, Verdict.PASS)
        tried = [style for style in wanted if style in found]
        if {failing, passing[0]} <= set(tried) and all(found[style].verdict is wanted[style] for style in tried):
            evidence = _goes_away([found[passing[0]].change])
            if limit and isinstance(last := limit.level, int):
                evidence = f"it fails with {last + (1 if last > 0 else -1):,}, and not with {last:,}"
            return _Cause(f"{title} in {where}", evidence, title)
    return _Cause(topic, _goes_away(_cures(group)[:1]))
