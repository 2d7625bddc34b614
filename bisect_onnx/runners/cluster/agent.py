"""A Dask worker's side of --cluster: the weights that it was sent, and a local runner, for each client."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from .. import isolation, scratch
from ..job import Cancel, Cancelled, File, Job, Observation
from ..local.runner import LocalRunner
from ..runner import Located

LEASE_SECONDS = 60.0  # a client that has been silent for this long was killed
MOST_HELD_BYTES, IN_USE_SECONDS = 8 << 30, 600.0
Piece: TypeAlias = bytes | str  # the bytes themselves, or the digest of a part that was sent before


@dataclass(frozen=True)
class Introduction:
    located: Located
    features: frozenset[str]
    memory_limit: int
    machine: Mapping[str, str]


class _Guest:
    def __init__(self, name: str, sandbox: str) -> None:
        self.stack, self.heard, self.left = ExitStack(), time.monotonic(), threading.Event()
        self.folder = self.stack.enter_context(scratch.scratch_folder())
        for inner in ("parts", "own"):
            (self.folder / inner).mkdir()
        chosen = isolation.available().under(sandbox)
        self.runner = self.stack.enter_context(closing(LocalRunner(self.folder, chosen)))
        self.paths: Mapping[str, str] = {}
        self.cancels: dict[int, Cancel] = {}
        self.running: set[int] = set()
        self.thread = threading.Thread(target=self._stay, args=(name,), daemon=True)
        self.thread.start()

    def _stay(self, name: str) -> None:
        while not self.left.wait(1.0) and time.monotonic() - self.heard < LEASE_SECONDS:
            pass
        _guests.pop(name, None)
        while self.running:
            for cancel in list(self.cancels.values()):
                cancel.set()
            time.sleep(0.05)
        self.stack.close()


_guests: dict[str, _Guest] = {}


def introduce(name: str, sandbox: str, locate: Callable[[], Located], own: Mapping[str, bytes]) -> Introduction:
    located = locate()
    guest = _guests[name] = _guests.get(name) or _Guest(name, sandbox)
    guest.paths = located.paths
    for path, data in own.items():
        (target := guest.folder / "own" / path).parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)
        target.chmod(0o700)
    system = os.uname()
    machine = {"OS": f"{system.sysname} {system.release}", "Architecture": system.machine}
    return Introduction(located, guest.runner.isolation.features, guest.runner.memory_limit, machine)


def renew(name: str) -> None:
    if guest := _guests.get(name):
        guest.heard = time.monotonic()


def leave(name: str) -> None:
    if guest := _guests.get(name):
        guest.left.set()
        guest.thread.join(LEASE_SECONDS)


def cancel_job(name: str, number: int) -> None:
    if guest := _guests.get(name):
        guest.cancels.setdefault(number, Cancel()).set()


def lacking(name: str, digests: Sequence[str]) -> list[str]:
    """Which parts it needs. Those that have long gone unused make room."""
    folder, missing = _guests[name].folder / "parts", []
    for digest in digests:
        try:
            os.utime(folder / digest)
        except FileNotFoundError:
            missing.append(digest)
    held = sorted(((path.stat(), path) for path in folder.iterdir() if missing), key=lambda pair: pair[0].st_mtime)
    total = sum(status.st_size for status, _ in held)
    for status, path in held:
        if total > MOST_HELD_BYTES and time.time() - status.st_mtime > IN_USE_SECONDS:
            path.unlink()
            total -= status.st_size
    return missing


def receive(name: str, chunks: Sequence[tuple[str, int, bytes, bool]]) -> None:
    """Each chunk is a part's digest, an offset in it, the bytes there, and whether they are its last."""
    folder = _guests[name].folder / "parts"
    for digest, offset, data, is_last in chunks:
        scratch.need_room(folder, len(data))
        with (partial := folder / f"{digest}.partial").open("ab" if offset else "wb") as file:
            file.write(data)
        if is_last:
            partial.rename(folder / digest)


def run(
    name: str, number: int, job: Job, files: Mapping[str, Sequence[Piece]]
) -> tuple[Observation, dict[str, bytes]] | None:
    """The observation and the outputs. None if the run was called off."""
    guest = _guests[name]
    folder, cancel = guest.folder / f"job-{number}", guest.cancels.setdefault(number, Cancel())
    guest.running.add(number)
    try:
        folder.mkdir()
        laid = {
            n: _assembled(pieces, guest.folder / "parts", folder / str(i))
            for i, (n, pieces) in enumerate(files.items())
        }
        results = folder / "outputs" if job.results else None
        job = replace(job, argv=_local(job.argv, guest), files=laid, results=results)
        job = replace(job, mirror=guest.folder / "own" if job.mirror else None)
        if job.warm:
            warm = replace(job.warm, python=_local(job.warm.python, guest), arguments=_local(job.warm.arguments, guest))
            job = replace(job, warm=warm)
        observation = guest.runner.run(job, cancel)
        outputs = {p.name: p.read_bytes() for p in (folder / "outputs").glob("*") if p.is_file() and not p.is_symlink()}
        return observation, outputs
    except Cancelled:
        return None
    finally:
        scratch.remove(folder)
        guest.cancels.pop(number, None)
        guest.running.discard(number)


def _local(words: Sequence[str], guest: _Guest) -> tuple[str, ...]:
    return tuple(guest.paths.get(word, word) for word in words)


def _assembled(pieces: Sequence[Piece], parts: Path, path: Path) -> File:
    with path.open("wb") as file:
        for piece in pieces:
            if isinstance(piece, bytes):
                file.write(piece)
                continue
            scratch.need_room(parts, (parts / piece).stat().st_size)
            with (parts / piece).open("rb") as source:
                shutil.copyfileobj(source, file)
    return File(path)
