"""Where a container or a service manager keeps this process's limits."""

from contextlib import suppress
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


def limit_files(name: str, controller: str = "") -> list[Path]:
    """The files of that name in our cgroup and those above it. Version 1 has a tree for each `controller`."""
    top, own = ROOT / controller, ROOT / controller
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = top / path.lstrip("/")
    return [folder / name for folder in (own, *own.parents) if folder.is_relative_to(top) and (folder / name).exists()]
