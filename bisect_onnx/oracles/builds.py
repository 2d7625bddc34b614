"""Find an oracle's converter on another machine, and tell whether it is the same build."""

import hashlib
import importlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import Error
from ..runners.runner import Located
from . import environments, installed
from .preset import Converter


def locate_package(module: str, wanted: Converter, words: Sequence[str], managed: bool) -> Located:
    """The preset comes from that machine's own `module`, since its driver has another path there."""
    preset, found = importlib.import_module(module).PRESET, None
    if probed := installed.probe(wanted.python, *preset.distributions):
        found = probed[0]
    elif managed:
        with suppress(Error):
            found = environments.obtain(preset, wanted.version, wanted.extras, lambda _: None)
    found = found or installed.in_active_environment(preset)
    if found is None:
        return Located(None, {})
    paths = dict(zip(words, (str(found.python), str(preset.driver)), strict=True))
    if not found.version:
        return Located(_digest(found.location), paths)
    # The installer's list has each file's hash. What it wrote itself differs from machine to machine.
    lines = sorted(
        line
        for line in found.location.read_text(errors="replace").splitlines()
        if "sha256=" in line and not line.startswith("..") and ".dist-info/" not in line and ".pyc," not in line
    )
    return Located(f"{found.version} {hashlib.sha256(repr(lines).encode()).hexdigest()[:12]}", paths)


def locate_program(name: str, words: Sequence[str]) -> Located:
    if not name:
        return Located("", {})
    path = shutil.which(name)
    return Located(_digest(Path(path)), dict.fromkeys(words, os.path.abspath(path))) if path else Located(None, {})


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
