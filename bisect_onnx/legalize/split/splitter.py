"""Place the nodes, put each device stage to the converter, and place them again with what that shows."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from ...model.graph.scopes import node_id
from ...model.model import Model
from ...model.running.equivalence import Sample
from ...model.tensors.weights import Inapplicable
from ...rewrites.whole import FREEZE_INPUTS, INLINE, frozen_shapes
from ...runners.worker import Died
from ...testbed.progress import Listener, Quiet
from ..knowledge import Knowledge
from ..probes import Probes
from ..reviser import Reviser, Unequal
from ..revisions import Revision
from ..stages import Blocked, NoVerdict, Stages
from ..standing import Standing
from .cutting import Cutting, Limits, Part
from .device_stage import DeviceStage, Effort
from .results import NoSplit, Split, Stage

LEAST_SHARE = 0.25  # of the work. With less on the device, the host may as well run the whole model
MOST_ROUNDS = 40
NOT_TRIED = "they have no multiply-adds, and were not tried on the device"
VARYING = "The size of {} depends on values. The device must take every size, and only those of the samples were tried."
ONE_INTERFACE = (
    "The oracle seems to take only models with the inputs and outputs of yours. "
    "If it is your script, let that read their names and shapes from the model."
)


class _Moved(Exception):
    """The limits have changed, so the nodes must be placed again."""


class Splitter:
    def __init__(self, reviser: Reviser, stages: Stages, knowledge: Knowledge, listener: Listener) -> None:
        self._reviser, self._stages, self._knowledge, self._listener = reviser, stages, knowledge, listener
        self._passed: dict[str, tuple[Revision, list[str]]] = {}  # by the digest of the stage before its cures

    def run(self, standing: Standing, is_cut_short: bool) -> Split:
        """Split around what the search for cures has left. Raises `NoSplit` and `OutOfTime`."""
        traits = [testbed.oracle.traits for testbed in self._stages.testbeds]
        fixes_shapes = self._stages.is_pinned or any(found.fixes_shapes for found in traits)
        self._limits = Limits(takes_varying=not fixes_shapes, only_first_stage=traits[0].single_input)
        try:
            return self._run(standing, is_cut_short)
        except (Inapplicable, Died) as error:
            raise NoSplit(f"the model could not be cut: {error!s:.300}") from None
        except NoSplit as why:
            probes = Probes(self._reviser, self._stages, self._knowledge, self._listener)
            if self._limits.only_first_stage or probes.failure_of_other_models(standing.first):
                raise NoSplit(f"{why} {ONE_INTERFACE}") from None
            raise

    def _run(self, standing: Standing, is_cut_short: bool) -> Split:
        whole, self._base, self._caveats = standing.result.revision, self._inlined(standing), list[str]()
        self._cutting = Cutting(self._base.model, self._reviser)
        if self._base.model.dynamic_dims and not whole.model.dynamic_dims:
            self._freeze()

        def in_base(origins: Collection[int]) -> set[int]:
            return self._placed(n for n, origin in enumerate(self._base.origins) if origin in origins)

        self._leave_to_host(standing, in_base)
        self._is_guess = not self._limits.host_only and not (self._base.parent and standing.resisting())
        if is_cut_short:
            self._limits.shunned = dict.fromkeys(self._cutting.nodes, NOT_TRIED)
        if not self._is_guess:
            return self._moved_until_passing(whole)
        # No node is known to be to blame. The trouble is often in what comes after the network, or before it.
        for ends in filter(None, self._cutting.cheap_ends()):
            self._pin(ends, f"the whole model fails, at nodes that were not found: {standing.first.failure}")
            self._limits.shunned = dict.fromkeys(self._cutting.nodes, "")
            with suppress(NoSplit):
                return self._moved_until_passing(whole)
        raise NoSplit("no node was found to blame.")

    def _moved_until_passing(self, whole: Revision) -> Split:
        for _ in range(MOST_ROUNDS):
            with suppress(_Moved):
                parts = self._placed_parts()
                return self._chained([self._stage(part, whole) for part in parts], parts)
        raise NoSplit(f"the cut was moved {MOST_ROUNDS} times, and a stage still fails.")

    def _inlined(self, standing: Standing) -> Revision:
        """A cut cannot go through a call of a function."""
        original = self._reviser.original
        with suppress(Inapplicable, Died):
            if original.model.proto.functions:
                return self._reviser.verified(self._reviser.revise(original, INLINE, standing.first.failure))
        return original

    def _freeze(self) -> None:
        """Freeze the shapes for all stages alike, so that no stage has to hand sizes to another."""
        model = self._cutting.model
        change = frozen_shapes(model)
        assert change and change.caveat
        self._caveats.append(change.caveat)
        self._cutting = Cutting(self._reviser.rewritten(model, FREEZE_INPUTS).model, self._reviser)

    @property
    def _samples(self) -> list[Sample]:
        return [sample for sample in self._reviser.samples if sample.fits(self._cutting.model)]

    def _placed(self, numbers: Iterable[int]) -> set[int]:
        owners = self._cutting.owners
        return {owners[number] for number in numbers if number in owners}

    def _leave_to_host(self, standing: Standing, in_base: Callable[[Collection[int]], set[int]]) -> bool:
        """Take the nodes that resist a cure off the device. Returns whether that is news."""
        before, work = len(self._limits.host_only), self._cutting.work
        for reason, choices in standing.resisting():
            found = [numbers for numbers in map(in_base, choices) if numbers]
            cheapest = min(
                reversed(found), key=lambda numbers: sum(work.get(n, 0) for n in numbers), default=set[int]()
            )
            self._pin(cheapest, reason)
        return len(self._limits.host_only) > before

    def _pin(self, numbers: Iterable[int], reason: str) -> None:
        for number in sorted(numbers):
            self._limits.host_only.setdefault(number, reason)

    def _suspects(self, revision: Revision, reviser: Reviser) -> set[int]:
        """The user's nodes that were rewritten, or whose kind is known to fail."""
        kinds = reviser.kinds(revision.model).items()
        found = (n for n, kind in kinds if revision.has_our_nodes([n]) or self._knowledge.is_legal(kind) is False)
        return {revision.origins[number] for number in found}

    def _placed_parts(self) -> list[Part]:
        """Where no cut avoids an edge that the device cannot have, the nodes at that edge go to the host."""
        cutting, limits, before = self._cutting, self._limits, -1
        while before < len(limits.host_only):
            before, parts = len(limits.host_only), cutting.parts(limits)
            for part in (part for part in parts if part.is_device):
                for edge in part.edges:
                    if objection := cutting.objection(edge, limits):
                        self._pin(cutting.nodes_at(edge, part), objection)
            if (share := cutting.share(part for part in parts if part.is_device)) < LEAST_SHARE:
                amount = f"only {math.floor(1000 * share) / 10:g}%" if share else "none"
                raise NoSplit(f"{amount} of the work would run on the device.")
        return parts

    def _stage(self, part: Part, whole: Revision) -> Stage:
        cutting = self._cutting
        [sample] = self._reviser.carried(self._base, part.inputs, self._samples[:1])
        model, numbers = cutting.model_of(part, sample.values)
        plain = Revision.of(model)
        try:
            self._reviser.require_valid(plain)
        except Unequal as error:
            raise NoSplit(f"a stage was cut out, but {error!s:.300}") from None
        nodes = [node for number, node in cutting.nodes.items() if number in part.numbers]
        stage = Stage(plain, part.is_device, cutting.share([part]), nodes)
        if not part.is_device:
            return self._with_reasons(stage, part)
        varying = [edge.name for edge in part.edges if cutting.is_varying(edge)]
        if (digest := plain.candidate.digest) not in self._passed:
            self._listener.say(f"Trying a device stage of {len(nodes):,} of the {len(cutting.nodes):,} nodes.")
            self._passed[digest] = self._converted(part, model, numbers, whole)
        revision, unsteady = self._passed[digest]
        if revision.model.dynamic_dims < model.dynamic_dims:
            if cutting.model.dynamic_dims:
                self._freeze()
            else:  # the size of one sample would do for no other
                self._limits.takes_varying = False
            raise _Moved
        originals = [self._reviser.original.model.nodes[self._base.origins[number]] for number in numbers]
        changes = [replace(c, nodes=tuple(originals[node_id(n)] for n in c.nodes)) for c in revision.changes]
        is_flat = all(found.is_flat for found in self._reviser.carried(self._base, part.outputs, self._samples))
        return replace(stage, revision=revision, changes=changes, unsteady=unsteady, varying=varying, is_flat=is_flat)

    def _with_reasons(self, stage: Stage, part: Part) -> Stage:
        limits, by_reason = self._limits, dict[str, list[int]]()
        causes = part.numbers & limits.host_only.keys()
        for number in (number for number in limits.host_only if number in causes):
            by_reason.setdefault(limits.host_only[number], []).append(number)
        reasons = [(why, [self._cutting.nodes[n] for n in numbers]) for why, numbers in by_reason.items()]
        others_are = self._cutting.relation(causes, part.numbers - causes)
        usual = self._cutting.parts(replace(limits, shunned={})) if limits.shunned else []
        moved = [n for other in usual if other.is_device for n in sorted(other.numbers & part.numbers)]
        if why := next(filter(None, map(limits.shunned.get, moved)), None):
            stage = replace(stage, also_moved=(why, [self._cutting.nodes[number] for number in moved]))
        return replace(stage, reasons=reasons, others_are=others_are)

    def _converted(
        self, part: Part, model: Model, numbers: Sequence[int], whole: Revision
    ) -> tuple[Revision, list[str]]:
        """The stage with its cures, and its unsteady outputs. Raises `_Moved` if it does not pass."""

        def in_base(origins: Collection[int]) -> set[int]:
            return self._placed(numbers[origin] for origin in origins)

        with self._reviser.for_part(model, self._base, self._samples) as reviser:
            stages = self._stages.for_part(reviser, replace(self._stages.policy, deadline=reviser.bound.deadline))
            device = DeviceStage(reviser, stages, self._knowledge, Quiet(self._listener))
            try:
                first = device.first_failure()
            except NoVerdict as why:
                raise NoSplit(f"a device stage got no verdict: {why}.") from None
            if not first:
                return reviser.original, stages.unsteady_outputs(reviser.original)
            self._listener.detail(f"The stage fails: {first.failure}")
            self._blame_edges(device, first, part)
            limits, lean = self._limits, dict.fromkeys([*part.numbers, *self._limits.shunned], "")
            has_leaner_cut = part not in self._cutting.parts(replace(limits, shunned=lean))
            effort = Effort.KNOWN_CURES if self._is_guess else Effort.KINDS if has_leaner_cut else Effort.REDUCTIONS
            result = (standing := device.cure(first, whole, effort)).result
            if result.is_cured:
                return result.revision, stages.unsteady_outputs(result.revision)
            if self._is_guess:
                raise NoSplit(f"a device stage fails: {first.failure}.")
            blocked = result.blockers[-1].obstacle if result.blockers else first
            self._listener.say(f"That stage fails, so the cut is moved: {blocked.failure}")
            self._blame_edges(device, blocked, part)
            if self._leave_to_host(standing, in_base):
                raise _Moved
            if has_leaner_cut:  # that takes a call or two, and a reduction takes dozens
                reason = f"with them, the device stage fails: {blocked.failure}"
                limits.shunned = dict.fromkeys(part.numbers, reason) | limits.shunned
            else:
                self._retreat(part, blocked, in_base(self._suspects(result.revision, reviser)))
            raise _Moved

    def _blame_edges(self, device: DeviceStage, blocked: Blocked, part: Part) -> None:
        """Raises `_Moved` or `NoSplit` if the failure comes from the stage's inputs or outputs, and from no node."""
        cutting, limits = self._cutting, self._limits
        failure = device.probes.failure_of_other_models(blocked)
        if failure and self._stages.is_same(blocked.failure, failure):
            if limits.only_first_stage or not any(edge.is_input and cutting.is_cut(edge) for edge in part.edges):
                raise NoSplit(f"a device stage fails as any other model does: {failure}.")
            limits.only_first_stage = True
            self._caveats.append(f"Only the first stage can run on the device. {ONE_INTERFACE}")
            raise _Moved
        unusual = {cutting.kind(edge): cutting.type_of(edge) for edge in part.edges if cutting.is_unusual(edge)}
        if kinds := [kind for kind, example in unusual.items() if device.probes.fails_on_edge(blocked, example)]:
            limits.refused |= dict.fromkeys(kinds, f"the device refuses the tensor at that cut: {blocked.failure}")
            raise _Moved

    def _retreat(self, part: Part, blocked: Blocked, suspects: set[int]) -> None:
        """No node was shown to be to blame. Give up what is likeliest: unusual edges, then nodes that need a cure."""
        cutting, limits, why = self._cutting, self._limits, str(blocked.failure)
        if unusual := [cutting.kind(edge) for edge in part.edges if cutting.is_unusual(edge)]:
            limits.refused |= dict.fromkeys(unusual, why)
        elif numbers := suspects - limits.host_only.keys():
            self._pin(numbers, why)
        else:
            raise NoSplit(f"a device stage fails, and no node was found to blame: {why}")

    def _chained(self, stages: Sequence[Stage], parts: Sequence[Part]) -> Split:
        reviser, samples = self._reviser, self._samples
        comparison = reviser.compare_chain([stage.revision for stage in stages], samples)
        if comparison.objection:
            # A cure may move a last bit on which the host then decides, as TopK does.
            origins = {node_id(node) for stage in stages for change in stage.changes for node in change.nodes}
            changed = self._placed(n for n, origin in enumerate(self._base.origins) if origin in origins)
            if not (cheap := {n for n in changed if not self._cutting.work.get(n)} - self._limits.host_only.keys()):
                raise NoSplit(f"the stages together do not give the original's results: {comparison.objection}.")
            self._pin(cheap, f"with its cure, {comparison.objection}")
            raise _Moved
        share = self._cutting.share(part for part in parts if part.is_device)
        names = [value.name for value in reviser.original.model.proto.graph.output]
        [expected] = reviser.carried(reviser.original, names, samples[:1])
        caveats = [*self._caveats, *(VARYING.format(name) for stage in stages for name in stage.varying)]
        return Split(stages, share, self._cutting.unit, caveats, comparison.max_error, samples, expected.values)
