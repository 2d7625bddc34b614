"""Confine a run with namespaces: its own network, processes and view of the files."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import stat
import struct

from .libc import MS_BIND, MS_REC, PR_CAPBSET_DROP, call, mount, prctl
from .throwaway import SHARED_MEMORY, Throwaway, is_within, mounts

CLONE_NEWUSER, CLONE_NEWIPC = 0x10000000, 0x08000000
FLAGS = {"mount-namespace": 0x00020000, "pid-namespace": 0x20000000 | CLONE_NEWIPC, "net-namespace": 0x40000000}
MS_RDONLY, MS_NOSUID_NODEV_NOEXEC, MS_REMOUNT, MS_PRIVATE = 1, 0xE, 0x20, 0x40000
KEPT_OPTIONS = {"nosuid": 2, "nodev": 4, "noexec": 8, "nosymfollow": 0x100}  # a remount must repeat them
OUT_OF_REACH = (errno.EACCES, errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.ENOTCONN, errno.ESTALE)
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
FILE_CAPABILITIES = range(4)  # CAP_CHOWN to CAP_FOWNER: root still reads what it could read before
CAPABILITY_VERSION = 0x20080522


def enter(features: set[str]) -> None:
    """Make the namespaces. The next child of this process is the first in the one for processes."""
    flags = sum(flag for name, flag in FLAGS.items() if name in features)
    if not flags:
        return
    try:
        call("unshare", flags)
    except PermissionError:
        user, group = os.getuid(), os.getgid()
        call("unshare", flags | CLONE_NEWUSER)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    if "net-namespace" in features:
        probe = call("socket", 2, 2, 0)
        fcntl.ioctl(probe, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        os.close(probe)


def arrange_files(features: set[str], scratch: str, throwaway: Throwaway | None = None) -> None:
    """Make everything read-only but `scratch`, and what `throwaway` covers."""
    if "mount-namespace" not in features:
        return
    mount("none", "/", "", MS_REC | MS_PRIVATE)
    if "pid-namespace" in features:
        mount("proc", "/proc", "proc", MS_NOSUID_NODEV_NOEXEC)
    real_scratch, writable = os.open(scratch, os.O_PATH), [scratch, "/proc"]
    if throwaway:
        sockets = {} if "net-namespace" in features else _sockets()
        throwaway.cover()
        writable += [*throwaway.covered, *throwaway.opened]
        for path in filter(throwaway.top_of, sockets):  # an overlay shows a socket, but leads nowhere
            with contextlib.suppress(OSError):
                bind_file(f"/proc/self/fd/{sockets[path]}", path)
    if SHARED_MEMORY not in writable and os.path.isdir(SHARED_MEMORY) and not is_within(scratch, SHARED_MEMORY):
        mount("tmpfs", SHARED_MEMORY, "tmpfs", 0)
        writable.append(SHARED_MEMORY)
    mount(f"/proc/self/fd/{real_scratch}", scratch, "", MS_BIND)
    try:
        _set_attributes("/", AT_RECURSIVE, on=MOUNT_ATTR_RDONLY)
    except OSError:  # that call came with Linux 5.12
        _remount_read_only(writable)
        return
    for folder in writable:
        _set_attributes(folder, 0, off=MOUNT_ATTR_RDONLY)


def _remount_read_only(writable: list[str]) -> None:
    for point, options in mounts().items():
        if point not in writable and "ro" not in options:
            kept = sum(flag for name, flag in KEPT_OPTIONS.items() if name in options)
            try:
                mount("none", point, "", MS_REMOUNT | MS_BIND | MS_RDONLY | kept)
            except OSError as error:
                if error.errno not in OUT_OF_REACH:  # what is hidden or closed to us is so to the converter
                    raise


def bind_file(source: str, target: str) -> None:
    mount(source, target, "", MS_BIND)


def _sockets() -> dict[str, int]:
    """A descriptor for the file of each Unix socket that a server has."""
    found = {}
    with contextlib.suppress(OSError), open("/proc/net/unix", "rb") as file:
        for path in {os.fsdecode(line.rstrip(b"\n").split(maxsplit=7)[-1]) for line in file}:
            with contextlib.suppress(OSError):
                if path.startswith("/") and stat.S_ISSOCK(os.stat(path).st_mode):
                    found[os.path.realpath(path)] = os.open(path, os.O_PATH)
    return found


def drop_capabilities() -> None:
    """Keep a converter that runs as root from undoing the mounts."""
    for capability in range(64):
        if capability not in FILE_CAPABILITIES:
            with contextlib.suppress(OSError):
                prctl(PR_CAPBSET_DROP, capability)
    # Starting a program would apply that bound, but a warm run starts none.
    header, held = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION, 0)), (ctypes.c_uint32 * 6)()
    call("capget", header, held)
    kept = held[1] & ((1 << len(FILE_CAPABILITIES)) - 1) if os.getuid() == 0 else 0
    call("capset", header, (ctypes.c_uint32 * 6)(kept, kept))


def _set_attributes(path: str, flags: int, on: int = 0, off: int = 0) -> None:
    attributes = struct.pack("4Q", on, off, 0, 0)
    call("syscall", SYS_MOUNT_SETATTR, AT_FDCWD, os.fsencode(path), flags, attributes, len(attributes))
