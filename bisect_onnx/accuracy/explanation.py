"""Estimate where the loss arises before the search, and explain its answer after it. Both can be done without."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from .. import atomic
from ..model.analysis import Analysis
from ..model.graph.scopes import MAIN, node_id
from ..model.model import Model
from ..model.running.work import multiply_adds_in
from ..oracles.keeping import Scheme
from ..runners import worker
from ..runners.job import OutOfTime
from ..testbed.progress import Listener
from .ranking import Wiring
from .reasons import Finding, findings
from .simulation import Estimate, Experiment, estimate

MOST_TENSORS = 60  # that are looked at for a cause
NOTABLE = 1 / 4  # of the bound: a tensor whose rounding costs less is given as no reason


@dataclass(frozen=True)
class Reason:
    tensor: str
    nodes: Sequence[int]  # those that are kept for it
    finding: Finding
    harm: float  # the estimated error if only this tensor is rounded


@dataclass(frozen=True)
class Estimator:
    experiment: Experiment
    bound: float  # by the default measure
    limit: worker.Bound
    listener: Listener

    def estimate(self, schemes: Sequence[Scheme], measured: float, seconds: float) -> Estimate | None:
        try:
            return worker.call(self.limit, estimate, self.experiment, schemes, measured, self.bound, seconds)
        except OutOfTime:
            raise
        except Exception as error:
            self.listener.say(f"The rounding cannot be simulated, so the search takes longer: {error!s:.200}")
            return None

    def reasons(self, found: Estimate | None, wiring: Wiring, kept: Collection[int]) -> list[Reason]:
        """Each of the `kept` nodes gets the worst tensor that it touches and that shows a cause."""
        if found is None:
            return []
        touched = {
            name: [number for number in wiring.to_keep(name, found.scheme.is_dynamic) if number in kept]
            for name, harm in found.harms.items()
            if name in found.alone and harm >= NOTABLE * self.bound
        }
        tensors = [name for name, nodes in touched.items() if nodes][:MOST_TENSORS]
        with suppress(Exception):
            causes = worker.call(self.limit, findings, self.experiment, found.scheme, tensors) if tensors else {}
            return list(_distinct([Reason(name, touched[name], causes[name], found.harms[name]) for name in causes]))
        return []


def _distinct(reasons: Sequence[Reason]) -> Iterator[Reason]:
    explained: set[int] = set()
    for reason in reasons:
        if not explained.issuperset(reason.nodes):
            explained.update(reason.nodes)
            yield reason


def stored(path: Path, key: str) -> Estimate | None:
    """An estimate depends on the time that it had, so a run that goes on must take the same one."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        fields = json.loads(path.read_bytes())[key]
        return Estimate(**fields | {"scheme": Scheme(**fields["scheme"])})
    return None


def store(path: Path, key: str, found: Estimate) -> None:
    atomic.write_json(path, {key: asdict(found)}, None)


def shares_of_work(model: Model, limit: worker.Bound) -> dict[int, float]:
    """Each node's share of the multiply-adds on one sample. Empty if there are none, or if they cannot be counted."""
    with suppress(worker.Died):
        analysis = Analysis(model, limit)
        main = analysis.topology.scopes[MAIN]
        work = {node_id(node): multiply_adds_in(node, main, analysis.trace) for node in main.body.node}
        total = sum(work.values())
        return {number: count / total for number, count in work.items() if count}
    return {}
