"""Find a converter that the user already has."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from .preset import Converter, Preset

PROBE_SECONDS = 60
# It reads metadata only: importing a converter takes seconds, and belongs in the sandbox.
PROBE = """
import importlib.metadata as metadata, json, platform, sys
del sys.path[0]
for name, suffix in ((name, suffix) for name in sys.argv[1:] for suffix in ("", "-gpu")):
    for found in metadata.distributions(name=name + suffix):
        record = next((file for file in found.files or [] if file.name == "RECORD"), "")
        location = str(found.locate_file(record))
        print(json.dumps([platform.python_version(), name, found.version, location, found.requires]))
        sys.exit()
sys.exit(1)
"""


def probe(python: Path, *packages: str) -> tuple[Converter, list[str]] | None:
    """The first of the packages that this interpreter has, and its declared requirements."""
    try:
        done = subprocess.run([python, "-c", PROBE, *packages], capture_output=True, timeout=PROBE_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return _probed(python, os.fsdecode(done.stdout))


def probe_device(ask: Callable[[str], str], python: Path, *packages: str) -> tuple[Converter, list[str]] | None:
    """As `probe`, on a device where `ask` runs a line of shell."""
    return _probed(python, ask(shlex.join([str(python), "-c", PROBE, *packages]) + " 2>/dev/null"))


def python_on_device(ask: Callable[[str], str], named: Path) -> Path | None:
    """`named` is a program on the device's PATH, or an interpreter or environment as seen from its home folder."""
    given = shlex.quote(str(named).removeprefix("~/"))
    line = f'cd; p={given}; [ -d "$p" ] && p=$p/bin/python; case $p in /*) ;; */*) p=$PWD/$p;; esac; command -v "$p"'
    found = ask(line).strip().rpartition("\n")[2]
    return Path(found) if found.startswith("/") else None


def _probed(python: Path, output: str) -> tuple[Converter, list[str]] | None:
    try:
        python_version, name, version, location, requires = json.loads(output.splitlines()[-1])
    except (ValueError, IndexError):
        return None
    return Converter(python, python_version, version, Path(location), package=name), requires or []


def in_active_environment(preset: Preset) -> Converter | None:
    program = shutil.which(preset.program) if preset.program else None
    for python in dict.fromkeys(_interpreters(program) if preset.package else ()):
        if found := probe(python, *preset.distributions):
            return found[0]
    return Converter(Path(sys.executable), "", "", Path(program).absolute()) if program else None


def _interpreters(program: str | None) -> Iterator[Path]:
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if os.environ.get(variable):
            yield Path(os.environ[variable], "bin", "python")
    yield Path(sys.executable)
    if program:
        yield Path(program).resolve().with_name("python")
    yield from (Path(found).absolute() for name in ("python3", "python") if (found := shutil.which(name)))
