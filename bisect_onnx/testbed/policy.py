"""How runs are made: their limits, how often they are repeated, and how many go side by side. No I/O."""

import math
from dataclasses import dataclass, replace

from ..runners.worker import Bound, Ceiling
from .settings import Settings

FIRST_RUN_SECONDS = 3600.0
# A candidate is smaller than the best model, so one that takes much longer has hung.
LEAST_SECONDS, SLOWDOWN = 5.0, 5
LEAST_PATIENT_SECONDS, PATIENCE = 40.0, 20
# The original may have failed at once, so a changed model also gets time for its size.
SECONDS_PER_NODE, SECONDS_PER_BYTE = 0.025, 1e-7
IMPORT_SECONDS = 600.0  # a warm run tells nothing of how long a cold one takes to start
LEAST_HANG_SECONDS = 2.0
FIRST_CHECK_SECONDS, CHECK_SECONDS_PER_NODE, CHECKED_BYTES_PER_SECOND, CHECK_PATIENCE = 600.0, 0.05, 20e6, 4
MEMORY_HEADROOM = 1.25
MISS_CHANCE, MOST_REPEATS = 0.01, 50
RATE_RUNS = 12  # that measure how often a flaky failure shows


@dataclass(frozen=True)
class RunMode:
    audit: bool = False  # record the files that are read, and what the sandbox refuses
    patient: bool = False  # with the longer time limits
    cold: bool = False  # in a new process, not in a fork of a warm one
    anew: bool = False  # stored runs do not count


USUAL, PATIENT = RunMode(), RunMode(patient=True)
FIRST, FRESH = RunMode(audit=True, patient=True), RunMode(audit=True, patient=True, cold=True, anew=True)


@dataclass(frozen=True)
class Policy:
    timeout: float | None = None  # the user's
    memory_limit: int | None = None
    deadline: float = math.inf  # on the monotonic clock
    repeat: int = 1  # the runs that a model must pass
    jobs: int = 1
    shortcuts: bool = True  # warm runs, and short waits for a hang
    auto_preload: bool = False  # warm runs for a script too, with the modules that its first run imported
    beside_others: bool = False  # other testbeds run at the same time
    check_seconds: float = FIRST_CHECK_SECONDS  # for our own work on a model: checking, tracing, repairing shapes
    first_seconds: float | None = None  # what the original's run took
    best_seconds: float = 0.0  # and the best model's
    hung_size: tuple[int, int] | None = None  # the original's nodes and bytes, where a hang is the failure
    transient_failures: int = 0  # how often the oracle has failed for a while, whatever the model

    @classmethod
    def of(cls, settings: Settings, shortcuts: bool, deadline: float = math.inf) -> "Policy":
        checks = min(FIRST_CHECK_SECONDS, max(LEAST_SECONDS, settings.max_time or math.inf))
        repeat = settings.repeat or 1
        return cls(settings.timeout, settings.memory_limit, deadline, repeat, shortcuts=shortcuts, check_seconds=checks)

    def for_own_nodes(self, deadline: float = math.inf) -> "Policy":
        """The limits for the user's model or a part of it, which may get much further than any run so far."""
        return replace(self, deadline=deadline, first_seconds=None, hung_size=None)

    def for_changed_model(self, size: tuple[int, int], slowest_ended: float) -> "Policy":
        """The limits for a model with nodes of ours, on which a converter may hang. `size` is nodes and bytes."""
        usual = slowest_ended + SECONDS_PER_NODE * size[0] + SECONDS_PER_BYTE * size[1]
        return replace(self, first_seconds=min(usual, FIRST_RUN_SECONDS / PATIENCE))

    def seconds(self, mode: RunMode, size: tuple[int, int], slowest_ended: float) -> float:
        """The time limit for a model with these nodes and bytes."""
        if self.timeout and self.hung_size and self.shortcuts and not mode.patient:
            share = max(ours / max(1, whole) for ours, whole in zip(size, self.hung_size, strict=True))
            return min(self.timeout, max(LEAST_HANG_SECONDS, SLOWDOWN * slowest_ended, share * self.timeout))
        if self.timeout or self.first_seconds is None:
            return self.timeout or FIRST_RUN_SECONDS
        if mode.patient:
            return max(LEAST_PATIENT_SECONDS, PATIENCE * self.first_seconds)
        return max(LEAST_SECONDS, SLOWDOWN * self.best_seconds)

    def bound(self, mode: RunMode = USUAL) -> Bound:
        is_patient = mode.patient and self.first_seconds is not None
        return Bound(self.check_seconds * (CHECK_PATIENCE if is_patient else 1), self.deadline)


def ceiling_of(settings: Settings) -> Ceiling:
    """The user's limits hold for our own runs of a model too, unless they were set for another machine."""
    if settings.remote or settings.cluster:
        return Ceiling()
    return Ceiling(max(LEAST_SECONDS, settings.timeout or math.inf), settings.memory_limit or math.inf)


def check_seconds_for(size: tuple[int, int], measured: float) -> float:
    """The time for checking a candidate of a model with these nodes and bytes, whose checks took `measured` s."""
    return LEAST_SECONDS + PATIENCE * measured + CHECK_SECONDS_PER_NODE * size[0] + size[1] / CHECKED_BYTES_PER_SECOND


def jobs_in(memory: int, peak: int) -> int:
    return max(1, int(memory / max(1, peak * MEMORY_HEADROOM)))


def repeats_for(failed: int, runs: int) -> int:
    """How often a model must pass before we believe it. The rate is taken a little low, as few runs measured it."""
    rate = max(1, failed) / (runs + 2)
    return min(MOST_REPEATS, max(3, math.ceil(math.log(MISS_CHANCE) / math.log(1 - rate))))
