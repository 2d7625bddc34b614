"""Run a bundle's model again, and say whether it still fails in the same way."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engine.examiner import Examiner
from ..engine.progress import Listener
from ..engine.start import check_sandbox, first_run
from ..errors import BadInput, UnusableOracle
from ..model.load import load
from ..oracles import environments
from ..oracles.oracle import Converter, Oracle, Preset
from ..oracles.resolve import PRESETS, OracleRequest, check_options, find_anywhere, preset_oracle, resolve
from ..oracles.signature import Failure, Verdict, same_across_builds
from ..runners.scratch import scratch_folder
from . import manifest
from .manifest import Manifest
from .scrub import Scrubber
from .text import clean_log
from .unpack import unpack

Agree = Callable[[str], bool]


def replay(
    source: Path, request: OracleRequest, overrides: Mapping[str, Any], agree: Agree, listener: Listener
) -> tuple[Verdict, Failure | None, Manifest]:
    """An empty `request.spec` means the bundle's own oracle. The bundle's scripts are never run."""
    with scratch_folder() as folder:
        bundle = folder / "bundle"
        unpack(source, bundle)
        recorded = manifest.read_manifest((bundle / manifest.NAME).read_bytes(), source)
        model = load(bundle / "minimal.onnx", folder)
        inputs = bundle / "inputs" if any((bundle / "inputs").iterdir()) else None
        settings = replace(recorded.settings, inputs=inputs, **overrides)
        oracle = _oracle(recorded, request, agree, listener)
        listener.say(f"Replaying with {oracle.label}.")
        examiner = Examiner(oracle, settings, folder, folder)
        start = first_run(model, examiner, listener)
        failure = start.reader.failure(replace(start.seen, log=Scrubber()(clean_log(start.seen.log))))
        if failure is None:
            return Verdict.PASS, None, recorded
        found, wanted = failure.signature, recorded.signature
        same_release = bool(oracle.converter and oracle.converter.version == recorded.version)
        if found.build == wanted.build and (found.build or same_release):
            same = found.key(settings.match) == wanted.key(settings.match)
        else:
            same = same_across_builds(found, wanted, settings.match)
        if not same:
            check_sandbox(start.seen, None, examiner)
        return Verdict.SAME if same else Verdict.OTHER, failure, recorded


def _oracle(recorded: Manifest, request: OracleRequest, agree: Agree, listener: Listener) -> Oracle:
    def ask(question: str) -> None:
        if not agree(question):
            raise UnusableOracle(
                f"The bundle wants to {question}", "Nothing was run. Agree with --yes, or choose your own --oracle."
            )

    spec = request.spec or recorded.preset
    if not spec:
        if not recorded.command:
            raise UnusableOracle("The bundle names no oracle that can be run again.", "Choose one with --oracle.")
        ask(f"run this command: {recorded.command}")
        return resolve(replace(request, spec=recorded.command), listener.say)
    preset = PRESETS.get(recorded.preset or "")
    if not request.spec and not preset:
        raise BadInput(f"The bundle needs the preset {spec!r}, which is not known here.", "Choose one with --oracle.")
    if preset and str(spec).partition("@")[0] == preset.name:
        if unusual := {k: v for k, v in recorded.options.items() if k not in (*preset.harmless, *request.options)}:
            ask(f"give the converter these options: {unusual}")
        request = replace(request, options={**recorded.options, **request.options})
    if request.spec or request.python or not preset:
        return resolve(replace(request, spec=spec), listener.say)
    check_options(preset, request.options)
    converter = _installed(preset, recorded.version, listener)
    if converter is None:
        version, extras = recorded.version or "latest", list(request.extras) or recorded.extras
        ask(f"install and run these packages: {', '.join([f'{preset.package} {version}', *extras])}")
        converter = environments.obtain(preset, version, extras, listener.say)
    return preset_oracle(preset, converter, request.options)


def _installed(preset: Preset, version: str | None, listener: Listener) -> Converter | None:
    """The bundle's release if it is here, and else whichever the user has."""
    usual = find_anywhere(preset)
    if not version or (usual and usual.version == version):
        return usual
    if (exact := environments.find(preset, version, ())) or not usual:
        return exact
    listener.say(
        f"The bundle was made with {version}, which is not installed. --oracle {preset.name}@{version} gets it."
    )
    return usual
