"""An oracle that is a preset with an installed converter: its driver, or its program."""

from __future__ import annotations

import glob
import json
import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from ..runners.job import FILES_VARIABLE, MODEL_FILE, File, Job, Warm
from ..runners.runner import Demand
from . import builds, environments, installed
from .keeping import Keeping
from .preset import Converter, Preset, Values
from .protocol import FOLDER_VARIABLE, PYTHON, Oracle, Preprocessing, Recipe, Spec, as_argument

if TYPE_CHECKING:
    from ..model.model import Model
    from ..model.tensors.fills import Shape
    from ..model.tensors.values import Value
    from ..scrub import Scrubber
    from .fitting import Original

SHARED_SCRIPT = "shared/driving.py"  # among the presets' folders


class PresetOracle(Oracle):
    """It may serve several models at once, as in `nightly`. A model and its candidates are known by their `store`."""

    def __init__(self, preset: Preset, converter: Converter, options: Mapping[str, str], release: str) -> None:
        self._preset, self._converter, self._settings = preset, converter, preset.settings(options)
        self.traits = preset.traits(self._settings)
        self.name = self.label = f"{preset.name} ({release})" if self.traits.by_architecture else release
        # What is left of a dataset goes with the repro's inputs, so the repro needs only what the dataset implied.
        self._dataset = options.get("dataset")
        implied = preset.for_dataset(self._settings) if self._dataset is not None else {}
        kept = {key: value for key, value in options.items() if key != "dataset"}
        self.spec = Spec(preset.name, converter.version, converter.extras, {**kept, **implied})
        self._originals: dict[Path, Original] = {}
        self._specs: WeakKeyDictionary[Model, Spec] = WeakKeyDictionary()

    def prepare(self, model: Model, shaped: Collection[str] = ()) -> tuple[Model, Mapping[str, Shape]]:
        from .datasets import read_list  # these import onnx
        from .fitting import Original

        for store in [store for store in list(self._originals) if not store.exists()]:
            self._originals.pop(store, None)
        self._originals[model.store] = Original(model, tuple(shaped))
        if self._dataset is not None and (how := self.preprocessing()):
            model = replace(model, listed=read_list(Path(self._dataset).expanduser(), model, how))
        return model, self._preset.input_shapes(self._settings, model)

    def spec_for(self, model: Model) -> Spec:
        from .fitting import Correspondence, Original

        if model not in self._specs:
            fit = Correspondence(self._originals.get(model.store) or Original(model), model)
            self._specs[model] = replace(self.spec, options=self._preset.fit(self._options(model), fit))
        return self._specs[model]

    def _options(self, model: Model) -> Mapping[str, str]:
        """As they are for its original."""
        original = self._originals.get(model.store)
        return {**(self._preset.for_input_shape if original and original.shaped else {}), **self.spec.options}

    def _settings_for(self, model: Model) -> Values:
        return self._preset.settings(self.spec_for(model).options)

    def needs_inputs(self, model: Model) -> bool:
        return self._preset.needs_inputs(self._preset.settings(self._options(model)), model)

    def compared(self, model: Model) -> Sequence[str]:
        return self._preset.compared(self._settings_for(model))

    def calibration_sample(self, line: str, model: Model) -> dict[str, Value]:
        from .datasets import load_sample

        return load_sample(line, model, self.preprocessing() or Preprocessing())

    def preprocessing(self) -> Preprocessing | None:
        return self._preset.preprocessing(self._settings) if self._preset.preprocessing else None

    def keeping(self) -> Keeping:
        assert self._preset.keeping
        return self._preset.keeping(self._settings)

    def describe(self) -> dict[str, str]:
        general = {key: value for key, value in self._settings.items() if key not in self._preset.fitted}
        rows = {"Converter": self.label, "Settings": _listed(general), "Installed with": ", ".join(self.spec.extras)}
        return {key: value for key, value in (rows | {"Python": self._converter.python_version}).items() if value}

    def assumptions(self, log_end: Sequence[str]) -> list[str]:
        settings = ", ".join(f"{key}={value}" for key, value in self._settings.items())
        return [f"Assumed settings: {settings or 'the defaults'}. Change them with -O (see: onnx-bisect oracles)."]

    def explain(self, cause: Sequence[str]) -> list[str]:
        preset, said = self._preset, "\n".join(cause)
        # A plain word, such as `inputs`, counts only where it is written as an argument.
        meanings = {key: f"-O {key}: {text}" for key, text in preset.options.items() if key != "*"} | {
            **preset.passes_on
        }
        found = [k for k in meanings if re.search(rf"\b{k}\b" if "_" in k else rf"['`]{k}['`]|\b{k} ?=", said)]
        return [f"`{key}` is an argument of the preset's, not a part of your model ({meanings[key]})." for key in found]

    def remarks(self, log: str) -> list[str]:
        return self._preset.remarks(log)

    def _recipe(self, model: Model, scrub: Scrubber) -> Recipe:
        """The part that drivers and programs have in common."""
        options = {key: scrub(value) for key, value in self.spec_for(model).options.items()}
        spec = replace(self.spec, extras=list(map(scrub, self.spec.extras)), options=options)
        return Recipe(spec, settings=scrub(_listed(self._settings_for(model))))


class DriverOracle(PresetOracle):
    def __init__(
        self, preset: Preset, converter: Converter, options: Mapping[str, str], ask: Callable[[str], str] | None = None
    ) -> None:
        """With `ask`, the converter is on the device where that runs a line of shell."""
        probe = partial(installed.probe_device, ask) if ask else installed.probe
        probed = {name: probe(converter.python, name) for name in preset.companions}
        self._companions = {name: found[0] for name, found in probed.items() if found}
        parts = {converter.package or preset.package: converter, **self._companions}
        releases = (f"{name} {part.version}".strip() for name, part in parts.items())
        super().__init__(preset, converter, options, " with ".join(releases))
        assert preset.driver
        self._driver, self._ask, self._is_here = preset.driver, ask, ask is None
        shared = preset.driver.parent.parent / SHARED_SCRIPT
        self._scripts = [preset.driver, shared] if "import driving" in preset.driver.read_text() else [preset.driver]
        self.traits = replace(self.traits, installable=self._is_here and converter.package not in preset.relatives)
        self.traits = preset.on_machine(self.traits, partial(_has_file, ask))
        self.template = self._job(MODEL_FILE, self._settings)
        packages = (converter, *self._companions.values()) if self._is_here else ()
        self.files = (*self._scripts, *(found.location for found in packages))

    def job(self, model: Model, name: str = MODEL_FILE) -> Job:
        return self._job(name, self._settings_for(model))

    def unquantized(self) -> Oracle | None:
        if not (self.traits.quantizes and self._preset.unquantized):
            return None
        return DriverOracle(self._preset, self._converter, self._preset.unquantized(self.spec.options), self._ask)

    def _job(self, name: str, settings: Values) -> Job:
        # A dataset reaches the driver among the job's inputs.
        text = json.dumps({key: value for key, value in settings.items() if key != "dataset"}, sort_keys=True)
        python, arguments = (str(self._converter.python),), (str(self._driver), as_argument(name), text)
        if not self._is_here:  # the driver goes with each job
            scripts = {script.name: File(script, borrowed=True) for script in self._scripts}
            return Job((*python, self._driver.name, *arguments[1:]), scripts)
        warm = Warm(python, arguments, self._preset.preload, only_launches=self._preset.only_launches)
        return Job(python + arguments, warm=warm if warm.modules else None)

    def portable(self, model: Model, read: Sequence[Path], scrub: Scrubber) -> Recipe:
        settings = shlex.quote(scrub(self.job(model).argv[-1]))
        pins = [f"{name}=={found.version}" for name, found in self._companions.items()]
        paths = [value for key, value in self.spec.options.items() if key not in self._preset.file_options]
        paths += [path for key in self._preset.file_options for path in self._settings.get(key, ())]
        return replace(
            self._recipe(model, scrub),
            run=f'cd "${FILES_VARIABLE}" && {PYTHON} {self._driver.name} {MODEL_FILE} {settings}',
            needs=f"{self.label} in python3, or in the interpreter that $PYTHON names",
            install=scrub(environments.install_command(self._preset, self._converter, pins)),
            env={"PYTHON": str(self._converter.python)},
            files={script.name: script.read_bytes() for script in self._scripts},
            own_files=[scrub(path) for path in dict.fromkeys(paths) if "/" in path and os.path.exists(path)],
        )

    def private_folders(self) -> dict[Path, str]:
        return {self._converter.python.parent.parent: "<environment>"} | {path.parent: "." for path in self._scripts}

    def demand(self) -> Demand:
        managed = self._converter.python.is_relative_to(environments.root())
        module = f"{__name__.partition('.')[0]}.presets.{self._driver.parent.name}"
        return Demand(partial(builds.locate_package, module, self._converter, self.template.argv[:2], managed), {})


class ProgramOracle(PresetOracle):
    def __init__(self, preset: Preset, converter: Converter, options: Mapping[str, str], is_here: bool) -> None:
        super().__init__(preset, converter, options, f"{preset.program} {converter.version}".strip())
        self.template, self.files = Job((str(converter.location),)), (converter.location,) if is_here else ()
        self._folder = Path.cwd() if is_here else None

    def job(self, model: Model, name: str = MODEL_FILE) -> Job:
        words = []
        for word in self._arguments(model, name):
            file = self._own_file(word)
            words.append(f"{word.partition('=')[0]}={file}" if file else word)
        return Job((*self.template.argv, *words))

    def _arguments(self, model: Model, name: str) -> list[str]:
        assert self._preset.arguments
        first, *rest = self._preset.arguments(self._settings_for(model), model, self._converter.help)
        return [first.replace(MODEL_FILE, as_argument(name)), *rest]

    def _own_file(self, word: str) -> Path | None:
        """The user's file that an argument names. A run starts in another folder than the one that they meant."""
        flag, _, value = word.partition("=")
        path = self._folder and self._folder / os.path.expanduser(value)
        return path if path and flag in self._preset.file_flags and os.path.isfile(path) else None

    def portable(self, model: Model, read: Sequence[Path], scrub: Scrubber) -> Recipe:
        words, own_files = [self._preset.program], []
        for word in self._arguments(model, MODEL_FILE):
            if not (file := self._own_file(word)):
                words.append(shlex.quote(scrub(word)))
                continue
            assert self._folder
            if file.is_relative_to(self._folder):
                start, rest = f'"${FOLDER_VARIABLE}"/', str(file.relative_to(self._folder))
            elif file.is_relative_to(Path.home()):
                start, rest = '"$HOME"/', str(file.relative_to(Path.home()))
            else:
                start, rest = "", str(file)
            words.append(f"{word.partition('=')[0]}={start}{shlex.quote(rest)}")
            own_files.append(scrub(str(file)))
        run = f'cd "${FILES_VARIABLE}" && {" ".join(words)}'
        return replace(self._recipe(model, scrub), run=run, needs=f"{self.label} on PATH", own_files=own_files)

    def demand(self) -> Demand:
        return Demand(partial(builds.locate_program, self._preset.program, self.template.argv), {})


def _has_file(ask: Callable[[str], str] | None, pattern: str) -> bool:
    if ask is None:
        return bool(glob.glob(pattern))
    return "found" in ask(f'for file in {pattern}; do [ ! -e "$file" ] || echo found; done').split()


def _listed(settings: Values) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items() if key != "dataset" and value not in ([], {}))
