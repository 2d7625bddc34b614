"""Compare logs as they were printed. Nothing is masked here: a difference is noise only once runs have shown it.

The reader guesses from a log's looks, which saves calls. This is how its guesses are checked.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import NamedTuple

from .log_parser import ESCAPES
from .masking import without_times
from .reader import Reader
from .signature import Line

TOKEN = re.compile(
    r"-?\d+(?:, ?-?\d+)+\b|-?\w+(?:[./\\:@-]+\w+)*"
)  # a list of numbers, as a shape is, varies as a whole
BEFORE_TYPE = re.compile(r"(?<=[\d?])(?<!\b0)x(?=[a-z])")  # in 1x4xf32, the shape may be noise and the type not
MOST_VALUES = 2  # of a place that tells two failures apart. One that takes more counts something, such as nodes


class Place(NamedTuple):
    """Where a token stands in its line. Numbers, names and operators are no part of that, since they come and go."""

    after: tuple[str, ...]  # the last two words before the token
    distance: int  # 0 for a word. For any other token, its position behind those words


class Phrase(NamedTuple):
    place: Place
    token: str


class Wording:
    """What the runs of one reduction have printed, and what they show to be noise."""

    def __init__(self, reader: Reader, original: str) -> None:
        self._reader, self._original = reader, original
        self._phrases = lru_cache(64)(self._split)
        self._by_model: dict[str, set[str]] = defaultdict(set)  # the logs of runs that the reader took for the same
        self._by_structure: dict[Hashable, set[str]] = defaultdict(set)
        self._required = frozenset[Phrase]()
        self._passing, self._passing_phrases = set[str](), set[Phrase]()

    def learn(self, digest: str, structure: Hashable, log: str) -> None:
        """Models with one `structure` differ only in names, sizes, values and nodes that are unrelated."""
        self._by_model[digest].add(log)
        self._by_structure[structure].add(log)

    def strangers(self, log: str, *others: str) -> set[Phrase]:
        """What all these logs say, and neither the original's nor a passing run's does."""
        found = self._telling(log).intersection(*map(self._phrases, others)) - self._phrases(self._original)
        unsteady = self._differing(self._by_model.values(), found)
        return {phrase for phrase in found if phrase.place not in unsteady}

    def shared_words(self, log: str) -> set[Phrase]:
        """The words that the log has in common with the original's, and with no passing run's."""
        return {phrase for phrase in self._telling(log) & self._phrases(self._original) if not phrase.place.distance}

    def agrees_where(self, log: str, other: str) -> bool:
        """Whether the log agrees with the original's wherever the other log does. Names and sizes may differ."""
        own = {phrase for phrase in self.strangers(log) if not self._reader.is_name(phrase.token)}
        places = {phrase.place for phrase in own} - self._differing(self._by_structure.values(), own)
        is_whole = self.shared_words(other) <= self.shared_words(log)
        return is_whole and places <= {phrase.place for phrase in self.strangers(other)}

    def replaced(self, log: str, causes: Iterable[Line] | None) -> set[Phrase]:
        """What the reader masked in the original's `causes`, where this log says something else in its place.

        Without causes the reader has seen nothing, so all that the original printed counts.
        """
        masked = self._phrases(self._original) if causes is None else set[Phrase]().union(*map(self._masked, causes))
        lost = (self._telling(self._original) & masked) - self._phrases(log)
        taken = {phrase.place for phrase in self.strangers(log)}
        return self._steady({p for p in lost if p.place in taken and not self._reader.is_name(p.token)})

    def require(self, phrases: Iterable[Phrase]) -> None:
        self._required |= frozenset(phrases)

    def has_required(self, log: str) -> bool:
        """A required phrase is let go as soon as runs show it to be noise."""
        return not (self._required and self._steady(set(self._required - self._phrases(log))))

    def _steady(self, phrases: set[Phrase]) -> set[Phrase]:
        noise = self._differing(self._by_structure.values(), phrases)
        noise |= self._differing([set[str]().union(*self._by_model.values())], phrases, MOST_VALUES)
        return {phrase for phrase in phrases if phrase.place not in noise}

    def _differing(self, groups: Iterable[set[str]], among: set[Phrase], most: int = 1) -> set[Place]:
        """The places of these phrases that take over `most` values within one group of logs."""
        places, found = {phrase.place for phrase in among}, set[Place]()
        for logs in (logs for logs in groups if places and len(logs) > most):
            values: dict[Place, set[frozenset[str]]] = defaultdict(set)
            for log in logs:
                tokens = defaultdict(set)
                for place, token in self._telling(log):
                    if place in places:
                        tokens[place].add(token)
                for place, said in tokens.items():
                    values[place].add(frozenset(said))
            found |= {place for place, seen in values.items() if len(seen) > most}
        return found

    def _telling(self, log: str) -> set[Phrase]:
        """The phrases that no passing run has printed."""
        for passing in self._reader.passing_logs - self._passing:
            self._passing.add(passing)
            self._passing_phrases |= self._split(passing)
        return set(self._phrases(log) - self._passing_phrases)

    def _masked(self, cause: Line) -> set[Phrase]:
        tokens = set(_tokens(cause.text)) - set(_tokens(cause.masked))
        lines = (line for line in ESCAPES.sub("", self._original).splitlines() if cause.text in without_times(line))
        return {phrase for phrase in self._split("\n".join(lines)) if phrase.token in tokens}

    def _split(self, log: str) -> frozenset[Phrase]:
        found, operators = set(), self._reader.vocabulary.operators
        for line in set(ESCAPES.sub("", log).splitlines()):
            after, distance = tuple[str, ...](), 0
            for token in _tokens(line):
                if token in operators or re.search(r"\d", token) or self._reader.is_name(token):
                    distance += 1
                    found.add(Phrase(Place(after, distance), token))
                else:
                    found.add(Phrase(Place(after, 0), token))
                    after, distance = (*after[-1:], token), 0
        return frozenset(found)


def _tokens(line: str) -> list[str]:
    return TOKEN.findall(BEFORE_TYPE.sub(" ", line))
