"""How somebody else runs the oracle: `repro.sh`, the files that go with it, and those that cannot."""

import json
import os
import re
import shlex
import shutil
import site
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..engine.settings import Settings
from ..oracles.command import FOLDER_VARIABLE, for_shell, substitute
from ..oracles.oracle import DRIVERS, Oracle
from ..runners.job import FILES_VARIABLE
from .scrub import Scrubber
from .text import printable

INSTALLED = ("/usr/", "/lib", "/bin/", "/sbin/", "/etc/", "/opt/", "/nix/", "/run/", "/var/lib/", "/var/cache/")
ENVIRONMENT_PARTS = {"site-packages", "dist-packages", ".pyenv", "__pycache__", "conda-meta", "pyvenv.cfg"}
PYTHON = '"${PYTHON:-python3}"'
COMPARE = "compare_outputs.py"
MOST_OWN_FILES = 20
SCRIPT = """#!/usr/bin/env bash
# Runs the converter on minimal.onnx, in a temporary copy of this folder.
# It needs {needs}.
here=$(cd "$(dirname "$0")" && pwd) || exit 125
{files}=$(mktemp -d) || exit 125
trap 'rm -rf "${files}"' EXIT
cp -R "$here/." "${files}" && mkdir -p "${files}/inputs" "${files}/outputs" || exit 125
cp "$here/${{1:-minimal.onnx}}" "${files}/model.onnx" || exit 125
export {files} {folder}=$PWD ORT_DISABLE_TELEMETRY=1
{run}
"""
WATCHDOG = """set -m
{command} &
job=$!
while kill -0 $job 2>/dev/null; do
    used=$(ps -e -o pgid=,rss= | awk -v job=$job '$1 == job {{ sum += $2 }} END {{ print sum + 0 }}')
    if [ "$used" -gt {kilobytes} ]; then
        kill -KILL -- -$job
        echo "The converter took over {kilobytes} KB of memory."
        exit 137
    fi
    sleep 0.05
done
wait $job"""


@dataclass(frozen=True)
class Recipe:
    files: dict[str, bytes]  # `repro.sh` and what it calls
    command: str | None  # the user's command, as others may see it
    install: str | None
    own_files: list[str]  # the user's files that the oracle reads

    @property
    def standalone(self) -> bool:
        return "repro.sh" in self.files and not self.own_files


def recipe(oracle: Oracle, settings: Settings, kind: str, read: Sequence[Path], scrub: Scrubber) -> Recipe:
    if oracle.function:
        return Recipe({}, None, None, ["the Python function that was the oracle"])
    files, command, install, own = {}, None, None, []
    if oracle.preset and oracle.converter:
        files[oracle.preset.driver] = (DRIVERS / oracle.preset.driver).read_bytes()
        options = shlex.quote(scrub(json.dumps(oracle.settings)))
        run = f'cd "${FILES_VARIABLE}" && {PYTHON} {oracle.preset.driver} model.onnx {options}'
        release = f"=={oracle.converter.version}" if oracle.converter.version else ""
        added = oracle.preset.requirements(oracle.converter.version) if release else []
        install = shlex.join(["pip", "install", *oracle.preset.pip_flags, oracle.preset.package + release, *added])
        needs = f"{oracle.label} in python3, or in the interpreter that $PYTHON names"
        own = [scrub(value) for value in oracle.options.values() if "/" in value and os.path.exists(value)]
    else:
        assert oracle.command and oracle.folder
        command = _portable(oracle.command, oracle.folder, scrub)
        run, own = for_shell(command), [scrub(_shown(path, oracle.folder)) for path in _own_files(read)]
        needs = "the converter" + (", and to be started where the files that report.md lists are" if own else "")
    run = f"bash -c {shlex.quote(run)}" if kind in ("timeout", "memory") else f"(\n{run}\n)"
    if kind == "timeout":
        run = f"timeout --verbose {settings.timeout:g} {run}"
    elif kind == "memory":
        run = WATCHDOG.format(command=run, kilobytes=(settings.memory_limit or 0) >> 10)
    elif kind == "mismatch":
        files[COMPARE] = (DRIVERS / COMPARE).read_bytes()
        run += f' && {PYTHON} "$here/{COMPARE}" "$here/expected" "${FILES_VARIABLE}/outputs"'
    script = SCRIPT.format(needs=printable(needs), files=FILES_VARIABLE, folder=FOLDER_VARIABLE, run=run)
    return Recipe(files | {"repro.sh": script.encode(errors="surrogateescape")}, command, install, own[:MOST_OWN_FILES])


def _portable(command: str, folder: Path, scrub: Scrubber) -> str:
    """The command without the user's folders, and so that it still runs where it did."""
    command = scrub.secrets(command)
    for word in re.findall(r"/[\w./+-]*/bin/python[\d.]*(?![\w/])", command):
        if shutil.which(word):
            command = substitute(command, {word: ("PYTHON:-python3", "")})
    places = {f"{folder}/": (FOLDER_VARIABLE, "/"), f"{Path.home()}/": ("HOME", "/")}
    return scrub.words(substitute(command, {path: value for path, value in places.items() if path != "//"}))


def _own_files(read: Sequence[Path]) -> list[Path]:
    """Those that are no part of the system, or of an installed program or Python."""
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


def _shown(path: Path, folder: Path) -> str:
    return str(path.relative_to(folder) if path.is_relative_to(folder) and folder.name else path)
