"""Where the cuts are now, and the ways to move them when a device stage fails."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from ...model.running.equivalence import Sample
from ...rewrites.whole import FREEZE_INPUTS, frozen_shapes
from ..reviser import Reviser
from ..revisions import Revision
from ..standing import Resisting
from .cutting import Cutting, Limits, Part
from .results import NoSplit, Stage

LEAST_SHARE = 0.25  # of the work. With less on the device, the host may as well run the whole model


class Layout:
    def __init__(self, base: Revision, reviser: Reviser, limits: Limits) -> None:
        """`base` is the user's model, with its functions inlined."""
        self.base, self._reviser, self.limits = base, reviser, limits
        self.cutting = Cutting(base.model, reviser)
        self.caveats: list[str] = []

    @property
    def samples(self) -> list[Sample]:
        return [sample for sample in self._reviser.samples if sample.fits(self.cutting.model)]

    def placed(self, numbers: Iterable[int]) -> set[int]:
        """The nodes of the main graph that are, or have inside them, these nodes of the base."""
        return {self.cutting.owners[number] for number in numbers if number in self.cutting.owners}

    def standing_for(self, origins: Collection[int]) -> set[int]:
        """As `placed`, for nodes of the user's model."""
        return self.placed(number for number, origin in enumerate(self.base.origins) if origin in origins)

    def parts(self) -> list[Part]:
        """Where no cut avoids an edge that the device cannot have, the nodes at that edge go to the host."""
        cutting, limits, before = self.cutting, self.limits, -1
        while before < len(limits.host_only):
            before, parts = len(limits.host_only), cutting.parts(limits)
            for part in (part for part in parts if part.is_device):
                for edge in part.edges:
                    if objection := cutting.objection(edge, limits):
                        self.to_host(cutting.nodes_at(edge, part), objection)
            if (share := cutting.share(part for part in parts if part.is_device)) < LEAST_SHARE:
                amount = f"only {math.floor(1000 * share) / 10:g}%" if share else "none"
                raise NoSplit(f"{amount} of the work would run on the device.")
        return parts

    def freeze(self) -> None:
        """Freeze the shapes for all stages alike, so that no stage has to hand sizes to another."""
        change = frozen_shapes(model := self.cutting.model)
        assert change and change.caveat
        self.caveats.append(change.caveat)
        self.cutting = Cutting(self._reviser.rewritten(model, FREEZE_INPUTS).model, self._reviser)

    def to_host(self, numbers: Collection[int], reason: str) -> bool:
        """Take these nodes off the device. Returns whether that is news."""
        new = sorted(set(numbers) - self.limits.host_only.keys())
        self.limits.host_only |= dict.fromkeys(new, reason)
        return bool(new)

    def give_up(self, resisting: Iterable[Resisting], placed: Callable[[Collection[int]], set[int]]) -> bool:
        """As `to_host`, for each failure's nodes that have least work, and the latest of those."""

        def work(numbers: Collection[int]) -> int:
            return sum(self.cutting.work.get(number, 0) for number in numbers)

        before = len(self.limits.host_only)
        for reason, choices in resisting:
            if found := [numbers for numbers in map(placed, reversed(choices)) if numbers]:
                self.to_host(min(found, key=work), reason)
        return len(self.limits.host_only) > before

    def shun(self, numbers: Iterable[int], reason: str) -> None:
        """Give the host those of these nodes that it can have at no cost in work or stages."""
        self.limits.shunned = dict.fromkeys(numbers, reason) | self.limits.shunned

    def has_leaner_cut(self, part: Part) -> bool:
        """Whether it would change the part to `shun` its nodes."""
        shunned = dict.fromkeys([*part.numbers, *self.limits.shunned], "")
        return part not in self.cutting.parts(replace(self.limits, shunned=shunned))

    def with_reasons(self, stage: Stage, part: Part) -> Stage:
        """A stage of the host's, with why it has its nodes."""
        cutting, limits, by_reason = self.cutting, self.limits, dict[str, list[int]]()
        causes = [number for number in limits.host_only if number in part.numbers]
        for number in causes:
            by_reason.setdefault(limits.host_only[number], []).append(number)
        reasons = [(why, [cutting.nodes[n] for n in numbers]) for why, numbers in by_reason.items()]
        usual = cutting.parts(replace(limits, shunned={})) if limits.shunned else []
        moved = [n for other in usual if other.is_device for n in sorted(other.numbers & part.numbers)]
        if why := next(filter(None, map(limits.shunned.get, moved)), None):
            stage = replace(stage, also_moved=(why, [cutting.nodes[number] for number in moved]))
        return replace(stage, reasons=reasons, others_are=cutting.relation(causes, part.numbers.difference(causes)))
