"""The only answer to "is this the same failure?"."""

import re
from dataclasses import dataclass, replace

from .causes import essential
from .clearest import EMPTY_WORDS
from .log_parser import ERROR, lines_of
from .signature import Evidence, Failure, Line, Match, Signature
from .statements import Statement, Vocabulary, statement

SIBLINGS = 0.6  # the likeness from which two lines are one complaint about two nodes
ACROSS_BUILDS = 0.9  # the likeness that a line must keep in another build, which may quote other source code
MOST_OTHER_WORDS = 3  # in the description of a node
WORD_PIECE = re.compile(r"[A-Z]?[^A-Z]+|[A-Z]+(?![a-z])")
DRIVER_FRAME = re.compile(r"run_\w+\.py:")  # format 1 has the lines of a preset's driver in its sites
BAD_ADDRESS = {"SIGSEGV", "SIGBUS"}  # which of them a wild pointer gives depends on its value
CORRUPTION = {*BAD_ADDRESS, "SIGABRT"}  # the allocator aborts if it notices first


@dataclass(frozen=True)
class Rules:
    match: Match = "site"
    across_builds: bool = False  # offsets and line numbers hold for one build only
    loose: bool = False  # a node may be described in other words
    may_say_less: bool = False  # the target may tell of further nodes: of neighbours, or of what its error did to them


@dataclass(frozen=True)
class Disagreement:
    ending: bool = False
    site: bool = False
    lost: tuple[Line, ...] = ()  # of the target
    new: tuple[Line, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.ending or self.site or self.lost or self.new)


@dataclass(frozen=True)
class ChangedWords:
    lost: frozenset[str]  # of the target
    new: frozenset[str]


def is_same(target: Signature, found: Failure, rules: Rules) -> bool:
    """Whether `found` is the target's failure, or that failure for fewer of the nodes."""
    if target.evidence is None:
        return _is_same_as_format_1(target, found, rules)
    return not disagreement(target, found.signature, rules)


def is_alike(first: Failure, second: Failure, rules: Rules) -> bool:
    """Whether either failure is the same as the other, for two models of which neither is a part of the other."""
    return is_same(first.signature, second, rules) or is_same(second.signature, first, rules)


def without_operators(signature: Signature) -> Signature:
    """The signature with its operators treated as names, so that it matches whichever operator a log names."""
    evidence = signature.evidence or Evidence()
    words = evidence.vocabulary.names | evidence.vocabulary.operators
    return replace(signature, evidence=replace(evidence, vocabulary=Vocabulary(words)))


def disagreement(target: Signature, found: Signature, rules: Rules) -> Disagreement:
    ours, theirs = target.evidence or Evidence(), found.evidence or Evidence()
    ending = not _ends_alike(target, found)
    site = rules.match == "site" and not ours.site_moves and not _has_site_of(target, found, rules)
    if rules.match == "signal" or ours.site_moves:  # with its memory corrupted, a converter may print anything
        return Disagreement(ending)
    if not (ours.lines or theirs.lines):  # wrong values, or a match of --expect
        return Disagreement(ending or target.message != found.message, site)
    vocabulary = ours.vocabulary | theirs.vocabulary

    def says(line: Line) -> Statement:
        return statement(re.sub(r"(?<=[a-z]):\d+", "", line.masked) if rules.across_builds else line.masked, vocabulary)

    def covers(line: Line, other: Line) -> bool:
        if rules.match == "site" and not rules.across_builds and line.frames != other.frames:
            return False
        first, second = says(line), says(other)
        return (
            first.covers(second, ours.random)
            or (target.kind == "signal" and line.role != "cause" != other.role and first.form == second.form)
            or (rules.across_builds and _is_reworded(first, second, vocabulary))
            or (rules.loose and _differ_in_description(first, second, vocabulary, ours.random))
            or (rules.may_say_less and _is_part_of(second, first))
        )

    gone = [line for line in ours.causes_and_details if not any(covers(line, other) for other in theirs.lines)]
    come = [other for other in theirs.causes_and_details if not any(covers(line, other) for line in ours.lines)]
    come = [other for other in come if other.frames or not all(map(EMPTY_WORDS.fullmatch, says(other).words))]
    kept = [says(line) for line in ours.causes if line not in gone]
    lost = [
        line
        for index, line in enumerate(essential(ours))
        if line in gone and not (index and not line.frames and any(says(line).likeness(k) >= SIBLINGS for k in kept))
    ]
    # Details go with the nodes that they describe, and a cut adds some. Only one in the place of another is a change.
    swapped = [line for line in gone if line.role == "detail"] if come else []
    # The very same instruction faults without a word before it. So the target's errors were survived.
    if rules.may_say_less and target.ending in BAD_ADDRESS and target.site and target.site == found.site and not come:
        return Disagreement(ending)
    # What is left tells of its own node, and the target says all of that too. So its other lines are about other nodes.
    if rules.may_say_less and any(said.names_node for said in kept):
        said_too = (any(_pieces(says(other)) <= _pieces(says(line)) for line in ours.lines) for other in come)
        if all(said_too) and not any(line.frames for line in (*lost, *come)):
            return Disagreement(ending, site)
    new = [line for line in come if line.role == "cause" or swapped or lost]
    return Disagreement(ending, site, (*lost, *swapped), tuple(new))


def changed_words(target: Signature, found: Signature, changed: Disagreement) -> ChangedWords | None:
    """None unless the failures differ in no more than a word or two of each line."""
    if changed.ending or changed.site or not (target.evidence and found.evidence and changed.new):
        return None
    vocabulary, lost, new = target.evidence.vocabulary | found.evidence.vocabulary, set[str](), set[str]()
    for other in changed.new:
        theirs = statement(other.masked, vocabulary)
        ours = max((statement(line.masked, vocabulary) for line in target.evidence.lines), key=theirs.likeness)
        missing, extra = set(ours.words) - set(theirs.words) - ours.listed, set(theirs.words) - set(ours.words)
        if not 0 < len(missing) <= min(2, len(ours.words) // 2) or len(extra) > MOST_OTHER_WORDS:
            return None
        lost, new = lost | missing, new | extra
    return ChangedWords(frozenset(lost), frozenset(new))


def random_words(target: Signature, found: Signature, changed: Disagreement) -> frozenset[str]:
    """The target's words that could be random, if nothing else differs. Operators and types are never random."""
    if not ((words := changed_words(target, found, changed)) and target.evidence and found.evidence):
        return frozenset()
    vocabulary = target.evidence.vocabulary | found.evidence.vocabulary
    is_about_node = any(map(vocabulary.describes_node, words.lost | words.new))
    return frozenset() if is_about_node or len(words.new) > len(words.lost) else words.lost


def _ends_alike(target: Signature, found: Signature) -> bool:
    if (target.kind, target.stage) != (found.kind, found.stage):
        return False
    endings = {target.ending, found.ending}
    if target.site_moves and endings <= CORRUPTION:
        return True
    return len(endings) == 1 or (endings == BAD_ADDRESS and bool(target.site) and target.site[:1] == found.site[:1])


def _has_site_of(target: Signature, found: Signature, rules: Rules) -> bool:
    if rules.across_builds:
        return target.module == found.module or not (target.site and found.site)
    return target.site[:1] == found.site[:1] if target.callers_move else target.site == found.site


def _facts_agree(first: Statement, second: Statement, vocabulary: Vocabulary) -> bool:
    """Whether the statements name no conflicting operators, types or codes. One may leave out what the other names."""
    ours, theirs = ({word for word in said.words if vocabulary.describes_node(word)} for said in (first, second))
    changed = set(first.words) ^ set(second.words)
    has_other_code = any(re.search(r"\d", word) and not vocabulary.describes_node(word) for word in changed)
    return (ours <= theirs or theirs <= ours) and not has_other_code


def _is_reworded(first: Statement, second: Statement, vocabulary: Vocabulary) -> bool:
    return first.likeness(second) >= ACROSS_BUILDS and _facts_agree(first, second, vocabulary)


def _differ_in_description(first: Statement, second: Statement, vocabulary: Vocabulary, random: frozenset[str]) -> bool:
    """Whether the statements differ only in how they describe a node, or in a few words in brackets or for noise."""
    ours, theirs = ({word for word in said.words if not vocabulary.describes_node(word)} for said in (first, second))
    is_small = theirs <= ours or max(len(ours - theirs), len(theirs - ours)) <= MOST_OTHER_WORDS
    is_for_noise = ours - theirs <= random and not random.isdisjoint(first.words)
    is_aside = (is_for_noise or (ours ^ theirs) <= (first.bracketed | second.bracketed)) and bool(ours & theirs)
    return is_small and is_aside and _facts_agree(first, second, vocabulary)


def _is_part_of(part: Statement, whole: Statement) -> bool:
    """Whether `part` names a node, and has no word that `whole` lacks. So Gemm is a part of FusedGemm."""
    ours, theirs = _pieces(part), _pieces(whole)
    return part.names_node and ours <= theirs and len(theirs - ours) <= MOST_OTHER_WORDS


def _pieces(said: Statement) -> set[str]:
    return {piece for word in said.words for piece in WORD_PIECE.findall(word)}


def _is_same_as_format_1(target: Signature, found: Failure, rules: Rules) -> bool:
    """Match a format 1 signature: the log must have its one masked line, and the frames of its last traceback."""
    if (target.kind, target.staged_ending) != (found.signature.kind, found.signature.staged_ending):
        return False
    frames = {f"{name}:{line}" for name, line in re.findall(r'([^/"]+)", line (\d+)', found.log)}
    has_frames = target.kind == "error" and all(frame in frames or DRIVER_FRAME.match(frame) for frame in target.site)
    if rules.match == "site" and not (has_frames or _has_site_of(target, found.signature, rules)):
        return False
    was_progress = target.kind == "signal" and target.site and not ERROR.search(target.message)
    if rules.match == "signal" or was_progress or target.message == found.signature.message:
        return True
    wanted, lines = set(re.findall(r"[^\W\d]+", target.message)), lines_of(found.log)
    pairs = (
        f"{line} {after}" if "what()" in after else line for line, after in zip(lines, [*lines[1:], ""], strict=False)
    )
    return bool(wanted) and any(
        len(wanted & set(re.findall(r"[^\W\d]+", t))) >= ACROSS_BUILDS * len(wanted) for t in pairs
    )
