"""All that the rest of onnx-bisect may ask of an oracle. The kinds are commands, presets and Python functions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from ..runners.job import MODEL_FILE, Job

if TYPE_CHECKING:
    from ..model.model import Model
    from ..model.tensors.fills import Shape
    from ..model.tensors.values import Value
    from ..runners.runner import Demand
    from ..scrub import Scrubber
    from .keeping import Keeping

FOLDER_VARIABLE = "ONNX_BISECT_FOLDER"  # where the user typed their command
PYTHON = '"${PYTHON:-python3}"'  # the converter's interpreter, in `repro.sh`
USE_PLACEHOLDER = "Let the script take the model's path as an argument: --oracle 'python convert.py {model}'"


@dataclass(frozen=True)
class Traits:
    writes_outputs: bool = False
    single_input: bool = False
    # A user's command may write to a fixed path, so it needs a sandbox that keeps runs apart.
    parallel: Literal["always", "in a sandbox", "never"] = "always"
    half_precision: bool = False  # it computes in half precision, whatever the model's types
    quantizes: bool = False  # to 8 bits, so its results differ by more than half precision explains
    loose_shapes: bool = False  # see `Tolerance`
    fixes_shapes: bool = False  # what it makes of a dynamic model is for the shapes of one sample
    by_architecture: bool = False  # it has other code for each kind of processor
    minds_name: bool = False  # it may do something else for another name of the model's file
    installable: bool = False  # `preset@latest` gets its newest release
    names_node: str = ""  # a pattern for log lines that name the node at hand


@dataclass(frozen=True)
class Preprocessing:
    """From a file to what the model gets: (value - mean) * scale, with a row for each input."""

    means: Sequence[Sequence[float]] = ()
    scales: Sequence[Sequence[float]] = ()
    blue_first: bool = False
    arrays_too: bool = False  # `.npy` files hold raw values as well. Then only 4-D floats are ever preprocessed
    inputs: Sequence[str] = ()  # those that a line has files for, if not the model's own in their order


@dataclass(frozen=True)
class Spec:
    """How to get the oracle again. It is stored in `repro.json`."""

    preset: str | None = None
    version: str | None = None
    extras: Sequence[str] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    command: str | None = None
    in_place_of: str | None = None  # where a command without {model} opens its model


@dataclass(frozen=True)
class Recipe:
    """How somebody else runs the oracle. Nothing in it is private but `env`."""

    spec: Spec
    run: str | None = None  # shell code for `repro.sh`
    needs: str = ""  # what that takes for granted
    install: str | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)  # that go into the bundle
    own_files: Sequence[str] = ()  # of the user's, which it reads and which do not go into the bundle
    env: Mapping[str, str] = field(default_factory=dict)  # private: the variables that make it run on this machine
    included: Sequence[str] = ()  # the user's scripts and lists, where they asked to have them in the bundle
    settings: str = ""  # a preset's, as they are for this model


class Oracle(Protocol):
    label: str
    name: str = "The converter"  # for a report's title
    traits: Traits = Traits()
    spec: Spec = Spec()
    template: Job = Job(())  # what the jobs for all models have in common
    files: tuple[Path, ...] = ()  # what it is known to depend on, before any run has shown more

    def portable(self, model: Model, read: Sequence[Path], scrub: Scrubber) -> Recipe:
        """`read` lists the files that the oracle is known to read."""

    def tool(self, read: Sequence[Path], blamed: Sequence[str]) -> str:
        """The converter and its release, for a report's title. `blamed` has texts that name the code that failed."""
        return self.name

    def describe(self) -> dict[str, str]:
        """Rows for the table of a report's environment."""

    def demand(self) -> Demand:
        """What a worker of a cluster needs in order to run it."""
        raise TypeError(f"{self.label} runs in this process only")

    def job(self, model: Model, name: str = MODEL_FILE) -> Job:
        """Still without files and limits. `name` is that of the model's file."""
        return self.template

    def as_typed(self, path: Path) -> Oracle | None:
        """The same oracle, with each model at this path of the user's. None if that would make no difference."""
        return None

    def needs_inputs(self, model: Model) -> bool:
        return False

    def prepare(self, model: Model, shaped: Collection[str] = ()) -> tuple[Model, Mapping[str, Shape]]:
        """The model with the calibration list that the oracle's options name, and the input shapes that they give.

        The options are taken to speak of this model, and are fitted to every other one that has its `store`.
        `shaped` are the inputs whose shapes the user gave.
        """
        return model, {}

    def spec_for(self, model: Model) -> Spec:
        """With the options that do for this candidate what the user's do for the original."""
        return self.spec

    def compared(self, model: Model) -> Sequence[str]:
        """The tensors that it gives as outputs, where those are not the model's own."""
        return ()

    def calibration_sample(self, line: str, model: Model) -> dict[str, Value]:
        """The inputs that a line of that list stands for. Raises ValueError if there are none."""
        raise ValueError(f"{self.label} takes no calibration list")

    def preprocessing(self) -> Preprocessing | None:
        """What its options say is done to an image before the model gets it."""
        return None

    def keeping(self) -> Keeping:
        """For an oracle that was asked for with `keeps_nodes`. Raises `Error` if its options rule that out."""
        raise TypeError(f"{self.label} cannot keep nodes in float")

    def unquantized(self) -> Oracle | None:
        """The same converter without its quantization, if it quantizes and can keep nodes in float."""
        return None

    def private_folders(self) -> dict[Path, str]:
        """Folders that its logs may name, each with what to show in its place."""
        return {}

    def assumptions(self, log_end: Sequence[str]) -> list[str]:
        """What to tell a user whose model does not fail."""
        return []

    def explain(self, cause: Sequence[str]) -> list[str]:
        """What the words in a failure's cause mean that are ours, and not the user's."""
        return []

    def remarks(self, log: str) -> list[str]:
        """What a user should know about a run that passed with this log."""
        return []

    def better_oracle(self, logs: Sequence[str]) -> str | None:
        """The arguments for a preset that would take the candidates which gave these logs."""
        return None


def as_argument(path: str) -> str:
    """So that no program takes it for an option."""
    return f"./{path}" if path.startswith("-") else path
