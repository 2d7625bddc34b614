"""Build the model of a variation, or of several at once, and check that it is what they say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..model.analysis import Analysis
from ..model.differences import Place, differences, same_results, with_declarations_of
from ..model.editing.edits import Edit
from ..model.files.render import Candidate, render, shared_pack
from ..model.running.flaws import flaws
from ..model.tensors.weights import Inapplicable
from ..passes.variations import FITTED, Variation
from .shrinker import Shrinker

MOST_FITTED = 3
# A change of a tensor's type replaces the tensor, one of its shape keeps the type, and one of its values keeps both.
ORDER_IN_A_TENSOR = ("type", "shape", "values")


@dataclass(frozen=True)
class Changed:
    variation: Variation
    candidate: Candidate
    is_alone: bool  # nothing else had to change that could be the cause instead
    has_same_results: bool
    found: Mapping[Place, str]  # all that differs from the minimal model


def changed_by(variation: Variation, shrinker: Shrinker) -> Changed | None:
    """The variation's model, with words for all that it differs in. None if there are no such words."""
    old = shrinker.analysis
    if variation.trait.family == "node":  # a cut changes nothing but the node and its edges
        cut = shrinker.build([Edit(variation.trait, variation.apply)], old)
        return Changed(variation, cut, True, False, {}) if isinstance(cut, Candidate) else None
    if (built := _built([variation], shrinker)) is None:
        return None
    candidate, found, is_equal = built
    if not found or not variation.says.items() <= found.items() or (variation.keeps_results and not is_equal):
        return None
    covered = {*variation.says, *variation.covers}
    rest = {place: text for place, text in found.items() if covered.isdisjoint((place, place[0]))}
    if any(kind not in FITTED for kind, _ in rest):
        return None
    if rest:
        fitted = ", ".join(rest.values()) if len(rest) <= MOST_FITTED else f"{len(rest)} operands or attributes changed"
        variation = replace(variation, change=f"{variation.change} (with {fitted} to fit)")
    # The operands of a tensor with another size cannot but follow it.
    follows = any(kind == "shape" for kind, _ in variation.says) and all(kind != "attribute" for kind, _ in rest)
    return Changed(variation, candidate, not rest or follows, is_equal, found)


def all_together(group: Sequence[Changed], shrinker: Shrinker) -> Candidate | None:
    """One model with every change of the group, and no other. None if there is no such model."""

    def turn(member: Changed) -> int:
        kinds = {kind for kind, _ in member.found}
        return next((turn for turn, kind in enumerate(ORDER_IN_A_TENSOR) if kind in kinds), len(ORDER_IN_A_TENSOR))

    if (built := _built([member.variation for member in sorted(group, key=turn)], shrinker)) is None:
        return None
    candidate, found, _ = built
    wanted = {place: text for member in group for place, text in member.found.items()}
    # Values are compared only between tensors of one type and shape. They are written last, so they are in place.
    unseen = {("values", key) for kind, key in found if kind in ("type", "shape")}
    return candidate if found == {place: text for place, text in wanted.items() if place not in unseen} else None


def _built(variations: Sequence[Variation], shrinker: Shrinker) -> tuple[Candidate, dict[Place, str], bool] | None:
    """The model, what it differs in, and whether it has the same results."""
    old = shrinker.analysis
    candidate = shrinker.build([Edit(variation.trait, variation.apply) for variation in variations], old)
    if not isinstance(candidate, Candidate):
        return None
    try:
        new = replace(old, model=candidate.model)
        if not any("declaration" in (*each.covers, *(kind for kind, _ in each.says)) for each in variations):
            new = _redeclared(old, new)
        found, is_equal = differences(old, new), same_results(old, new)
    except Inapplicable:
        return None
    if _has_new_flaws(old, new):
        return None
    if new.model.proto != candidate.model.proto:
        candidate = render(new.model, shared_pack(new.model))
    return candidate, found, is_equal


def _redeclared(old: Analysis, new: Analysis) -> Analysis:
    model = with_declarations_of(old, new)
    return new if model.proto == new.model.proto else replace(new, model=model)


def _has_new_flaws(old: Analysis, new: Analysis) -> bool:
    before = flaws(old.model)
    return before is not None and (after := flaws(new.model)) is not None and after > before
