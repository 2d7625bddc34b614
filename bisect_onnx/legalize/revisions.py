"""The user's whole model with some changes, and the checks that it still is their model."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from onnx import NodeProto, TensorProto

from ..errors import BadInput
from ..model.analysis import Analysis
from ..model.files.render import Candidate, StagingFolder, render, shared_pack
from ..model.graph.scopes import all_nodes, node_id
from ..model.model import Model, copy_of
from ..model.running import equivalence
from ..model.running.equivalence import Comparison, Sample
from ..model.running.facts import Facts
from ..model.running.reference import NoReference
from ..model.tensors.fills import Shape
from ..model.tensors.values import Value
from ..model.tensors.weights import Inapplicable
from ..rewrites import Rewritten, apply_change, apply_rule
from ..rewrites.caveats import Caveat, Doubt, caveats_for, unchecked
from ..rewrites.deviations import Deviation, deviations
from ..rewrites.places import Place, Places
from ..rewrites.rule import Rule
from ..rewrites.whole import WholeChange
from ..runners import worker
from ..runners.job import OutOfTime
from ..testbed.progress import Listener
from ..testbed.validator import Validator

MOST_WATCHED = 16
FURTHER_SAMPLES = 12


@dataclass(frozen=True)
class Change:
    rewrite: Rule | WholeChange
    nodes: tuple[NodeProto, ...]  # the original's, with their ids
    failure: str  # that it was made for
    caveats: tuple[Caveat, ...] = ()
    places: tuple[Place, ...] = ()  # one of each kind

    @property
    def doubt(self) -> Doubt:
        return max((caveat.doubt for caveat in self.caveats), default=Doubt.NONE)


@dataclass(frozen=True, eq=False)
class Revision:
    """The user's model after some changes. Its nodes' ids are their positions, as in a model that was just loaded."""

    model: Model
    origins: Sequence[int]  # for each node, the original's that it stands for
    histories: Sequence[tuple[str, ...]]  # and the rewrites that made it
    changes: tuple[Change, ...] = ()
    max_error: float = 0.0

    @cached_property
    def candidate(self) -> Candidate:
        return render(self.model, shared_pack(self.model))


class Unequal(Inapplicable):
    """A rewritten place gives other results on ordinary values."""


class Reviser:
    def __init__(self, model: Model, folder: Path, bound: worker.Bound, listener: Listener) -> None:
        self._listener, self._faults = listener, set[str]()
        self._places, self._deviations = lru_cache(1)(self._places_of), dict[Hashable, list[Deviation]]()
        self.bound, self._staging = bound, StagingFolder(folder / "revised")
        self.original = Revision(model, range(len(model.nodes)), [()] * len(model.nodes))
        self.samples: list[Sample] = []
        self._path = StagingFolder(folder / "original").put(self.original.candidate)
        self._validator, self._facts = Validator(self._staging), dict[Model, Facts]()

    def find_samples(self, shapes: Mapping[str, Shape], given: Mapping[str, Value]) -> None:
        model = self.original.model
        try:
            self.samples = worker.call(self.bound, equivalence.find_samples, model, self._path, shapes, given)
        except (NoReference, worker.Died) as error:
            raise BadInput(
                f"No change could be shown to keep the results, as onnxruntime gives none to compare: {error!s:.300}",
                "Give samples that the model runs on, with --inputs or --input-shape. Or get a repro with reduce.",
            ) from None
        self.original = replace(self.original, model=replace(model, samples=self.samples[0].values))

    def further_samples(self) -> list[Sample]:
        arguments = self.original.model, self._path, self.samples[0], FURTHER_SAMPLES
        return worker.call(self.bound, equivalence.further_samples, *arguments)

    def facts(self, model: Model) -> Facts:
        if model not in self._facts:
            self._facts = dict(list(self._facts.items())[-1:])  # those of a revision and of its repro are in use
            self._facts[model] = worker.call(self.bound, Facts.of, model)
        return self._facts[model]

    def rewritten(self, model: Model, rewrite: Rule | WholeChange, numbers: Collection[int]) -> Rewritten:
        """Raises `Inapplicable`, or `Died` if onnx crashes on it."""
        with self._one_try(rewrite):
            if isinstance(rewrite, Rule):
                return worker.call(self.bound, apply_rule, model, self.facts(model), rewrite.name, set(numbers))
            return worker.call(self.bound, apply_change, model, self.facts(model), rewrite.summary)

    @contextmanager
    def _one_try(self, rewrite: Rule | WholeChange) -> Iterator[None]:
        """A fault in a rewrite of ours must not cost the user the other rewrites."""
        try:
            yield
        except (Inapplicable, worker.Died, OutOfTime, OSError, MemoryError):
            raise
        except Exception as error:
            if rewrite.name not in self._faults:
                self._faults.add(rewrite.name)
                self._listener.fault(f"The rewrite {rewrite.name} raised {error!r:.300}, so it is left out there.")
            raise Inapplicable from None

    def revise(self, old: Revision, rewrite: Rule | WholeChange, numbers: Collection[int], failure: str) -> Revision:
        """Rewrite, and check each changed place but not yet the whole. Raises as `rewritten` does, and `Unequal`."""
        result = self.rewritten(old.model, rewrite, numbers)
        proto, replaced, origins, histories = copy_of(result.model.proto), set(result.replaced), [], []
        for position, node in enumerate(all_nodes(proto)):
            number, node.metadata_props[-1].value = node_id(node), str(position)
            origins.append(old.origins[number])
            histories.append((*old.histories[number], rewrite.name) if number in replaced else old.histories[number])
        nodes = tuple(self.original.model.nodes[n] for n in sorted({old.origins[number] for number in replaced}))
        with self._one_try(rewrite):
            change = self._examined(Change(rewrite, nodes, failure), old.model, result)
        return Revision(replace(result.model, proto=proto), origins, histories, (*old.changes, change))

    def _examined(self, change: Change, old: Model, new: Rewritten) -> Change:
        """Add the caveats. Each place gets ordinary values, and the first of each kind gets all the others too."""
        rewrite, places = change.rewrite, dict[Hashable, Place]()
        caveats = [Caveat(rewrite.caveat)] if rewrite.caveat else []
        has_said_all = isinstance(rewrite, Rule) and (rewrite.caveat or rewrite.alters)
        if has_said_all or not new.replaced:
            return replace(change, caveats=tuple(caveats))
        for node, place in self._places(old).changed_in(new.model, new.replaced):
            if place is None:
                caveats.append(unchecked(node.op_type))
                continue
            is_new = place.kind not in self._deviations
            try:
                found = worker.call(self.bound, deviations, place, is_new)
            except worker.Died:
                found = [Deviation("unknown")]
            if Deviation("ordinary") in found:
                raise Unequal(f"it gives other results at {node.name or node.op_type}")
            if Deviation("unknown") not in found:
                found = self._deviations.setdefault(place.kind, found)
                places.setdefault(place.kind, place)
            caveats += caveats_for(place, found)
        return replace(change, caveats=tuple(dict.fromkeys(caveats)), places=tuple(places.values()))

    def _places_of(self, model: Model) -> Places:
        return Places(Analysis(model, self.bound))

    def objection(self, revision: Revision) -> str | None:
        """Why the revision is less valid than the original."""
        return self._validator.objection(revision.candidate, self._checks, self.bound)

    @cached_property
    def _checks(self) -> list[str]:
        candidate = self.original.candidate
        return [c for c in ("checker", "full_check") if not self._validator.objection(candidate, [c], self.bound)]

    def compare(self, revision: Revision) -> Comparison:
        """Compare with the original, and never with the revision before, so that small differences cannot add up."""
        original, graph = self.original.model, revision.model.proto.graph
        shared = {name for node in graph.node for name in node.output} - {v.name for v in original.proto.graph.output}
        shared &= {name for node in original.proto.graph.node for name in node.output if name}
        changed = [node.output[0] for node in revision.changes[-1].nodes if node.output and node.output[0] in shared]
        inner = changed[:: 1 + len(changed) // MOST_WATCHED]
        samples = [sample for sample in self.samples if sample.fits(revision.model)]
        path = self._staging.put(revision.candidate)
        return worker.call(self.bound, equivalence.compare, self._path, path, inner, samples, self._is_half)

    @cached_property
    def _is_half(self) -> bool:
        """Whether the model computes in half precision. Weights that are only stored so do not count."""
        facts, halves = self.facts(self.original.model), (TensorProto.FLOAT16, TensorProto.BFLOAT16)
        return any(k.tensor_type.elem_type in halves for name, k in facts.types.items() if not facts.is_constant(name))
