"""The first run of a model: find samples for it, and examine it as the user would run it."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from onnx import ModelProto

from ..errors import BadInput, UnusableOracle
from ..failures.signature import CUT_SHORT, was_killed
from ..model.files.load import own_files
from ..model.files.render import Candidate, render, shared_pack
from ..model.files.sniff import text_form
from ..model.model import Model
from ..model.samples import made_up, sizes
from ..model.samples.given import read_inputs
from ..model.tensors.fills import Shape
from ..oracles.preload import imports_packages
from ..runners import worker
from ..runners.job import MODEL_FILE
from ..runners.worker import Exhausted
from .examination import Examination, examine, reader_for, with_controls
from .policy import FIRST, Policy, RunMode
from .progress import Listener
from .testbed import Testbed
from .verdicts import Invalid, Unknown

COMPARE_STYLES = ("varied", "wide", "positive")


def first_run(
    testbed: Testbed,
    given: Model | Candidate,
    policy: Policy,
    listener: Listener,
    mode: RunMode = FIRST,
    to_reduce: bool = True,
    as_given: bool = True,
    meanwhile: Callable[[Candidate, Policy], object] | None = None,
) -> Examination:
    """Examine a model that was just loaded, or a candidate that has its samples. Raises if there is no verdict.

    With `--compare`, other samples are tried until some show a difference. Unless the model is `to_reduce`, it gets
    samples only if the oracle takes them. `as_given` runs the user's own files, and checks a failure against controls.
    `meanwhile` may be called while the oracle runs.
    """
    settings, model = testbed.settings, given if isinstance(given, Model) else given.model
    reader, styles = reader_for(model, settings), COMPARE_STYLES if settings.compare else ("bland",)
    for style in styles[:1] if settings.inputs or isinstance(given, Candidate) else styles:
        if isinstance(given, Candidate):
            candidate = given
        else:
            candidate = _with_samples(testbed, model, style, policy, listener, to_reduce)
            candidate = from_own_files(candidate, testbed) if as_given else candidate
        work = partial(meanwhile, candidate, policy) if meanwhile else None
        seen = or_raise(examine(testbed, candidate, reader, policy, mode, meanwhile=work))
        if as_given:
            quick = warmed(testbed, seen, policy) if to_reduce else policy
            seen = with_controls(testbed, seen, model.path, policy, quick)
        if seen.failure:
            break
    return seen


def or_raise(result: Examination | Invalid | Unknown) -> Examination:
    """Raise if the user's own model got no verdict, since nothing can be done without one."""
    if isinstance(result, Examination):
        return result
    if isinstance(result, Unknown) and result.observation:
        raise UnusableOracle(result.why)
    raise BadInput(
        f"--compare needs onnxruntime to run the model, but {result.why}",
        "Give samples that it runs on, with --inputs or --input-shape.",
    )


def warmed(testbed: Testbed, first: Examination, policy: Policy) -> Policy:
    """The policy with warm runs for the user's Python script, if the first, cold run shows that they may suit it."""
    warm, run = testbed.oracle.template.warm, first.observation
    if not (warm and warm.learns and policy.shortcuts and policy.repeat == 1 and first.failure):
        return policy
    is_about_limits = run.ending in CUT_SHORT or was_killed(run) or first.failure.signature.kind == "memory"
    if is_about_limits or not imports_packages(testbed.store.files):
        return policy
    return replace(policy, auto_preload=True, first_seconds=run.seconds)  # a fork may hang where a new process does not


def from_own_files(ours: Candidate, testbed: Testbed) -> Candidate:
    """The candidate with the user's own files in place of our rendering of them."""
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
