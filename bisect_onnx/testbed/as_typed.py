"""Check a failure against the user's own command, with the model where they have it and its path as they typed it.

`{model}` is usually a full path in a scratch folder, which works wherever a script goes. But a converter may fail on
that very path, or miss a file that lies beside the user's model.
"""

import errno
import os
from pathlib import Path

from ..errors import UnusableOracle
from ..failures.reader import Reader
from ..failures.sameness import Rules, is_alike
from ..failures.signature import Failure
from ..model.files.render import Candidate
from ..model.samples.controls import control_candidates
from ..oracles.protocol import Oracle
from ..runners.job import Observation
from .policy import PATIENT, Policy, RunMode
from .testbed import Testbed

RUNS = 3  # of each way, before they are taken to differ. A flaky failure makes single runs differ too
UNRECORDED = RunMode(patient=True, cold=True)  # the user's model must not count among the files that the oracle reads


def switch_if_needed(
    testbed: Testbed, candidate: Candidate, failure: Failure, reader: Reader, path: Path, policy: Policy, quick: Policy
) -> Observation | None:
    """If the failure is due to our way of handing over the model, the testbed uses the user's way from now on.

    Returns the run of `candidate` in that way, or None if the failure stands. If the policy `quick` has warm runs,
    one of those is enough to let it stand.
    """
    ours, theirs = testbed.oracle, testbed.oracle.as_typed(path)
    if theirs is None:
        return None

    def run(model: Candidate, oracle: Oracle, number: int, is_quick: bool = False) -> Observation:
        testbed.oracle, (under, mode) = oracle, (quick, PATIENT) if is_quick else (policy, UNRECORDED)
        try:
            known = testbed.known(model, under)
            return known[number] if number < len(known) else testbed.run(model, under, mode)
        finally:
            testbed.oracle = ours

    def fails_like(wanted: Failure, observation: Observation) -> bool:
        found = reader.failure(observation)
        return bool(found and is_alike(wanted, found, Rules("message", loose=True)))

    try:
        if testbed.is_warm(quick) and fails_like(failure, run(candidate, theirs, 0, is_quick=True)):
            return None
        for number in range(max(RUNS, policy.repeat)):
            if fails_like(failure, typed := run(candidate, theirs, number)) or _misses_model(typed, path):
                return None
        if not all(fails_like(failure, run(candidate, ours, number)) for number in range(RUNS)):
            return None
        other = reader.failure(typed)
        if other and all(fails_like(other, run(model, theirs, 0)) for model in control_candidates(candidate.model)):
            return None  # the command does not work that way at all
    except UnusableOracle:  # the sandbox cannot put a model in that place
        return None
    testbed.oracle = theirs
    return typed


def _misses_model(run: Observation, path: Path) -> bool:
    """A script that changes its folder needs the full path, and a user would have typed that."""
    return any(path.name in line and os.strerror(errno.ENOENT) in line for line in run.log.splitlines())
