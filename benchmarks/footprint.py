"""The most memory and disk space that a command takes, with all the processes that it starts."""

import os
import subprocess
import time
from contextlib import suppress

import psutil

MB, LOOK_SECONDS = 10**6, 0.03


def disk_use(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total


def tree_memory(process):
    """The sum of the resident sizes. Mapped files count, and a page that two processes share counts twice."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_info().rss
    return total


def watch(command, folders=(), **options):
    """Run the command. Returns its exit status, and in MB the peak memory and the peak size of each of `folders`."""
    process = psutil.Popen(command, **{"stdout": subprocess.DEVNULL, **options})
    peaks = [0] * (1 + len(folders))
    while process.poll() is None:
        peaks = list(map(max, peaks, [tree_memory(process), *map(disk_use, folders)]))
        time.sleep(LOOK_SECONDS)
    return process.returncode, [round(peak / MB) for peak in peaks]
