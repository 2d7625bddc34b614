"""Make sure that a failure is the model's, and not the environment's or the sandbox's."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ..errors import UnusableOracle
from ..failures.log_parser import log_end
from ..failures.signature import Judge, Verdict
from ..model.files.load import load
from ..model.files.render import Candidate, render
from ..model.model import Model
from ..model.samples import made_up
from ..model.samples.controls import control_models
from ..oracles.protocol import USE_PLACEHOLDER
from ..runners.job import Observation
from .first_run import FirstRun, reader_for
from .policy import FIRST, Policy
from .testbed import Testbed

REFUSALS = re.compile(
    r"Read-only file system|Network is unreachable|failure in name resolution|Could not resolve host"
    r"|Connection refused|Permission denied"
)
SANDBOX_OFF = "If you trust the converter, pass --sandbox off."


def controls(original: Model) -> Iterator[Candidate]:
    for proto in control_models():
        (path := original.store / "control.onnx").write_bytes(proto.SerializeToString())
        model = load(path, original.store)
        yield render(replace(model, samples=next(made_up.guesses(model, {}, {}, "varied"))))


def check_blame(testbed: Testbed, first: FirstRun, policy: Policy) -> Candidate:
    """Returns a control model that does not fail in this way. Raises if there is none."""
    assert first.failure
    model, observation = first.original.model, first.observation
    # A converter that fails on anything may still name the operator that it was at.
    operators = {node.op_type for node in (*model.nodes, *(proto.graph.node[0] for proto in control_models()))}
    reader = reader_for(model, testbed.settings, operators)
    lenient = Judge(reader, (reader.failure(observation) or first.failure).signature, testbed.settings.match)
    for control in controls(model):
        runs = testbed.known(control, policy)[-policy.repeat :]
        runs += [testbed.run(control, policy, FIRST) for _ in range(policy.repeat - len(runs))]
        if all(lenient.verdict(run) is not Verdict.SAME for run in runs):
            check_sandbox(testbed, observation, runs[0])
            return control
    if original := testbed.oracle.template.in_place_of:
        raise UnusableOracle(
            f"The command fails in the same way with an ordinary one-layer model in the place of {original.name}.",
            "Either it opens another file, so that it cannot be given a candidate, or it fails on any model.",
            USE_PLACEHOLDER,
        )
    refused = ", ".join(observation.refused[:3])
    raise UnusableOracle(
        f"{testbed.oracle.label} fails like this on any model: it's your environment or the command, not the model.",
        f"Two ordinary one-layer models gave the same failure: {first.failure}",
        f"The sandbox refused {refused}. {SANDBOX_OFF}"
        if refused
        else "Check the converter's installation and options, the limits, and the machine (an emulator?).",
    )


def check_sandbox(testbed: Testbed, failing: Observation, control: Observation | None = None) -> None:
    """Raise if the sandbox refused the failing run something that a healthy run never asked for, or did without."""
    if not testbed.runner.isolation.confines or failing.difference:
        return
    complaints = [line.strip() for line in log_end(failing.log, width=None) if REFUSALS.search(line)]
    new_complaints = [line for line in complaints if control is None or line not in control.log]
    new_refusals = sorted(set(failing.refused) - set(control.refused)) if control else []
    if new_refusals or new_complaints:
        raise UnusableOracle(
            "The sandbox may have caused this failure, so it is not taken for the bug.",
            f"It refused {new_refusals[0]}." if new_refusals else f"The oracle said: {new_complaints[0]}",
            f"Let the command write into its working folder or $TMPDIR. {SANDBOX_OFF}",
        )
