"""Find the lines that tell of the cause, among those that only the failing run printed."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from .clearest import clearest_lines
from .log_parser import QEMU_NOTICE, SHELL_NOTICE, STACK_FRAME, is_chatter, looks_like_error
from .masking import MASK, is_made_from
from .signature import Evidence, Line
from .statements import Statement, Vocabulary

NEAR = 5  # lines: how far from a cause its details stand
BEFORE_CRASH = 3  # lines: an error before these was survived
ENDS = 3  # the causes at either end of a long row. Those between are more of the same, or follow from the first
LEAST_PROSE = 3  # words
# What passing runs have printed: this line, one like it about another node, or neither.
Novelty = Literal["known", "alike", "new"]


@dataclass(frozen=True)
class SeenLine:
    line: Line
    said: Statement
    novelty: Novelty

    @property
    def is_error(self) -> bool:
        words = " ".join(self.said.words)  # a tensor that is called `error` makes no error
        is_marked = looks_like_error(self.line.text) and (looks_like_error(words) or self.line.masked[0] in "EF[")
        return bool(self.line.frames) or is_marked or "what()" in self.line.text

    @property
    def is_plain(self) -> bool:
        return not (is_chatter(self.line.text) or STACK_FRAME.match(self.line.text))

    @property
    def is_prose(self) -> bool:
        is_field = re.match(r"\s*\w+(?: \w+)? ?[:=] *\S*$", self.line.masked)
        return self.is_plain and len(self.said.words) >= LEAST_PROSE and not is_field


def roles_for_error(entries: Sequence[SeenLine]) -> list[Line]:
    """Causes look like errors, or are prose that one leads to or follows from. Without any, the last line is one."""
    novel = [e for e in entries if e.novelty == "new" or (e.novelty == "alike" and e.is_error)]
    causes = {index for index, entry in enumerate(novel) if entry.is_error and entry.novelty == "new"}
    if not causes:
        causes = set([index for index, entry in enumerate(novel) if entry.is_plain or entry.is_error][-1:])
    for index, (before, entry) in enumerate(itertools.pairwise(novel), 1):
        is_announced = before.line.masked.endswith(":") and entry.is_plain
        goes_on = index - 1 in causes and (is_announced or (before.line.frames and entry.is_prose))
        if goes_on or (index - 2 in causes and is_announced and entry.said.names_node):
            causes.add(index)
    for index in [index - 1 for index in causes if index]:
        is_indented = novel[index].line.text[0].isspace()  # it may go on from a warning
        causes |= {index} if novel[index].is_prose and novel[index].novelty == "new" and not is_indented else set()
    near = {index + step for index in causes for step in range(-NEAR, NEAR + 1)} if causes else range(len(novel))
    roles = {
        entry.line: replace(entry.line, role="cause" if index in causes else "detail")
        for index, entry in enumerate(novel)
        if index in near or entry.is_error
    }
    return [roles.get(entry.line, entry.line) for entry in entries]


def roles_for_crash(entries: Sequence[SeenLine], has_site: bool, by_child: bool) -> list[Line]:
    """Only an error just before the crash is a cause. Without a site, the last line says how far the run got."""
    own = _before_aftermath(entries, by_child)
    causes = {entry.line for entry in own[-BEFORE_CRASH:] if entry.novelty == "new" and entry.is_error}
    last = [entry.line for entry in own if entry.is_plain][-1:] if not (has_site or causes) else []
    return [
        replace(entry.line, role="cause" if entry.line in causes else "detail" if entry.line in last else "aside")
        for entry in entries
    ]


def _before_aftermath(entries: Sequence[SeenLine], by_child: bool) -> list[SeenLine]:
    """Leave out what a crash handler, a shell, or a wrapper that saw its child crash, adds at the end."""
    ends = [index for index, entry in enumerate(entries) if entry.line.text.startswith("Fatal Python error:")]
    raised = [index for index, entry in enumerate(entries) if entry.line.frames and entry.novelty == "new"]
    ends += [index for index in raised if by_child or "CalledProcessError" in entries[index].line.text]
    return [
        entry
        for entry in entries[: min(ends, default=None)]
        if not any(pattern.search(entry.line.text) for pattern in (SHELL_NOTICE, QEMU_NOTICE, STACK_FRAME))
    ]


def essential(evidence: Evidence) -> list[Line]:
    causes = evidence.causes
    wanted = {*causes[:ENDS], *causes[-ENDS:], *clearest_lines(causes, evidence.vocabulary)}
    return [line for line in causes if line in wanted]


def message_of(lines: Sequence[Line], vocabulary: Vocabulary) -> str:
    """The lines as one message. A name that is also a word is masked only in quotes or brackets, to suit any model."""

    def mask(found: re.Match[str]) -> str:
        return MASK if is_made_from(found[0], vocabulary.names) else found[0]

    masked = [re.sub(r"""(?<=['"(\[])[\w.-]+(?=['")\]])""", mask, line.masked) for line in lines]
    return " | ".join(text for text in dict.fromkeys(masked) if not any(text in o and text != o for o in masked))
