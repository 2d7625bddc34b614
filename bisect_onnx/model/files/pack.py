"""One file of external data: where each tensor lies in it, and how to write no more of it than has changed."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...runners.job import MODEL_FILE, Part
from ...runners.scratch import need_room
from ..tensors.weights import Reference
from ..tensors.wire import hashed, read_range

PAGE = 4096
PAIRED_SUFFIX = ".data"


class Pack:
    """A `paired` pack is called after its model, as `<model>.data`. Some converters look nowhere else.

    Any other is called after its content, which tells nothing of the user's file names.
    """

    def __init__(self, references: Iterable[Reference], paired: bool = False) -> None:
        self.references, self.paired = list(references), paired
        self.offsets: dict[str, int] = {}
        self.size = 0
        for reference in self.references:
            self.offsets[reference.digest] = self.size + (-self.size % PAGE if reference.length >= PAGE else 0)
            self.size = self.offsets[reference.digest] + reference.length
        self.digest = hashlib.sha256(" ".join(self.offsets).encode()).hexdigest()
        self.name = self.name_beside(MODEL_FILE)

    def name_beside(self, model_name: str) -> str:
        return model_name + PAIRED_SUFFIX if self.paired else f"weights-{self.digest[:16]}.bin"

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(Part(self.offsets[held.digest], held.length, held.digest) for held in self.references)

    def end_of(self, count: int) -> int:
        """The bytes that the pack's first `count` tensors take."""
        return self.offsets[self.references[count - 1].digest] + self.references[count - 1].length if count else 0

    def chunks(self, skip: int = 0) -> Iterator[bytes]:
        """Its content after the first `skip` tensors, with the gaps, so that nothing older shows through them."""
        for index, held in enumerate(self.references[skip:], skip):
            yield bytes(self.offsets[held.digest] - self.end_of(index))
            yield from held.chunks()

    def shared_with(self, other: "Pack") -> int:
        """How many tensors both begin with."""
        pairs = zip(self.offsets, other.offsets, strict=False)
        return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    def found_in(self, path: Path) -> int:
        """How many of its tensors the file begins with."""
        for index, held in enumerate(self.references):
            start = self.offsets[held.digest]
            gap = b"".join(read_range(path, self.end_of(index), start - self.end_of(index)))
            if hashed(read_range(path, start, held.length)).hexdigest() != held.digest or any(gap):
                return index
        return len(self.references)

    def write(self, path: Path, skip: int = 0) -> None:
        """Write the pack to a file that has the first `skip` tensors already."""
        self.write_rest(path, skip)
        os.truncate(path, self.size)

    def write_rest(self, path: Path, skip: int, shift: int = 0) -> None:
        """Write the tensors after the first `skip`, each `shift` bytes behind its place. Other bytes stay."""
        path.touch()
        need_room(path.parent, max(0, self.size + shift - path.stat().st_size))
        with path.open("r+b") as file:
            file.seek(self.end_of(skip) + shift)
            file.writelines(self.chunks(skip))
