"""The loop of `--all`: reduce a failure, cut its instances out of the original, and go on until the rest passes."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..blockers.parts import Part, Parts
from ..blockers.pattern import Pattern, drop_harmless, pattern_of, take_spared
from ..blockers.provoked import is_of_interface, is_own, with_covered_edges
from ..errors import NoFailure, UnusableOracle
from ..failures.signature import Failure
from ..model.files.render import Candidate
from ..model.model import Model
from ..output.text import count
from ..runners.job import OutOfTime
from ..testbed.progress import Listener
from ..testbed.verdicts import Unknown
from .blocker_repros import Repro, Repros

MOST_WIDENINGS = 8  # of a cut that provokes a failure
MOST_ROLES = 4  # of a pattern whose nodes are put back one at a time


class DeadEnd(Exception):
    """Why the search cannot go on."""


@dataclass
class Blocker:
    id: str
    failure: Failure  # as it was first seen
    repro: Repro
    patterns: list[Pattern] = field(default_factory=list)  # one for each trigger


class Search:
    def __init__(self, parts: Parts, repros: Repros, listener: Listener) -> None:
        self.parts, self.repros, self._say = parts, repros, listener.say
        self.blockers: list[Blocker] = []
        self.stopped: str | None = "of an error"
        self._provoked: list[Failure] = []
        self._pending: Failure | None = None

    @property
    def patterns(self) -> list[Pattern]:
        return [pattern for blocker in self.blockers for pattern in blocker.patterns]

    @property
    def blocked(self) -> set[int]:
        return self._blocked_but(None)

    def _blocked_but(self, left_out: Pattern | None) -> set[int]:
        return set[int]().union(*(pattern.nodes for pattern in self.patterns if pattern is not left_out))

    @property
    def rest(self) -> set[int]:
        return set(self.parts.dag) - self.parts.with_what_goes_too(self.blocked)

    def run(self, model: Model) -> None:
        try:
            self._first(model)
            self._until_it_passes()
            for pattern in self.patterns:
                drop_harmless(self.parts, pattern, self._blocked_but(pattern))
            self._put_back_roles()
            self.stopped = None
        except DeadEnd as why:
            self.stopped = str(why)
        except OutOfTime:
            self.stopped = self._cut_short("--max-time was used up")
        except (NoFailure, UnusableOracle) as error:
            if not self.blockers or self.blockers[0].repro.stopped:
                raise
            self.stopped = f"a failure of the rest could not be reduced: {' '.join(str(error).split())}"
        except KeyboardInterrupt:
            self.stopped = self._cut_short("it was interrupted")
            raise

    def _cut_short(self, why: str) -> str:
        pending = f". This failure of the rest was still being looked into: {self._pending}" if self._pending else ""
        return f"{why}. Run the same command again to go on{pending}"

    def _first(self, model: Model) -> None:
        """The user's own file shows this one, so no cut has provoked it."""
        failure = self.parts.baseline.failure
        name = self._name(failure)
        try:
            repro = self.repros.reduce(model, self.repros.listed(name))
        except BaseException:
            self.blockers += [Blocker(name, failure, self.repros.last)] if self.repros.last else []
            raise
        self._add(Blocker(name, failure, repro))

    def _until_it_passes(self) -> None:
        """Where each way of cutting provokes a failure, the cut is made wider. Those nodes then stay untried."""
        skipped, widenings = set[int](), 0
        while True:
            blocked = self.blocked
            gone = self.parts.with_what_goes_too(blocked | skipped)
            self._say(f"Trying the rest of the model, without {count(len(gone), 'node')}.")
            obstacle = self._try_rest(gone) if not gone >= set(self.parts.dag) else None
            if obstacle is None and self.blocked == blocked:
                break
            if obstacle is not None:
                part, failure = obstacle
                if (widenings := widenings + 1) > MOST_WIDENINGS:
                    raise DeadEnd(f"cutting the blockers out provokes a failure of its own: {failure}")
                nodes = self._examine(part, failure, gone, self._is_provoked(failure))
                alone = (self.parts.only({number}) for number in sorted(nodes & set(self.parts.dag))[:MOST_ROLES])
                if not any(self._finds_more(one, gone) for one in alone):
                    skipped |= nodes
        gone = self.parts.with_what_goes_too(self.blocked)
        if skipped - gone and not self._passes_covered(gone):
            raise DeadEnd(
                f"{count(len(skipped - gone), 'node')} next to the blockers could not be tried. "
                f"This failure there may be the cut's doing: {self._provoked[-1]}"
            )

    def _passes_covered(self, gone: set[int]) -> bool:
        return self.parts.sure_ending(with_covered_edges(self.parts, self.parts.without(gone), gone)) is None

    def _try_rest(self, gone: set[int]) -> tuple[Candidate, Failure] | None:
        """Until it passes, or more nodes are known to block. Else a part whose failure seems to be our cut's."""
        parts, obstacle, unknown, blocked = self.parts, None, "", self.blocked
        for way in self._ways(gone):
            part, ending = next(((p, e) for p in way if (e := parts.sure_ending(p)) is not None), (None, None))
            if ending is None:
                return None
            if isinstance(ending, Unknown):
                unknown = unknown or ending.why
                continue
            assert isinstance(part, Candidate)
            if self._takes_spared(ending) or self._passes_covered(gone):
                return None
            if not self._is_provoked(ending):
                if is_of_interface(parts, part, ending):
                    self._note_provoked(ending)
                elif not self._examine(part, ending, gone) and self.blocked != blocked:
                    return None
            obstacle = obstacle or (part, ending)
        if obstacle is None:
            raise DeadEnd(f"there is no verdict on the rest: {unknown}")
        return obstacle

    def _ways(self, gone: set[int]) -> Iterator[Iterable[Part]]:
        """Each has all the other nodes, and all the edges between them."""
        yield [self.parts.without(gone)]
        yield [self.parts.bridged(gone)]
        yield self.parts.pieces(gone)

    def _put_back_roles(self) -> None:
        """A node that blocks together with a second may also block alone, or with a third."""
        for blocker in self.blockers:  # the list may grow
            for pattern in [pattern for pattern in blocker.patterns if 1 < len(pattern.roles) <= MOST_ROLES]:
                for role in pattern.roles:
                    while True:
                        gone = self.parts.with_what_goes_too((pattern.nodes & role) | self._blocked_but(pattern))
                        if not self._finds_more(self.parts.without(gone), gone):
                            break

    def _finds_more(self, part: Part, gone: set[int]) -> bool:
        before, ending = len(self.blockers), self.parts.ending(part)
        if isinstance(part, Candidate) and isinstance(ending, Failure):
            is_new = not (self._known(ending) or self._is_provoked(ending))
            if is_new and not is_of_interface(self.parts, part, ending):
                self._examine(part, ending, gone)
        return len(self.blockers) > before

    def _examine(self, part: Candidate, failure: Failure, gone: set[int], suspect: bool = False) -> set[int]:
        """Reduce it, and list it if it is the model's own. If it is not, return the nodes that it takes."""
        known, name, self._pending = self._known(failure), self._name(failure), failure
        is_ours = suspect and is_of_interface(self.parts, part, failure)
        only_nodes = bool(known or is_ours)
        is_listed = not only_nodes and self.repros.listed(name).exists()
        folder = self.repros.listed(name) if is_listed else self.repros.unlisted(part)
        repro = self.repros.reduce(part.model, folder, only_nodes)
        nodes = set(repro.model.ids)
        # Where the deadline has passed, this raises, and the failure is not listed yet.
        is_shown, self._pending = not is_ours and is_own(self.parts, gone, failure, nodes), None
        if not is_shown:
            self.repros.withdraw(repro, part)
            self._note_provoked(failure)
            if repro.dead_end:
                raise DeadEnd(f"cutting the blockers out provokes a failure of its own: {failure}")
            return nodes
        if known:
            self._cut_out(known, repro)
        else:
            self.repros.publish(repro, name)
            self._add(Blocker(name, failure, repro))
        return set()

    def _add(self, blocker: Blocker) -> None:
        self.blockers.append(blocker)
        self._say(f"Blocker {len(self.blockers)}: {blocker.repro.line}")
        self._cut_out(blocker, blocker.repro)

    def _cut_out(self, blocker: Blocker, repro: Repro) -> None:
        if repro.dead_end:
            raise DeadEnd(repro.dead_end)
        pattern = pattern_of(self.parts, repro.model, repro.failure)
        if any(pattern.nodes <= earlier.nodes for earlier in blocker.patterns) or not pattern.nodes:
            raise DeadEnd(f"this failure stays when its nodes are cut out: {repro.line}")
        blocker.patterns.append(pattern)

    def _takes_spared(self, failure: Failure) -> bool:
        """A known failure has come again. Before any search, the other places with its pattern go."""
        known = self._known(failure)
        patterns = known.patterns if known else []
        return any(take_spared(self.parts, pattern, failure, self.blocked) for pattern in patterns)

    def _known(self, failure: Failure) -> Blocker | None:
        is_like = self.parts.is_like
        return next(
            (b for b in self.blockers if is_like(b.failure, failure) or is_like(b.repro.failure, failure)), None
        )

    def _is_provoked(self, failure: Failure) -> bool:
        return any(self.parts.is_like(earlier, failure) for earlier in self._provoked)

    def _note_provoked(self, failure: Failure) -> None:
        if not self._is_provoked(failure):
            self._provoked.append(failure)
            self._say(f"This showed only with the edges that the cut made, so it is not listed: {failure}")

    def _name(self, failure: Failure) -> str:
        names = (f"{failure.signature.id}{f'-{n}' * (n > 1)}" for n in itertools.count(1))
        return next(name for name in names if all(blocker.id != name for blocker in self.blockers))
