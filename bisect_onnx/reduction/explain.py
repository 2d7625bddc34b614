"""Find what a minimal model's failure depends on, by changing it."""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from ..failures.signature import Verdict
from ..model.analysis import Analysis
from ..model.files.render import Candidate
from ..model.tensors.weights import Inapplicable
from ..passes import variations, vary_form, vary_operands, vary_tensors
from ..passes.variations import Family, Scale, Variation
from ..runners.job import OutOfTime
from .experiments import Experiments, Finding
from .goal import SameFailure
from .shrinker import Shrinker

# Variations: in all, and for each part that could otherwise take them all.
BUDGET = 30
FOR_FORMS, FOR_ATTRIBUTES, FOR_SIZES, FOR_A_THRESHOLD, FOR_THE_REST = 5, 10, 10, 20, 3
MOST_IN_GROUPS, MOST_DEFAULTS = 20, 5  # the budget seldom reaches further
MOST_STATED = 3  # of the runs for a threshold go to numbers that the message has


@dataclass(frozen=True)
class Explanation:
    findings: tuple[Finding, ...] = ()
    passing: tuple[Finding, Candidate] | None = None
    compares: bool = False  # the failure is wrong values, so to pass is to be within the tolerance

    @property
    def has_needless_node(self) -> bool:
        return any(found.trait.family == "node" and found.verdict is Verdict.SAME for found in self.findings)


def explain(shrinker: Shrinker, goal: SameFailure) -> Explanation:
    """`goal` is the baseline's, since a difference that has only become fainter has not gone away."""
    experiments = Experiments(shrinker, goal, BUDGET)
    with suppress(OutOfTime, Inapplicable):  # the latter if the model's own values cannot be recorded
        _try_in_groups(experiments, shrinker.analysis)
        # Memory adds up over nodes, so none is to blame for it.
        _vary(experiments, shrinker.analysis, blames_nodes=goal.failures.target.signature.kind != "memory")
    experiments.single_out()
    experiments.confirm_passes()
    return Explanation(tuple(experiments.findings), experiments.nearest_passing(), experiments.compares)


def _try_in_groups(experiments: Experiments, analysis: Analysis) -> None:
    """Most of what `_vary` tries changes nothing. What most models lack is likelier to, and is left to run alone."""
    forms = [variation for variation in vary_form.usual_forms(analysis) if "outputs" not in variation.covers]
    opsets = [scale.at(level) for scale, newer in vary_form.opsets(analysis) for level in (*scale.lower[:1], *newer)]
    values = list(vary_tensors.random_values(analysis, "inputs")) if experiments.reads_inputs else []
    if not any(vary_operands.special_values(analysis, finite=False)):
        values += itertools.islice(vary_tensors.random_values(analysis, "constants"), FOR_THE_REST)
    # An attribute changes what is computed, so it may bring other wrong values in the place of those that it cures.
    attributes = (
        () if experiments.compares else itertools.islice(variations.default_attributes(analysis), MOST_DEFAULTS)
    )
    ordinary = [
        *reversed(forms),
        *opsets,
        *(() if experiments.compares else values),
        *vary_tensors.doubled_sizes(analysis),
        *vary_tensors.element_types(analysis, experiments.compares),
        *attributes,
        *(values if experiments.compares else ()),
        *reversed(list(vary_tensors.ranks(analysis))),
    ]
    experiments.try_in_groups([variation for variation in ordinary if not variation.trait.cause][:MOST_IN_GROUPS])
    if len(as_inputs := list(vary_tensors.constants_as_inputs(analysis))) > 2:
        experiments.try_in_groups(as_inputs, are_alike=True)


def _vary(experiments: Experiments, analysis: Analysis, blames_nodes: bool) -> None:
    """What the reduction had to leave in the model tells most, so it comes first."""
    run = experiments.run
    run([*vary_tensors.empty_tensors(analysis), *vary_form.unusual_forms(analysis)], FOR_FORMS)
    _vary_constants(experiments, vary_operands.special_values(analysis, finite=False))
    run(
        [*vary_operands.computed_operands(analysis, structural=True), *vary_tensors.spatial_ranks(analysis)],
        FOR_THE_REST,
    )
    run(vary_operands.missing_outputs(analysis), FOR_THE_REST)
    has_threshold = _vary_scales(experiments, list(vary_operands.number_scales(analysis)))
    run(variations.set_attributes(analysis), FOR_ATTRIBUTES)
    run(vary_operands.present_options(analysis), FOR_THE_REST)
    if not has_threshold:  # a size that must be as large as that number would seem to have one too
        _vary_sizes(experiments, analysis)
    if experiments.reads_inputs:
        _vary_values(experiments, analysis, "inputs")
    if blames_nodes:
        run(variations.removals(analysis), FOR_THE_REST)
    if _vary_values(experiments, analysis, "constants", FOR_THE_REST):
        _vary_constants(experiments, vary_operands.special_values(analysis, finite=True))
    run(vary_tensors.element_types(analysis, experiments.compares), FOR_THE_REST)
    for scale, newer in vary_form.opsets(analysis):
        _find_threshold(experiments, scale, is_near=True)
        run(map(scale.at, newer))
    rest = [
        vary_form.usual_forms(analysis),
        vary_tensors.ranks(analysis),
        vary_tensors.constants_as_inputs(analysis),
        variations.default_attributes(analysis),
        vary_operands.computed_operands(analysis, structural=False),
    ]
    run(filter(None, itertools.chain.from_iterable(itertools.zip_longest(*rest))))  # in turns
    for alternatives in vary_operands.missing_inputs(analysis):
        run(alternatives, 1)


def _vary_scales(experiments: Experiments, scales: Iterable[Scale]) -> bool:
    """Returns whether one of them has a threshold."""
    reserve, has_threshold = experiments.budget - FOR_SIZES, False
    for scale in scales:
        if experiments.budget > reserve and (least := _find_threshold(experiments, scale)) and scale.own > 2:
            # A failure that needs a multiple, or one very size, has no threshold.
            experiments.run(map(scale.at, (least + 1, 2 * scale.own)))
            has_threshold = True
    return has_threshold


def _vary_sizes(experiments: Experiments, analysis: Analysis) -> None:
    scales = vary_tensors.size_scales(analysis)
    # Beside a threshold, a pass after changing all axes at once would suggest that larger is better.
    if not _vary_scales(experiments, scales) and _any_passes(experiments.run(vary_tensors.doubled_sizes(analysis))):
        experiments.run((scale.at(2 * scale.own) for scale in scales), FOR_THE_REST + 1)


def _vary_values(experiments: Experiments, analysis: Analysis, family: Family, most: int | None = None) -> bool:
    """Returns whether the values matter."""
    if matters := _any_passes(experiments.run(vary_tensors.random_values(analysis, family), most)):
        for scale in list(vary_tensors.value_scales(analysis, family))[:1]:
            _find_threshold(experiments, scale)
    return matters


def _vary_constants(experiments: Experiments, constants: Iterable[list[Variation]]) -> None:
    """A constant gets its further values only if the nearest one passes."""
    for nearest, *further in itertools.islice(constants, FOR_THE_REST):
        if _any_passes(experiments.run([nearest])):
            experiments.run(further)


def _any_passes(findings: Iterable[Finding]) -> bool:
    return any(finding.verdict is Verdict.PASS for finding in findings)


def _find_threshold(experiments: Experiments, scale: Scale, is_near: bool = False) -> int | None:
    """The least level that was seen to fail, if one below it does not. Only the findings next to it stay."""
    seen: dict[int, Finding] = {}

    def fails(level: int) -> bool | None:
        for finding in experiments.run([scale.at(level)]):
            seen[level] = finding
            return finding.verdict is Verdict.SAME
        return None

    low, high = next((level for level in dict.fromkeys(scale.lower) if fails(level) is not None), None), scale.own
    if low is None or seen[low].verdict is Verdict.SAME:
        return None
    while low + 1 < high and len(seen) < FOR_A_THRESHOLD:
        # A message that states a limit has it, or the next number.
        stated = (
            n for number in sorted(experiments.stated) for n in (number, number + 1, number - 1) if low < n < high
        )
        level = next(stated, None) if len(seen) <= MOST_STATED else None
        level = level or (high - 1 if is_near and len(seen) == 1 else _between(low, high))
        if (verdict := fails(level)) is None:
            break
        low, high = (low, level) if verdict else (level, high)
    # A lower level may fail in another way, and then the highest that passes is of use too.
    best = max((level for level, finding in seen.items() if finding.verdict is Verdict.PASS), default=low)
    for level in seen.keys() - {best, low, high, high + 1}:
        experiments.findings.remove(seen[level])
    return high


def _between(low: int, high: int) -> int:
    """Limits tend to lie at a power of two, so those and their neighbours come before the middle."""
    power = 1 << (high - 1).bit_length() - 1
    if power > low:
        return high - 1 if high == 2 * power else power
    return low + 1 if low == power else (low + high) // 2
