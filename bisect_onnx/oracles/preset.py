"""What a preset says about its converter. The presets themselves are in `presets/`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from .keeping import Keeping
from .protocol import Preprocessing, Traits

if TYPE_CHECKING:
    from ..model.model import Model
    from ..model.tensors.fills import Shape
    from .fitting import Correspondence

Values: TypeAlias = Mapping[str, Any]  # a preset's settings
# Given the files of a user's script and the logs of candidates, the arguments for a preset that would do better.
ScriptAdvice: TypeAlias = Callable[[Sequence[Path], Sequence[str]], str | None]


@dataclass(frozen=True)
class Preset:
    """It runs a `driver` in the converter's interpreter, or a `program` with `arguments`.

    One that has both uses the program on a device, where no Python is taken for granted.
    """

    name: str
    summary: str
    options: Mapping[str, str] = field(default_factory=dict)  # each with its description
    settings: Callable[[Mapping[str, str]], dict[str, Any]] = dict  # checks the options, and gives what the driver gets
    traits: Callable[[Values], Traits] = lambda settings: Traits()
    # The traits where the converter runs. The function says whether any file there matches a shell pattern.
    on_machine: Callable[[Traits, Callable[[str], bool]], Traits] = lambda traits, has_file: traits
    needs_inputs: Callable[[Values, Model], bool] = lambda settings, model: True
    harmless: tuple[str, ...] = ()  # options that cannot name a file or code, so a stranger's bundle may set them
    advice: str = ""  # on getting the converter
    notice: str = ""  # what a user must be told whenever it is installed for them
    passes_on: Mapping[str, str] = field(default_factory=dict)  # where other arguments of the converter come from
    script_advice: ScriptAdvice | None = None
    remarks: Callable[[str], list[str]] = lambda log: []  # on a run that passed

    package: str = ""  # the converter's distribution, whose version `preset@version` names
    aliases: tuple[str, ...] = ()  # other distributions of the same converter, which a user may have in its place
    relatives: tuple[str, ...] = ()  # those of another product that the driver runs too, and prefers. Never installed
    driver: Path | None = None
    preload: tuple[str, ...] = ()  # what the driver imports, or the driver itself, if that is worth a warm process
    only_launches: bool = False  # the driver imports nothing of the converter, and starts it as a program
    file_options: tuple[str, ...] = ()  # settings that are lists of the user's files
    # For a version: what is added to, or overrides, its declared requirements.
    requirements: Callable[[str], list[str]] = lambda version: []
    dropped: tuple[str, ...] = ()  # declared requirements that the driver does without
    bare: tuple[str, ...] = ()  # packages that serve without their own requirements
    companions: tuple[str, ...] = ()  # further packages that are part of the converter, so their releases matter too

    program: str = ""  # a standalone binary
    arguments: Callable[[Values, Model, str], list[str]] | None = None  # the last argument is the program's help
    release: str = ""  # a pattern for the version in its `--help`. Without one, the program is not asked
    file_flags: tuple[str, ...] = ()  # those of its `FLAG=PATH` arguments that name a file for it to read

    # The options that a user would have written for a candidate. Whatever names a tensor, or has an entry for each
    # input or output, needs this, and must be among `fitted`.
    fit: Callable[[Mapping[str, str], Correspondence], Mapping[str, str]] = lambda options, fit: options
    fitted: tuple[str, ...] = ()  # the settings that speak of one model
    compared: Callable[[Values], Sequence[str]] = lambda settings: ()  # see `Oracle.compared`
    input_shapes: Callable[[Values, Model], Mapping[str, Shape]] = lambda settings, model: {}
    preprocessing: Callable[[Values], Preprocessing] | None = None  # of the files in the option `dataset`
    for_dataset: Callable[[Values], Mapping[str, str]] = lambda settings: {}  # the options that `dataset` implies
    for_compare: Mapping[str, str] = field(default_factory=dict)  # the options that `--compare` implies
    for_input_shape: Mapping[str, str] = field(default_factory=dict)  # and those that `--input-shape` implies
    without_compare: Mapping[str, str] = field(default_factory=dict)  # the defaults that `for_compare` converts without
    run_by: str = ""  # a preset that takes the same options, runs this converter, and then runs the result

    keeping: Callable[[Values], Keeping] | None = None  # if its driver can keep nodes in float
    for_keeping: Mapping[str, str] = field(default_factory=dict)  # the options that `precision` implies
    unquantized: Callable[[Mapping[str, str]], Mapping[str, str]] | None = None  # the options without quantization

    @property
    def distributions(self) -> tuple[str, ...]:
        """Those that count as the converter. The first one that an interpreter has is the one."""
        return (*self.relatives, self.package, *self.aliases)


@dataclass(frozen=True)
class Converter:
    """An installed converter."""

    python: Path
    python_version: str
    version: str
    location: Path  # the package's list of files, or the program
    extras: tuple[str, ...] = ()  # the `--with` requirements of its managed environment
    help: str = ""
    package: str = ""  # the distribution that was found
