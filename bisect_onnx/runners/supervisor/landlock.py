"""Forbid writes outside a folder with Landlock, for hosts that allow no namespaces."""

from __future__ import annotations

import os
import struct

from .libc import PR_SET_NO_NEW_PRIVS, call, prctl

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION, PATH_BENEATH = 1, 1
WRITE_FILE, REMOVE_AND_MAKE, REFER, TRUNCATE = 1 << 1, 0x1FF << 4, 1 << 13, 1 << 14


def restrict(scratch: str) -> None:
    version = call("syscall", CREATE_RULESET, 0, 0, ASK_VERSION)
    change = WRITE_FILE | (TRUNCATE if version >= 3 else 0)
    everything = change | REMOVE_AND_MAKE | (REFER if version >= 2 else 0)
    ruleset = call("syscall", CREATE_RULESET, struct.pack("Q", everything), 8, 0)
    # GPUs and /dev/null are written to, and semaphores are files in /dev/shm.
    for path, rights in ((scratch, everything), ("/dev/shm", everything), ("/dev", change), ("/proc", change)):
        if os.path.isdir(path):
            rule = struct.pack("=Qi", rights, os.open(path, os.O_PATH))
            call("syscall", ADD_RULE, ruleset, PATH_BENEATH, rule, 0)
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    call("syscall", RESTRICT_SELF, ruleset, 0)
