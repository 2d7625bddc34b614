"""Who may write into an output folder, and where a finished result goes when another takes its place."""

import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ... import atomic
from ...errors import BadInput
from ...runners import scratch

FORMAT = 1
STATE, EARLIER, FAILURES = ".state", "earlier", "failures"
ANOTHER_FOLDER = "Choose another folder with -o."
ELSEWHERE = "Choose another folder with -o, or remove this one."


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = scratch.try_lock(path)
    except OSError as error:
        problem = "it is a file" if path.is_file() else error.strerror
        raise BadInput(f"{path} cannot be the output folder: {problem}.", ANOTHER_FOLDER) from None
    if lock is None:
        raise BadInput(f"Another run of onnx-bisect is using {path}.", "Wait for it, or choose another folder with -o.")
    try:
        yield
    finally:
        os.close(lock)


@contextmanager
def owned(path: Path, source: Path, digest: str, marker: str) -> Iterator[None]:
    """Lock the folder for the model at `source`. A folder that gets no result is not left behind.

    `marker` is the file in the state folder that names the model. Each kind of folder has its own.
    """
    if source.resolve().is_relative_to(path.resolve()):
        raise BadInput(f"The output folder {path} holds the model itself.", ANOTHER_FOLDER)
    is_new = not path.exists()
    with locked(path):
        _check_owner(path, digest, path / STATE / marker)
        try:
            yield
        finally:
            if _is_bare(path):
                scratch.remove(path / STATE)
                with suppress(OSError):
                    if is_new:
                        path.rmdir()


def set_aside(path: Path, result: Iterable[Path], state: Iterable[str]) -> Path:
    """Move a finished result into an output folder of its own below `path`, and return that.

    It gets copies of the files of the state folder that `state` names.
    """
    places = (path / EARLIER / str(number) for number in itertools.count(1))
    place = next(place for place in places if not place.exists())
    with atomic.uninterrupted():
        (place / STATE).mkdir(parents=True)
        for name in state:
            shutil.copy2(path / STATE / name, place / STATE)
        for entry in result:
            entry.rename(place / entry.name)
    return place


def _is_bare(path: Path) -> bool:
    return all(entry.name == STATE for entry in path.iterdir())


def _check_owner(path: Path, digest: str, marker: Path) -> None:
    try:
        if not marker.exists():
            if not _is_bare(path):
                raise BadInput(f"{path} is not empty, and holds no run of this command.", ANOTHER_FOLDER)
            marker.parent.mkdir(exist_ok=True)
            atomic.write_json(marker, {"format": FORMAT, "model": digest})
        owner = json.loads(marker.read_bytes())
        newer, same = owner["format"] > FORMAT, owner["model"] == digest
    except PermissionError:
        raise BadInput(f"{path} cannot be written.", ANOTHER_FOLDER) from None
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{marker} is damaged.", ELSEWHERE) from None
    if newer:
        raise BadInput(f"{path} was written by a newer onnx-bisect.", "Upgrade, or choose another folder with -o.")
    if not same:
        raise BadInput(f"{path} holds the run of another model.", ELSEWHERE)
