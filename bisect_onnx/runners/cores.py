"""How many processors this process may keep busy."""

import math
import os
from contextlib import suppress
from pathlib import Path

from .cgroups import limit_files


def usable() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [[path] for path in limit_files("cpu.max")]
    quotas += [[path, path.with_name("cpu.cfs_period_us")] for path in limit_files("cpu.cfs_quota_us", "cpu")]
    for paths in quotas:
        with suppress(OSError, ValueError):  # "max" is no limit
            quota, period = map(int, " ".join(map(Path.read_text, paths)).split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count
