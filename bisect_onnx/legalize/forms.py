"""Changes to the whole model that are tried before any node is looked into, since a few calls cure many models."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from ..failures.signature import Failure
from ..model.samples.controls import control_candidates
from ..model.samples.properties import Properties
from ..model.tensors.weights import Inapplicable
from ..rewrites import STAND_INS, changes_for
from ..rewrites.rewriter import opset_of
from ..rewrites.whole import SIMPLIFY, WholeChange, frozen_shapes, normal_forms, opset_change
from ..runners.worker import Died
from ..testbed.progress import Listener
from .hints import named_opset
from .probes import Probes
from .reviser import Reviser, Unequal
from .revisions import Revision
from .stages import Attempt, Blocked, NoVerdict, Stages

MOST_OPSETS = 2  # that the converter asks for, one after the other


class Forms:
    """Each step returns what it started from, unless its result is equal to the original and gets as far."""

    def __init__(self, reviser: Reviser, stages: Stages, probes: Probes, listener: Listener) -> None:
        self._reviser, self._stages, self._probes, self._listener = reviser, stages, probes, listener

    def in_named_opset(self, start: Blocked) -> Attempt:
        """Use the opset that the failure asks for. The last check comes first here, as it is likely to pass."""
        attempt = Attempt(start.revision, start)
        for _ in range(MOST_OPSETS):
            if not (blocked := attempt.blocked):
                break
            if target := named_opset(blocked.failure, opset_of(blocked.revision.model.proto)):
                attempt = self._with_header(blocked, opset_change(target, STAND_INS), is_likely=True)
        return attempt

    def normalized(self, start: Blocked) -> Attempt:
        return self._attempt(start, self._stacked(start.revision, normal_forms(start.revision.model), start.failure))

    def simplified(self, start: Blocked) -> Revision | None:
        """What the simplifier makes of the model, if that passes. Otherwise it would only hide the user's own nodes."""
        with suppress(Inapplicable, Died, NoVerdict):
            if not self._check(self._reviser.revise(start.revision, SIMPLIFY, start.failure, examine=False)):
                return self._reviser.verified(self._reviser.revise(start.revision, SIMPLIFY, start.failure))
        return None

    def frozen(self, start: Blocked) -> Attempt:
        changes = [found for found in [frozen_shapes(start.revision.model)] if found]
        return self._attempt(start, self._stacked(start.revision, changes, start.failure))

    def takes_any_model_like(self, revision: Revision) -> bool:
        return not self._probes.failure_of_any(revision, Properties.of(revision.model.proto))

    def in_accepted_header(self, start: Blocked) -> Attempt:
        """If ordinary models fail with this opset, IR version or precision, make a change with which they pass."""
        revision = start.revision
        properties = replace(Properties.of(revision.model.proto), dynamic=False)
        for change in self._cures_of_controls(revision, properties):
            if (attempt := self._with_header(start, change)).revision is not revision:
                return attempt
        return Attempt(revision, start)

    def _cures_of_controls(self, revision: Revision, properties: Properties) -> Iterator[WholeChange]:
        if not self._probes.failure_of_any(revision, properties):
            return
        control, seen = next(control_candidates(revision.model, properties)).model, {properties}
        for change in changes_for(control):
            with suppress(Inapplicable, Died):
                changed = Properties.of(self._reviser.rewritten(control, change).model.proto)
                if changed not in seen and not self._probes.failure_of_any(revision, changed):
                    yield from (own for own in changes_for(revision.model) if own.summary == change.summary)
                seen.add(changed)

    def _with_header(self, start: Blocked, change: WholeChange, is_likely: bool = False) -> Attempt:
        """What does not fit the model as it is may fit its normal form."""
        old = start.revision
        if (new := self._stacked(old, [change], start.failure)) is old:
            normal = self._stacked(old, normal_forms(old.model), start.failure)
            new = old if (new := self._stacked(normal, [change], start.failure)) is normal else new
        attempt = self._attempt(start, new, is_likely)
        return attempt if attempt.revision.gains > old.gains else Attempt(old, start)

    def _stacked(self, revision: Revision, changes: Iterable[WholeChange], failure: Failure) -> Revision:
        for change in changes:
            try:
                changed = self._reviser.revise(revision, change, failure)
                self._reviser.require_valid(changed)
                revision = changed
            except Unequal as error:
                self._listener.detail(f"{change.name}: {error}")
            except (Inapplicable, Died):
                continue
        return revision

    def _attempt(self, start: Blocked, revision: Revision, is_likely: bool = False) -> Attempt:
        try:
            if revision is not start.revision:
                revision = self._reviser.verified(revision)
                if self._stages.reached(blocked := self._check(revision, is_likely)) >= start.stage:
                    gains = revision.gains + self._stages.is_past(start, blocked)
                    return Attempt.of(replace(revision, gains=gains), blocked)
        except (Unequal, NoVerdict) as error:
            self._listener.detail(f"{revision.latest[0].rewrite.name}: {error}")
        return Attempt(start.revision, start)

    def _check(self, revision: Revision, is_likely: bool = False) -> Blocked | None:
        blocked = self._stages.confirm(revision) if is_likely else self._stages.check(revision)
        names = ", ".join(dict.fromkeys(change.rewrite.name for change in revision.changes))
        self._listener.detail(f"{names}: {blocked.failure if blocked else 'it passes'}")
        return blocked
