"""Put candidates through the validity checks, and remember the answers."""

import time
from collections.abc import Collection
from contextlib import suppress

from ..model.files.render import Candidate, Stage
from ..model.running import validity
from ..runners.worker import Bound, Exhausted

INCLUDED_IN = {"checker": "full_check", "onnxruntime_load": "onnxruntime_run"}


class Validator:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._answers: dict[tuple[str, ...], tuple[str | None, float]] = {}  # with the seconds that each took
        self._exhausted: dict[tuple[str, ...], tuple[str, float]] = {}  # with the seconds that each had

    def objection(self, candidate: Candidate, checks: Collection[str], bound: Bound) -> str | None:
        """Why the candidate does not pass all of `checks`. Raises `Exhausted` if that is unknown."""
        for check in validity.CHECKS:
            if check in checks and INCLUDED_IN.get(check) not in checks:
                key = _key(candidate, check)
                if key not in self._answers:
                    self._answers[key] = self._ask(candidate, check, bound)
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

    def _ask(self, candidate: Candidate, check: str, bound: Bound) -> tuple[str | None, float]:
        why, seconds_given = self._exhausted.get(_key(candidate, check), ("", 0.0))
        if bound.seconds <= seconds_given:
            raise Exhausted(why)
        path, began = self._stage.put(candidate), time.monotonic()
        try:
            return validity.objection(check, path, candidate.model.samples, bound), time.monotonic() - began
        except Exhausted as death:
            self._exhausted[_key(candidate, check)] = str(death), bound.seconds
            raise


def _key(candidate: Candidate, check: str) -> tuple[str, ...]:
    return check, candidate.digest, candidate.inputs_digest if check == "onnxruntime_run" else ""
