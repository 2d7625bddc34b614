"""Overlays on the user's folders, so that a run's writes succeed and then vanish.

The writes go to the scratch folder's disk, or to memory where that disk cannot hold an overlay.
"""

from __future__ import annotations

import contextlib
import os
import stat

from . import copies
from .libc import mount

SHARED_MEMORY, NEARLY_FULL = "/dev/shm", 1 << 20
ALL_IDS = "4294967295"  # the size of the map of users, outside any user namespace


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def ways_to(path: str) -> list[str]:
    """The path, and then each folder above it."""
    return [path] if path == "/" else [path, *ways_to(os.path.dirname(path))]


class Throwaway:
    def __init__(self, scratch: str, usual: list[str], wanted: list[str], replaced: list[str]) -> None:
        """`usual` folders are covered as they are, and `wanted` paths with as much around them as can be.

        Of those, a folder that ends in a slash is written into, and one that does not is changed as a whole.
        `replaced` files start out empty.
        """
        self._scratch, self._usual, self._wanted, self._replaced = scratch, usual, wanted, replaced
        self._memory: int | None = None
        self._tries, self._is_privileged = 0, False
        self.covered: list[str] = []
        self.opened: list[str] = []  # where no overlay is to be had: see `stopgap`

    def top_of(self, path: str) -> str | None:
        """The overlay that has the path."""
        return next((top for top in self.covered if is_within(path, top)), None)

    def cover(self) -> None:
        with open("/proc/self/uid_map") as file:
            self._is_privileged = ALL_IDS in file.read().split()
        os.makedirs(f"{self._scratch}/layers/memory")
        mount("tmpfs", f"{self._scratch}/layers/memory", "tmpfs", 0)
        disk = os.open(f"{self._scratch}/layers", os.O_PATH)
        memory = self._memory = os.open(f"{self._scratch}/layers/memory", os.O_PATH)
        # Within one overlay, a converter can rename its files as it does by hand. So the highest folder is the best.
        choices = [ways_to(os.path.dirname(path))[::-1] for path in (*self._wanted, *self._replaced)]
        choices += [[folder] for folder in sorted(map(os.path.realpath, self._usual))]
        points = [point for point in mounts() if not is_within(point, os.path.dirname(self._scratch))]
        for folders in choices:
            if self.top_of(folders[-1]):
                continue
            # An overlay would hide what is mounted below it.
            hides = {top for point in (*points, *self.covered) for top in ways_to(os.path.dirname(point))}
            stores = [memory] if is_within(folders[-1], SHARED_MEMORY) else [disk, memory]
            for store, top in ((store, top) for store in stores for top in folders if top not in hides):
                with contextlib.suppress(OSError):
                    self._mount(top, store)
                    self.covered.append(top)
                    break
        if not self.covered:
            from .stopgap import open_up

            paths = [path for path in (*self._usual, *self._wanted) if not is_within(path, SHARED_MEMORY)]
            self.opened = open_up(paths, f"/proc/self/fd/{disk}")

    def complaint(self) -> str | None:
        """Why the run says nothing, if its writes found no room."""
        store = None if self._memory is None else os.statvfs(self._memory)
        if store is None or store.f_bavail * store.f_frsize >= NEARLY_FULL:
            return None
        return (
            f"the run's writes filled the {store.f_blocks * store.f_frsize >> 20:,} MB of memory that hold them. "
            f"Outside {SHARED_MEMORY}, they go to disk if TMPDIR is on a local one, such as ext4 or XFS"
        )

    def _mount(self, top: str, store: int) -> None:
        self._tries += 1
        lower, layer = os.open(top, os.O_PATH), f"/proc/self/fd/{store}/{self._tries}"
        os.makedirs(f"{layer}/work")
        self._prepare(top, f"{layer}/upper")
        # Without the first option, folders cannot be renamed or made anew. Without the second, the end of each run
        # would wait for all that anybody has written to the disk.
        renames = "redirect_dir=on" if self._is_privileged else "userxattr"
        folders = f"lowerdir=/proc/self/fd/{lower},upperdir={layer}/upper,workdir={layer}/work"
        try:
            mount("overlay", top, "overlay", 0, f"{renames},volatile,{folders}")
        except OSError:  # the second came with Linux 5.10
            mount("overlay", top, "overlay", 0, f"{renames},{folders}")

    def _prepare(self, top: str, upper: str) -> None:
        """Without privileges, the kernel cannot copy what belongs to another user or group, so that is done here."""
        self._make_folder(top, upper)
        for path in (path for path in (*self._replaced, *self._wanted) if is_within(path, top)):
            place = upper + path[len(top) :]
            for folder in (way for way in ways_to(os.path.dirname(path))[::-1] if is_within(way, top)):
                self._make_folder(folder, upper + folder[len(top) :])
            if path in self._replaced:
                open(place, "wb").close()
            elif not (self._is_privileged or path.endswith("/")):
                with contextlib.suppress(OSError):  # the refusal is reported, if it comes to one
                    if self._copy(path, place) and stat.S_ISDIR(os.lstat(place).st_mode):
                        os.setxattr(place, "user.overlay.opaque", b"y")  # only such a folder can be renamed

    def _make_folder(self, source: str, place: str) -> None:
        if not os.path.isdir(place):
            os.mkdir(place)
            with contextlib.suppress(OSError):
                status = os.stat(source)
                os.chmod(place, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
                if self._is_privileged:
                    os.chown(place, status.st_uid, status.st_gid)

    def _copy(self, path: str, place: str) -> bool:
        """A file, or of a folder as much as is affordable. Returns whether that was all."""
        pending, size, is_whole = [(path, place)], 0, True
        for source, target in pending:
            status = os.lstat(source)
            if stat.S_ISDIR(status.st_mode) and source != os.path.dirname(self._scratch):
                self._make_folder(source, target)
                is_whole &= len(pending) < copies.GENEROUS.entries
                pending += [(f"{source}/{name}", f"{target}/{name}") for name in os.listdir(source) if is_whole]
            elif os.path.lexists(target):
                continue
            elif stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(source), target)
            elif stat.S_ISREG(status.st_mode) and (source == path or size + status.st_size <= copies.GENEROUS.size):
                size += status.st_size
                copies.copy_file(source, target)
            else:
                is_whole = False
        return is_whole


def mounts() -> dict[str, list[str]]:
    """Each mount point, with the options of the last mount there."""
    with open("/proc/self/mountinfo", "rb") as file:
        fields = [line.split()[4:6] for line in file]
    return {
        os.fsdecode(point.decode("unicode_escape").encode("latin-1")): options.decode().split(",")
        for point, options in fields
    }
