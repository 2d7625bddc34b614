"""Turn what the user wrote after `--oracle` into an oracle."""

import difflib
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import BadInput, UnusableOracle
from ..model.files import MODEL_FILE
from . import environments, installed, onnxruntime, pnnx, rknn
from .command import command_oracle
from .oracle import DRIVERS, Converter, Oracle, Preset

PRESETS = {preset.name: preset for preset in (rknn.PRESET, pnnx.PRESET, onnxruntime.PRESET)}


@dataclass(frozen=True)
class OracleRequest:
    spec: str | Callable[[Path], object]
    options: Mapping[str, str] = field(default_factory=dict)
    python: Path | None = None
    extras: Sequence[str] = ()


def resolve(request: OracleRequest, say: Callable[[str], None]) -> Oracle:
    spec = request.spec
    if callable(spec) or "{model}" in spec:
        if request.options or request.python or request.extras:
            raise BadInput("-O, --oracle-python and --with are for presets.", "Put such settings in the command.")
        return (
            Oracle(getattr(spec, "__name__", "a function"), function=spec) if callable(spec) else command_oracle(spec)
        )
    name, _, version = spec.strip().partition("@")
    if name not in PRESETS:
        close = difflib.get_close_matches(name, PRESETS, 1, 0.5)
        raise BadInput(
            f"The oracle {spec!r} is not a preset, and as a command it lacks {{model}}.",
            f"Did you mean {close[0]}?" if close else "Write {model} where the command takes the model's path.",
            f"The presets are: {', '.join(PRESETS)}",
        )
    preset = PRESETS[name]
    check_options(preset, request.options)
    if version and request.python:
        raise BadInput(f"{spec} and --oracle-python both choose the converter.", "Leave one of them out.")
    if request.extras and not version:
        raise BadInput("--with is for managed environments.", f"Name a release too: --oracle {name}@latest")
    converter = environments.obtain(preset, version, request.extras, say) if version else _find(preset, request.python)
    return preset_oracle(preset, converter, request.options)


def check_options(preset: Preset, options: Mapping[str, str]) -> None:
    for key in options:
        if key not in preset.options and not ("*" in preset.options and key.isidentifier()):
            raise BadInput(f"{preset.name} has no option {key!r}.", f"Its options are: {', '.join(preset.options)}")
    preset.settings(options)


def preset_oracle(preset: Preset, converter: Converter, options: Mapping[str, str]) -> Oracle:
    driver = DRIVERS / preset.driver
    return Oracle(
        label=f"{preset.package} {converter.version}".strip(),
        argv=(str(converter.python), str(driver), MODEL_FILE, json.dumps(preset.settings(options), sort_keys=True)),
        files=(driver, converter.location),
        preset=preset,
        converter=converter,
        options=options,
    )


def find_anywhere(preset: Preset) -> Converter | None:
    return installed.in_active_environment(preset) or next(iter(environments.existing(preset)), None)


def _find(preset: Preset, python: Path | None) -> Converter:
    get_one = f"--oracle {preset.name}@latest installs it in an environment of its own."
    if python is None:
        if found := find_anywhere(preset):
            return found
        raise UnusableOracle(
            f"{preset.package} is not installed.", get_one, "If another interpreter has it, pass --oracle-python PATH."
        )
    if not (path := shutil.which(python / "bin" / "python" if python.is_dir() else python)):
        raise UnusableOracle(f"--oracle-python: {python} is not a program.", "Give the path of a Python interpreter.")
    if probed := installed.probe(Path(path).absolute(), preset.package):
        return probed[0]
    raise UnusableOracle(f"{python} does not have {preset.package}.", f"Install it there. Without it, {get_one}")
