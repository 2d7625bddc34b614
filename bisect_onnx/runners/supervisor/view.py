"""A throwaway, writable view of the user's folder, in which a command starts.

The view is one link for each entry. An unchanged script also writes over what it wrote when the user ran it. Where no
overlay takes those writes, its view has real folders and copied files, as far as is affordable.
"""

from __future__ import annotations

import contextlib
import os
import stat

from . import namespaces

MOST_ENTRIES = 50_000
MOST_COPIED_BYTES = 256 << 20
MODEL_FILE = "model.onnx"
NOT_WRITTEN_TO = ("pyvenv.cfg", "conda-meta", ".state/run.json")  # they mark environments, and our own output


class Unprotected(Exception):
    pass


def build(scratch: str, folder: str, model: str | None, covered: list[str], features: set[str]) -> str:
    """Returns the view of `folder`. With `model`, the job's files take the place of that file and stand beside it."""
    root = f"{scratch}/work"
    cwd = root + folder if model else root
    # A script may reach the model by way of `..`, so the folders on both ways are real.
    real = {above for path in (folder, os.path.dirname(model)) for above in _ways_to(path)} if model else set()
    for path in real:
        os.makedirs(root + path, exist_ok=True)
    if model:
        _stand_in(f"{scratch}/files", root, model, "mount-namespace" in features)
    if model and not any((folder + "/").startswith(top + "/") for top in covered):
        is_guarded = not features.isdisjoint({"mount-namespace", "landlock"})
        if not _copy_tree(folder, cwd, os.path.dirname(scratch)) and not is_guarded:
            raise Unprotected(
                f"this folder is too large to copy for each run, and nothing here keeps a script from writing to it. "
                f"Use a smaller folder, or write {{model}} where the command takes {os.path.basename(model)}"
            )
    for source, target in [(folder, cwd), *((path, root + path) for path in real)]:
        for entry in _entries(source)[:MOST_ENTRIES]:
            with contextlib.suppress(FileExistsError):
                os.symlink(entry.path, f"{target}/{entry.name}")
    return cwd


def _ways_to(path: str) -> list[str]:
    return [path] if path == "/" else [path, *_ways_to(os.path.dirname(path))]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _stand_in(files: str, root: str, model: str, can_mount: bool) -> None:
    for entry in _entries(files):
        if entry.is_file():
            place = model if entry.name == MODEL_FILE else f"{os.path.dirname(model)}/{entry.name}"
            if not can_mount:
                _copy(entry.path, root + place)
                continue
            namespaces.bind_file(entry.path, root + place)
            with contextlib.suppress(OSError):  # for a script that names the model by its full path
                namespaces.bind_file(entry.path, place)


def _copy_tree(folder: str, view: str, ours: str) -> bool:
    """Copy the smallest files, and link to the rest. Returns whether all were copied."""
    files, pending, room = [], [(folder, view)], MOST_ENTRIES
    for source, target in pending:
        for entry in _entries(source):
            place = f"{target}/{entry.name}"
            room -= 1
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False) and room > 0 and entry.path != ours and _is_own(entry):
                    os.makedirs(place, exist_ok=True)
                    pending.append((entry.path, place))
                elif entry.is_file() and not os.path.lexists(place):
                    files.append((entry.stat().st_size, entry.path, place))
                else:
                    os.symlink(entry.path, place)
    total = 0
    for size, source, place in sorted(files):
        total += size
        with contextlib.suppress(OSError):
            (_copy if total <= MOST_COPIED_BYTES else os.symlink)(source, place)
    return room > 0 and total <= MOST_COPIED_BYTES


def _is_own(folder: os.DirEntry[str]) -> bool:
    return not folder.name.startswith(".") and not any(os.path.exists(f"{folder.path}/{n}") for n in NOT_WRITTEN_TO)


def _copy(source: str, target: str) -> None:
    status = os.stat(source)
    with open(source, "rb") as reader, open(target, "xb") as writer:
        while chunk := reader.read(1 << 20):
            writer.write(chunk)
    os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
