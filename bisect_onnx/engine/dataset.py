"""Shrink a calibration list, and turn what is left into samples that each cut can carry."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from ..errors import UnusableOracle
from ..model.files import Rendered
from ..oracles.datasets import load_sample
from ..oracles.signature import Judge, Verdict
from ..runners.job import Observation
from ..search.ddmin import ddmin
from .examiner import Examiner, Manner
from .progress import Listener

MOST_FRUITLESS_TRIES = 14  # halves, quarters and their complements: a failure that needs many samples keeps many
MOST_SHOWN = 5
PATIENT = Manner(patient=True)


def with_few_samples(
    original: Rendered, examiner: Examiner, judge: Judge, listener: Listener
) -> tuple[Rendered, Observation]:
    """The converter reads the user's files itself while the list shrinks."""
    model, oracle, fruitless = original.model, examiner.oracle, 0
    assert oracle.preset and oracle.preset.preprocessing

    def failing(rendered: Rendered) -> Observation | None:
        stored = examiner.known(rendered, patient=True)
        runs = (examiner.run(rendered, PATIENT) for _ in range(examiner.repeat - len(stored)))
        return next((seen for seen in itertools.chain(stored, runs) if judge.verdict(seen) is Verdict.SAME), None)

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
        sample, *more = (load_sample(line, model, oracle.preset.preprocessing(oracle.settings)) for line in kept)
        carried = replace(original, model=replace(model, listed=(), samples=sample, more_samples=tuple(more)))
        if seen := failing(carried):
            return carried, seen
        reason = "The same values as arrays do not fail in this way."
    except ValueError as error:
        reason = f"They give no input for the model: {error}"
    raise UnusableOracle(
        "It's the calibration files, not the model. The failure needs these:",
        *(f"  {line}".replace("\t", " ") for line in kept[:MOST_SHOWN]),
        reason,
        "Check them, or take them off the list.",
    )
