"""Run a program as on a host that allows less. Usage: python restricted.py WHAT,TO,DENY PROGRAM...

4.19 and 5.10 deny what came after that release of Linux.
"""

import errno
import os
import sys

from bisect_onnx.runners.supervisor import audit, namespaces, seccomp

X86_64_CALLS = {"namespaces": 272, "ptrace": 101, "landlock": 444}
MOUNT, LAST_OF_4_19 = 165, 334
JUMP_IF_ABOVE = 0x25


def failing(number):
    return seccomp.RETURN, 0, 0, seccomp.FAIL | number


def failing_by_argument(call, position, value, is_equal, number):
    load = (seccomp.LOAD, 0, 0, seccomp.FIRST_ARGUMENT + 8 * position)
    compare = (seccomp.JUMP_IF_EQUAL, not is_equal, is_equal, value)
    return [(seccomp.JUMP_IF_EQUAL, 0, 3, call), load, compare, failing(number)]


# What a user lacks on Linux 4.19: the later calls, a request of ptrace, and overlays, our only mounts with options.
SINCE_4_19 = (
    [(JUMP_IF_ABOVE, 0, 1, LAST_OF_4_19), failing(errno.ENOSYS)],
    failing_by_argument(X86_64_CALLS["ptrace"], 0, audit.PTRACE_GET_SYSCALL_INFO, True, errno.EIO),
    failing_by_argument(MOUNT, 4, 0, False, errno.EPERM),
)

if __name__ == "__main__":
    denied = set(sys.argv[1].split(","))
    if "root" in denied and os.getuid() == 0:
        # Root's files stay readable, and its privileges are gone once the program starts.
        namespaces.call("unshare", namespaces.CLONE_NEWUSER)
        for name, text in (("setgroups", "deny"), ("uid_map", "1000 0 1"), ("gid_map", "1000 0 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    for rules in SINCE_4_19 if "4.19" in denied else SINCE_4_19[::2] if "5.10" in denied else ():
        seccomp.install(rules)
    refuse = failing(errno.EPERM)
    calls = [number for name, number in X86_64_CALLS.items() if name in denied]
    seccomp.install([step for number in calls for step in ((seccomp.JUMP_IF_EQUAL, 0, 1, number), refuse)])
    os.execv(sys.argv[2], sys.argv[2:])
