"""Take what `replay` needs out of a stranger's bundle, and nothing else."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from ...errors import BadInput
from ...runners.scratch import need_room
from ..folder.ownership import STATE
from . import manifest

WANTED = re.compile(
    r"repro\.json|minimal\.onnx(\.data)?|weights-[0-9a-f]{16}\.bin|inputs/(sample_\d{1,6}_)?input_\d{1,6}\.(npy|pb)"
)
MOST_ENTRIES, MOST_MANIFEST_BYTES = 10_000, 1 << 20
# A bundle may unpack to this much, plus a multiple of its own size. Uniform weights compress a thousandfold.
FREE_BYTES, RATIO = 256 << 20, 20
CHUNK = 1 << 20
Member = tuple[str, Callable[[], IO[bytes]]]
WHAT_TO_PASS = "Pass a repro.zip, the folder that it unpacks to, or the output folder of a finished run."


def unpack(source: Path, target: Path) -> None:
    """Only fixed names are ever written, so no entry can lead outside `target`."""
    (target / "inputs").mkdir(parents=True)
    private = source / STATE / manifest.NAME  # only an output folder has it
    has_private = os.path.lexists(private) and _plain_file(private, source)
    if source.is_dir() and not (source / manifest.NAME).exists() and (source / "repro.zip").is_file():
        source = source / "repro.zip"
    try:
        with _entries(source) as (entries, budget):
            for name, open_entry in entries:
                most = min(budget, MOST_MANIFEST_BYTES) if name == manifest.NAME else budget
                budget -= _copy(open_entry, target / name, most, source)
        if has_private:
            _copy(partial(io.FileIO, private), target / manifest.NAME, MOST_MANIFEST_BYTES, private)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
        raise BadInput(f"{source} is not a readable zip file: {error}.", WHAT_TO_PASS) from None
    except (FileNotFoundError, PermissionError) as error:
        raise BadInput(f"{source} cannot be read: {error.strerror}.", WHAT_TO_PASS) from None
    for name in (manifest.NAME, "minimal.onnx"):
        if not (target / name).exists():
            raise BadInput(f"{source} has no {name}, so it is not a repro.", WHAT_TO_PASS)


@contextmanager
def _entries(source: Path) -> Iterator[tuple[list[Member], int]]:
    if source.is_dir():
        names = (path.relative_to(source).as_posix() for path in (*source.glob("*"), *source.glob("inputs/*")))
        paths = {name: _plain_file(source / name, source) for name in names if WANTED.fullmatch(name)}
        entries: list[Member] = [(name, partial(io.FileIO, path)) for name, path in paths.items()]
        yield entries, FREE_BYTES + sum(path.stat().st_blocks * 512 for path in paths.values())
        return
    with zipfile.ZipFile(source) as archive:
        infos = archive.infolist()
        if len(infos) > MOST_ENTRIES:
            raise BadInput(f"{source} has over {MOST_ENTRIES:,} entries, which no repro has.", "It was not unpacked.")
        for info in infos:
            if info.filename.startswith("/") or ".." in PurePosixPath(info.filename.replace("\\", "/")).parts:
                raise BadInput(f"{source} has an entry that leads outside it: {info.filename}", "It was not unpacked.")
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack without bound
                raise ValueError("it uses an unusual compression")
        # Unpacking and zipping again puts everything under one folder.
        found = sorted((i.filename for i in infos if PurePosixPath(i.filename).name == manifest.NAME), key=len)
        prefix = found[0].removesuffix(manifest.NAME) if found else ""
        named = {info.filename[len(prefix) :]: info for info in infos if info.filename.startswith(prefix)}
        entries = [(name, partial(archive.open, info)) for name, info in named.items() if WANTED.fullmatch(name)]
        yield entries, FREE_BYTES + RATIO * source.stat().st_size


def _plain_file(path: Path, folder: Path) -> Path:
    if not (path.is_file() and path.resolve().is_relative_to(folder.resolve())):
        raise BadInput(f"{path} is not a plain file inside the bundle.", "It was not read.")
    return path


def _copy(open_entry: Callable[[], IO[bytes]], target: Path, most: int, source: Path) -> int:
    size = 0
    with open_entry() as reader, target.open("wb") as writer:
        while chunk := reader.read(CHUNK):
            if (size := size + len(chunk)) > most:
                raise BadInput(
                    f"{source} unpacks to far more than its own size ({target.name} is over {most:,} bytes).",
                    "If you trust it, unpack it yourself and replay the folder.",
                )
            need_room(target.parent, len(chunk))
            writer.write(chunk)
    return size
