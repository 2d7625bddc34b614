"""How much memory there is, and how much a tree of processes uses."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from .cgroups import limit_files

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
