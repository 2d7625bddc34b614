"""What a masked line says, as words that can be compared."""

import re
from dataclasses import dataclass
from functools import lru_cache

from .masking import HIDDEN, SOURCE_FILE, TYPE, is_made_from

WORD = re.compile(rf"{SOURCE_FILE}:\d+|{HIDDEN}|-?\d\w*|\w+(?:(?:::|[.-])\w+)*|[,;]|[(\[{{<]|[)\]}}>]")
FILLERS = {"a", "an", "is", "are", "was", "were", "has", "have", "s", "_"}  # they change with the length of a list
JOINERS = {",", ";", "and", "or"}
OPENING, CLOSING = set("([{<"), set(")]}>")


@dataclass(frozen=True)
class Vocabulary:
    """The words of a log that come from the model."""

    names: frozenset[str] = frozenset()
    operators: frozenset[str] = frozenset()

    def __or__(self, other: "Vocabulary") -> "Vocabulary":
        return Vocabulary(self.names | other.names, self.operators | other.operators)

    def used_in(self, text: str) -> "Vocabulary":
        lowered = text.lower()
        names = frozenset(name for name in self.names if name in text)
        return Vocabulary(names, frozenset(name for name in self.operators if name.lower() in lowered))

    def describes_node(self, word: str) -> bool:
        return word in self.operators or bool(TYPE.fullmatch(word))


@dataclass(frozen=True)
class Statement:
    words: tuple[str, ...]  # each once, in order, without the model's names
    listed: frozenset[str]  # the items of lists, of which a smaller model may have fewer
    bracketed: frozenset[str]
    form: tuple[str, ...]  # the words that it would have for any other node too

    @property
    def names_node(self) -> bool:
        return len(self.form) < len(self.words)

    def covers(self, other: "Statement", random: frozenset[str] = frozenset()) -> bool:
        """Whether `other` says the same, or the same about fewer items. Any word can stand for a `random` one."""
        missing, extra = set(self.words).difference(other.words), set(other.words).difference(self.words, [HIDDEN])
        if not (missing or extra):
            return self.words == other.words
        wild = missing & (random | {HIDDEN})
        spare = 1 if HIDDEN in other.words else 0
        has_an_item = not self.listed or not self.listed <= missing
        return len(extra) <= len(wild) and len(missing - wild - self.listed) <= spare and has_an_item

    def likeness(self, other: "Statement") -> float:
        """The share of words that the two statements have in common."""
        ours, theirs = set(self.words), set(other.words)
        return 2 * len(ours & theirs) / max(1, len(ours) + len(theirs))


@lru_cache(maxsize=8192)
def statement(masked: str, vocabulary: Vocabulary) -> Statement:
    words: list[str] = []
    listed, bracketed, depth, is_joined = set(), set(), 0, False
    lowered = {name.lower() for name in vocabulary.operators}

    def kind(word: str) -> str | None:
        if word in vocabulary.operators or (is_joined and word.lower() in lowered):
            return "operator"
        if TYPE.fullmatch(word):
            return "type"
        return "operator" if is_joined and re.fullmatch(r"\w+(?:(?:::|\.)\w+)+|[A-Z][a-z]+[A-Z]\w*", word) else None

    for word in WORD.findall(masked):
        if word in OPENING or word in CLOSING:
            depth = max(0, depth + (1 if word in OPENING else -1))
        elif word in JOINERS:
            is_joined = True
        elif word in vocabulary.operators or not (word in FILLERS or is_made_from(word, vocabulary.names)):
            word = word.removesuffix("s") if word.isalpha() and word.islower() and word not in lowered else word
            if words and words[-1] != word and kind(word) and kind(word) == kind(words[-1]):
                listed |= {words[-1], word}
            bracketed |= {word} if depth else set()
            words.append(word)
            is_joined = False
    unique = tuple(dict.fromkeys(words))
    form = tuple(word for word in unique if word not in listed and not vocabulary.describes_node(word))
    return Statement(unique, frozenset(listed), frozenset(bracketed), form)
