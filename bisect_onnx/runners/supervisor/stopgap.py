"""What stands in for overlays where the kernel allows none, as before Linux 5.11 for a user other than root.

A folder is replaced by one of the run's own, into which each of its entries is mounted. So a run can make new entries,
while those that were there stay read-only. A file that it is known to change is copied instead.
"""

from __future__ import annotations

import contextlib
import os

from . import copies
from .libc import MS_BIND, MS_REC, mount

MOST_ENTRIES = 2000  # each costs a mount


def open_up(paths: list[str], store: str) -> list[str]:
    """Let a run write to these files and into these folders. Returns the folders that are now in `store`."""
    real, opened = set(map(os.path.realpath, paths)), []
    files = set(filter(os.path.isfile, real))
    for number, folder in enumerate(sorted({*(real - files), *map(os.path.dirname, files)} - {"/"})):
        with contextlib.suppress(OSError):  # the refusal is reported, if it comes to one
            hidden = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            if len(names := os.listdir(hidden)) <= MOST_ENTRIES:
                os.mkdir(own := f"{store}/plain-{number}")
                mount(own, folder, "", MS_BIND)
                opened.append(folder)
                for name in names:
                    _show(f"/proc/self/fd/{hidden}/{name}", place := f"{folder}/{name}", place in files)
    return opened


def _show(source: str, place: str, as_copy: bool) -> None:
    with contextlib.suppress(OSError):  # others come and go in /tmp
        if os.path.islink(source):
            os.symlink(os.readlink(source), place)
        elif as_copy:
            copies.copy_file(source, place)
        else:
            os.mkdir(place) if os.path.isdir(source) else open(place, "xb").close()
            mount(source, place, "", MS_BIND | MS_REC)
