"""What `workaround` delivers, and its form in `workaround.json`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnx import NodeProto

from ... import atomic
from ...legalize.cures import Offer
from ...legalize.revisions import Revision
from ...legalize.split.results import Split
from ...model.graph.scopes import node_id
from ...runners import scratch
from ...runners.job import MODEL_FILE
from ..folder.ownership import FAILURES
from ..folder.result_folder import REPORT, save_model
from ..folder.workaround_folder import OFFERS, SPLIT, WorkaroundFolder
from .changes import change_details, node_details
from .split import save_split, split_details

FORMAT = 1


@dataclass(frozen=True)
class Remaining:
    """A blocker that has no cure."""

    id: str
    failure: str
    oracle: str
    after_conversion: bool  # the user's oracle passes, and what it converted does not load or agree
    nodes: Sequence[NodeProto]  # the original's
    why_no_repro: str | None
    has_releases: bool
    repro: str | None = None  # below the output folder
    advice: str | None = None


@dataclass(frozen=True)
class Assurance:
    """What was seen of the converted model."""

    caveats: Sequence[str] = ()  # besides those of the changes
    run_by: Sequence[str] = ()
    is_compared: bool = False  # and not only seen to be finite


@dataclass(frozen=True)
class Delivery:
    revision: Revision
    source: Path
    status: str  # cured, blocked or stopped
    assurance: Assurance
    remaining: Sequence[Remaining]
    is_complete: bool  # the model passes without their nodes
    offers: Sequence[Offer]
    samples: Sequence[str]
    split: Split | None
    split_assurance: Assurance  # of its device stages
    why_no_split: str | None
    oracle_calls: int
    seconds: float
    earlier: Path | None = None  # where the finished result that the folder had is kept

    @property
    def details(self) -> dict[str, Any]:
        changes, remaining = self.revision.changes, self.remaining
        caveats = [caveat.text for change in changes for caveat in change.caveats]
        return {
            "format": FORMAT,
            "status": self.status,
            "changes": list(map(change_details, changes)),
            "caveats": list(dict.fromkeys([*caveats, *self.assurance.caveats])),
            "max_error": self.revision.max_error,
            "samples": list(self.samples),
            "run_by": list(self.assurance.run_by),
            "compared": self.assurance.is_compared,
            "remaining": [
                {key: value for key, value in vars(left).items() if key != "has_releases"}
                | {"nodes": list(map(node_details, left.nodes))}
                for left in remaining
            ],
            "all_listed": self.is_complete,
            "split": self.split and split_details(self.split, **vars(self.split_assurance)),
            "why_no_split": self.why_no_split,
            "offers": [
                change_details(offer.revision.latest[0])
                | {"model": f"{OFFERS}/{number}/{MODEL_FILE}", "converts": offer.blocked is None}
                | {"max_error": offer.revision.max_error if offer.revision.max_error < math.inf else None}
                for number, offer in enumerate(self.offers, 1)
            ],
            "blockers": len({str(change.failure) for change in changes}.union(left.failure for left in remaining)),
            "oracle_calls": self.oracle_calls,
            "seconds": round(self.seconds, 1),
        }


def merged(remaining: Sequence[Remaining]) -> list[Remaining]:
    """One entry for each failure, with the nodes of all its triggers."""
    found: dict[str, Remaining] = {}
    for left in remaining:
        first = found.setdefault(left.id, left)
        nodes = {node_id(node): node for node in (*first.nodes, *left.nodes)}
        found[left.id] = replace(first, nodes=[nodes[number] for number in sorted(nodes)])
    return list(found.values())


def save(delivery: Delivery, folder: WorkaroundFolder, page: str) -> Delivery:
    """The repros of the blockers that remain are in `folder.next` already."""
    with atomic.uninterrupted():
        save_model(delivery.revision.candidate, folder.next)
        for number, offer in enumerate(delivery.offers, 1):
            save_model(offer.revision.candidate, folder.next / OFFERS / str(number))
        if delivery.split:
            save_split(delivery.split, folder.next / SPLIT)
        finished = {folder.next / left.repro for left in delivery.remaining if left.repro}
        for unfinished in set((folder.next / FAILURES).glob("*")) - finished if finished else [folder.next / FAILURES]:
            scratch.remove(unfinished)
        atomic.write_bytes(folder.next / REPORT, page.encode())
        return replace(delivery, earlier=folder.publish(delivery.details))
