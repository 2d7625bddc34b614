"""Write files so that a kill or a full disk leaves the old content or the new, never a part."""

import json
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .runners import scratch

PARTIAL = ".partial"


def replace_with(path: Path, write: Callable[[Path], object]) -> None:
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        write(partial)
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def write_bytes(path: Path, data: bytes) -> None:
    write_sized(path, len(data), lambda partial: partial.write_bytes(data))


def write_sized(path: Path, size: int, write: Callable[[Path], object]) -> None:
    # Small files may use the reserve, which is there so that a run can still say how it ended.
    if size > scratch.RESERVE // 64:
        scratch.need_room(path.parent, size)
    replace_with(path, write)


def write_json(path: Path, data: object, indent: int | None = 2) -> None:
    """Without `indent`, it is ten times as quick."""
    write_bytes(path, json.dumps(data, indent=indent).encode() + b"\n")


@contextmanager
def folder_replaced(path: Path, files: Mapping[str, bytes]) -> Iterator[None]:
    """Prepare a folder, run the block, and then put the folder in place."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    scratch.remove(partial)
    try:
        scratch.need_room(path.parent, sum(map(len, files.values())))
        for name, data in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(data)
        partial.mkdir(exist_ok=True)
        yield
        scratch.remove(path)
        partial.rename(path)
    finally:
        scratch.remove(partial)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM, so that files which belong together change together."""
    caught: list[int] = []
    try:
        handlers = {
            n: signal.signal(n, lambda number, _: caught.append(number)) for n in (signal.SIGINT, signal.SIGTERM)
        }
    except ValueError:  # only the main thread gets signals
        handlers = {}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for pending in caught[:1]:
            signal.raise_signal(pending)
