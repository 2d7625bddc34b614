"""Run a program as on a host that allows less. Usage: python restricted.py WHAT,TO,DENY PROGRAM..."""

import errno
import os
import sys

from bisect_onnx.runners.supervisor import namespaces, seccomp

X86_64_CALLS = {"namespaces": 272, "ptrace": 101, "landlock": 444}

if __name__ == "__main__":
    denied = set(sys.argv[1].split(","))
    if "root" in denied and os.getuid() == 0:
        # Root's files stay readable, and its privileges are gone once the program starts.
        namespaces.call("unshare", namespaces.CLONE_NEWUSER)
        for name, text in (("setgroups", "deny"), ("uid_map", "1000 0 1"), ("gid_map", "1000 0 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    refuse = (seccomp.RETURN, 0, 0, seccomp.FAIL | errno.EPERM)
    calls = [number for name, number in X86_64_CALLS.items() if name in denied]
    seccomp.install([step for number in calls for step in ((seccomp.JUMP_IF_EQUAL, 0, 1, number), refuse)])
    os.execv(sys.argv[2], sys.argv[2:])
