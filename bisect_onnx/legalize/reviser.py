"""Make revisions, and check with onnx and onnxruntime that each still is the user's model."""

import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import TypeAlias

from onnx import TensorProto

from ..errors import BadInput
from ..failures.signature import Failure
from ..model.analysis import Analysis
from ..model.editing.edits import edited
from ..model.files.render import StagingFolder
from ..model.graph.scopes import all_nodes, node_id
from ..model.model import Model, copy_of
from ..model.running import equivalence
from ..model.running.equivalence import Sample
from ..model.running.facts import Facts
from ..model.running.reference import NoReference
from ..model.tensors.fills import Shape
from ..model.tensors.values import Value
from ..model.tensors.weights import Inapplicable
from ..passes.cut import Form, removal
from ..rewrites import RULES, Rewritten, Trade, apply_change
from ..rewrites.caveats import Caveat, caveats_for, unchecked
from ..rewrites.deviations import Deviation, deviations
from ..rewrites.kinds import Kind, kinds_in
from ..rewrites.places import Place, Places
from ..rewrites.plans import Option, Plan, Route, addresses, apply_plan, options
from ..rewrites.rule import Rule
from ..rewrites.whole import WholeChange, merge_duplicates
from ..runners import worker
from ..runners.job import OutOfTime
from ..testbed.progress import Listener
from ..testbed.validator import Validator
from .revisions import Change, Revision, Rewrite

MOST_WATCHED = 16
FURTHER_SAMPLES = 12
MODELS_IN_USE = 4  # a revision, the one that it was made of, and small parts of them
Reason: TypeAlias = Failure | Callable[[Sequence[Trade]], Failure]


class Unequal(Inapplicable):
    """A change gives other results on ordinary values, or is not valid."""

    def __init__(self, why: str, change: Change | None = None, place: Place | None = None) -> None:
        super().__init__(why)
        self.change, self.place = change, place


class Reviser:
    def __init__(self, model: Model, folder: Path, bound: worker.Bound, listener: Listener) -> None:
        self._listener, self._faults = listener, set[str]()
        self.bound, self._staging = bound, StagingFolder(folder / "revised")
        self.original = Revision.of(model)
        self.samples: list[Sample] = []
        self._folder, self._home = folder, StagingFolder(folder / "original")
        self._path = self._home.put(self.original.candidate)
        self.further_samples: Callable[[], list[Sample]] = cache(self._further_samples)
        self._validator = Validator(self._staging)
        self._deviations: dict[Hashable, list[Deviation]] = {}  # by the kind of place
        self._agreeing: set[Hashable] = set()  # the places that were seen to agree on ordinary values
        self._errors: dict[str, float] = {}  # of the revisions that equal the original, by their digests
        recent = lru_cache(MODELS_IN_USE)
        self.facts: Callable[[Model], Facts] = recent(lambda model: worker.call(self.bound, Facts.of, model))
        self.analysis: Callable[[Model], Analysis] = recent(lambda model: Analysis(model, self.bound))
        self.places: Callable[[Model], Places] = recent(lambda model: Places(self.analysis(model)))
        self.kinds: Callable[[Model], dict[int, Kind]] = recent(
            lambda model: worker.call(self.bound, kinds_in, model, self.facts(model))
        )

    def find_samples(self, shapes: Mapping[str, Shape], given: Sequence[Mapping[str, Value]]) -> None:
        model = self.original.model
        try:
            self.samples = worker.call(self.bound, equivalence.find_samples, model, self._path, shapes, given)
        except (NoReference, worker.Died) as error:
            raise BadInput(
                f"No change could be shown to keep the results, as onnxruntime gives none to compare: {error!s:.300}",
                "Give samples that the model runs on, with --inputs or --input-shape. Or get a repro with reduce.",
            ) from None
        self.original = replace(self.original, model=replace(model, samples=self.samples[0].values))

    def _further_samples(self) -> list[Sample]:
        arguments = self.original.model, self._path, self.samples[0], FURTHER_SAMPLES
        return worker.call(self.bound, equivalence.further_samples, *arguments)

    def carried(self, revision: Revision, names: Sequence[str], samples: Sequence[Sample]) -> list[Sample]:
        """The values that these tensors of the revision have on each sample."""
        path = self._staging.put(revision.candidate) if revision.parent else self._path
        return worker.call(self.bound, equivalence.carried, path, names, samples) if samples else []

    @contextmanager
    def for_part(self, part: Model, whole: Revision, samples: Sequence[Sample]) -> Iterator["Reviser"]:
        """A reviser for some nodes of the `whole`. Its samples are the values that reach them on these `samples`."""
        names = [value.name for value in part.inputs]
        own, folder = self.carried(whole, names, samples), Path(tempfile.mkdtemp(dir=self._folder))
        reviser = Reviser(part, folder, self.bound, self._listener)
        reviser.samples, reviser._deviations, reviser._faults = own, self._deviations, self._faults
        reviser.further_samples = cache(lambda: self.carried(whole, names, self.further_samples()))
        try:
            yield reviser
        finally:
            reviser._home.remove()
            reviser._staging.remove()

    def rest(self, revision: Revision) -> Model | None:
        """The model without the nodes that are set aside. None if nothing is left."""
        if not (gone := revision.ids_aside):
            return revision.model
        analysis = self.analysis(revision.model)
        edits = [removal(number, Form.NATURAL) for number in sorted(gone)]
        return edited(analysis, edits) if len(gone) < len(self.kinds(revision.model)) else None

    def options(self, model: Model, wanted: Mapping[Route, Sequence[str]]) -> dict[Route, list[Option]]:
        found, faults = worker.call(self.bound, options, model, self.facts(model), wanted)
        for name, error in faults.items():
            self._report(name, error)
        return found

    def rewritten(self, model: Model, rewrite: Rewrite) -> Rewritten:
        """Raises `Inapplicable`, or `Died` if onnx crashes on it."""
        with self._one_try(rewrite):
            if isinstance(rewrite, Plan):
                return worker.call(self.bound, apply_plan, model, self.facts(model), rewrite)
            return worker.call(self.bound, apply_change, model, self.facts(model), rewrite)

    @contextmanager
    def _one_try(self, rewrite: Rewrite) -> Iterator[None]:
        """A fault in a rewrite of ours must not cost the user the other rewrites."""
        try:
            yield
        except (Inapplicable, worker.Died, OutOfTime, OSError, MemoryError):
            raise
        except Exception as error:
            names = sorted(set(rewrite.choices.values())) if isinstance(rewrite, Plan) else [rewrite.name]
            self._report(" or ".join(names), repr(error))
            raise Inapplicable from None

    def _report(self, name: str, error: str) -> None:
        if name not in self._faults:
            self._faults.add(name)
            self._listener.fault(f"The rewrite {name} raised {error:.300}, so it is left out there.")

    def revise(self, old: Revision, rewrite: Rewrite, reason: Reason, examine: bool = True) -> Revision:
        """Rewrite, and `examine` each changed place but not the whole. Raises as `rewritten` does, and `Unequal`."""
        result, changes, made_by = self.rewritten(old.model, rewrite), list[Change](), dict[int, str]()
        first = next((revision.parent for revision in old.lineage() if revision.parent), old)
        for done, numbers in _grouped(rewrite, result):
            trades = tuple(result.trades[number] for number in numbers if number in result.trades)
            gone = {old.origins[number] for number in (*numbers, *(n for trade in trades for n in trade.numbers))}
            nodes = tuple(first.model.nodes[number] for number in sorted(gone))
            at = frozenset(old.addresses[number] for number in numbers if trades)
            change = Change(done, nodes, reason if isinstance(reason, Failure) else reason(trades), (), (), trades, at)
            with self._one_try(rewrite):
                changes.append(self._examined(change, old.model, result.model, numbers if examine else ()))
            made_by |= dict.fromkeys(numbers, done.name)
        model = result.model
        if sum(len(trade.numbers) > 1 for trade in result.trades.values()) > 1:  # regions may have nodes in common
            model = worker.call(self.bound, merge_duplicates, model, result.replaced)
        proto, origins, histories = copy_of(model.proto), [], []
        for position, node in enumerate(all_nodes(proto)):
            number, node.metadata_props[-1].value = node_id(node), str(position)
            origins.append(old.origins[number])
            histories.append((*old.histories[number], made_by[number]) if number in made_by else old.histories[number])
        model = replace(model, proto=proto)
        new = Revision(model, origins, histories, old, rewrite, tuple(changes), old.aside, old.gains)
        if old.aside:  # a change to the whole model may have taken such nodes out
            new = replace(new, aside=old.aside.intersection(new.addresses.values()))
        if isinstance(rewrite, WholeChange):
            return replace(new, latest=(replace(changes[0], added_bytes=new.candidate.size - old.candidate.size),))
        return new

    def again(self, made: Revision, kept: Sequence[Change], start: Revision | None = None) -> Revision:
        """Make some of a revision's latest changes once more, to its parent or to `start`. Raises as `revise` does."""
        rewrite, start = made.rewrite, start or made.parent
        assert rewrite and start
        if isinstance(rewrite, Plan):
            rewrite = Plan({at: rewrite.choices[at] for change in kept for at in sorted(change.at)}, rewrite.chains)
        failures = {_group(change.trades[0]): change.failure for change in kept if change.trades}
        usual = kept[0].failure
        return self.revise(start, rewrite, lambda trades: failures.get(_group(trades[0]), usual) if trades else usual)

    def _examined(self, change: Change, old: Model, new: Model, numbers: Sequence[int]) -> Change:
        """Add the caveats. Each place gets ordinary values, and the first of each kind gets all the others too."""
        chained = (RULES[name] for trade in change.trades for name, _ in trade.steps)
        rewrites: list[Rule | WholeChange] = [change.rewrite, *chained]
        caveats, places = [Caveat(found.caveat) for found in rewrites if found.caveat], dict[Hashable, Place]()
        has_said_all = change.trades and any(found.caveat or found.alters for found in rewrites)
        for node, place in self.places(old).changed_in(new, numbers) if numbers and not has_said_all else ():
            if place is None:
                caveats.append(unchecked(node.op_type))
                continue
            if Deviation("ordinary") in (found := self.deviations(place)):
                raise Unequal(f"it gives other results at {node.name or node.op_type}", change, place)
            if Deviation("unknown") not in found:
                places.setdefault(place.kind, place)
            caveats += caveats_for(place, found)
        return replace(change, caveats=tuple(dict.fromkeys(caveats)), places=tuple(places.values()))

    def deviations(self, place: Place) -> list[Deviation]:
        if (key := (place.kind, place.before.proto.graph.output[0].name)) not in self._agreeing:
            try:
                found = worker.call(self.bound, deviations, place, place.kind not in self._deviations)
            except worker.Died:
                found = [Deviation("unknown")]
            if Deviation("ordinary") in found or Deviation("unknown") in found:
                return found
            self._deviations.setdefault(place.kind, found)
            self._agreeing.add(key)
        return self._deviations[place.kind]

    def require_valid(self, revision: Revision) -> None:
        """Raises `Unequal` if the revision is less valid than the original."""
        if objection := self._validator.objection(revision.candidate, self._checks, self.bound):
            raise Unequal(f"it is not valid: {objection}")

    @cached_property
    def _checks(self) -> list[str]:
        candidate = self.original.candidate
        return [c for c in ("checker", "full_check") if not self._validator.objection(candidate, [c], self.bound)]

    def verified(self, revision: Revision) -> Revision:
        """The revision with its error, if it is valid and gives the original's results. Otherwise raises `Unequal`."""
        if (digest := revision.candidate.digest) not in self._errors:
            self.require_valid(revision)
            try:
                comparison = self.compare(revision)
            except worker.Died as death:
                raise Unequal(f"onnxruntime gave no answer: {death}") from None
            if comparison.objection:
                raise Unequal(f"it does not keep the results: {comparison.objection}")
            self._errors[digest] = comparison.max_error
        return replace(revision, max_error=self._errors[digest])

    def compare(self, revision: Revision) -> equivalence.Comparison:
        """Compare with the original, and never with the revision before, so that small differences cannot add up."""
        original, graph = self.original.model, revision.model.proto.graph
        shared = {name for node in graph.node for name in node.output} - {v.name for v in original.proto.graph.output}
        shared &= {name for node in original.proto.graph.node for name in node.output if name}
        nodes = [node for change in revision.latest for node in change.nodes]
        changed = list(dict.fromkeys(node.output[0] for node in nodes if node.output and node.output[0] in shared))
        inner = changed[:: 1 + len(changed) // MOST_WATCHED]
        samples = [sample for sample in self.samples if sample.fits(revision.model)]
        path = self._staging.put(revision.candidate)
        return worker.call(self.bound, equivalence.compare, self._path, [path], inner, samples, self._is_half)

    def compare_chain(self, chain: Sequence[Revision], samples: Sequence[Sample]) -> equivalence.Comparison:
        """Compare the original with models that run one after the other."""
        with ExitStack() as stack:
            paths = []
            for revision in chain:
                staging = self._staging.another()
                stack.callback(staging.remove)
                paths.append(staging.put(revision.candidate))
            return worker.call(self.bound, equivalence.compare, self._path, paths, [], samples, self._is_half)

    @cached_property
    def _is_half(self) -> bool:
        """Whether the model computes in half precision. Weights that are only stored so do not count."""
        facts, halves = self.facts(self.original.model), (TensorProto.FLOAT16, TensorProto.BFLOAT16)
        return any(k.tensor_type.elem_type in halves for name, k in facts.types.items() if not facts.is_constant(name))


def plan_for(model: Model, rule: Rule, numbers: Iterable[int]) -> Plan:
    """One rule at these nodes."""
    found = addresses(model)
    return Plan({found[number]: rule.name for number in numbers if number in found})


def _grouped(rewrite: Rewrite, result: Rewritten) -> list[tuple[Rule | WholeChange, list[int]]]:
    """The changes that a rewrite comes to, each with its nodes."""
    if isinstance(rewrite, WholeChange):
        return [(rewrite, result.replaced)]
    groups: dict[tuple[str, str], list[int]] = {}
    for number, trade in result.trades.items():
        groups.setdefault(_group(trade), []).append(number)
    return [(RULES[name], numbers) for (name, _), numbers in groups.items()]


def _group(trade: Trade) -> tuple[str, str]:
    rule, kind = trade.steps[0]
    return rule, kind.operator
