"""Take the exporter's notes out of a result, whatever the strategy did and however the search ended.

torch writes a stack trace with the user's paths into every node. One run on the smallest model shows if they can go.
"""

from dataclasses import replace

from ..model.files.render import render
from ..passes.tidy import without_free_text
from ..testbed.policy import PATIENT
from ..testbed.testbed import Testbed
from ..testbed.trials import Trials
from ..testbed.verdicts import Same
from .baseline import Baseline
from .schedule import Shrunk


def without_notes(testbed: Testbed, baseline: Baseline, shrunk: Shrunk) -> Shrunk:
    """This run is not bound by `--max-time`, just as the runs that confirm the result are not."""
    if (bare := without_free_text(shrunk.best.candidate.model)) is None:
        return shrunk
    trial = Trials(testbed, baseline.policy, baseline.goal).verdict(render(bare), PATIENT)
    return replace(shrunk, history=[*shrunk.history, trial]) if isinstance(trial, Same) else shrunk
