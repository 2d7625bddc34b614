"""How long a run may take, how many go side by side, and how often one is repeated. No I/O."""

import math
from dataclasses import dataclass

FIRST_RUN_SECONDS = 3600.0
# A candidate is smaller than the best model, so one that takes much longer has hung.
LEAST_SECONDS, SLOWDOWN = 5.0, 5
LEAST_PATIENT_SECONDS, PATIENCE = 40.0, 20
IMPORT_SECONDS = 600.0  # a warm run tells nothing of how long a cold one takes to start
LEAST_HANG_SECONDS = 2.0
MEMORY_HEADROOM = 1.25
MISS_CHANCE, MOST_REPEATS = 0.01, 50


@dataclass
class Pace:
    timeout: float | None  # the user's
    first: float | None = None  # the seconds of the original's run
    best: float = 0.0  # and of the best model's
    validation: float = 0.0  # what onnxruntime took to run the original
    slowest_ended: float = 0.0

    def seconds(self, patient: bool) -> float:
        if self.timeout or self.first is None:
            return self.timeout or FIRST_RUN_SECONDS
        if patient:
            return max(LEAST_PATIENT_SECONDS, PATIENCE * self.first)
        return max(LEAST_SECONDS, SLOWDOWN * self.best)

    def hang_seconds(self, share: float) -> float:
        """When to take a model with this share of the original's size for hung, short of the user's whole limit."""
        assert self.timeout
        return min(self.timeout, max(LEAST_HANG_SECONDS, SLOWDOWN * self.slowest_ended, share * self.timeout))


def jobs_in(memory: int, peak: int) -> int:
    return max(1, int(memory / max(1, peak * MEMORY_HEADROOM)))


def repeats_for(failed: int, runs: int) -> int:
    """How often a model must pass before we believe it. The rate is taken a little low, as few runs measured it."""
    rate = max(1, failed) / (runs + 2)
    return min(MOST_REPEATS, max(3, math.ceil(math.log(MISS_CHANCE) / math.log(1 - rate))))
