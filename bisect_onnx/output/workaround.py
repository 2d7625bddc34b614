"""The folder that `workaround` writes, its `workaround.json`, and its summary."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from onnx import NodeProto

from .. import atomic
from ..engine.revisions import Change, Revision
from ..errors import BadInput
from ..model.files.pack import PAIRED_SUFFIX
from ..model.files.render import Candidate
from ..model.graph.scopes import node_id
from ..model.provenance import provenance
from ..rewrites.rule import Rule
from ..runners import scratch
from ..runners.job import MODEL_FILE
from .folder import ELSEWHERE, STATE
from .text import count, shortened

FORMAT = 1
DETAILS, FAILURES, OFFERS = "workaround.json", "failures", "offers"
MOST_PLACES_SHOWN = 3


@dataclass
class Remaining:
    id: str
    failure: str
    oracle: str
    after_conversion: bool  # the user's oracle passes, and what it converted does not load or agree
    nodes: Sequence[NodeProto] = ()  # the original's
    repro: str | None = None  # below the output folder
    advice: str | None = None
    why_no_repro: str | None = None
    has_releases: bool = False


@dataclass
class Delivery:
    revision: Revision
    status: str = "stopped"  # or "cured", or "blocked"
    caveats: list[str] = field(default_factory=list)  # besides those of the changes
    remaining: list[Remaining] = field(default_factory=list)
    offers: list[tuple[Revision, bool]] = field(default_factory=list)  # each with whether it gets all the way
    samples: Sequence[str] = ()
    run_by: Sequence[str] = ()
    blockers: int = 0
    oracle_calls: int = 0
    seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "status": self.status,
            "changes": list(map(_change, self.revision.changes)),
            "caveats": list(dict.fromkeys([*_caveats(self.revision), *self.caveats])),
            "max_error": self.revision.max_error,
            "samples": list(self.samples),
            "run_by": list(self.run_by) if self.status == "cured" else [],
            "remaining": [
                {key: value for key, value in vars(left).items() if key != "has_releases"}
                | {"nodes": list(map(_place, left.nodes))}
                for left in self.remaining
            ],
            "offers": [
                _change(offer.changes[-1])
                | {"model": f"{OFFERS}/{number}/{MODEL_FILE}", "converts": converts}
                | {"max_error": offer.max_error if offer.max_error < float("inf") else None}
                for number, (offer, converts) in enumerate(self.offers, 1)
            ],
            "blockers": self.blockers,
            "oracle_calls": self.oracle_calls,
            "seconds": round(self.seconds, 1),
        }


def _caveats(revision: Revision) -> list[str]:
    return [change.rewrite.caveat for change in revision.changes if change.rewrite.caveat]


def _change(change: Change) -> dict[str, Any]:
    return {
        "rewrite": change.rewrite.name,
        "description": change.rewrite.summary,
        "whole_model": not isinstance(change.rewrite, Rule),
        "nodes": list(map(_place, change.nodes)),
        "failure": change.failure,
    }


def _place(node: NodeProto) -> dict[str, Any]:
    return {"name": node.name or f"#{node_id(node)}", "op_type": node.op_type, **asdict(provenance(node))}


@contextmanager
def claim(path: Path, source: Path, digest: str) -> Iterator[None]:
    """Lock the folder for the model at `source`. One that gets no result is not left behind."""
    if source.resolve().is_relative_to(path.resolve()):
        raise BadInput(f"The output folder {path} holds the model itself.", "Choose another folder with -o.")
    is_new, marker, owner = not path.exists(), path / STATE / DETAILS, {"format": FORMAT, "model": digest}
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = scratch.try_lock(path)
    except OSError as error:
        problem = "it is a file" if path.is_file() else error.strerror
        raise BadInput(f"{path} cannot be the output folder: {problem}.", "Choose another folder with -o.") from None
    if lock is None:
        raise BadInput(f"Another run of onnx-bisect is using {path}.", "Wait for it, or choose another folder with -o.")
    try:
        try:
            if any(path.iterdir()) and json.loads(marker.read_bytes()) != owner:
                raise ValueError
        except (OSError, ValueError):
            raise BadInput(f"{path} is not empty, and holds no workaround for this model.", ELSEWHERE) from None
        try:
            marker.parent.mkdir(exist_ok=True)
        except PermissionError:
            raise BadInput(f"{path} cannot be written.", "Choose another folder with -o.") from None
        atomic.write_json(marker, owner)
        try:
            yield
        finally:
            if not (path / MODEL_FILE).exists():
                scratch.remove(path / STATE)
                with suppress(OSError):
                    if is_new:
                        path.rmdir()
    finally:
        os.close(lock)


def save_model(candidate: Candidate, folder: Path) -> Path:
    """No model is ever beside another's data."""
    folder.mkdir(parents=True, exist_ok=True)
    for old in (folder / MODEL_FILE, folder / (MODEL_FILE + PAIRED_SUFFIX), *folder.glob("weights-*.bin")):
        old.unlink(missing_ok=True)
    for pack in candidate.packs:
        atomic.replace_with(folder / pack.name, pack.write)
    atomic.write_sized(folder / MODEL_FILE, candidate.content.size, candidate.content.write)
    return folder / MODEL_FILE


def save(delivery: Delivery, folder: Path) -> None:
    with atomic.uninterrupted():
        (folder / DETAILS).unlink(missing_ok=True)  # it would describe another model
        scratch.remove(folder / OFFERS)
        save_model(delivery.revision.candidate, folder)
        for number, (offer, _) in enumerate(delivery.offers, 1):
            save_model(offer.candidate, folder / OFFERS / str(number))
        for stale in {*folder.glob(f"{FAILURES}/*")} - {folder / (left.repro or "") for left in delivery.remaining}:
            scratch.remove(stale)
        atomic.write_json(folder / DETAILS, delivery.to_json())


def summary(delivery: Delivery, folder: Path) -> Iterator[str]:
    details, model = delivery.to_json(), folder / MODEL_FILE
    cost = f"{count(len(details['changes']), 'change')}, {count(delivery.oracle_calls, 'oracle call')}"
    yield {
        "cured": f"Cured: {model} converts",
        "blocked": f"Not cured: {model} is the furthest that it got",
        "stopped": f"Not cured, as the run was cut short: {model} is the furthest that it got",
    }[delivery.status] + f" ({cost}, {delivery.seconds:.0f} s)."
    for change in details["changes"]:
        yield from _lines(change)
    if details["changes"]:
        samples, error = count(len(delivery.samples), "sample"), details["max_error"]
        yield f"It equals the original under onnxruntime on {samples}. The largest difference is {error:.2g}."
    yield from (f"What was converted loads and agrees: {label}." for label in details["run_by"])
    yield from (f"Caveat: {caveat}" for caveat in details["caveats"])
    for left, entry in zip(delivery.remaining, details["remaining"], strict=True):
        opening = f"It converts, but the result fails in {left.oracle}" if left.after_conversion else "It still fails"
        yield f"{opening}: {shortened(left.failure, 300)}"
        yield from _places(entry["nodes"])
        yield f"  Repro: {folder / left.repro}" if left.repro else f"  There is no repro: {left.why_no_repro}"
        if left.repro and left.has_releases:
            repro = shlex.quote(str(folder / left.repro))
            yield f"  Another release might pass. Find out with: onnx-bisect versions {repro}"
    for offer in details["offers"]:
        amount = "without bound" if offer["max_error"] is None else f"by up to {offer['max_error']:.2g}"
        effect = "converts" if offer["converts"] else "gets past this failure"
        yield f"Not applied: {folder / offer['model']} {effect}, but its outputs differ {amount} on the samples."
        yield from _lines(offer)
    if delivery.status == "stopped":
        yield "Next: run the same command again to go on."


def _lines(change: dict[str, Any]) -> Iterator[str]:
    kinds = ", ".join(dict.fromkeys(node["op_type"] for node in change["nodes"]))
    yield f"  {'Whole model' if change['whole_model'] else kinds}: {change['description']}"
    yield from _places(change["nodes"])


def _places(nodes: Sequence[dict[str, Any]]) -> Iterator[str]:
    for node in nodes[:MOST_PLACES_SHOWN]:
        yield f"    {node['name']} ({node['op_type']})" + (f" at {node['source']}" if node["source"] else "")
    if len(nodes) > MOST_PLACES_SHOWN:
        yield f"    and {len(nodes) - MOST_PLACES_SHOWN} more, in {DETAILS}"
