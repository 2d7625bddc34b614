"""Confine a run with namespaces: its own network, processes and view of the files."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import struct

from .libc import PR_CAPBSET_DROP, call, prctl

CLONE_NEWUSER, CLONE_NEWIPC = 0x10000000, 0x08000000
FLAGS = {"mount-namespace": 0x00020000, "pid-namespace": 0x20000000 | CLONE_NEWIPC, "net-namespace": 0x40000000}
MS_NOSUID_NODEV_NOEXEC, MS_BIND, MS_REC, MS_PRIVATE = 0xE, 0x1000, 0x4000, 0x40000
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
FILE_CAPABILITIES = range(4)  # CAP_CHOWN to CAP_FOWNER: root still reads what it could read before
CAPABILITY_VERSION = 0x20080522
THROWAWAY_BYTES = 1 << 30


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


def arrange_files(features: set[str], scratch: str, throwaway: list[str]) -> tuple[int | None, list[str]]:
    """Make everything read-only but `scratch`. Returns the disk that takes throwaway writes, and the folders it serves.

    Converters write to /tmp and to caches without asking. Where the kernel allows it, such writes under the
    `throwaway` folders succeed and vanish with the run, so that the sandbox does not become the failure.
    """
    if "mount-namespace" not in features:
        return None, []
    _mount("none", "/", "", MS_REC | MS_PRIVATE)
    if "pid-namespace" in features:
        _mount("proc", "/proc", "proc", MS_NOSUID_NODEV_NOEXEC)
    real_scratch = os.open(scratch, os.O_PATH)
    os.mkdir(f"{scratch}/layers")
    _mount("tmpfs", f"{scratch}/layers", "tmpfs", 0, f"size={THROWAWAY_BYTES}")
    layers = os.open(f"{scratch}/layers", os.O_PATH)
    writable = _cover(throwaway, layers, os.path.dirname(scratch))
    if "/dev/shm" not in writable and os.path.isdir("/dev/shm") and not scratch.startswith("/dev/shm/"):
        _mount("tmpfs", "/dev/shm", "tmpfs", 0, f"size={THROWAWAY_BYTES}")
        writable.append("/dev/shm")
    _mount(f"/proc/self/fd/{real_scratch}", scratch, "", MS_BIND)
    _set_attributes("/", AT_RECURSIVE, on=MOUNT_ATTR_RDONLY)
    for folder in [scratch, "/proc", *writable]:
        _set_attributes(folder, 0, off=MOUNT_ATTR_RDONLY)
    return layers, writable


def bind_file(source: str, target: str) -> None:
    if not os.path.exists(target):
        os.close(os.open(target, os.O_CREAT | os.O_WRONLY))
    _mount(source, target, "", MS_BIND)


def _cover(folders: list[str], layers: int, ours: str) -> list[str]:
    with open("/proc/self/mountinfo", "rb") as file:
        fields = (line.split()[4].decode("unicode_escape").encode("latin-1") for line in file)
        mounts = [path for path in map(os.fsdecode, fields) if not (path + "/").startswith(ours + "/")]
    covered: list[str] = []
    for index, folder in enumerate(sorted({os.path.realpath(folder) for folder in folders} - {"/"})):
        # An overlay would hide what is mounted below it.
        if any(mount.startswith(folder + "/") for mount in mounts) or any(folder.startswith(c + "/") for c in covered):
            continue
        with contextlib.suppress(OSError):
            lower, layer = os.open(folder, os.O_PATH), f"/proc/self/fd/{layers}/{index}"
            os.makedirs(f"{layer}/upper")
            os.makedirs(f"{layer}/work")
            options = f"lowerdir=/proc/self/fd/{lower},upperdir={layer}/upper,workdir={layer}/work"
            _mount("overlay", folder, "overlay", 0, options)
            covered.append(folder)
    return covered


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


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())


def _set_attributes(path: str, flags: int, on: int = 0, off: int = 0) -> None:
    attributes = struct.pack("4Q", on, off, 0, 0)
    call("syscall", SYS_MOUNT_SETATTR, AT_FDCWD, os.fsencode(path), flags, attributes, len(attributes))
