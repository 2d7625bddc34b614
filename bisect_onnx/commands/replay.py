"""Run a bundle's model again, and say whether it still fails in the same way."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import BadInput, UnusableOracle
from ..failures.sameness import Rules, is_same
from ..failures.signature import Failure, Verdict
from ..model.files.load import load
from ..model.model import Model
from ..model.samples.given import read_more_samples
from ..oracles import environments
from ..oracles.preset import Converter, Preset
from ..oracles.protocol import Spec
from ..output.bundle import manifest
from ..output.bundle.manifest import Manifest
from ..output.bundle.unpack import unpack
from ..presets import PRESETS
from ..presets.resolve import OracleRequest, check_options, find_anywhere
from ..runners.job import MODEL_FILE
from ..runners.scratch import scratch_folder
from ..testbed.blame import check_sandbox
from ..testbed.examination import against_ordinary_model, against_own_command
from ..testbed.first_run import first_run
from ..testbed.policy import Policy
from ..testbed.progress import Listener
from ..testbed.settings import Settings
from .setup import Setup, set_up

Agree = Callable[[str], bool]


@dataclass(frozen=True)
class Repro:
    recorded: Manifest
    model: Model
    settings: Settings


@contextmanager
def opened(source: Path, overrides: Mapping[str, Any]) -> Iterator[tuple[Repro, Path]]:
    """Also gives a scratch folder. The bundle's scripts are never run."""
    with scratch_folder() as folder:
        bundle = folder / "bundle"
        unpack(source, bundle)
        recorded = manifest.read_manifest((bundle / manifest.NAME).read_bytes(), source)
        model = load(bundle / "minimal.onnx", folder)
        model = replace(model, more_samples=read_more_samples(bundle / "inputs", model.inputs))
        inputs = bundle / "inputs" if any((bundle / "inputs").iterdir()) else None
        yield Repro(recorded, model, replace(recorded.settings, inputs=inputs, **overrides)), folder


def replay(
    source: Path, request: OracleRequest, overrides: Mapping[str, Any], agree: Agree, listener: Listener
) -> tuple[Verdict, Failure | None, Manifest]:
    """An empty `request.spec` means the bundle's own oracle."""
    with opened(source, overrides) as (repro, folder):
        request, opens = _request(repro, request, agree, listener), repro.recorded.oracle.in_place_of
        with set_up(request, repro.settings, folder, listener.say, Path(opens) if opens else None) as setup:
            listener.say(f"Replaying with {setup.oracle.label}.")
            setup.describe_sandbox(listener.say)
            verdict, failure = rerun(repro, setup, folder, listener)
            return verdict, failure, repro.recorded


def rerun(
    repro: Repro, setup: Setup, folder: Path, listener: Listener, deadline: float = math.inf
) -> tuple[Verdict, Failure | None]:
    """Raises `OutOfTime` at the `deadline`."""
    settings, recorded = repro.settings, repro.recorded
    with setup.open_testbed(settings, folder) as testbed:
        policy = Policy.of(settings, shortcuts=False, deadline=deadline)
        first = first_run(testbed, repro.model, policy, listener, to_reduce=False, as_given=False)

        def is_as_recorded(failure: Failure) -> bool:
            wanted, build, version = recorded.signature, failure.signature.build, setup.oracle.spec.version
            is_one_build = build == wanted.build and (build or (version and version == recorded.oracle.version))
            rules = Rules(settings.match, across_builds=not is_one_build)
            return (first.reader.expects(first.observation) or not failure.log) and is_same(wanted, failure, rules)

        if first.failure and not is_as_recorded(first.failure):
            first = against_own_command(testbed, first, Path(MODEL_FILE), policy)
        # The recorded signature knows the harmless lines of its own converter, but not those of another release.
        if first.failure and not is_as_recorded(first.failure):
            first = against_ordinary_model(testbed, first, policy)
        if first.failure is None:
            return Verdict.PASS, None
        if is_as_recorded(first.failure):
            return Verdict.SAME, first.failure
        check_sandbox(testbed, first.observation, first.control)
        return Verdict.OTHER, first.failure


def ask(agree: Agree, question: str) -> None:
    if not agree(question):
        raise UnusableOracle(
            f"The bundle wants to {question}", "Nothing was run. Agree with --yes, or choose your own --oracle."
        )


def with_recorded_options(recorded: Spec, preset: Preset, request: OracleRequest, agree: Agree) -> OracleRequest:
    if unusual := {k: v for k, v in recorded.options.items() if k not in (*preset.harmless, *request.options)}:
        ask(agree, f"give the converter these options: {unusual}")
    return replace(request, options={**recorded.options, **request.options})


def _request(repro: Repro, request: OracleRequest, agree: Agree, listener: Listener) -> OracleRequest:
    recorded = repro.recorded.oracle
    spec = request.spec or recorded.preset
    if not spec:
        if not recorded.command or not ("{model}" in recorded.command or recorded.in_place_of):
            advice = "Choose one with --oracle: a preset, or a command with {model}."
            raise UnusableOracle("The bundle names no oracle that can be run again.", advice)
        ask(agree, f"run this command: {recorded.command}")
        return replace(request, spec=recorded.command)
    preset = PRESETS.get(recorded.preset or "")
    if not request.spec and not preset:
        raise BadInput(f"The bundle needs the preset {spec!r}, which is not known here.", "Choose one with --oracle.")
    if preset and str(spec).partition("@")[0] == preset.name:
        request = with_recorded_options(recorded, preset, request, agree)
    if request.spec or request.python or not preset or not preset.package or repro.settings.remote:
        return replace(request, spec=spec)
    check_options(preset, request.options)
    converter = _installed(preset, recorded.version, listener)
    if converter is None:
        version, extras = recorded.version or "latest", list(request.extras) or recorded.extras
        ask(agree, f"install and run these packages: {', '.join([f'{preset.package} {version}', *extras])}")
        return replace(request, spec=f"{spec}@{version}", extras=extras)
    return replace(request, spec=spec, python=converter.python if converter.version else None, extras=())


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
