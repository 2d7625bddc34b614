"""Place the nodes, put each device stage to the converter, and place them again with what that shows."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from ...model.graph.scopes import node_id
from ...model.model import Model
from ...model.tensors.weights import Inapplicable
from ...rewrites.whole import INLINE
from ...runners.worker import Died
from ...testbed.progress import Listener, Quiet
from ..knowledge import Knowledge
from ..probes import Probes
from ..reviser import Reviser, Unequal
from ..revisions import Revision
from ..stages import Blocked, NoVerdict, Stages
from ..standing import Standing
from .cutting import Limits, Part
from .device_stage import DeviceStage, Effort
from .layout import Layout
from .results import NoSplit, Split, Stage

MOST_ROUNDS = 40
VARYING = "The size of {} may depend on values. The device must take any size, and only the samples' were tried."
INNER_INPUTS = (
    "Stage {} takes inner tensors. Convert it without the mean, scale or calibration data of your model's inputs."
)
ONE_INTERFACE = (
    "The oracle seems to take only models with the inputs and outputs of yours. "
    "If it is your script, let that read their names and shapes from the model."
)


class _Moved(Exception):
    """The limits have changed, so the nodes must be placed again."""


class Splitter:
    """One try at a split, with what the search for cures has found so far."""

    def __init__(
        self,
        standing: Standing,
        reviser: Reviser,
        stages: Stages,
        knowledge: Knowledge,
        listener: Listener,
        passed: dict[str, tuple[Revision, list[str]]],
    ) -> None:
        """`passed` has each device stage that has passed in any try, with its unsteady outputs, by its first digest."""
        self._standing, self._reviser, self._stages, self._knowledge = standing, reviser, stages, knowledge
        self._listener, self._passed, self._whole = listener, passed, standing.result.revision
        traits = [testbed.oracle.traits for testbed in stages.testbeds]
        fixes_shapes = stages.is_pinned or any(found.fixes_shapes for found in traits)
        self._limits = Limits(takes_varying=not fixes_shapes, only_first_stage=traits[0].single_input)
        self._is_guess = False  # no node is known to be to blame

    def run(self, is_cut_short: bool) -> Split:
        """If the search `is_cut_short`, the cut is the one that is likeliest to pass. Raises `NoSplit`, `OutOfTime`."""
        try:
            return self._run(Layout(self._inlined(), self._reviser, self._limits), is_cut_short)
        except (Inapplicable, Died) as error:
            raise NoSplit(f"the model could not be cut: {error!s:.300}") from None
        except NoSplit as why:
            probes = Probes(self._reviser, self._stages, self._knowledge, self._listener)
            if self._limits.only_first_stage or probes.failure_of_other_models(self._standing.first):
                raise NoSplit(f"{why} {ONE_INTERFACE}") from None
            raise

    def _inlined(self) -> Revision:
        """A cut cannot go through a call of a function."""
        original = self._reviser.original
        with suppress(Inapplicable, Died):
            if original.model.proto.functions:
                return self._reviser.verified(self._reviser.revise(original, INLINE, self._standing.first.failure))
        return original

    def _run(self, layout: Layout, is_cut_short: bool) -> Split:
        # A search that has not passed may have frozen the shapes for nothing.
        needs_frozen = not self._whole.model.dynamic_dims and (self._standing.passing or not self._limits.takes_varying)
        if layout.base.model.dynamic_dims and needs_frozen:
            layout.freeze()
        resisting = self._standing.resisting()
        if layout.give_up(resisting, layout.standing_for) or (resisting and layout.base.parent):
            if is_cut_short:
                layout.shun(layout.cutting.nodes, "they have no multiply-adds, and were not tried on the device")
            return self._moved_until_passing(layout)
        # The trouble is often in what comes after the network, or before it.
        self._is_guess = True
        layout.shun(layout.cutting.nodes, "")
        for ends in filter(None, layout.cutting.cheap_ends()):
            layout.to_host(ends, f"the whole model fails, at nodes that were not found: {self._standing.first.failure}")
            with suppress(NoSplit):
                return self._moved_until_passing(layout)
        raise NoSplit("no node was found to blame.")

    def _moved_until_passing(self, layout: Layout) -> Split:
        for _ in range(MOST_ROUNDS):
            with suppress(_Moved):
                parts = layout.parts()
                return self._chained(layout, [self._stage(layout, part) for part in parts], parts)
        raise NoSplit(f"the cut was moved {MOST_ROUNDS} times, and a stage still fails.")

    def _stage(self, layout: Layout, part: Part) -> Stage:
        cutting, base = layout.cutting, layout.base
        [sample] = self._reviser.carried(base, part.inputs, layout.samples[:1])
        model, numbers = cutting.model_of(part, sample.values)
        plain = Revision.of(model)
        try:
            self._reviser.require_valid(plain)
        except Unequal as error:
            raise NoSplit(f"a stage was cut out, but {error!s:.300}") from None
        nodes = [node for number, node in cutting.nodes.items() if number in part.numbers]
        stage = Stage(plain, part.is_device, cutting.share([part]), nodes)
        if not part.is_device:
            return layout.with_reasons(stage, part)
        if (digest := plain.candidate.digest) not in self._passed:
            self._listener.say(f"Trying a device stage of {len(nodes):,} of the {len(cutting.nodes):,} nodes.")
            self._passed[digest] = self._converted(layout, part, model, numbers)
        revision, unsteady = self._passed[digest]
        if revision.model.dynamic_dims < model.dynamic_dims:  # its cure has frozen it
            if cutting.model.dynamic_dims:
                layout.freeze()
            else:  # its sizes depend on values, so those of one sample would do for no other
                self._limits.takes_varying = False
            raise _Moved
        originals = [self._reviser.original.model.nodes[base.origins[number]] for number in numbers]
        changes = [replace(c, nodes=tuple(originals[node_id(n)] for n in c.nodes)) for c in revision.changes]
        is_flat = all(found.is_flat for found in self._reviser.carried(base, part.outputs, layout.samples))
        return replace(stage, revision=revision, changes=changes, unsteady=unsteady, is_flat=is_flat)

    def _converted(
        self, layout: Layout, part: Part, model: Model, numbers: Sequence[int]
    ) -> tuple[Revision, list[str]]:
        """The stage with its cures, and its unsteady outputs. Raises `_Moved` if it does not pass."""

        def placed(origins: Collection[int]) -> set[int]:
            return layout.placed(numbers[origin] for origin in origins)

        with self._reviser.for_part(model, layout.base, layout.samples) as reviser:
            stages = self._stages.for_part(reviser, replace(self._stages.policy, deadline=reviser.bound.deadline))
            device = DeviceStage(reviser, stages, self._knowledge, Quiet(self._listener))
            try:
                first = device.first_failure()
            except NoVerdict as why:
                raise NoSplit(f"a device stage got no verdict: {why}.") from None
            if not first:
                return reviser.original, stages.unsteady_outputs(reviser.original)
            self._listener.detail(f"The stage fails: {first.failure}")
            self._blame_edges(layout, part, device.probes, first)
            # A leaner cut takes a call or two, and a reduction takes dozens.
            has_leaner_cut = layout.has_leaner_cut(part)
            effort = Effort.KNOWN_CURES if self._is_guess else Effort.KINDS if has_leaner_cut else Effort.REDUCTIONS
            result = (standing := device.cure(first, self._whole, effort)).result
            if result.is_cured:
                return result.revision, stages.unsteady_outputs(result.revision)
            if self._is_guess:
                raise NoSplit(f"a device stage fails: {first.failure}.")
            blocked = result.blockers[-1].obstacle if result.blockers else first
            self._listener.say(f"That stage fails, so the cut is moved: {blocked.failure}")
            self._blame_edges(layout, part, device.probes, blocked)
            if layout.give_up(standing.resisting(), placed):
                raise _Moved
            if has_leaner_cut:
                layout.shun(part.numbers, f"with them, the device stage fails: {blocked.failure}")
            else:
                self._retreat(layout, part, str(blocked.failure), placed(device.suspects(result.revision)))
            raise _Moved

    def _blame_edges(self, layout: Layout, part: Part, probes: Probes, blocked: Blocked) -> None:
        """Raises `_Moved` or `NoSplit` if the failure comes from the stage's inputs or outputs, and from no node."""
        cutting, limits = layout.cutting, self._limits
        failure = probes.failure_of_other_models(blocked)
        if failure and self._stages.is_same(blocked.failure, failure):
            if limits.only_first_stage or not cutting.has_new_inputs(part):
                raise NoSplit(f"a device stage fails as any other model does: {failure}.")
            limits.only_first_stage = True
            layout.caveats.append(f"Only the first stage can run on the device. {ONE_INTERFACE}")
            raise _Moved
        unusual = {cutting.kind(edge): cutting.type_of(edge) for edge in part.edges if cutting.is_unusual(edge)}
        if kinds := [kind for kind, example in unusual.items() if probes.fails_on_edge(blocked, example)]:
            limits.refused |= dict.fromkeys(kinds, f"the device refuses the tensor at that cut: {blocked.failure}")
            raise _Moved

    def _retreat(self, layout: Layout, part: Part, failure: str, suspects: set[int]) -> None:
        """No node was shown to be to blame. Give up what is likeliest: unusual edges, then nodes that need a cure."""
        if unusual := [layout.cutting.kind(edge) for edge in part.edges if layout.cutting.is_unusual(edge)]:
            self._limits.refused |= dict.fromkeys(unusual, failure)
        elif not layout.to_host(suspects, failure):
            raise NoSplit(f"a device stage fails, and no node was found to blame: {failure}")

    def _chained(self, layout: Layout, stages: Sequence[Stage], parts: Sequence[Part]) -> Split:
        reviser, cutting, samples = self._reviser, layout.cutting, layout.samples
        comparison = reviser.compare_chain([stage.revision for stage in stages], samples)
        if why := comparison.objection:
            # A cure may move a last bit on which the host then decides, as TopK does.
            changed = layout.standing_for({node_id(n) for s in stages for change in s.changes for n in change.nodes})
            if layout.to_host([number for number in changed if not cutting.work.get(number)], f"with its cure, {why}"):
                raise _Moved
            raise NoSplit(f"the stages together do not give the original's results: {why}.")
        on_device = {number: part for number, part in enumerate(parts, 1) if part.is_device}
        caveats = [*layout.caveats]
        caveats += [INNER_INPUTS.format(number) for number, part in on_device.items() if cutting.has_new_inputs(part)]
        caveats += [VARYING.format(e.name) for part in on_device.values() for e in part.edges if cutting.is_varying(e)]
        names = [value.name for value in reviser.original.model.proto.graph.output]
        [expected] = reviser.carried(reviser.original, names, samples[:1])
        share = cutting.share(on_device.values())
        return Split(stages, share, cutting.unit, caveats, comparison.max_error, samples, expected.values)
