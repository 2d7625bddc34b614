"""Stand for hosts that allow less than this one."""

import platform
import sys
from pathlib import Path

from running import need

from bisect_onnx.runners import isolation

HOSTS = ["nothing", "root", "root,4.19", "root,namespaces", "root,namespaces,ptrace"]
BARE = "root,namespaces,ptrace,landlock"


def without(what):
    full = {"mount-namespace", "pid-namespace", "ptrace"} <= isolation.available().features
    need(full and platform.machine() == "x86_64", "Linux on x86-64 with namespaces and ptrace")
    return sys.executable, str(Path(__file__).with_name("restricted.py")), what


def lingering_child(marker):
    return (
        f"subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)', {marker!r}], start_new_session=True)"
    )
