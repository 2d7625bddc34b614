"""Close the loop: without the repro's pattern, the original must no longer fail in this way."""

from dataclasses import dataclass

from ..model.files.render import Candidate
from ..model.graph.instances import instances
from ..model.graph.scopes import node_id
from ..model.graph.topology import Topology
from ..model.model import Model
from ..passes.cut import Form, removal
from ..testbed.policy import PATIENT
from ..testbed.verdicts import Other, Passed, Same
from .shrinker import Shrinker


@dataclass(frozen=True)
class Remainder:
    is_explained: bool | None  # whether the original's failure goes with them. None if that is unknown
    why: str  # what the rest of the model does


def count_instances(original: Model, repro: Model) -> int:
    return min(map(len, instances(Topology(original.proto), repro.nodes).values()), default=0)


def try_remainder(original: Shrinker, repro: Model) -> Remainder:
    """`original` has the whole model as its best."""
    analysis = original.analysis
    gone = set[int]().union(*instances(analysis.topology, repro.nodes).values())
    if not gone or gone >= set(map(node_id, analysis.model.proto.graph.node)):
        return Remainder(True, "nothing is left")
    rest = original.build([removal(number, Form.NATURAL) for number in sorted(gone)], analysis)
    trial = original.trials.cold.verdict(rest, PATIENT) if isinstance(rest, Candidate) else rest
    original.watcher.tried(f"the original without {len(gone)} nodes", trial)
    return Remainder({Same: False, Other: True, Passed: True}.get(type(trial)), trial.why)
