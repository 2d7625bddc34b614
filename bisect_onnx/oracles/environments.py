"""Managed environments: one release of one converter each, installed with pip from the user's own index.

Only wheels are installed: a source build takes long, needs tools, and is not the build that others have.
uv cannot stand in for pip: 0.13 ignores pip.conf, PIP_INDEX_URL and PIP_FIND_LINKS, so it looks for PyPI instead, and
it picks a release that PIP_CONSTRAINT forbids. Nor has `uv pip` a command that lists releases.
"""

import fcntl
import hashlib
import importlib.metadata
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ..errors import BadInput, UnusableOracle
from ..runners import scratch
from . import pythons
from .installed import probe
from .preset import Converter, Preset

MARKER = "onnx-bisect.json"  # written last, so an environment that has it is whole
LINES_OF_PIP = 6
WHEELS_ONLY = "--only-binary=:all:"
NO_WHEEL = re.compile(r"No matching distribution|ResolutionImpossible|requires a different Python")
OURS = sys.version_info[1]
# Old releases are the usual reason to need another Python.
OTHER_MINORS = (*range(OURS - 1, pythons.OLDEST_MINOR - 1, -1), OURS + 1, OURS + 2)


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "onnx-bisect", "environments").absolute()


def existing(preset: Preset, version: Version | None = None) -> Iterator[Converter]:
    """The whole environments of this preset, newest release first."""
    markers = []
    for marker in sorted(root().glob(f"{preset.name}-*/{MARKER}")):
        with suppress(InvalidVersion):
            markers.append((Version(marker.parent.name.removeprefix(f"{preset.name}-").rpartition("-")[0]), marker))
    for release, marker in sorted(markers, key=lambda pair: pair[0], reverse=True):
        with suppress(OSError, ValueError, KeyError):
            is_wanted = version is None or Version(version.public) == Version(release.public)  # 2.13.0+cpu is 2.13.0
            if is_wanted and (probed := probe(marker.parent / "bin" / "python", preset.package)):
                yield replace(probed[0], extras=tuple(json.loads(marker.read_text())["with"]))


def find(preset: Preset, version: str, extras: Sequence[str]) -> Converter | None:
    """The environment with these extras. If none are asked for, any of that release will do."""
    same = existing(preset, _version(version))
    return next((c for c in sorted(same, key=lambda c: c.extras) if not extras or set(c.extras) == set(extras)), None)


def obtain(preset: Preset, version: str, extras: Sequence[str], say: Callable[[str], None]) -> Converter:
    overrides = [_requirement(text) for text in extras]
    if version == "latest":
        version = releases(preset)[-1]
    if found := find(preset, version, extras):
        return found
    with _installing():
        if found := find(preset, version, extras):
            return found
        suffix = hashlib.sha256(repr((sorted(extras), sys.version_info[:2])).encode()).hexdigest()[:8]
        folder = root() / f"{preset.name}-{_version(version)}-{suffix}"
        remarks = filter(None, (preset.notice, "" if extras else preset.advice))
        say(" ".join([f"Installing {preset.package} {version} into {folder}.", *remarks]))
        try:
            converter = _install_somehow(preset, version, overrides, folder, say)
            (folder / MARKER).write_text(json.dumps({"format": 1, "with": list(extras)}))
        except BaseException:
            scratch.remove(folder)
            raise
    return replace(converter, extras=tuple(extras))


def remove_all() -> list[Path]:
    if not root().is_dir():
        return []
    with _installing():
        folders = sorted(path for path in root().iterdir() if path.is_dir())
        for folder in folders:
            scratch.remove(folder)
    return folders


def _install_somehow(
    preset: Preset, version: str, overrides: list[Requirement], folder: Path, say: Callable[[str], None]
) -> Converter:
    """Install with our Python if there are wheels for it, and else with the nearest Python that has wheels."""
    try:
        return _install(preset, version, overrides, folder, Path(sys.executable), OURS)
    except UnusableOracle as error:
        if not NO_WHEEL.search(str(error)):
            raise
        first = error
    missing = []
    for minor in (minor for minor in OTHER_MINORS if _has_wheel(preset, version, minor)):
        if not (python := pythons.find(minor, root() / f"python-3.{minor}")):
            missing.append(minor)
            continue
        say(f"Not all that it needs has a wheel for Python 3.{OURS}. Trying Python 3.{minor}.")
        with suppress(UnusableOracle):
            return _install(preset, version, overrides, folder, python, minor)
    if not missing or _has_wheel(preset, version, OURS):
        raise first
    minor, place = missing[0], root() / f"python-3.{missing[0]}"
    if command := pythons.fetch_command(minor, place):
        say(f"It has no wheel for Python 3.{OURS}. Getting Python 3.{minor} with {Path(command[0]).name}.")
        scratch.remove(place)
        _run(command, f"Getting Python 3.{minor}")
    if not (python := pythons.find(minor, place)):
        raise UnusableOracle(
            f"{preset.package} {version} has no wheel for Python 3.{OURS}, but for 3.{', 3.'.join(map(str, missing))}.",
            f"Put python3.{minor} on PATH, or one of these, which can get it: {', '.join(pythons.FETCHERS)}.",
        )
    return _install(preset, version, overrides, folder, python, minor)


def _install(
    preset: Preset, version: str, overrides: list[Requirement], folder: Path, base: Path, minor: int
) -> Converter:
    """Install the package alone, then its requirements: pip itself has no way to override one."""
    scratch.remove(folder)
    python, task = folder / "bin" / "python", f"Installing {preset.package} {version}"
    if _pip_runs_on(minor):
        _run([str(base), "-m", "venv", "--without-pip", str(folder)], "Making an environment")
        pip = [*_pip(), "--python", str(python)]
    else:
        _run([str(base), "-m", "venv", str(folder)], "Making an environment")
        pip = [str(python), *_pip()[1:]]
    install = [*pip, "install", "--no-warn-conflicts", WHEELS_ONLY]
    _run([*install, "--no-deps", f"{preset.package}=={version}"], task)
    if (probed := probe(python, preset.package)) is None:
        raise UnusableOracle(f"{task} gave no usable package.", "Install it yourself, and pass --oracle-python.")
    there = {"extra": "", "python_version": f"3.{minor}", "python_full_version": probed[0].python_version}
    declared = [r for r in map(Requirement, probed[1]) if not r.marker or r.marker.evaluate(there)]
    wanted = {canonicalize_name(r.name): r for r in declared if canonicalize_name(r.name) not in preset.dropped}
    wanted |= {canonicalize_name(r.name): r for r in (*map(Requirement, preset.requirements(version)), *overrides)}
    bare = [wanted.pop(name) for name in map(canonicalize_name, preset.bare) if name in wanted]
    for flags, requirements in ((["--no-deps"], bare), ([], list(wanted.values()))):
        if requirements:
            _run([*install, *flags, *map(str, requirements)], task)
    return probed[0]


def install_command(preset: Preset, converter: Converter, pins: Sequence[str] = ()) -> str:
    """What somebody else types to get this converter. `pins` are the releases of its companions."""
    release = converter.version.partition("+")[0]
    wanted = [f"{preset.package}=={release}", *preset.requirements(release)] if release else [preset.package]
    if converter.package in preset.relatives:
        wanted = [f"{converter.package}=={release}", "numpy"]
    pinned = {Requirement(text).name: text for text in (*wanted, *(e for e in converter.extras if preset.bare), *pins)}
    bare = [pinned.pop(name) for name in preset.bare if name in pinned]
    steps = {"pip install --no-deps": bare, "pip install": list(pinned.values())}
    return " && ".join(f"{command} {shlex.join(packages)}" for command, packages in steps.items() if packages)


def _pip() -> list[str]:
    """A pip that can install into another environment: ours if we have one, since it has the user's settings."""
    python = Path(sys.executable)
    try:
        usable = Version(importlib.metadata.version("pip")) >= Version("22.3")
    except importlib.metadata.PackageNotFoundError:
        usable = False
    if not usable:
        python = root() / "pip" / "bin" / "python"
        if not python.with_name("pip").exists():
            _run([sys.executable, "-m", "venv", str(root() / "pip")], "Making an environment with pip")
    return [str(python), "-m", "pip", "--disable-pip-version-check", "--no-input"]


def _pip_runs_on(minor: int) -> bool:
    """To install into an environment, pip runs in that environment's interpreter."""
    if minor == OURS:
        return True
    ask = "import importlib.metadata as m; print(m.metadata('pip')['Requires-Python'])"
    return f"3.{minor}" in SpecifierSet(_run([_pip()[0], "-c", ask], "Asking for pip's requirements").strip())


def releases(preset: Preset) -> list[str]:
    """The releases that pip lists for any Python that an environment may get, oldest first."""

    def listed(minor: int) -> list[str]:
        argv = [*pip, "index", "versions", f"--python-version=3.{minor}", preset.package]
        try:
            found = re.search(r"Available versions: (.+)", _run(argv, f"Asking for the releases of {preset.package}"))
        except UnusableOracle as error:
            if NO_WHEEL.search(str(error)):
                return []
            raise
        return found[1].replace(",", " ").split() if found else []

    pip = _pip()
    with ThreadPoolExecutor() as pool:
        if versions := set[str]().union(*pool.map(listed, (OURS, *OTHER_MINORS))):
            return sorted(versions, key=_release_order)
    raise UnusableOracle(
        f"pip lists no release of {preset.package}.", f"Check your package index, or name one: {preset.name}@VERSION"
    )


def _release_order(version: str) -> Version:
    """An old pip also lists names that are no versions."""
    try:
        return Version(version)
    except InvalidVersion:
        return Version("0")


def _has_wheel(preset: Preset, version: str, minor: int) -> bool:
    """`pip index` counts source archives too. Asked for an impossible release, pip lists those that it would take."""
    argv = [*_pip(), "download", "--no-deps", WHEELS_ONLY, f"--python-version=3.{minor}", f"--dest={root()}"]
    try:
        _run([*argv, f"{preset.package}<0"], "Asking for wheels")
    except UnusableOracle as error:
        if found := re.search(r"\(from versions: (.*)\)", str(error)):
            return any(SpecifierSet(f"=={version}").filter(re.findall(r"\d[^, ]*", found[1]), prereleases=True))
    return True  # a constraint of the user's hides the list, so only an attempt can tell


def _run(argv: list[str], task: str) -> str:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = [line for line in (done.stdout + done.stderr).splitlines() if line.strip() and "WARNING" not in line]
        raise UnusableOracle(
            f"{task} failed:",
            *(f"  {line}" for line in lines[-LINES_OF_PIP:]),
            "Choose another release, override a requirement with --with, or pass --oracle-python.",
        )
    return done.stdout


@contextmanager
def _installing() -> Iterator[None]:
    try:
        root().mkdir(parents=True, exist_ok=True)
        lock = (root() / "lock").open("w")
    except OSError as error:
        raise UnusableOracle(
            f"{root()} cannot be written: {error.strerror}.", "Set XDG_CACHE_HOME to a folder that can."
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise BadInput(f"{text!r} is not a version.", "Use a release such as 2.5.0, or latest.") from None


def _requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise BadInput(f"--with {text!r} is not a requirement.", "Use a form such as torch==2.13.0.") from None
