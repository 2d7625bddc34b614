"""Put the places that a change rewrote through the converter, on values that find edges.

A converter may simplify a rewrite in a way that holds only for some values, as when it takes x == x to be true.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from ..failures.signature import Failure
from ..model.files.render import render
from ..model.model import Model
from ..model.samples.edges import Edge, Probes
from ..rewrites.caveats import Caveat, caveats_for
from ..rewrites.deviations import LARGE, Deviation
from ..rewrites.places import Place
from ..rewrites.rewriter import opset_of
from .hints import names_operator
from .probes import sifted
from .revisions import Change, Revision
from .stages import Stages

EDGES = (Edge("large", LARGE[0]), Edge("zero"), Edge("infinite"), Edge("NaN"))
ORDINARY = Edge("ordinary")
Trial = tuple[Hashable, Edge]  # the key of a place, and its values


class ConvertedPlaces:
    def __init__(self, stages: Stages) -> None:
        self._stages, self._known = stages, dict[Hashable, list[Caveat]]()
        # What is quantized holds only for the values that it was calibrated on. The last stage has the user's settings.
        judges = [bed.settings.compare and not bed.oracle.traits.quantizes for bed in stages.testbeds]
        self._stage = max((stage for stage, can_judge in enumerate(judges) if can_judge), default=None)

    def checked(self, revision: Revision) -> Revision:
        """Add the caveats that the revision's changes earn by what the converter makes of them."""
        if self._stage is None:
            return revision
        places = {_key(place): place for change in revision.changes for place in _computing(change)}
        unknown = {key: place for key, place in places.items() if key not in self._known}
        for opset in {opset_of(place.after.proto) for place in unknown.values()}:
            self._examine({key: p for key, p in unknown.items() if opset_of(p.after.proto) == opset}, revision)
        return self._with_caveats(revision)

    def _with_caveats(self, revision: Revision) -> Revision:
        def completed(change: Change) -> Change:
            caveats = (caveat for place in _computing(change) for caveat in self._known[_key(place)])
            return replace(change, caveats=tuple(dict.fromkeys([*change.caveats, *caveats])))

        if not revision.parent:
            return revision
        parent, latest = self._with_caveats(revision.parent), tuple(map(completed, revision.latest))
        return replace(revision, parent=parent, latest=latest)

    def _examine(self, places: Mapping[Hashable, Place], revision: Revision) -> None:
        def failures(trials: Sequence[Trial], is_after: bool = True) -> dict[Trial, Failure]:
            parts = [(trial, part) for trial in trials if (part := _with_values(places[trial[0]], trial[1], is_after))]
            return {trial: failure for trial, failure in sifted(parts, run, lambda _: False) if failure}

        def run(model: Model) -> Failure | None:
            return self._stages.failure_of(render(model), revision, self._stage or 0)

        pairs = ((change, place) for change in revision.changes for place in change.places)
        refused = {_key(place) for change, place in pairs if names_operator(change.failure, place.operator)}
        wrong = failures([(key, edge) for key in places for edge in EDGES])
        suspects = list(dict.fromkeys(key for key, _ in wrong))
        kinds = {key: {wrong[key, e].signature.kind if (key, e) in wrong else "" for e in EDGES} for key in suspects}
        unknown = failures(
            [(key, ORDINARY) for key in suspects if "" not in kinds[key] or kinds[key] - {"", "mismatch"}]
        )
        # What the user's own nodes would get wrong too is not our doing.
        ours = [(key, ORDINARY) for key in suspects if (key, ORDINARY) not in unknown and key not in refused]
        theirs = {key for key, _ in set(ours) - failures(ours, is_after=False).keys()}
        excused = failures([trial for trial in wrong if trial[0] in theirs], is_after=False)
        runtime = self._stages.testbeds[self._stage or 0].oracle.label
        for key, place in places.items():
            found = [Deviation(edge.kind) for edge in EDGES if (key, edge) in wrong and (key, edge) not in excused]
            found = [Deviation("unknown")] if (key, ORDINARY) in unknown else found
            self._known[key] = caveats_for(place, found, runtime)


def _computing(change: Change) -> list[Place]:
    return [place for place in change.places if place.has_new_arithmetic and place.after.inputs]


def _key(place: Place) -> Hashable:
    types = tuple(array.dtype for array in place.after.samples.values())
    return place.operator, *(node.op_type for node in place.after.nodes), types


def _with_values(place: Place, edge: Edge, is_after: bool) -> Model | None:
    """None if the place has no operand that can have such values."""
    model, operands = place.after if is_after else place.before, next(Probes(place.operands).at(edge), None)
    return None if operands is None else replace(model, samples={name: operands[name] for name in model.samples})
