"""The first run: find samples for the model, and see how it ends."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from ..errors import BadInput, UnusableOracle
from ..failures.log_parser import Masker, log_end
from ..failures.signature import Failure, Reader
from ..model.files.render import Candidate, render, shared_pack
from ..model.graph.names import names
from ..model.model import Model
from ..model.running.reference import NoReference
from ..model.samples import made_up
from ..model.samples.given import read_inputs
from ..runners.job import Observation
from ..runners.worker import Exhausted
from .policy import FIRST, Policy, RunMode
from .progress import Listener
from .settings import Settings
from .testbed import Testbed

COMPARE_STYLES = ("varied", "wide", "positive")
CANNOT_START = (126, 127)


@dataclass(frozen=True)
class FirstRun:
    original: Candidate
    observation: Observation
    reader: Reader
    failure: Failure | None


def reader_for(model: Model, settings: Settings, masked: Collection[str] = ()) -> Reader:
    """It masks the model's names, and the operators in `masked`."""
    found = [name for items in names(model.proto).values() for name in items]
    return Reader(Masker([*found, *masked], {node.op_type for node in model.nodes} - set(masked)), settings.pattern)


def first_run(
    testbed: Testbed, model: Model, policy: Policy, listener: Listener, mode: RunMode = FIRST, to_reduce: bool = True
) -> FirstRun:
    """With `--compare`, other samples are tried until some show a difference.

    Unless it is `to_reduce`, the model gets samples only if the oracle takes them.
    """
    settings, reader = testbed.settings, reader_for(model, testbed.settings)
    for style in COMPARE_STYLES[: 1 if settings.inputs else None] if settings.compare else ("bland",):
        original = _with_samples(testbed, model, style, policy, listener, to_reduce)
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
        if failure := reader.failure(observation):
            break
    check_ending(observation, policy)
    return FirstRun(original, observation, reader, failure)


def _with_samples(
    testbed: Testbed, model: Model, style: str, policy: Policy, listener: Listener, to_reduce: bool
) -> Candidate:
    settings, oracle = testbed.settings, testbed.oracle
    if oracle.traits.single_input and len(model.inputs) != 1:
        raise BadInput(f"{oracle.label} takes one input, and the model has {len(model.inputs)}.", "Export it with one.")
    model, shapes = oracle.prepare(model)
    given = read_inputs(settings.inputs, model.inputs) if settings.inputs else {}
    made_up.check_shapes(model.inputs, shapes, "An option of the oracle")
    shapes = {**shapes, **{name: tuple(shape) for name, shape in settings.input_shapes.items()}}
    if given and (missing := [value.name for value in model.inputs if value.name not in given]):
        listener.say(f"--inputs has nothing for {', '.join(missing)}, so samples were made up for that.")
    original, bound, began = render(model, shared_pack(model)), policy.bound(), time.monotonic()
    if not (to_reduce or testbed.uses_inputs(original)):
        return original
    try:
        for samples in made_up.guesses(model, shapes, given, style):
            original = replace(original, model=replace(model, samples=samples))
            if (objection := testbed.validator.objection(original, ["onnxruntime_run"], bound)) is None:
                return original
            is_late = time.monotonic() - began > bound.seconds
            if is_late or testbed.validator.objection(original, ["onnxruntime_load"], bound):
                break
    except Exhausted as death:
        objection = str(death)
    listener.say(f"onnxruntime does not run this model, so candidates need not either: {objection!s:.200}")
    return original


def check_ending(observation: Observation, policy: Policy) -> None:
    """Raise if the run says nothing about the model."""
    if observation.ending == "exit" and observation.code in CANNOT_START:
        raise UnusableOracle(
            f"The oracle could not start (exit {observation.code}):",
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
