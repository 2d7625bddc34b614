"""How much memory and how many cores there are, and how much memory a tree of processes uses."""

import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
SHARE = 0.8  # of the available memory, so that we notice before the kernel kills something


def default_limit() -> int:
    available = psutil.virtual_memory().available
    for path in (*limit_files("memory.max"), *limit_files("memory.limit_in_bytes", "memory")):
        with suppress(OSError, ValueError):
            available = min(available, int(path.read_text()))
    return int(available * SHARE)


def resident(processes: Iterable[psutil.Process], limit: int) -> int:
    """Resident bytes. Forks share pages, so a sum above `limit` is measured again in the slow, exact way."""
    total = exact = 0
    processes = list(processes)
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    if total <= limit or len(processes) == 1:
        return total
    for process in processes:
        with suppress(psutil.Error):
            info = process.memory_full_info()
            exact += getattr(info, "pss", info.rss)
    return exact


def usable_cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [[path] for path in limit_files("cpu.max")]
    quotas += [[path, path.with_name("cpu.cfs_period_us")] for path in limit_files("cpu.cfs_quota_us", "cpu")]
    for paths in quotas:
        with suppress(OSError, ValueError):  # "max" is no limit
            quota, period = map(int, " ".join(map(Path.read_text, paths)).split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def limit_files(name: str, controller: str = "") -> list[Path]:
    """The files of that name in our cgroup and those above it. Version 1 has a tree for each `controller`."""
    top = own = CGROUPS / controller
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = top / path.lstrip("/")
    return [folder / name for folder in (own, *own.parents) if folder.is_relative_to(top) and (folder / name).exists()]
