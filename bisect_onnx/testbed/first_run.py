"""The first run: find samples for the model, and see how it ends."""

import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from onnx import ModelProto

from ..errors import BadInput, UnusableOracle
from ..failures.log_parser import complaints, log_end
from ..failures.reader import Reader
from ..failures.signature import CANNOT_START, CUT_SHORT, Failure, was_killed
from ..model.files.load import own_files
from ..model.files.render import Candidate, render, shared_pack
from ..model.files.sniff import text_form
from ..model.graph.names import names
from ..model.model import Model
from ..model.running.reference import NoReference
from ..model.samples import made_up, sizes
from ..model.samples.controls import control_candidates
from ..model.samples.given import read_inputs
from ..model.tensors.fills import Shape
from ..oracles.preload import imports_packages
from ..runners import worker
from ..runners.job import MODEL_FILE, Observation
from ..runners.worker import Exhausted
from .as_typed import switch_if_needed
from .policy import FIRST, Policy, RunMode
from .progress import Listener
from .settings import Settings
from .testbed import Testbed

COMPARE_STYLES = ("varied", "wide", "positive")
MOST_COMPLAINTS = 3
USUAL_OPERATORS = {"Gemm", "Conv", "Constant", "Identity"}  # the controls have them, or cuts and converters add them


@dataclass(frozen=True)
class FirstRun:
    original: Candidate
    observation: Observation
    reader: Reader
    failure: Failure | None
    control: Observation | None = None  # the run of one that passed


def reader_for(model: Model, settings: Settings) -> Reader:
    found = [name for items in names(model.proto).values() for name in items]
    for file in (MODEL_FILE, *list(own_files(model))[:1]):  # converters name their results after it
        found += [file, stem := file.rpartition(".")[0], re.sub(r"\W", "_", stem)]
    return Reader(found, {node.op_type for node in model.nodes} | USUAL_OPERATORS, settings.pattern)


def against_control(testbed: Testbed, first: FirstRun, policy: Policy) -> FirstRun:
    """The same run, read again without what an ordinary model gives too. That may leave no failure."""
    run = first.observation
    if first.failure and first.failure.signature.kind in ("signal", "error") and (run.log.strip() or run.crashes):
        for control in control_candidates(first.original.model):
            runs = testbed.known(control, policy) or [testbed.run(control, policy, FIRST)]
            if first.reader.learn_from_control(runs[-1]):
                return replace(first, failure=first.reader.failure(run), control=runs[-1])
    return replace(first, failure=first.reader.failure(run))


def against_own_command(
    testbed: Testbed, first: FirstRun, path: Path, policy: Policy, quick: Policy | None = None
) -> FirstRun:
    """The same run, or the one with the model at the user's own `path`, if the failure does not come there."""
    if not first.failure:
        return first
    run = switch_if_needed(testbed, first.original, first.failure, first.reader, path, policy, quick or policy)
    return replace(first, observation=run, failure=first.reader.failure(run)) if run else first


def first_run(
    testbed: Testbed,
    model: Model,
    policy: Policy,
    listener: Listener,
    mode: RunMode = FIRST,
    to_reduce: bool = True,
    with_control: bool = True,
    as_given: bool = True,
) -> FirstRun:
    """With `--compare`, other samples are tried until some show a difference.

    Unless it is `to_reduce`, the model gets samples only if the oracle takes them.
    `as_given` runs the user's own files, and not our rendering of them.
    """
    settings, reader = testbed.settings, reader_for(model, testbed.settings)
    for style in COMPARE_STYLES[: 1 if settings.inputs else None] if settings.compare else ("bland",):
        if model.files:
            original = _with_samples(testbed, model, style, policy, listener, to_reduce)
            original = from_own_files(original, testbed) if as_given else original
        else:  # a part of the user's model: it has its samples, and the oracle's options speak of the whole
            original = render(model, shared_pack(model))
        runs = testbed.known(original, policy, mode)
        try:
            while len(runs) < policy.repeat and not any(map(reader.failure, runs)):
                runs.append(testbed.run(original, policy, mode))
        except (NoReference, Exhausted) as error:
            raise BadInput(
                f"--compare needs onnxruntime to run the model, and it cannot: {error}",
                "Give samples that it runs on, with --inputs or --input-shape.",
            ) from None
        observation = next(filter(reader.failure, reversed(runs)), runs[-1])
        check_ending(observation, policy)
        first = FirstRun(original, observation, reader, reader.failure(observation))
        quick = warmed(testbed, first, policy) if to_reduce else policy
        if with_control:
            first = against_control(testbed, first, quick)
        if as_given and model.files and model.path:
            first = against_own_command(testbed, first, model.path, policy, quick)
        if with_control and first.observation is not observation:
            first = against_control(testbed, first, quick)
        if first.failure:
            break
    return first


def warmed(testbed: Testbed, first: FirstRun, policy: Policy) -> Policy:
    """With warm runs for the user's Python script, if its first, cold run shows that they may suit it."""
    warm, run = testbed.oracle.template.warm, first.observation
    if not (warm and warm.learns and policy.shortcuts and policy.repeat == 1 and first.failure):
        return policy
    is_about_limits = run.ending in CUT_SHORT or was_killed(run) or first.failure.signature.kind == "memory"
    if is_about_limits or not imports_packages(testbed.store.files):
        return policy
    return replace(policy, learnt=True, first_seconds=run.seconds)  # a fork may hang where a new process does not


def from_own_files(ours: Candidate, testbed: Testbed) -> Candidate:
    (name, path), *data = (files := own_files(ours.model)).items()
    if text_form(path):  # converters read only the binary form
        return ours
    is_same_file = not data and ours.content.is_in(path)
    minds_name = name != MODEL_FILE and testbed.oracle.traits.minds_name
    return replace(ours, own=files, stands_apart=minds_name or not is_same_file)


def _with_samples(
    testbed: Testbed, model: Model, style: str, policy: Policy, listener: Listener, to_reduce: bool
) -> Candidate:
    settings, oracle = testbed.settings, testbed.oracle
    if oracle.traits.single_input and len(model.inputs) != 1:
        raise BadInput(f"{oracle.label} takes one input, and the model has {len(model.inputs)}.", "Export it with one.")
    model, shapes = oracle.prepare(model, settings.input_shapes)
    given = read_inputs(settings.inputs, model.inputs) if settings.inputs else {}
    made_up.check_shapes(model.inputs, shapes, "An option of the oracle")
    chosen = {name: tuple(shape) for name, shape in settings.input_shapes.items()}
    shapes = {**shapes, **made_up.named_shapes(model.inputs, chosen)}
    if given and (missing := [value.name for value in model.inputs if value.name not in given]):
        listener.say(f"--inputs has nothing for {', '.join(missing)}, so samples were made up for that.")
    original, bound, began = render(model, shared_pack(model)), policy.bound(), time.monotonic()
    if not (to_reduce or testbed.uses_inputs(original)):
        return original
    try:
        for samples in made_up.guesses(model, shapes, given, style, partial(_has_room, bound)):
            original = replace(original, model=replace(model, samples=samples))
            if (objection := testbed.validator.objection(original, ["onnxruntime_run"], bound)) is None:
                break
            is_late = time.monotonic() - began > bound.seconds
            if is_late or testbed.validator.objection(original, ["onnxruntime_load"], bound):
                break
    except Exhausted as death:
        objection = str(death)
    if objection is not None:
        listener.say(f"onnxruntime does not run this model, so candidates need not either: {objection:.200}")
    is_first_try = style not in COMPARE_STYLES[1:]
    if is_first_try and testbed.uses_inputs(original) and (guessed := _guessed(original.model, {*shapes, *given})):
        listener.say(
            f"The sizes {guessed} are a guess, and the result may depend on them. Give yours with --input-shape."
        )
    return original


def _has_room(bound: worker.Bound, proto: ModelProto, shapes: Mapping[str, Shape]) -> bool:
    try:
        return worker.call(bound, sizes.has_room, proto, dict(shapes))
    except worker.Died:
        return True


def _guessed(model: Model, chosen: Collection[str]) -> str:
    """The samples' shapes that the user has not `chosen`, as `--input-shape` takes them. A batch of 1 is no guess."""
    free = {name for name, dims in model.declared_shapes.items() if None in dims[len(dims) > 1 :]} - set(chosen)
    return ",".join(f"{name}:{'x'.join(map(str, v.shape))}" for name, v in model.samples.items() if name in free)


def check_ending(observation: Observation, policy: Policy) -> None:
    """Raise if the run says nothing about the model."""
    if observation.ending == "exit" and observation.code in CANNOT_START:
        raise UnusableOracle(
            f"The oracle could not start, or has a fault of its own (exit {observation.code}):",
            *log_end(observation.log),
            "Check that it runs by hand.",
        )
    if observation.ending == "timeout" and not policy.timeout:
        raise UnusableOracle(
            f"The oracle had not ended after {observation.seconds:.0f} s.",
            "If it hangs, pass a --timeout that a healthy run meets. If it is just slow, pass a longer one.",
        )
    if observation.ending == "lost":
        raise UnusableOracle(
            "The connection was lost each time that this model ran, so there is no verdict on it.",
            "If it takes the whole machine down, pass a lower --memory-limit.",
        )


def remarks(testbed: Testbed, first: FirstRun) -> list[str]:
    """What a user should know about a run that passed."""
    run, lines = first.observation, testbed.oracle.remarks(first.observation.log)
    if errors := complaints(run.log)[:MOST_COMPLAINTS]:
        lines += ["It exited with 0, but printed:", *(f"  {line[:300]}" for line in errors)]
        lines.append("If that is the failure, give a few of its words with --expect.")
    if testbed.settings.expect and first.reader.expects(run):
        lines.append("Its output matches --expect, but so does that of an ordinary one-layer model.")
    if run.crashes:
        lines.append("A child process crashed, and the command went on. That is not taken for a failure.")
    return lines
