"""How `--all` takes blockers out: it cuts their instances out of the original, and runs the rest."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from ..errors import NoFailure, UnusableOracle
from ..failures.signature import Failure
from ..model.files.render import Candidate
from ..reduction.cuts import BuiltPart
from ..runners.job import OutOfTime
from ..testbed.progress import Listener
from ..testbed.verdicts import Unknown
from .locate import Blocker, Obstacle, locate
from .loop import take_out_all
from .parts import Parts
from .pattern import Pattern, pattern_of, put_back, take_spared
from .provoked import is_of_interface, is_own

MOST_WIDENINGS = 8  # of a cut that provokes a failure
MOST_ROLES = 4  # of a pattern whose nodes are put back one at a time


class DeadEnd(Exception):
    """Why the search cannot go on, or cannot call its list complete."""


@dataclass(frozen=True)
class FailingPart(Obstacle):
    """The original, or what is left of it without some nodes."""

    gone: frozenset[int] = frozenset()
    widens: bool = False  # each way of cutting seems to provoke a failure, so more nodes may have to go


@dataclass
class Listed:
    """A distinct failure of the user's model."""

    id: str
    blocker: Blocker[FailingPart]
    patterns: list[Pattern] = field(default_factory=list)  # one for each trigger


class Repros(Protocol):
    """The folders in which listed failures get their repros."""

    def recall(self, name: str, part: FailingPart) -> Blocker[FailingPart] | None:
        """The blocker, if an earlier run has finished its repro."""

    def write(self, name: str, blocker: Blocker[FailingPart]) -> Blocker[FailingPart]:
        """Reduce with the user's strategy. Returns the blocker with that repro."""


class Cutter:
    def __init__(self, parts: Parts, repros: Repros, listener: Listener) -> None:
        self.parts, self._repros, self._listener = parts, repros, listener
        self.listed: list[Listed] = []
        self.stopped: str | None = "of an error"  # why the list is not complete
        self._provoked: list[Failure] = []
        self._located: set[str] = set()  # the digests of parts
        self._pending: Failure | None = None  # that is being looked into
        self._widenings = 0
        self._suspects: set[int] = set()  # nodes that a provoked failure needs, until each has been run alone
        self._skipped: set[int] = set()  # nodes that were cut only to get past a provoked failure

    @property
    def rest(self) -> set[int]:
        return set(self.parts.dag) - self.parts.with_dead_constants_and_callers(self._blocked())

    def run(self) -> None:
        baseline = self.parts.baseline
        try:
            take_out_all(self, self._failing(baseline.original.candidate, baseline.failure, set()))
            self.stopped = None
        except DeadEnd as why:
            self.stopped = str(why)
        except OutOfTime:
            self.stopped = self._cut_short("--max-time was used up")
        except (NoFailure, UnusableOracle) as error:
            if not any(entry.patterns for entry in self.listed):
                raise
            self.stopped = f"a failure of the rest could not be reduced: {' '.join(str(error).split())}"
        except KeyboardInterrupt:
            self.stopped = self._cut_short("it was interrupted")
            raise

    def locate(self, part: FailingPart) -> Blocker[FailingPart]:
        self._located.add(part.candidate.digest)
        if not self._known(part.failure) and (recalled := self._repros.recall(self._name(part.failure), part)):
            return recalled
        if not part.gone:  # the user's own failure is listed for certain, so all the search goes into its folder
            return Blocker(part, None, part.failure)
        self._pending = part.failure
        if time.monotonic() >= self.parts.deadline:
            raise OutOfTime
        return locate(part, self._listener)

    def take_out(self, blocker: Blocker[FailingPart]) -> Iterator[FailingPart | None]:
        part, nodes = blocker.obstacle, set(blocker.repro.ids if blocker.repro else ())
        is_interface = part.widens and is_of_interface(self.parts, part.candidate, part.failure)
        is_listed = not part.gone or (not is_interface and is_own(self.parts, set(part.gone), part.failure, nodes))
        self._pending = None
        if is_listed:
            self._cut_out(blocker)
        else:
            self._note_provoked(part.failure)
            if blocker.problem:
                raise DeadEnd(f"cutting the blockers out provokes a failure of its own: {part.failure}")
            if part.widens:
                self._suspects = nodes
        yield self._next_failure()

    def _cut_out(self, blocker: Blocker[FailingPart]) -> None:
        if not (entry := self._known(blocker.obstacle.failure)):
            self.listed.append(entry := Listed(self._name(blocker.obstacle.failure), blocker))
            if blocker.reduced or not blocker.repro:  # else it was recalled
                entry.blocker = blocker = self._repros.write(entry.id, blocker)
            self._listener.say(f"Blocker {len(self.listed)}: {blocker.obstacle.failure}")
        if blocker.problem or not blocker.repro:
            raise DeadEnd(blocker.problem)
        pattern = pattern_of(self.parts, blocker.repro, blocker.failure)
        if any(pattern.nodes <= earlier.nodes for earlier in entry.patterns) or not pattern.nodes:
            raise DeadEnd(f"this failure stays when its nodes are cut out: {blocker.obstacle.failure}")
        entry.patterns.append(pattern)
        self._suspects = set()

    # The search for the next failure starts from the top each time. The runs that it has made are recalled.

    def _next_failure(self) -> FailingPart | None:
        """None once every node was seen to pass or to block."""
        while not (part := self._among_suspects() or self._in_the_rest()):
            if not any(put_back(self.parts, pattern, self._blocked(pattern)) for pattern in self._patterns()):
                break
        if part := part or self._with_a_role_cut() or self._in_dead_constants():
            return part
        self._check_complete()
        return None

    def _among_suspects(self) -> FailingPart | None:
        """Run each suspect alone, since it may hide a blocker of its own. Then skip them all."""
        gone = self._gone(self._skipped)
        for number in sorted(self._suspects & set(self.parts.dag))[:MOST_ROLES]:
            if part := self._new_failure(self.parts.only({number}), gone):
                return part
        self._skipped, self._suspects = self._skipped | self._suspects, set()
        return None

    def _in_the_rest(self) -> FailingPart | None:
        parts, gone = self.parts, self._gone(self._skipped)
        provoked, unknown = None, ""
        self._listener.say(f"Trying the rest of the model, without {len(gone):,} of its nodes.")
        for part, ending in parts.ways_without(gone):
            if ending is None:
                return None
            if isinstance(ending, Unknown):
                unknown = unknown or ending.why
                continue
            assert isinstance(part, Candidate)
            known = self._known(ending)
            if known and any(take_spared(parts, pattern, ending, self._blocked()) for pattern in known.patterns):
                return self._in_the_rest()
            if self._passes_covered(gone):
                return None
            if not self._is_provoked(ending) and part.digest not in self._located:
                if not is_of_interface(parts, part, ending):
                    return self._failing(part, ending, gone)
                self._note_provoked(ending)
            provoked = provoked or self._failing(part, ending, gone)
        if provoked is None:
            raise DeadEnd(f"there is no verdict on the rest: {unknown}")
        self._widenings += 1
        if self._widenings > MOST_WIDENINGS:
            raise DeadEnd(f"cutting the blockers out provokes a failure of its own: {provoked.failure}")
        return replace(provoked, widens=True)

    def _with_a_role_cut(self) -> FailingPart | None:
        """A node that blocks together with a second may also block alone, or with a third."""
        for pattern in self._patterns():
            for role in pattern.roles if 1 < len(pattern.roles) <= MOST_ROLES else ():
                gone = self.parts.with_dead_constants_and_callers((pattern.nodes & role) | self._blocked(pattern))
                if part := self._new_failure(self.parts.without(gone), gone):
                    return part
        return None

    def _in_dead_constants(self) -> FailingPart | None:
        """Nodes that only compute shapes and constants for blockers went with them, so they have not run yet."""
        gone = self.parts.with_callers(self._blocked())
        if not any(map(self.parts.is_foldable, self._untried() & set(self.parts.dag))):
            return None
        ending = self.parts.sure_ending(self.parts.covered(part := self.parts.without(gone), gone))
        if isinstance(ending, Failure) and self.parts.is_like(ending, self.parts.ending(part)):
            return self._new_failure(part, gone)
        return None

    def _check_complete(self) -> None:
        if untried := self._untried():
            raise DeadEnd(f"these nodes go with a blocker, and could not be tried without it: {self._names(untried)}")
        if unseen := set[int]().union(*(pattern.nodes - pattern.seen for pattern in self._patterns())):
            raise DeadEnd(f"these nodes look like a blocker, but were not seen to block: {self._names(unseen)}")

    def _untried(self) -> set[int]:
        if self._skipped - self._gone() and not self._passes_covered(self._gone()):
            raise DeadEnd(
                f"these nodes next to the blockers could not be tried: {self._names(self._skipped - self._gone())}. "
                f"This failure there may be the cut's doing: {self._provoked[-1]}"
            )
        return self.parts.not_seen_to_pass() - self._blocked()

    def _new_failure(self, part: BuiltPart, gone: set[int]) -> FailingPart | None:
        ending = self.parts.ending(part)
        if not (isinstance(part, Candidate) and isinstance(ending, Failure)) or part.digest in self._located:
            return None
        if self._known(ending) or self._is_provoked(ending) or is_of_interface(self.parts, part, ending):
            return None
        return self._failing(part, ending, gone)

    def _failing(self, part: Candidate, failure: Failure, gone: set[int]) -> FailingPart:
        return FailingPart(self.parts.testbed, self.parts.policy, part, failure, frozenset(gone))

    def _passes_covered(self, gone: set[int]) -> bool:
        return self.parts.sure_ending(self.parts.covered(self.parts.without(gone), gone)) is None

    def _patterns(self) -> list[Pattern]:
        return [pattern for entry in self.listed for pattern in entry.patterns]

    def _blocked(self, but: Pattern | None = None) -> set[int]:
        return set[int]().union(*(pattern.nodes for pattern in self._patterns() if pattern is not but))

    def _gone(self, also: set[int] | None = None) -> set[int]:
        return self.parts.with_dead_constants_and_callers(self._blocked().union(also or ()))

    def _known(self, failure: Failure) -> Listed | None:
        for entry in self.listed:
            if any(self.parts.is_like(its, failure) for its in (entry.blocker.obstacle.failure, entry.blocker.failure)):
                return entry
        return None

    def _is_provoked(self, failure: Failure) -> bool:
        return any(self.parts.is_like(earlier, failure) for earlier in self._provoked)

    def _note_provoked(self, failure: Failure) -> None:
        if not self._is_provoked(failure):
            self._provoked.append(failure)
            self._listener.say(f"This showed only with the edges that the cut made, so it is not listed: {failure}")

    def _name(self, failure: Failure) -> str:
        return failure.signature.free_name(lambda name: any(entry.id == name for entry in self.listed))

    def _names(self, numbers: set[int]) -> str:
        return ", ".join(self.parts.topology.nodes[number].name or f"#{number}" for number in sorted(numbers))

    def _cut_short(self, why: str) -> str:
        pending = f". This failure of the rest was still being looked into: {self._pending}" if self._pending else ""
        return f"{why}. Run the same command again to go on{pending}"
