"""The first run: find samples for the model, see how it fails, and make sure that the model is to blame."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto

from ..errors import BadInput, NoFailure, UnusableOracle
from ..model import samples, validity
from ..model.controls import control_models
from ..model.files import SHARED_FROM, Pack, Rendered, external_data, render
from ..model.given_inputs import read_inputs
from ..model.load import load
from ..model.model import Model
from ..model.names import names
from ..oracles.reference import NoReference
from ..oracles.signature import Failure, Judge, Reader, Verdict
from ..oracles.telling import Masker, lines_of
from ..runners.job import Observation
from .examiner import Examiner
from .progress import Listener
from .settings import Settings

COMPARE_STYLES = ("varied", "wide", "positive")
CANNOT_START = (126, 127)
REFUSALS = re.compile(
    r"Read-only file system|Network is unreachable|failure in name resolution|Could not resolve host"
    r"|Connection refused|Permission denied"
)
LOG_END = 5  # lines
SANDBOX_OFF = "If you trust the converter, pass --sandbox off."


@dataclass(frozen=True)
class Start:
    original: Rendered
    seen: Observation
    reader: Reader
    failure: Failure | None


def shared_pack(model: Model) -> Pack | None:
    pack = Pack(external_data(model))
    return pack if pack.size > SHARED_FROM else None


def reader_for(model: Model, settings: Settings, masked: Collection[str] = ()) -> Reader:
    """It masks the model's names, and the operators in `masked`."""
    found = [name for items in names(model.proto).values() for name in items]
    return Reader(Masker([*found, *masked], {node.op_type for node in model.nodes} - set(masked)), settings.pattern)


def first_run(model: Model, examiner: Examiner, listener: Listener) -> Start:
    """With `--compare`, other samples are tried until some show a difference."""
    settings, reader = examiner.settings, reader_for(model, examiner.settings)
    if not examiner.oracle.function:
        listener.say(f"Sandbox: {examiner.isolation.describe()}.")
        if not examiner.isolation.reads_crash_sites:
            listener.say("Crash sites cannot be read here (no ptrace). Crashes are told apart by signal and message.")
    styles = COMPARE_STYLES[: 1 if settings.inputs else None] if settings.compare else ("bland",)
    for style in styles:
        original = _with_samples(model, examiner, style, listener)
        try:
            seen = examiner.observe(original, audit=True)
        except NoReference as error:
            raise BadInput(
                f"--compare needs onnxruntime to run the model, and it cannot: {error}",
                "Give samples that it runs on, with --inputs or --input-shape.",
            ) from None
        if failure := reader.failure(seen):
            break
    _check_ending(seen, examiner)
    return Start(original, seen, reader, failure)


def _with_samples(model: Model, examiner: Examiner, style: str, listener: Listener) -> Rendered:
    settings = examiner.settings
    given = read_inputs(settings.inputs, model.inputs) if settings.inputs else {}
    shapes = {name: tuple(shape) for name, shape in settings.input_shapes.items()}
    if given and (missing := [value.name for value in model.inputs if value.name not in given]):
        listener.say(f"--inputs has nothing for {', '.join(missing)}, so samples were made up for that.")
    rendered = render(model, shared_pack(model))
    path = examiner.stage.put(rendered)
    for guess in samples.guesses(model, shapes, given, style):
        objection = validity.objection("onnxruntime_run", path, guess)
        if objection is None or validity.objection("onnxruntime_load", path, guess):
            break
    if objection:
        listener.say(f"onnxruntime does not run this model, so candidates need not either: {objection[:200]}")
    return replace(rendered, model=replace(model, samples=guess))


def _check_ending(seen: Observation, examiner: Examiner) -> None:
    if seen.ending == "exit" and seen.code in CANNOT_START:
        raise UnusableOracle(
            f"The oracle could not start (exit {seen.code}):", *_log_end(seen), "Check that it runs by hand."
        )
    if seen.ending == "timeout" and not examiner.settings.timeout:
        raise UnusableOracle(
            f"The oracle had not ended after {seen.seconds:.0f} s.",
            "If it hangs, pass a --timeout that a healthy run meets. If it is just slow, pass a longer one.",
        )
    if seen.ending == "memory" and not examiner.settings.memory_limit:
        raise UnusableOracle(
            f"The oracle took over {seen.peak_memory >> 20} MB, most of this machine's memory.",
            "If that is the bug, pass a --memory-limit that a healthy run meets.",
        )


def judge_for(start: Start, examiner: Examiner, store: Path) -> Judge:
    """The judge of this failure. Raises if there is none, or if it is not the model's."""
    settings = examiner.settings
    if start.failure is None:
        raise NoFailure(f"The model does not fail with {examiner.oracle.label}.", *_assumptions(start, examiner))
    judge = Judge(start.reader, start.failure.signature, settings.match)
    if judge.verdict(start.seen) is not Verdict.SAME:
        raise NoFailure(
            f"The model fails, but its output does not match --expect {settings.expect!r}. It ends with:",
            *_log_end(start.seen),
            "Change --expect, or leave it out.",
        )
    examiner.calibrate(start.seen)
    # A converter that fails on anything may still name the operator that it was at.
    model, controls = start.original.model, list(control_models())
    operators = {node.op_type for node in (*model.nodes, *(control.graph.node[0] for control in controls))}
    reader = reader_for(model, settings, operators)
    lenient = Judge(reader, (reader.failure(start.seen) or start.failure).signature, settings.match)
    for control in (_run_control(proto, examiner, store) for proto in controls):
        if lenient.verdict(control) is not Verdict.SAME:
            check_sandbox(start.seen, control, examiner)
            return judge
    refused = [f"The sandbox refused {', '.join(start.seen.refused[:3])}. {SANDBOX_OFF}"] if start.seen.refused else []
    raise UnusableOracle(
        f"{examiner.oracle.label} fails like this on any model: it's your environment or the command, not the model.",
        f"Two ordinary one-layer models gave the same failure: {start.failure}",
        *(refused or ["Check the converter's installation and options, the limits, and the machine (an emulator?)."]),
    )


def _run_control(proto: ModelProto, examiner: Examiner, store: Path) -> Observation:
    path = store / "control.onnx"
    path.write_bytes(proto.SerializeToString())
    model = load(path, store)
    guess = next(samples.guesses(model, {}, {}, "varied"))
    return examiner.observe(render(replace(model, samples=guess)), audit=True)


def check_sandbox(failing: Observation, control: Observation | None, examiner: Examiner) -> None:
    """Raise if the sandbox refused the failing run something that a healthy run never asked for, or did without."""
    if not examiner.isolation.confines or failing.difference:
        return
    complaints = [line.strip() for line in lines_of(failing.log)[-LOG_END:] if REFUSALS.search(line)]
    new_complaints = [line for line in complaints if control is None or line not in control.log]
    new_refusals = sorted(set(failing.refused) - set(control.refused)) if control else []
    if new_refusals or new_complaints:
        raise UnusableOracle(
            "The sandbox may have caused this failure, so it is not taken for the bug.",
            f"It refused {new_refusals[0]}." if new_refusals else f"The oracle said: {new_complaints[0]}",
            f"Let the command write into its working folder or $TMPDIR. {SANDBOX_OFF}",
        )


def _log_end(seen: Observation) -> list[str]:
    return [f"  {line[:300]}" for line in lines_of(seen.log)[-LOG_END:]]


def _assumptions(start: Start, examiner: Examiner) -> list[str]:
    oracle, model = examiner.oracle, start.original.model
    lines = []
    if oracle.preset:
        settings = ", ".join(f"{key}={value}" for key, value in oracle.settings.items())
        lines.append(f"Assumed settings: {settings or 'the defaults'}. Change them with -O (see: onnx-bisect oracles).")
    elif oracle.command:
        lines += ["The command exited with 0, which is taken to mean that the converter coped.", *_log_end(start.seen)]
    if oracle.needs_inputs(model) and not examiner.settings.inputs:
        shapes = (f"{name}:{'x'.join(map(str, getattr(v, 'shape', '?')))}" for name, v in model.samples.items())
        lines.append(
            f"Assumed inputs: made-up values, {', '.join(shapes)}. Change them with --inputs or --input-shape."
        )
    if examiner.settings.compare:
        lines.append("The outputs agree within the tolerance. Tighten it with --rtol and --atol.")
    elif oracle.writes_outputs:
        lines.append("If the outputs are wrong rather than missing, add --compare.")
    return lines
