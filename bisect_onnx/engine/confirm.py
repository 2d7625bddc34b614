"""See the very file that is delivered fail in a fresh, cold run under the whole limit, and learn how often it does."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..model.files import Rendered, render
from ..model.model import Model
from ..oracles.signature import Judge, Verdict
from ..runners.job import Observation
from .examiner import Examiner, Manner

FRESH = Manner(audit=True, patient=True, cold=True)
TRIES = 5  # runs that a doubtful model gets
MOST_STEADY_RUNS, RATE_RUNS = 5, 12


class Misled(Exception):
    """A model failed with a shortcut, and does not without it."""


@dataclass(frozen=True)
class Confirmed:
    rendered: Rendered
    seen: Observation
    failed: int
    runs: int


def confirm(
    models: Iterable[Model], examiner: Examiner, judge: Judge, extra_runs: int | None, fresh: Rendered | None
) -> Confirmed | None:
    """The first of `models` that fails again. `fresh` has just done so.

    Each node that a chance pass could have left in earns the model a run, and `extra_runs` are added to those.
    """
    for model in models:
        # Rendered alone, it has no weights beside it but its own.
        alone = render(model)
        wanted = 1 if extra_runs is None else min(MOST_STEADY_RUNS, len(model.nodes) + extra_runs)
        seen = None if fresh and fresh.digest == alone.digest else _fresh_runs(alone, examiner, judge, wanted)
        if seen and judge.verdict(seen) is not Verdict.SAME:
            if examiner.took_shortcuts:
                raise Misled
            continue
        while True:
            known = examiner.known(alone, patient=True)
            failing = [run for run in known if judge.verdict(run) is Verdict.SAME]
            judged = [run for run in known if judge.verdict(run) is not Verdict.UNKNOWN]
            if len(known) >= (wanted if len(failing) == len(judged) or extra_runs is None else RATE_RUNS):
                cold = [run for run in failing if not run.warm]
                return Confirmed(alone, seen or (cold or failing)[-1], len(failing), len(judged))
            if examiner.run(alone, Manner(patient=True)).ending == "lost":
                extra_runs, wanted = None, 1
    return None


def _fresh_runs(rendered: Rendered, examiner: Examiner, judge: Judge, wanted: int) -> Observation:
    """The first that fails in the same way, or the last."""
    first = examiner.start(rendered, FRESH, alone=True)
    # Warm repeats take less than the cold run's imports.
    for _ in range(wanted - len(examiner.known(rendered, patient=True)) - 1):
        if examiner.jobs > 1 and examiner.can_overlap(rendered):
            examiner.run(rendered, Manner(patient=True))
    seen = examiner.finish(first)
    for _ in range(max(TRIES, 2 * examiner.repeat) - 1):
        if judge.verdict(seen) is Verdict.SAME:
            break
        seen = examiner.run(rendered, FRESH)
    return seen
