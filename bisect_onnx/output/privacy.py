"""What must be taken out of a reduction's texts before they are shared."""

import re
from pathlib import Path

from ..model.graph.names import NEUTRAL, names
from ..scrub import Scrubber
from .outcome import Outcome


def scrubber_for(outcome: Outcome, source: Path) -> Scrubber:
    """`source` is the user's model."""
    model, oracle = outcome.best.model, outcome.oracle
    kept = {name for found in names(model.proto).values() for name in found} | {n.op_type for n in model.nodes}
    gone = {name for found in names(outcome.original.model.proto).values() for name in found} - kept
    folders = {source.absolute().parent: "<folder>", Path.cwd(): ".", **oracle.private_folders()}
    host = re.split(r"[@:/]+", outcome.settings.remote.removeprefix("ssh://"))[:2] if outcome.settings.remote else []
    folders |= {Path(outcome.machine["home"]): "~"} if "home" in outcome.machine else {}
    return Scrubber({source.name, *(name for name in gone if not NEUTRAL.fullmatch(name))}, folders, host)
