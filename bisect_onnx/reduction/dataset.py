"""Shrink a calibration list, and turn what is left into samples that each cut can carry."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from ..errors import UnusableOracle
from ..model.files.render import Candidate
from ..search.ddmin import ddmin
from ..testbed.policy import PATIENT
from ..testbed.progress import Listener
from ..testbed.trials import Trials
from ..testbed.verdicts import Same
from .goal import SameFailure

MOST_FRUITLESS_TRIES = 14  # halves, quarters and their complements: a failure that needs many samples keeps many
MOST_SHOWN = 5


def with_few_samples(trials: Trials[SameFailure], original: Candidate, listener: Listener) -> Same:
    """The converter reads the user's files itself while the list shrinks."""
    model, oracle, fruitless = original.model, trials.testbed.oracle, 0

    def failing(candidate: Candidate) -> Same | None:
        return trial if isinstance(trial := trials.verdict(candidate, PATIENT), Same) else None

    def first(tries: Iterable[list[str]]) -> int | None:
        nonlocal fruitless
        for index, lines in enumerate(itertools.islice(tries, max(0, MOST_FRUITLESS_TRIES - fruitless))):
            fruitless += 1
            if failing(replace(original, model=replace(model, listed=tuple(lines)))):
                fruitless = 0
                return index
        return None

    kept = ddmin(model.listed, first)
    listener.say(f"The failure needs {len(kept):,} of the {len(model.listed):,} calibration samples.")
    try:
        sample, *more = (oracle.calibration_sample(line, model) for line in kept)
        carried = replace(original, model=replace(model, listed=(), samples=sample, more_samples=tuple(more)))
        if same := failing(carried):
            return same
        reason = "The same values as arrays do not fail in this way."
    except ValueError as error:
        reason = f"They give no input for the model: {error}"
    raise UnusableOracle(
        "It's the calibration files, not the model. The failure needs these:",
        *(f"  {line}".replace("\t", " ") for line in kept[:MOST_SHOWN]),
        reason,
        "Check them, or take them off the list.",
    )
