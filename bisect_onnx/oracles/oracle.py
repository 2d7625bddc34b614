"""An oracle, ready to run: what to start for a candidate, and what to tell others about it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ..runners.job import Warm

if TYPE_CHECKING:
    from ..model.fills import Shape
    from ..model.model import Model


DRIVERS = Path(__file__).parent / "drivers"
Values: TypeAlias = Mapping[str, Any]  # a preset's settings


@dataclass(frozen=True)
class Preprocessing:
    """From a file to what the model gets: (value - mean) * scale, with a row for each input."""

    means: Sequence[Sequence[float]] = ()
    scales: Sequence[Sequence[float]] = ()
    blue_first: bool = False
    arrays_too: bool = False  # `.npy` files hold raw values as well


@dataclass(frozen=True)
class Preset:
    """It runs a `driver` in the converter's interpreter, or a `program` with `arguments`.

    One that has both uses the program on a device, where no Python is taken for granted.
    """

    name: str
    summary: str
    options: Mapping[str, str]  # each with its description
    settings: Callable[[Mapping[str, str]], dict[str, Any]]  # checks the options, and gives what the driver gets
    needs_inputs: Callable[[Values, Model], bool] = lambda settings, model: True
    harmless: tuple[str, ...] = ()  # options that cannot name a file or code, so a stranger's bundle may set them
    advice: str = ""  # on getting the converter

    package: str = ""  # the converter's distribution, whose version `preset@version` names
    driver: str = ""
    preload: tuple[str, ...] = ()  # what the driver imports, if that is worth a warm process
    # For a version: what is added to, or overrides, its declared requirements.
    requirements: Callable[[str], list[str]] = lambda version: []
    dropped: tuple[str, ...] = ()  # declared requirements that the driver does without
    bare: tuple[str, ...] = ()  # packages that serve without their own requirements

    program: str = ""  # a standalone binary
    arguments: Callable[[Values, Model, str], list[str]] | None = None  # the last argument is the program's help
    release: str = ""  # a pattern for the version in its `--help`. Without one, the program is not asked

    input_shapes: Callable[[Values, Model], Mapping[str, Shape]] = lambda settings, model: {}
    preprocessing: Callable[[Values], Preprocessing] | None = None  # of the files in the option `dataset`
    for_dataset: Callable[[Values], Mapping[str, str]] = lambda settings: {}  # the options that `dataset` implies
    single_input: bool = False
    one_at_a_time: bool = False  # runs share a device whose memory we cannot see
    names_node: str = ""  # a pattern for log lines that name the node at hand
    by_architecture: bool = False  # it has other code for each kind of processor

    writes_outputs: bool = False
    for_compare: Mapping[str, str] = field(default_factory=dict)  # the options that `--compare` implies
    is_half: Callable[[Values], bool] = lambda settings: False  # it computes in half precision
    loose_shapes: bool = False  # see `Tolerance`


@dataclass(frozen=True)
class Converter:
    """An installed converter."""

    python: Path
    python_version: str
    version: str
    location: Path  # the package's list of files, or the program
    extras: tuple[str, ...] = ()  # the `--with` requirements of its managed environment
    help: str = ""


@dataclass(frozen=True)
class Oracle:
    """Exactly one of `preset`, `command` and `function` is set."""

    label: str
    argv: tuple[str, ...] = ()  # for a preset's program, without the arguments
    env: Mapping[str, str] = field(default_factory=dict)
    files: tuple[Path, ...] = ()  # what it is known to depend on, before any run has shown more
    warm: Warm | None = None
    preset: Preset | None = None
    converter: Converter | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    uses_driver: bool = False
    command: str | None = None
    folder: Path | None = None  # where the user typed the command
    in_place_of: Path | None = None  # the model that an unchanged command opens
    function: Callable[[Path], object] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.preset.settings(self.options) if self.preset else {}

    @property
    def writes_outputs(self) -> bool:
        return self.preset.writes_outputs if self.preset else "{outputs}" in (self.command or "")

    def needs_inputs(self, model: Model) -> bool:
        return self.preset.needs_inputs(self.settings, model) if self.preset else "{inputs}" in (self.command or "")

    def arguments(self, model: Model) -> Sequence[str]:
        """What follows `argv` for this model."""
        if self.preset and self.preset.arguments and self.converter and not self.uses_driver:
            return self.preset.arguments(self.settings, model, self.converter.help)
        return ()
