"""An oracle that is a preset with an installed converter: its driver, or its program."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..runners.job import FILES_VARIABLE, MODEL_FILE, Job, Warm
from ..runners.runner import Demand
from . import builds, environments
from .preset import Converter, Preset
from .protocol import PYTHON, Oracle, Recipe, Spec

if TYPE_CHECKING:
    from ..model.model import Model
    from ..model.samples.fills import Shape
    from ..model.samples.values import Value
    from ..scrub import Scrubber


class PresetOracle(Oracle):
    def __init__(self, preset: Preset, converter: Converter, options: Mapping[str, str], tool: str) -> None:
        self._preset, self._converter, self._settings = preset, converter, preset.settings(options)
        self.traits, release = preset.traits(self._settings), f"{tool} {converter.version}".strip()
        self.name = self.label = f"{preset.name} ({release})" if self.traits.by_architecture else release
        # What is left of a dataset goes with the repro's inputs, so the repro needs only what the dataset implied.
        self._dataset = options.get("dataset")
        implied = preset.for_dataset(self._settings) if self._dataset is not None else {}
        kept = {key: value for key, value in options.items() if key != "dataset"}
        self.spec = Spec(preset.name, converter.version, converter.extras, {**kept, **implied})

    def needs_inputs(self, model: Model) -> bool:
        return self._preset.needs_inputs(self._settings, model)

    def prepare(self, model: Model) -> tuple[Model, Mapping[str, Shape]]:
        from .datasets import read_list  # it imports onnx

        if self._preset.preprocessing and self._dataset is not None:
            model = replace(model, listed=read_list(Path(self._dataset).expanduser(), len(model.inputs)))
        return model, self._preset.input_shapes(self._settings, model)

    def calibration_sample(self, line: str, model: Model) -> dict[str, Value]:
        from .datasets import load_sample

        assert self._preset.preprocessing
        return load_sample(line, model, self._preset.preprocessing(self._settings))

    def describe(self) -> dict[str, str]:
        settings = [f"{k}={value}" for k, value in self._settings.items() if k != "dataset" and value not in ([], {})]
        rows = {"Converter": self.label, "Settings": ", ".join(settings), "Installed with": ", ".join(self.spec.extras)}
        return {key: value for key, value in (rows | {"Python": self._converter.python_version}).items() if value}

    def assumptions(self, log_end: Sequence[str]) -> list[str]:
        settings = ", ".join(f"{key}={value}" for key, value in self._settings.items())
        return [f"Assumed settings: {settings or 'the defaults'}. Change them with -O (see: onnx-bisect oracles)."]

    def _shared_spec(self, scrub: Scrubber) -> Spec:
        options = {key: scrub(value) for key, value in self.spec.options.items()}
        return replace(self.spec, extras=list(map(scrub, self.spec.extras)), options=options)


class DriverOracle(PresetOracle):
    def __init__(self, preset: Preset, converter: Converter, options: Mapping[str, str]) -> None:
        super().__init__(preset, converter, options, preset.package)
        assert preset.driver
        # A dataset reaches the driver among the job's inputs.
        self._json = json.dumps({k: v for k, v in self._settings.items() if k != "dataset"}, sort_keys=True)
        python, arguments = (str(converter.python),), (str(preset.driver), MODEL_FILE, self._json)
        self.template = Job(
            python + arguments, warm=Warm(python, arguments, preset.preload) if preset.preload else None
        )
        self._driver, self.files = preset.driver, (preset.driver, converter.location)

    def portable(self, model: Model, read: Sequence[Path], scrub: Scrubber) -> Recipe:
        return Recipe(
            self._shared_spec(scrub),
            run=f'cd "${FILES_VARIABLE}" && {PYTHON} {self._driver.name} model.onnx {shlex.quote(scrub(self._json))}',
            needs=f"{self.label} in python3, or in the interpreter that $PYTHON names",
            install=scrub(environments.install_command(self._preset, self._converter)),
            files={self._driver.name: self._driver.read_bytes()},
            own_files=[scrub(path) for path in self.spec.options.values() if "/" in path and os.path.exists(path)],
        )

    def private_folders(self) -> dict[Path, str]:
        return {self._converter.python.parent.parent: "<environment>", self._driver.parent: "."}

    def demand(self) -> Demand:
        managed = self._converter.python.is_relative_to(environments.root())
        module = f"{__name__.partition('.')[0]}.presets.{self._driver.parent.name}"
        return Demand(partial(builds.locate_package, module, self._converter, self.template.argv[:2], managed), {})


class ProgramOracle(PresetOracle):
    def __init__(self, preset: Preset, converter: Converter, options: Mapping[str, str], is_here: bool) -> None:
        super().__init__(preset, converter, options, preset.program)
        self.template, self.files = Job((str(converter.location),)), (converter.location,) * is_here

    def job(self, model: Model) -> Job:
        assert self._preset.arguments
        return Job((*self.template.argv, *self._preset.arguments(self._settings, model, self._converter.help)))

    def portable(self, model: Model, read: Sequence[Path], scrub: Scrubber) -> Recipe:
        line = shlex.join([self._preset.program, *map(scrub, self.job(model).argv[1:])])
        return Recipe(self._shared_spec(scrub), f'cd "${FILES_VARIABLE}" && {line}', f"{self.label} on PATH")

    def demand(self) -> Demand:
        return Demand(partial(builds.locate_program, self._preset.program, self.template.argv), {})
