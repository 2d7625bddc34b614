"""Give the verdicts of one reduction, and learn from its runs what is noise."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ..runners.job import Observation
from .causes import essential
from .clearest import as_text, clearest_lines
from .reader import Reader
from .sameness import ChangedWords, Disagreement, Rules, changed_words, disagreement, is_same, random_words
from .signature import CANNOT_START, CUT_SHORT, Evidence, Failure, Line, Match, Signature, Verdict
from .statements import statement
from .wording import Phrase, Wording

MOST_REMEMBERED = 200


class Judge:
    """Gives verdicts. What a judge learns can turn "another failure" into "the same", so verdicts can go stale."""

    def __init__(self, reader: Reader, original: Observation, match: Match) -> None:
        self.reader, self._original, self.rules = reader, original, Rules(match)
        self._random, self._site_moves, self._callers_move = frozenset[str](), False, False
        # For each run that failed in another way: the forms of its causes, and the target's lines that it lacked.
        self._others: set[tuple[frozenset[tuple[str, ...]], frozenset[Line]]] = set()
        self._learnt: set[int] = set()
        failure = reader.failure(original)
        assert failure
        self.target, self.wording = failure, Wording(reader, original.log)
        self._wrapping: set[Line] = set()  # what the converter prints around other failures too

    @property
    def goes_by_log(self) -> bool:
        """Not if the log is silent on such failures, or if the user has said what counts as the same."""
        signature = self.target.signature
        is_told = self.rules.match == "signal" or self.reader.has_expectation
        return signature.kind in ("signal", "error") and not (is_told or signature.site_moves)

    def verdict(self, run: Observation) -> Verdict:
        if (run.ending, run.code) == ("exit", 0) and (self._original.ending, self._original.code) != ("exit", 0):
            # The command got over these crashes, so they are not what ends the original's run.
            self.reader.learn_survived(run.crashes)
        failure = self.reader.failure(run)
        if failure is None:
            if (key := hash((run.log, run.crashes))) not in self._learnt:
                self._learnt.add(key)
                self.reader.learn(run)
                self._read_target()
            return Verdict.PASS
        if run.ending == "exit" and run.code in CANNOT_START:
            return Verdict.UNKNOWN
        if failure.signature.kind in ("signal", "error") and not self.reader.expects(run):
            return Verdict.OTHER
        changed = disagreement(self.target.signature, failure.signature, self.rules)
        if not changed or self._lost_only_independent_causes(failure.signature, changed):
            return Verdict.SAME
        return Verdict.UNKNOWN if failure.signature.kind in CUT_SHORT else Verdict.OTHER

    def failure(self, run: Observation) -> Failure | None:
        """The failure of a run that fails in the same way, marked with what is known to be noise."""
        if (found := self.reader.failure(run)) is None:
            return None
        ours, theirs = found.signature, self.target.signature
        own_random = random_words(ours, theirs, disagreement(ours, theirs, Rules("message"))) if self._random else ()
        evidence = ours.evidence or Evidence()
        if not self._wrapping.issuperset(evidence.causes):
            own = [line for line in evidence.causes_and_details if line not in self._wrapping]
            found = replace(found, line=as_text(clearest_lines(own, evidence.vocabulary)))
        return self._with_noise(found, self._random.union(own_random))

    def learn_wrapping(self, failure: Failure) -> None:
        """The failure is that of a model without the culprit, so the lines that it has are not the ones to show."""
        self._wrapping.update(failure.signature.evidence.lines if failure.signature.evidence else ())

    def replaced_words(self, run: Observation) -> set[Phrase]:
        """What the run says otherwise than the original, though the reader takes it for the same failure."""
        signature = self.target.signature
        causes = essential(signature.evidence or Evidence())
        is_empty = not (causes or (signature.kind == "signal" and signature.site))  # so it tells nothing apart
        return self.wording.replaced(run.log, None if is_empty else causes) if self.goes_by_log else set()

    def changed_words(self, run: Observation) -> ChangedWords | None:
        if (found := self.reader.failure(run)) is None:
            return None
        target = self.target.signature
        return changed_words(target, found.signature, disagreement(target, found.signature, self.rules))

    def is_same_but_for(self, run: Observation, may_change: Callable[[str], bool]) -> bool:
        """Whether the run has the target's failure, if any word may stand for those that `may_change`."""
        evidence, found = self.target.signature.evidence or Evidence(), self.reader.failure(run)
        words = {word for line in evidence.lines for word in statement(line.masked, evidence.vocabulary).words}
        target = self._with_noise(self.target, self._random.union(filter(may_change, words))).signature
        is_expected = found is not None and self.reader.expects(run) and self.wording.has_required(run.log)
        return bool(found and is_expected and not disagreement(target, found.signature, self.rules))

    def take_for_noise(self, words: Iterable[str]) -> None:
        self._random = self._random.union(words)
        self._read_target()

    def may_be_noise(self, run: Observation) -> bool:
        """Whether the run differs from the target in no more than a crash site or a word or two."""
        if (noise := self._noise_in(run)) is None or (found := self.reader.failure(run)) is None:
            return False
        by_message = replace(self.rules, match="message")
        return bool(noise) or not disagreement(self.target.signature, found.signature, by_message)

    def says_less(self, run: Observation) -> bool:
        """Whether the run differs only by lacking an error of the target's, which the converter may have survived."""
        found = self.reader.failure(run)
        changed = disagreement(self.target.signature, found.signature, self.rules) if found else Disagreement()
        return bool(changed.lost and not (changed.ending or changed.new))

    def learn_noise(self, run: Observation) -> bool:
        """Take the run's differences for noise. Its model must be known to have the target's failure."""
        if (noise := self._noise_in(run)) is None:
            return False
        if noise:
            self._random |= noise
        elif self._is_same_if(run, callers_move=True):  # give up no more of the site than has moved
            self._callers_move = True
        else:
            self._site_moves = True
        self._read_target()
        return True

    def loosen(self) -> None:
        self.rules = self._loose_rules

    def is_same_if_loosened(self, run: Observation) -> bool:
        found = self.reader.failure(run)
        return bool(found and self.reader.expects(run) and is_same(self.target.signature, found, self._loose_rules))

    @property
    def _loose_rules(self) -> Rules:
        return replace(self.rules, loose=True, may_say_less=True)

    def _noise_in(self, run: Observation) -> frozenset[str] | None:
        """The random words by which the run differs. Empty if the crash site has moved, and None if it is no noise."""
        target, found = self.target.signature, self.reader.failure(run)
        if not (found and self.reader.expects(run) and (changed := disagreement(target, found.signature, self.rules))):
            return None
        if changed.site and target.kind == "signal" and target.site and found.signature.site:
            return frozenset() if self._is_same_if(run, site_moves=True) else None
        return random_words(target, found.signature, changed) or None

    def _is_same_if(self, run: Observation, *, site_moves: bool = False, callers_move: bool = False) -> bool:
        target, found = self.target.signature, self.reader.failure(run)
        evidence = replace(target.evidence or Evidence(), site_moves=site_moves, callers_move=callers_move)
        return found is not None and not disagreement(replace(target, evidence=evidence), found.signature, self.rules)

    def _lost_only_independent_causes(self, found: Signature, changed: Disagreement) -> bool:
        """Whether the errors that a run lacks are independent. A run that says less may also have another cause.

        The lost errors are independent if an earlier run had errors like them, and lacked one that this run kept.
        Then each error occurs by itself, and the original has several.
        """
        if changed.ending or not (found.evidence and changed.lost):
            return False
        lost = frozenset(changed.lost)
        if len(self._others) < MOST_REMEMBERED:
            self._others.add((self._forms(found.evidence.causes), lost))
        witnessed = set().union(*(forms for forms, theirs in self._others if not theirs <= lost))
        return not (changed.site or changed.new) and self._forms(lost) <= witnessed

    def _forms(self, lines: Iterable[Line]) -> frozenset[tuple[str, ...]]:
        return frozenset(statement(line.masked, self.reader.vocabulary).form for line in lines)

    def _read_target(self) -> None:
        self.target = self._with_noise(self.reader.failure(self._original) or self.target, self._random)

    def _with_noise(self, failure: Failure, random: frozenset[str]) -> Failure:
        evidence = failure.signature.evidence or Evidence()
        evidence = replace(evidence, random=random, site_moves=self._site_moves, callers_move=self._callers_move)
        return replace(failure, signature=replace(failure.signature, evidence=evidence))
