"""Find out how a model ends, whatever its failure is, and check that the failure is the model's own."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..failures.log_parser import complaints, log_end
from ..failures.reader import Reader
from ..failures.signature import CANNOT_START, Failure
from ..model.files.load import own_files
from ..model.files.render import Candidate
from ..model.graph.names import names
from ..model.model import Model
from ..model.samples.controls import control_candidates
from ..runners.job import MODEL_FILE, Observation
from .as_typed import switch_if_needed
from .policy import FIRST, Policy, RunMode
from .settings import Settings
from .testbed import Testbed
from .trials import Trials
from .verdicts import Failed, Invalid, Judged, Passed, Trial, Unknown

MOST_COMPLAINTS = 3
USUAL_OPERATORS = {"Gemm", "Conv", "Constant", "Identity"}  # the controls have them, or cuts and converters add them


@dataclass(frozen=True)
class Examination:
    candidate: Candidate
    observation: Observation  # the run that decided
    reader: Reader
    failure: Failure | None
    control: Observation | None = None  # the run of an ordinary model that passed


@dataclass(frozen=True)
class _AnyFailure:
    """Any failure counts, also one that `--expect` does not match."""

    reader: Reader
    policy: Policy

    def judge(self, candidate: Candidate, run: Observation) -> Trial:
        if why := why_no_verdict(run, self.policy):
            return Unknown("\n".join(why), run)
        return Failed(candidate, run) if self.reader.failure(run) else Passed(candidate, run)


def reader_for(model: Model, settings: Settings) -> Reader:
    found = [name for items in names(model.proto).values() for name in items]
    for file in (MODEL_FILE, *list(own_files(model))[:1]):  # converters name their results after the model's file
        found += [file, stem := file.rpartition(".")[0], re.sub(r"\W", "_", stem)]
    return Reader(found, {node.op_type for node in model.nodes} | USUAL_OPERATORS, settings.pattern)


def examine(
    testbed: Testbed,
    candidate: Candidate,
    reader: Reader,
    policy: Policy,
    mode: RunMode,
    checks: frozenset[str] = frozenset(),
    meanwhile: Callable[[], object] | None = None,
) -> Examination | Invalid | Unknown:
    """`checks` are the validity checks that the candidate must pass. Put a failure through `with_controls`."""
    trial = Trials(testbed, policy, _AnyFailure(reader, policy), checks).verdict(candidate, mode, meanwhile)
    if isinstance(trial, Invalid | Unknown):
        return trial
    assert isinstance(trial, Judged)
    return Examination(candidate, trial.observation, reader, reader.failure(trial.observation))


def with_controls(
    testbed: Testbed, seen: Examination, path: Path | None, policy: Policy, quick: Policy | None = None
) -> Examination:
    """Check a failure against an ordinary model and against the user's own command. That may leave no failure.

    `path` is the user's model as they typed it. `quick` may allow warm runs, where those are enough.
    """
    seen = against_ordinary_model(testbed, seen, quick or policy)
    typed = against_own_command(testbed, seen, path, policy, quick) if path else seen
    return seen if typed is seen else against_ordinary_model(testbed, typed, quick or policy)


def start_control(testbed: Testbed, model: Model, policy: Policy) -> None:
    """Start the run of the ordinary model that any failure of `model` will be checked against."""
    goal = _AnyFailure(reader_for(model, testbed.settings), policy)
    Trials(testbed, policy, goal).start_early(next(iter(control_candidates(model))), FIRST)


def against_ordinary_model(testbed: Testbed, seen: Examination, policy: Policy) -> Examination:
    """Read the run again, without the lines and crashes that an ordinary one-layer model gives too."""
    run = seen.observation
    if seen.failure and seen.failure.signature.kind in ("signal", "error") and (run.log.strip() or run.crashes):
        for control in control_candidates(seen.candidate.model):
            runs = testbed.known(control, policy) or [testbed.run(control, policy, FIRST)]
            if seen.reader.learn_from_control(runs[-1]):
                return replace(seen, failure=seen.reader.failure(run), control=runs[-1])
    return replace(seen, failure=seen.reader.failure(run))


def against_own_command(
    testbed: Testbed, seen: Examination, path: Path, policy: Policy, quick: Policy | None = None
) -> Examination:
    """If the failure goes away with the model at the user's own `path`, that run counts. Each failure is asked once."""
    if not seen.failure or seen.failure.signature.id in testbed.checked_as_typed:
        return seen
    testbed.checked_as_typed.add(seen.failure.signature.id)
    run = switch_if_needed(testbed, seen.candidate, seen.failure, seen.reader, path, policy, quick or policy)
    return replace(seen, observation=run, failure=seen.reader.failure(run)) if run else seen


def why_no_verdict(run: Observation, policy: Policy) -> list[str]:
    """The cause and the way on, if the run says nothing about the model."""
    if run.ending == "exit" and run.code in CANNOT_START:
        cause = f"The oracle could not start, or has a fault of its own (exit {run.code}):"
        return [cause, *log_end(run.log), "Check that it runs by hand."]
    if run.ending == "timeout" and not policy.timeout:
        return [
            f"The oracle had not ended after {run.seconds:.0f} s.",
            "If it hangs, pass a --timeout that a healthy run meets. If it is just slow, pass a longer one.",
        ]
    if run.ending == "lost":
        return [
            "The connection was lost each time that this model ran, so there is no verdict on it.",
            "If it takes the whole machine down, pass a lower --memory-limit.",
        ]
    return []


def remarks(testbed: Testbed, seen: Examination) -> list[str]:
    """What a user should know about a run that passed."""
    run, lines = seen.observation, testbed.oracle.remarks(seen.observation.log)
    if errors := complaints(run.log)[:MOST_COMPLAINTS]:
        lines += ["It exited with 0, but printed:", *(f"  {line[:300]}" for line in errors)]
        lines.append("If that is the failure, give a few of its words with --expect.")
    if testbed.settings.expect and seen.reader.expects(run):
        lines.append("Its output matches --expect, but so does that of an ordinary one-layer model.")
    if run.crashes:
        lines.append("A child process crashed, and the command went on. That is not taken for a failure.")
    return lines
