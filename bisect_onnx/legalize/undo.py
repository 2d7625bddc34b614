"""Take back the changes that a passing model turns out not to need, those with a caveat first."""

from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

from ..model.tensors.weights import Inapplicable
from ..rewrites.rewriter import opset_of
from ..rewrites.whole import WholeChange, normal_forms
from ..runners.job import OutOfTime
from ..runners.worker import Died
from .converted_places import ConvertedPlaces
from .hints import named_opset
from .reviser import Reviser, Unequal
from .revisions import Change, Revision
from .stages import NoVerdict, Stages


def without_needless(passing: Revision, reviser: Reviser, stages: Stages, converted: ConvertedPlaces) -> Revision:
    """If the time runs out, what is needless may stay."""
    changes = passing.changes
    doubtful = [change for at, change in enumerate(changes) if not _was_asked_for(changes[at:], reviser, stages)]
    names = {form.name for form in normal_forms(reviser.original.model)}
    forms = {_key(change) for change in doubtful if change.rewrite.name in names}
    singles = [{_key(change)} for change in sorted(doubtful, key=lambda change: -change.doubt)]
    with suppress(OutOfTime):
        for keys in (*(s for s in singles if not s <= forms), forms, *(s for s in singles if s < forms)):
            if keys.isdisjoint(map(_key, passing.changes)):
                continue
            with suppress(Inapplicable, Died, NoVerdict):
                smaller = replayed(passing, keys, reviser)
                if smaller.doubt <= passing.doubt and not stages.check(smaller):
                    smaller = converted.checked(reviser.verified(smaller)) if smaller.parent else smaller
                    passing = smaller if smaller.doubt <= passing.doubt else passing
    return passing


def _key(change: Change) -> Hashable:
    return change.rewrite.summary, change.at


def _was_asked_for(changes: Sequence[Change], reviser: Reviser, stages: Stages) -> bool:
    """Whether the whole model had a failure that names what the first of these changes takes out."""
    change, *later = changes
    if isinstance(change.rewrite, WholeChange):
        return change.rewrite.name == "opset" and bool(
            named_opset(change.failure, opset_of(reviser.original.model.proto))
        )
    if change.doubt or any(isinstance(other.rewrite, WholeChange) for other in later):
        return False
    return stages.was_asked_for(change)


def replayed(
    passing: Revision, left_out: Collection[Hashable], reviser: Reviser, start: Revision | None = None
) -> Revision:
    """Make the same changes again, apart from some, or to another `start`. One that finds nothing to change goes."""
    revision = start
    for made in passing.lineage():
        kept = [change for change in made.latest if _key(change) not in left_out]
        if revision is None and len(kept) == len(made.latest):
            continue
        revision = revision or made.parent
        assert revision
        try:
            revision = reviser.again(made, kept, revision) if kept else revision
        except Unequal:
            raise
        except Inapplicable:
            continue
    assert revision
    return replace(revision, aside=passing.aside, gains=passing.gains)
