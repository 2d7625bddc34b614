"""An oracle, ready to run: what to start for a candidate, and what to tell others about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..model.model import Model

DRIVERS = Path(__file__).parent / "drivers"


@dataclass(frozen=True)
class Preset:
    name: str
    summary: str
    package: str  # the converter's distribution, whose version `preset@version` names
    driver: str
    options: Mapping[str, str]  # each with its description
    settings: Callable[[Mapping[str, str]], dict[str, Any]]  # checks the options, and gives what the driver gets
    needs_inputs: Callable[[Mapping[str, Any], Model], bool]
    requirements: Callable[[str], list[str]]  # for a version: what is added to, or overrides, its declared ones
    dropped: tuple[str, ...] = ()  # declared requirements that the driver does without
    pip_flags: tuple[str, ...] = ()  # for the install command in reports
    harmless: tuple[str, ...] = ()  # options that cannot name a file or code, so a stranger's bundle may set them
    program: str | None = None  # a standalone binary that serves as well as the package
    writes_outputs: bool = False
    advice: str = ""


@dataclass(frozen=True)
class Converter:
    """An installed converter."""

    python: Path
    python_version: str
    version: str
    location: Path
    extras: tuple[str, ...] = ()  # the `--with` requirements of its managed environment


@dataclass(frozen=True)
class Oracle:
    """Exactly one of `preset`, `command` and `function` is set."""

    label: str
    argv: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    files: tuple[Path, ...] = ()  # what it is known to depend on, before any run has shown more
    preset: Preset | None = None
    converter: Converter | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    command: str | None = None
    folder: Path | None = None  # where the user typed the command
    function: Callable[[Path], object] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.preset.settings(self.options) if self.preset else {}

    @property
    def writes_outputs(self) -> bool:
        return self.preset.writes_outputs if self.preset else "{outputs}" in (self.command or "")

    def needs_inputs(self, model: Model) -> bool:
        return self.preset.needs_inputs(self.settings, model) if self.preset else "{inputs}" in (self.command or "")
