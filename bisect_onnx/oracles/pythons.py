"""Find an interpreter of a given Python version, for a release that has no wheels for ours."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

OLDEST_MINOR = 8  # that drivers run on
PROBE_SECONDS = 60
# Programs that can get a Python, each with its arguments. They follow the user's own configuration.
FETCHERS = {
    "uv": ("venv", "--quiet", "--python", "3.{minor}", "{folder}"),
    **dict.fromkeys(
        ("micromamba", "mamba", "conda"), ("create", "--yes", "--quiet", "-p", "{folder}", "python=3.{minor}")
    ),
}


def find(minor: int, fetched: Path) -> Path | None:
    """`fetched` is the folder that `fetch_command` is given."""
    return next((python for python in _places(minor, fetched) if _is(minor, python)), None)


def fetch_command(minor: int, folder: Path) -> list[str] | None:
    for name, words in FETCHERS.items():
        if program := shutil.which(name):
            return [program, *(word.format(minor=minor, folder=folder) for word in words)]
    return None


def _places(minor: int, fetched: Path) -> Iterator[Path]:
    name, home = f"python3.{minor}", Path.home()
    yield from (Path(folder, name).absolute() for folder in os.get_exec_path())
    pyenv = Path(os.environ.get("PYENV_ROOT") or home / ".pyenv", "versions")
    uv = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or home / ".local/share/uv/python")
    for folder in (pyenv, uv):
        yield from sorted(folder.glob(f"*/bin/{name}"))
    yield fetched / "bin" / name


def _is(minor: int, python: Path) -> bool:
    """A shim of pyenv's is there for every version, and runs only for those that are switched on."""
    check = f"import sys, venv; sys.exit((sys.implementation.name, sys.version_info[1]) != ('cpython', {minor}))"
    try:
        subprocess.run([python, "-I", "-c", check], capture_output=True, timeout=PROBE_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    return True
