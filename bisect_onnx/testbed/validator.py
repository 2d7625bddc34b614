"""Put candidates through the validity checks, and remember the answers."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

from ..model.files.render import Candidate, StagingFolder
from ..model.running import validity
from ..model.tensors.values import bytes_in
from ..runners import resources
from ..runners.worker import Bound, Exhausted
from .policy import Policy

T = TypeVar("T")
# Checks go side by side once a candidate's take this long, and only for candidates whose memory hardly counts.
SLOW_SECONDS, MOST_MODEL_BYTES, MOST_SAMPLE_BYTES = 0.2, 256 << 20, 8 << 20
INCLUDED_IN = {"checker": "full_check", "onnxruntime_load": "onnxruntime_run"}


class Validator:
    def __init__(self, staging: StagingFolder) -> None:
        self._staging = staging
        self._answers: dict[tuple[str, ...], tuple[str | None, float]] = {}  # with the seconds that each took
        self._exhausted: dict[tuple[str, ...], tuple[str, float]] = {}  # with the seconds that each had
        self._ahead: dict[tuple[str, ...], threading.Thread] = {}
        self._latest_seconds = 0.0  # of the last valid candidate

    def objection(self, candidate: Candidate, checks: Collection[str], bound: Bound) -> str | None:
        """Why the candidate does not pass all of `checks`. Raises `Exhausted` if that is unknown."""
        for check in _needed(checks):
            if thread := self._ahead.get(_key(candidate, check)):
                thread.join()
        if (objection := self._objection(candidate, checks, bound, self._staging)) is None:
            self._latest_seconds = self.seconds(candidate)
        return objection

    def ahead(
        self,
        items: Iterable[T],
        checks: Collection[str],
        policy: Policy,
        bound: Bound,
        is_new: Callable[[Candidate], bool],
    ) -> Iterator[T]:
        """The same items. Where checking cannot keep the jobs busy, the next candidates are checked meanwhile."""
        waiting: deque[T] = deque()
        width = min(policy.jobs, resources.usable_cores()) if policy.jobs > 1 else 1
        for item in items:
            waiting.append(item)
            is_slow = self._latest_seconds > max(SLOW_SECONDS, policy.best_seconds / policy.jobs)
            if width > 1 and is_slow and isinstance(item, Candidate) and is_light(item) and is_new(item):
                self._start(item, checks, bound)
                if len(waiting) >= width:
                    yield waiting.popleft()
            else:
                while waiting:
                    yield waiting.popleft()
        yield from waiting

    def _start(self, candidate: Candidate, checks: Collection[str], bound: Bound) -> None:
        def work(staging: StagingFolder) -> None:
            try:
                with suppress(Exception):  # it comes again when the candidate has its turn
                    self._objection(candidate, checks, bound, staging)
            finally:
                staging.remove()

        self._ahead = {key: thread for key, thread in self._ahead.items() if thread.is_alive()}
        keys = [_key(candidate, check) for check in _needed(checks)]
        if self._ahead.keys().isdisjoint(keys) and not all(key in self._answers for key in keys):
            thread = threading.Thread(target=copy_context().run, args=(work, self._staging.another()), daemon=True)
            self._ahead |= dict.fromkeys(keys, thread)
            thread.start()

    def _objection(
        self, candidate: Candidate, checks: Collection[str], bound: Bound, staging: StagingFolder
    ) -> str | None:
        for check in _needed(checks):
            if (key := _key(candidate, check)) not in self._answers:
                self._answers[key] = self._ask(candidate, check, bound, staging)
            if (objection := self._answers[key][0]) is not None:
                return objection
        return None

    def passed(self, candidate: Candidate, bound: Bound) -> frozenset[str]:
        """The checks that the candidate is known to pass."""
        found: set[str] = set()
        for weak, strong in INCLUDED_IN.items():
            for checks in ({weak, strong}, {weak}):
                with suppress(Exhausted):
                    if self.objection(candidate, checks, bound) is None:
                        found |= checks
                        break
        return frozenset(found)

    def seconds(self, candidate: Candidate) -> float:
        """What the candidate's finished checks took."""
        return sum(self._answers.get(_key(candidate, check), (None, 0.0))[1] for check in validity.CHECKS)

    def _ask(self, candidate: Candidate, check: str, bound: Bound, staging: StagingFolder) -> tuple[str | None, float]:
        why, seconds_given = self._exhausted.get(_key(candidate, check), ("", 0.0))
        if bound.seconds <= seconds_given:
            raise Exhausted(why)
        path, began = staging.put(candidate), time.monotonic()
        try:
            return validity.objection(check, path, candidate.model.samples, bound), time.monotonic() - began
        except Exhausted as death:
            self._exhausted[_key(candidate, check)] = str(death), bound.seconds
            raise


def _needed(checks: Collection[str]) -> list[str]:
    return [check for check in validity.CHECKS if check in checks and INCLUDED_IN.get(check) not in checks]


def is_light(candidate: Candidate) -> bool:
    """Whether its memory hardly counts beside that of other work."""
    fed = bytes_in(list(candidate.model.samples.values()))
    return not candidate.is_large and candidate.size <= MOST_MODEL_BYTES and fed <= MOST_SAMPLE_BYTES


def _key(candidate: Candidate, check: str) -> tuple[str, ...]:
    return check, candidate.digest, candidate.inputs_digest if check == "onnxruntime_run" else ""
