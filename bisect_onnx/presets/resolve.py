"""Turn what the user wrote after `--oracle` into an oracle."""

import difflib
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from ..errors import BadInput, UnusableOracle
from ..oracles import environments, installed
from ..oracles.command import KEEPING_EXAMPLE, CommandOracle, is_command
from ..oracles.function import FunctionOracle
from ..oracles.preset import Converter, Preset
from ..oracles.preset_oracle import DriverOracle, ProgramOracle
from ..oracles.protocol import Oracle
from . import PRESETS

Ask: TypeAlias = Callable[[str], str]  # runs a line of shell where the oracle will run, and returns its output


@dataclass(frozen=True)
class OracleRequest:
    spec: str | Callable[[Path], object]
    options: Mapping[str, str] = field(default_factory=dict)
    python: Path | None = None
    extras: Sequence[str] = ()
    preload: Sequence[str] = ()
    keeps_nodes: bool = False  # it will be told which nodes to keep in float

    @property
    def preset(self) -> Preset | None:
        return None if callable(self.spec) else PRESETS.get(self.spec.strip().partition("@")[0])


@dataclass(frozen=True)
class Circumstances:
    say: Callable[[str], None]
    ask: Ask
    compare: bool = False
    device: str | None = None  # the host that runs the oracle, and has its own converter
    on_workers: bool = False  # a command's program need not be on this machine
    model: Path | None = None  # the file that a command without {model} is taken to open
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # from `--input-shape`


def resolve(request: OracleRequest, at: Circumstances) -> Oracle:
    spec, preset = request.spec, request.preset
    if request.keeps_nodes and (callable(spec) or (preset and not preset.keeping)):
        able = " or ".join(name for name, known in PRESETS.items() if known.keeping)
        raise BadInput(
            f"{preset.name if preset else 'A Python function'} cannot be told to keep nodes in float.",
            f"Use {able}, or a script of your own: {KEEPING_EXAMPLE}",
        )
    if callable(spec) or (not preset and is_command(spec)):
        if request.options or request.python or request.extras:
            raise BadInput("-O, --oracle-python and --with are for presets.", "Put such settings in the command.")
        if callable(spec):
            return FunctionOracle(spec)
        advice = [known.script_advice for known in PRESETS.values() if known.script_advice]
        elsewhere, keeps = bool(at.device or at.on_workers), request.keeps_nodes
        return CommandOracle(spec, request.preload, at.model, elsewhere, advice, at.compare, keeps_nodes=keeps)
    name, _, version = spec.strip().partition("@")
    if not preset:
        close = difflib.get_close_matches(name, PRESETS, 1, 0.5)
        raise BadInput(
            f"The oracle {spec!r} is neither a preset nor a program.",
            f"Did you mean {close[0]}?" if close else "Give your converter's command, such as 'python convert.py'.",
            f"The presets are: {', '.join(PRESETS)}",
        )
    implied = {**(preset.for_compare if at.compare else {}), **(preset.for_input_shape if at.input_shapes else {})}
    options = {**implied, **(preset.for_keeping if request.keeps_nodes else {}), **request.options}
    check_options(preset, options)
    if request.preload:
        raise BadInput("--preload is for your own Python command.", "Leave it out: presets import once by themselves.")
    if at.device and preset.driver and (request.python or not preset.arguments):
        return DriverOracle(preset, _find_on_device(preset, request, at), options, at.ask)
    if at.device or not preset.package:
        return _program_oracle(preset, request, options, at)
    if version and request.python:
        raise BadInput(f"{spec} and --oracle-python both choose the converter.", "Leave one of them out.")
    if request.extras and not version:
        raise BadInput("--with is for managed environments.", f"Name a release too: --oracle {name}@latest")
    if version:
        return DriverOracle(preset, environments.obtain(preset, version, request.extras, at.say), options)
    return DriverOracle(preset, _find(preset, request.python), options)


def check_options(preset: Preset, options: Mapping[str, str]) -> None:
    for key in options:
        if key not in preset.options and not ("*" in preset.options and key.isidentifier()):
            known = f"Its options are: {', '.join(preset.options)}" if preset.options else "It takes none."
            raise BadInput(f"{preset.name} has no option {key!r}.", known)
    preset.settings(options)


def _program_oracle(preset: Preset, request: OracleRequest, options: Mapping[str, str], at: Circumstances) -> Oracle:
    place = f"on {at.device}" if at.device else "here"
    if "@" in str(request.spec) or request.python or request.extras:
        raise BadInput(
            f"{preset.program} is taken from PATH {place}, and cannot be installed.",
            f"Use --oracle {preset.name}, without @, --with or --oracle-python.",
        )
    found = at.ask(f"command -v {preset.program}").strip().rpartition("\n")[2]
    if "/" not in found:
        raise UnusableOracle(f"{preset.program} is not on PATH {place}.", preset.advice or "Put its folder on PATH.")
    manual = at.ask(f"{shlex.quote(found)} --help") if preset.release else ""
    version = release[1] if preset.release and (release := re.search(preset.release, manual)) else ""
    converter = Converter(Path(sys.executable), "", version, Path(found), help=manual)
    return ProgramOracle(preset, converter, options, is_here=not at.device)


def _find_on_device(preset: Preset, request: OracleRequest, at: Circumstances) -> Converter:
    name_it = "Name the interpreter that has it with --oracle-python, by its path on the device."
    if "@" in str(request.spec) or request.extras:
        raise BadInput(
            f"Nothing is installed on a device, so {at.device} must have {preset.package} already.",
            f"Use --oracle {preset.name}, without @ or --with. {name_it}",
        )
    named = request.python or Path("python3")
    if not (python := installed.python_on_device(at.ask, named)):
        raise UnusableOracle(f"{named} is not a program on {at.device}, and {preset.package} needs Python.", name_it)
    if probed := installed.probe_device(at.ask, python, *preset.distributions):
        return probed[0]
    raise UnusableOracle(f"{python} on {at.device} does not have {preset.package}.", f"Install it there. {name_it}")


def find_anywhere(preset: Preset) -> Converter | None:
    return installed.in_active_environment(preset) or next(environments.existing(preset), None)


def _find(preset: Preset, python: Path | None) -> Converter:
    get_one = f"--oracle {preset.name}@latest installs it in an environment of its own. {preset.notice}".strip()
    wanted = " or ".join([*preset.relatives[:1], preset.package])
    if python is None:
        if found := find_anywhere(preset):
            return found
        raise UnusableOracle(
            f"{wanted} is not installed.", get_one, "If another interpreter has it, pass --oracle-python PATH."
        )
    if not (path := shutil.which(python / "bin" / "python" if python.is_dir() else python)):
        raise UnusableOracle(f"--oracle-python: {python} is not a program.", "Give the path of a Python interpreter.")
    if probed := installed.probe(Path(path).absolute(), *preset.distributions):
        return probed[0]
    raise UnusableOracle(f"{python} does not have {wanted}.", f"Install it there. Without it, {get_one}")
