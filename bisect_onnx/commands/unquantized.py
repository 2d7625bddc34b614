"""Find out whether wrong values come with quantization alone."""

from ..reduction.baseline import Baseline
from ..runners.scratch import scratch_folder
from ..testbed.examination import Examination, examine, reader_for
from ..testbed.policy import PATIENT
from ..testbed.testbed import Testbed
from .setup import Setup

NOT_OF_ROUNDING = ("shapes", "files")  # kinds of difference


def agrees_unquantized(testbed: Testbed, baseline: Baseline) -> bool:
    """Whether the original's values are wrong, and right when the same converter does not quantize."""
    original, difference = baseline.original.candidate, baseline.original.observation.difference
    if not difference or difference.kind in NOT_OF_ROUNDING or not (oracle := testbed.oracle.unquantized()):
        return False
    settings = testbed.settings
    oracle.prepare(original.model, settings.input_shapes)
    with scratch_folder() as folder, Setup(oracle, testbed.runner).open_testbed(settings, folder) as control:
        seen = examine(
            control, original, reader_for(original.model, settings), baseline.policy.for_own_nodes(), PATIENT
        )
        testbed.calls += control.calls
    return isinstance(seen, Examination) and seen.failure is None
