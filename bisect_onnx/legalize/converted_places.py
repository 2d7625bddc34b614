"""Put the places that a change rewrote through the converter, on values that find edges.

A converter may simplify a rewrite in a way that holds only for some values, as when it takes x == x to be true.
"""

from collections.abc import Hashable
from dataclasses import replace

from ..model.files.render import render
from ..model.model import Model
from ..model.samples.edges import Edge, Probes
from ..rewrites.caveats import Caveat, caveats_for
from ..rewrites.deviations import LARGE, Deviation
from ..rewrites.places import Place
from .revisions import Revision
from .stages import NotRunnable, NoVerdict, Stages

EDGES = (Edge("large", LARGE[0]), Edge("zero"), Edge("infinite"), Edge("NaN"))


class ConvertedPlaces:
    def __init__(self, stages: Stages) -> None:
        self._stages, self._known = stages, dict[Hashable, list[Caveat]]()
        # What is quantized holds only for the values that it was calibrated on. The last stage has the user's settings.
        judges = [bed.settings.compare and not bed.oracle.traits.quantizes for bed in stages.testbeds]
        self._stage = max((stage for stage, can_judge in enumerate(judges) if can_judge), default=None)

    def checked(self, revision: Revision) -> Revision:
        """Add the caveats that the revision's last change earns by what the converter makes of it."""
        if (stage := self._stage) is None:
            return revision
        *earlier, change = revision.changes
        caveats, runtime = list(change.caveats), self._stages.testbeds[stage].oracle.label
        for place in (place for place in change.places if place.has_new_arithmetic and place.after.inputs):
            types = tuple(array.dtype for array in place.after.samples.values())
            if (key := (place.operator, *(node.op_type for node in place.after.nodes), types)) not in self._known:
                self._known[key] = caveats_for(place, self._deviations(place, revision, stage), runtime)
            caveats += self._known[key]
        return replace(revision, changes=(*earlier, replace(change, caveats=tuple(dict.fromkeys(caveats)))))

    def _deviations(self, place: Place, revision: Revision, stage: int) -> list[Deviation]:
        def agrees(model: Model, edge: Edge) -> bool | None:
            """None if the converter does not get as far as results."""
            if (operands := next(Probes(place.operands).at(edge), None)) is None:
                return True
            part = render(replace(model, samples={name: operands[name] for name in model.samples}))
            try:
                failure = self._stages.failure_of(part, revision, stage)
            except NotRunnable:  # the nodes take no such values
                return True
            except NoVerdict:
                return None
            return None if failure and failure.signature.kind != "mismatch" else not failure

        wrong, ordinary = [], Edge("ordinary")
        for edge in EDGES:
            if not (verdict := agrees(place.after, edge)) and not agrees(place.after, ordinary):
                return [Deviation("unknown")]
            wrong += [] if verdict else [edge]
        if wrong and agrees(place.before, ordinary):  # what the user's own nodes would get wrong too is not our doing
            wrong = [edge for edge in wrong if agrees(place.before, edge)]
        return [Deviation(edge.kind) for edge in wrong]
