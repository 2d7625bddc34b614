"""The first run: find samples for the model, see how it fails, and make sure that the model is to blame."""

import re
import time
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
from ..oracles.command import USE_PLACEHOLDER
from ..oracles.datasets import read_list
from ..oracles.oracle import Oracle
from ..oracles.reference import NoReference
from ..oracles.signature import Failure, Judge, Reader, Verdict
from ..oracles.telling import Masker, lines_of
from ..runners.job import Observation
from ..runners.runner import Runner
from .confirm import FRESH, Misled
from .examiner import Examiner, Manner
from .progress import Listener
from .settings import Settings

COMPARE_STYLES = ("varied", "wide", "positive")
CANNOT_START = (126, 127)
REFUSALS = re.compile(
    r"Read-only file system|Network is unreachable|failure in name resolution|Could not resolve host"
    r"|Connection refused|Permission denied"
)
LOG_END = 5  # lines
FIRST = Manner(audit=True, patient=True)
# A failure that shows half the time survives this many runs once in 256. A slow converter gets fewer.
RETRIES, LEAST_RETRIES, RETRY_SECONDS = 8, 3, 60.0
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


def describe_sandbox(oracle: Oracle, runner: Runner, listener: Listener) -> None:
    if not oracle.function:
        listener.say(f"Sandbox: {runner.isolation.describe()}.")
        if not runner.isolation.reads_crash_sites:
            listener.say("Crash sites cannot be read here (no ptrace). Crashes are told apart by signal and message.")


def first_run(
    model: Model, examiner: Examiner, listener: Listener, manner: Manner = FIRST, to_reduce: bool = True
) -> Start:
    """With `--compare`, other samples are tried until some show a difference.

    Unless it is `to_reduce`, the model gets samples only if the oracle takes them.
    """
    settings, reader = examiner.settings, reader_for(model, examiner.settings)
    styles = COMPARE_STYLES[: 1 if settings.inputs else None] if settings.compare else ("bland",)
    for style in styles:
        original = _with_samples(model, examiner, style, listener, to_reduce)
        try:
            seen = examiner.observe(original, manner)
            for _ in range(examiner.repeat - 1):
                seen = seen if reader.failure(seen) else examiner.run(original, manner)
        except NoReference as error:
            raise BadInput(
                f"--compare needs onnxruntime to run the model, and it cannot: {error}",
                "Give samples that it runs on, with --inputs or --input-shape.",
            ) from None
        if failure := reader.failure(seen):
            break
    _check_ending(seen, examiner)
    return Start(original, seen, reader, failure)


def first_failure(model: Model, examiner: Examiner, listener: Listener) -> Start:
    """As `first_run`, but a pass is believed only after further, cold runs."""
    start, began = first_run(model, examiner, listener), time.monotonic()
    if start.seen.warm and start.failure and start.failure.signature.kind == "memory":
        raise Misled  # a fork is not charged for the libraries that it leaves alone
    if start.failure or not (start.seen.warm or examiner.settings.repeat is None):
        return start
    listener.say("The model passes. Trying again, in case it fails only some of the time.")
    while (runs := len(known := examiner.known(start.original, patient=True))) < RETRIES or known[-1].warm:
        enough = runs >= (examiner.settings.repeat or LEAST_RETRIES) and not known[-1].warm
        if enough and (examiner.settings.repeat or time.monotonic() - began > RETRY_SECONDS):
            break
        seen = examiner.run(start.original, FRESH)
        _check_ending(seen, examiner)
        if failure := start.reader.failure(seen):
            if examiner.oracle.warm:
                examiner.distrust_shortcuts()
            return replace(start, seen=seen, failure=failure)
    return start


def _with_samples(model: Model, examiner: Examiner, style: str, listener: Listener, to_reduce: bool) -> Rendered:
    settings, oracle, preset = examiner.settings, examiner.oracle, examiner.oracle.preset
    if preset and preset.single_input and len(model.inputs) != 1:
        raise BadInput(f"{preset.name} takes one input, and the model has {len(model.inputs)}.", "Export it with one.")
    if preset and preset.preprocessing and "dataset" in oracle.options:
        model = replace(model, listed=read_list(Path(oracle.options["dataset"]).expanduser(), len(model.inputs)))
    given = read_inputs(settings.inputs, model.inputs) if settings.inputs else {}
    shapes = dict(preset.input_shapes(oracle.settings, model)) if preset else {}
    samples.check_shapes(model.inputs, shapes, "An option of the oracle")
    shapes |= {name: tuple(shape) for name, shape in settings.input_shapes.items()}
    if given and (missing := [value.name for value in model.inputs if value.name not in given]):
        listener.say(f"--inputs has nothing for {', '.join(missing)}, so samples were made up for that.")
    rendered, guesses = render(model, shared_pack(model)), samples.guesses(model, shapes, given, style)
    if not (to_reduce or examiner.uses_inputs(rendered)):
        return rendered
    path = examiner.stage.put(rendered)
    for guess in guesses:
        began = time.monotonic()
        objection = validity.objection("onnxruntime_run", path, guess)
        examiner.pace.validation = time.monotonic() - began
        if objection is None or validity.objection("onnxruntime_load", path, guess):
            break
    rendered = replace(rendered, model=replace(model, samples=guess))
    if objection:
        listener.say(f"onnxruntime does not run this model, so candidates need not either: {objection[:200]}")
    else:
        examiner.checks_passed[rendered.digest, rendered.inputs_digest] |= set(validity.CHECKS[2:])
    return rendered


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
    if seen.ending == "lost":
        raise UnusableOracle(
            "The connection was lost each time that this model ran, so there is no verdict on it.",
            "If it takes the whole machine down, pass a lower --memory-limit.",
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
    examiner.calibrate(start.original, start.seen)
    check_blame(start, examiner, store)
    return judge


def check_blame(start: Start, examiner: Examiner, store: Path) -> None:
    """Raise if the failure is not the model's."""
    assert start.failure
    settings = examiner.settings
    # A converter that fails on anything may still name the operator that it was at.
    model, controls = start.original.model, list(control_models())
    operators = {node.op_type for node in (*model.nodes, *(control.graph.node[0] for control in controls))}
    reader = reader_for(model, settings, operators)
    lenient = Judge(reader, (reader.failure(start.seen) or start.failure).signature, settings.match)
    for rendered in (_control(proto, store) for proto in controls):
        runs = [examiner.observe(rendered, FIRST)]
        runs += [examiner.run(rendered, FIRST) for _ in range(examiner.repeat - len(examiner.known(rendered, True)))]
        if all(lenient.verdict(control) is not Verdict.SAME for control in runs):
            check_sandbox(start.seen, runs[0], examiner)
            return
    if original := examiner.oracle.in_place_of:
        raise UnusableOracle(
            f"The command fails in the same way with an ordinary one-layer model in the place of {original.name}.",
            "Either it opens another file, so that it cannot be given a candidate, or it fails on any model.",
            USE_PLACEHOLDER,
        )
    refused = [f"The sandbox refused {', '.join(start.seen.refused[:3])}. {SANDBOX_OFF}"] if start.seen.refused else []
    raise UnusableOracle(
        f"{examiner.oracle.label} fails like this on any model: it's your environment or the command, not the model.",
        f"Two ordinary one-layer models gave the same failure: {start.failure}",
        *(refused or ["Check the converter's installation and options, the limits, and the machine (an emulator?)."]),
    )


def _control(proto: ModelProto, store: Path) -> Rendered:
    path = store / "control.onnx"
    path.write_bytes(proto.SerializeToString())
    model = load(path, store)
    guess = next(samples.guesses(model, {}, {}, "varied"))
    return render(replace(model, samples=guess))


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
    if oracle.in_place_of:
        lines.append(f"It was taken to open {oracle.in_place_of} by itself. {USE_PLACEHOLDER}")
    if oracle.needs_inputs(model) and not (examiner.settings.inputs or model.listed):
        shapes = (f"{name}:{'x'.join(map(str, getattr(v, 'shape', '?')))}" for name, v in model.samples.items())
        lines.append(
            f"Assumed inputs: made-up values, {', '.join(shapes)}. Change them with --inputs or --input-shape."
        )
    if examiner.settings.compare:
        lines.append("The outputs agree within the tolerance. Tighten it with --rtol and --atol.")
    elif oracle.writes_outputs:
        lines.append("If the outputs are wrong rather than missing, add --compare.")
    return lines
