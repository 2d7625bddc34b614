"""Make sure that a failure is the model's, and not the environment's or the sandbox's."""

import re

from ..errors import UnusableOracle
from ..failures.log_parser import log_end
from ..failures.sameness import Rules, is_same, without_operators
from ..model.files.render import Candidate
from ..model.samples.controls import control_candidates
from ..oracles.protocol import USE_PLACEHOLDER
from ..runners.job import Observation
from .examination import Examination, examine
from .policy import FIRST, Policy
from .testbed import Testbed
from .verdicts import Invalid

FILE_REFUSALS = (
    "Read-only file system|Permission denied|No space left on device|Invalid cross-device link"
    "|Value too large for defined data type"
)
NETWORK_REFUSALS = "Network is unreachable|failure in name resolution|Could not resolve host|Connection refused"
SANDBOX_OFF = "For a licence server, pass --sandbox network. If you trust the converter, pass --sandbox off."


def check_blame(testbed: Testbed, first: Examination, policy: Policy) -> Candidate:
    """Returns a control model that does not fail in this way. Raises if there is none."""
    assert first.failure
    model, observation = first.candidate.model, first.observation
    # A converter that fails on anything may still name the operator that it was at.
    target, rules = without_operators(first.failure.signature), Rules(testbed.settings.match)

    def fails_alike(run: Observation) -> bool:
        found = first.reader.failure(run)
        if found and found.signature.kind == target.kind == "mismatch":
            return True  # however it is wrong, its values show nothing about this model
        return bool(found and (first.reader.expects(run) or not found.log) and is_same(target, found, rules))

    for control in control_candidates(model):
        seen = examine(testbed, control, first.reader, policy, FIRST)
        run = None if isinstance(seen, Invalid) else seen.observation
        if run and run.warm and not (observation.warm or set(observation.refused) <= set(run.refused)):
            # A fork is not refused what an import was, such as the network for a check for updates.
            seen = examine(testbed, control, first.reader, testbed.cold(policy), FIRST)
            run = None if isinstance(seen, Invalid) else seen.observation
        if not (run and fails_alike(run)):
            check_sandbox(testbed, observation, run)
            return control
    if original := testbed.oracle.template.in_place_of:
        raise UnusableOracle(
            f"The command fails in the same way with an ordinary one-layer model in the place of {original.name}.",
            "Either it opens another file, so that it cannot be given a candidate, or it fails on any model:",
            *log_end(observation.log),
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
    refusals = FILE_REFUSALS + (f"|{NETWORK_REFUSALS}" if testbed.runner.isolation.blocks_network else "")
    complaints = [line.strip() for line in log_end(failing.log, width=None) if re.search(refusals, line)]
    new_complaints = [line for line in complaints if control is None or line not in control.log]
    new_refusals = sorted(set(failing.refused) - set(control.refused)) if control else []
    if new_refusals or new_complaints:
        raise UnusableOracle(
            "The sandbox may have caused this failure, so it is not taken for the bug.",
            f"It refused {new_refusals[0]}." if new_refusals else f"The oracle said: {new_complaints[0]}",
            f"Let the command write into its working folder or $TMPDIR. {SANDBOX_OFF}",
        )
