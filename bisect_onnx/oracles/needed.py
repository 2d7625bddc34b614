"""The user's own files among those that an oracle reads. A bundle lists them, and does not hold them."""

import os
import re
import site
import sys
from collections.abc import Sequence
from pathlib import Path

INSTALLED = ("/usr/", "/lib", "/bin/", "/sbin/", "/etc/", "/opt/", "/nix/", "/run/", "/var/lib/", "/var/cache/")
ENVIRONMENT_PARTS = {"site-packages", "dist-packages", ".pyenv", "__pycache__", "conda-meta", "pyvenv.cfg"}


def needed_files(read: Sequence[Path]) -> list[Path]:
    """The files in `read` that are no part of the system, or of an installed program or Python."""
    programs = [Path(entry) for entry in os.get_exec_path() if Path(entry).name == "bin"]
    prefixes: list[str | Path] = [sys.prefix, sys.base_prefix, site.getuserbase(), *programs]
    prefixes += [path.parent.parent for path in read if re.fullmatch(r"python[\d.]*", path.name)]
    roots = [Path(prefix).resolve() for prefix in prefixes if Path(prefix).resolve() not in (Path("/"), Path.home())]
    return sorted(
        {
            path.resolve()
            for path in read
            if not str(path).startswith(INSTALLED) or (path.is_relative_to(Path.cwd()) and Path.cwd().name)
            if ENVIRONMENT_PARTS.isdisjoint(path.parts) and not any(map(path.resolve().is_relative_to, roots))
        }
    )
