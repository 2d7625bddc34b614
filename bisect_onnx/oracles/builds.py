"""Find an oracle's converter on another machine, and tell whether it is the same build."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..errors import Error
from ..runners.runner import Demand, Located
from . import environments, installed
from .command import PROGRAM, SHELL_WORDS
from .oracle import DRIVERS, Converter, Oracle
from .resolve import PRESETS

MOST_OWN_BYTES = 16 << 20


def demand(oracle: Oracle) -> Demand:
    """Files in the current folder that a command names go with it."""
    if oracle.preset and oracle.converter and oracle.uses_driver:
        managed = oracle.converter.python.is_relative_to(environments.root())
        return Demand(partial(_locate_package, oracle.preset.name, oracle.converter, oracle.argv[:2], managed), {})
    if oracle.preset:
        return Demand(partial(_locate_program, oracle.preset.program, oracle.argv[:1]), {})
    assert oracle.command and oracle.folder
    words = {part for word in shlex.split(oracle.command) for part in (word, word.rpartition("=")[2])}
    near = {os.path.normpath(word) for word in words if os.path.isfile(word) and not os.path.isabs(word)}
    own = {n: Path(n).read_bytes() for n in near if not n.startswith("..") and os.path.getsize(n) <= MOST_OWN_BYTES}
    program = PROGRAM.match(oracle.command + " ")
    name = program[1] if program and not ("/" in program[1] and os.path.normpath(program[1]) in own) else ""
    return Demand(partial(_locate_program, name, oracle.warm.python[:1] if oracle.warm else ()), own)


def _locate_package(name: str, wanted: Converter, words: Sequence[str], managed: bool) -> Located:
    preset, found = PRESETS[name], None
    if probed := installed.probe(wanted.python, preset.package):
        found = probed[0]
    elif managed:
        with suppress(Error):
            found = environments.obtain(preset, wanted.version, wanted.extras, lambda _: None)
    found = found or installed.in_active_environment(preset)
    if found is None:
        return Located(None, {})
    paths = dict(zip(words, (str(found.python), str(DRIVERS / preset.driver)), strict=True))
    if not found.version:
        return Located(_digest(found.location), paths)
    # The installer's list has each file's hash. What it wrote itself differs from machine to machine.
    lines = sorted(
        line
        for line in found.location.read_text(errors="replace").splitlines()
        if "sha256=" in line and not line.startswith("..") and ".dist-info/" not in line and ".pyc," not in line
    )
    return Located(f"{found.version} {hashlib.sha256(repr(lines).encode()).hexdigest()[:12]}", paths)


def _locate_program(name: str, words: Sequence[str]) -> Located:
    """A command that starts with a word of the shell, or with the user's own script, has no program to compare."""
    if not name or name in SHELL_WORDS:
        return Located("", {})
    path = shutil.which(name)
    return Located(_digest(Path(path)), dict.fromkeys(words, os.path.abspath(path))) if path else Located(None, {})


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
