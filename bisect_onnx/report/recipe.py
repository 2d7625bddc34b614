"""How somebody else runs the oracle: `repro.sh`, the files that go with it, and those that cannot."""

import os
import re
import shlex
import shutil
import site
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from ..engine.outcome import Outcome
from ..oracles.command import FOLDER_VARIABLE, for_shell, substitute
from ..oracles.oracle import DRIVERS, Converter, Preset
from ..oracles.resolve import driver_settings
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
IN_PLACE = """: "${{MODEL_PATH:?Set it to the relative path at which the command opens its model.}}"
cp -RL . "${files}/work" && cd "${files}/work" && cp "${files}/model.onnx" "./$MODEL_PATH" || exit 125
{run}"""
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


def recipe(outcome: Outcome, kind: str, read: Sequence[Path], scrub: Scrubber) -> Recipe:
    """`read` lists the files that the oracle is known to read."""
    oracle, settings = outcome.oracle, outcome.settings
    if oracle.function:
        return Recipe({}, None, None, ["the Python function that was the oracle"])
    files, command, install, own = {}, None, None, []
    if oracle.preset and not oracle.uses_driver:
        line = shlex.join([oracle.preset.program, *map(scrub, oracle.arguments(outcome.best.model))])
        run, needs = f'cd "${FILES_VARIABLE}" && {line}', f"{oracle.label} on PATH"
    elif oracle.preset and oracle.converter:
        files[oracle.preset.driver] = (DRIVERS / oracle.preset.driver).read_bytes()
        options = shlex.quote(scrub(driver_settings(oracle.preset, oracle.options)))
        run = f'cd "${FILES_VARIABLE}" && {PYTHON} {oracle.preset.driver} model.onnx {options}'
        install = scrub(_install(oracle.preset, oracle.converter))
        needs = f"{oracle.label} in python3, or in the interpreter that $PYTHON names"
        own = [scrub(v) for key, v in oracle.options.items() if key != "dataset" and "/" in v and os.path.exists(v)]
    else:
        assert oracle.command and oracle.folder
        command = _portable(oracle.command, oracle.folder, scrub, oracle.in_place_of)
        run, own = for_shell(command), [scrub(_shown(path, oracle.folder)) for path in _own_files(read)]
        needs = "the converter" + (", and to be started where the files that report.md lists are" if own else "")
        if oracle.in_place_of:
            run = IN_PLACE.format(files=FILES_VARIABLE, run=run)
            own = [name for name in own if name != scrub(_shown(oracle.in_place_of, oracle.folder))]
    limited = kind == "timeout" or (kind == "memory" and settings.memory_limit)
    run = f"bash -c {shlex.quote(run)}" if limited else f"(\n{run}\n)"
    if kind == "timeout":
        run = f"timeout --verbose {settings.timeout:g} {run}"
    elif limited:
        run = WATCHDOG.format(command=run, kilobytes=(settings.memory_limit or 0) >> 10)
    elif kind == "mismatch":
        files[COMPARE] = (DRIVERS / COMPARE).read_bytes()
        run += f' && {PYTHON} "$here/{COMPARE}" "$here/expected" "${FILES_VARIABLE}/outputs"'
    script = SCRIPT.format(needs=printable(needs), files=FILES_VARIABLE, folder=FOLDER_VARIABLE, run=run)
    return Recipe(files | {"repro.sh": script.encode(errors="surrogateescape")}, command, install, own[:MOST_OWN_FILES])


def _install(preset: Preset, converter: Converter) -> str:
    release = converter.version.partition("+")[0]
    wanted = [f"{preset.package}=={release}", *preset.requirements(release)] if release else [preset.package]
    pinned = {Requirement(text).name: text for text in (*wanted, *(e for e in converter.extras if preset.bare))}
    bare = [pinned.pop(name) for name in preset.bare if name in pinned]
    lines = [["--no-deps", *bare]] * bool(bare) + [list(pinned.values())] * bool(pinned)
    return " && ".join(shlex.join(["pip", "install", *line]) for line in lines)


def _portable(command: str, folder: Path, scrub: Scrubber, model: Path | None) -> str:
    """The command without the user's folders, and so that it still runs where it did."""
    command = scrub.secrets(command)
    if model:
        command = substitute(command, dict.fromkeys([str(model), os.path.relpath(model, folder)], ("MODEL_PATH", "")))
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
