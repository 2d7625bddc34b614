"""Different failures that candidates met on the way. The smallest model for each is kept under `others/`."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ... import atomic
from ...failures.signature import Failure, Signature
from ...model.files.render import Candidate
from ...runners import scratch

FORMAT = 1
MOST = 5


@dataclass(frozen=True)
class OtherFailure:
    id: str
    failure: str
    kind: str
    ending: str
    message: str
    site: list[str]
    nodes: int
    bytes: int

    @property
    def is_trigger(self) -> bool:
        """Whether it is in the original too, and was taken for the same failure."""
        return "-" in self.id

    def has_message_of(self, target: Signature) -> bool:
        return (self.kind, self.ending, self.message) == (target.kind, target.staged_ending, target.message)

    def is_wrong_like(self, target: Signature) -> bool:
        return self.kind == target.kind == "mismatch"

    def has_site_of(self, target: Signature) -> bool:
        return (
            self.kind == "signal"
            and bool(self.site)
            and (self.ending, *self.site) == (target.staged_ending, *target.site)
        )


class Others:
    def __init__(self, folder: Path, target: Signature) -> None:
        self._folder, self._target = folder, target
        self._kept: dict[str, OtherFailure] = {}
        for path in sorted(folder.glob("*/failure.json")):
            with suppress(OSError, ValueError, KeyError, TypeError):
                self._kept[path.parent.name] = OtherFailure(**json.loads(path.read_bytes())["failure"])

    def all(self) -> list[OtherFailure]:
        return sorted(self._kept.values(), key=self._rank)

    def add(self, candidate: Candidate, failure: Failure, log: str, is_trigger: bool = False) -> None:
        """A further trigger of the target's failure may have its very id, so that trigger's nodes are in its name."""
        found = failure.signature
        name = f"{found.id}-{min(candidate.model.ids, default=0)}" if is_trigger else found.id
        size = len(candidate.model.nodes), candidate.size
        other = OtherFailure(
            name, str(failure), found.kind, found.staged_ending, found.message, list(found.site), *size
        )
        full = len(self._kept) >= MOST
        rival = self._kept.get(other.id) or (self.all()[-1] if full else None)
        if candidate.is_large or name == self._target.id or (rival and self._rank(rival) <= self._rank(other)):
            return
        files = {f"inputs/{name}": data for name, data in candidate.inputs.items()}
        files["failure.json"] = json.dumps({"format": FORMAT, "failure": asdict(other)}, indent=2).encode()
        self._folder.mkdir(exist_ok=True)
        with atomic.folder_replaced(
            self._folder / other.id, files | {"model.onnx": candidate.data, "log.txt": log.encode()}
        ):
            if rival:
                scratch.remove(self._folder / self._kept.pop(rival.id).id)
        for pack in candidate.packs:
            pack.write(self._folder / other.id / pack.name)
        self._kept[other.id] = other

    def _rank(self, other: OtherFailure) -> tuple[int, ...]:
        likeness = other.is_trigger, other.has_message_of(self._target), other.has_site_of(self._target)
        return *(not is_alike for is_alike in likeness), other.nodes, other.bytes
