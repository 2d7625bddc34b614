"""Read the failure from a run, against what passing runs of the same oracle have printed."""

import itertools
import re
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from ..runners.job import Crash, Observation
from .causes import BEFORE_CRASH, Novelty, SeenLine, essential, message_of, roles_for_crash, roles_for_error
from .clearest import as_text, clearest_lines
from .log_parser import ESCAPES, QEMU_NOTICE, SHELL_NOTICE, SIGNAL_WORDS, SITE_FRAMES, lines_of, printed_lines
from .masking import Masker, is_made_from, without_times
from .signature import CUT_SHORT, OUT_OF_MEMORY, Evidence, Failure, Line, Signature, was_killed
from .statements import Statement, Vocabulary, statement

RUNTIME_MODULES = re.compile(r"(libc|libstdc\+\+|libgcc_s|libpthread|libc\+\+|libc\+\+abi|libunwind|ld-musl\S*)[-.]")
SIGNAL_EXITS = {128 + signal.Signals[name]: name for name in SIGNAL_WORDS.values()} | {256 - signal.SIGSEGV: "SIGSEGV"}
STAGE = re.compile(r"^== onnx-bisect stage: (\w+)\r?$", re.MULTILINE)  # a driver says this as it starts each
MOST_ASIDES = 400


class Reader:
    """Reads the failures of one model and its candidates. What passing runs have taught is never forgotten."""

    def __init__(self, names: Iterable[str], operators: Iterable[str], expect: re.Pattern[str] | None = None) -> None:
        masker = Masker(names := list(names), operators)
        self._mask, self.vocabulary = lru_cache(8192)(masker), Vocabulary(masker.plain_names, masker.operators)
        self._expect, self._match_is_failure = expect, bool(expect and not expect.search(""))
        self._harmless: dict[tuple[object, ...], set[Statement]] = defaultdict(set)  # by form and frames
        self._survived: set[tuple[str, ...]] = set()  # the sites at which a child may crash
        self._names = frozenset(names)
        self.passing_logs: set[str] = set()

    @property
    def has_expectation(self) -> bool:
        return self._expect is not None

    def learn(self, passing: Observation) -> None:
        self.passing_logs.add(passing.log)
        for line, said in self._lines(passing.log):
            self._harmless[said.form, line.frames].add(said)

    def learn_from_control(self, run: Observation) -> bool:
        """Learn what a control model's run prints and survives, which is no failure. Returns whether the run passed."""
        if (run.ending, run.code) != ("exit", 0):
            return False
        # A pipe can hide that the converter itself crashes on any model.
        self.learn_survived(crash for crash in run.crashes if not crash.given_model)
        if self.crash(run) or (not run.crashes and _signal_told(run, lines_of(run.log))):
            return False
        self._match_is_failure &= not self.expects(run)
        self.learn(run)
        return True

    def learn_survived(self, crashes: Iterable[Crash]) -> None:
        self._survived.update(_site(crash)[0] for crash in crashes)

    def is_name(self, token: str) -> bool:
        """Whether the token is made from a name of the model. A plain number may be one, but need not."""
        prefixes = itertools.accumulate(re.split(r"(?=[/:])", token))
        return not token.isdigit() and any(
            is_made_from(start, self._names) or f"/{start}" in self._names for start in prefixes
        )

    def expects(self, run: Observation) -> bool:
        return self._expect is None or bool(self._expect.search(ESCAPES.sub("", run.log)))

    def failure(self, run: Observation) -> Failure | None:
        *earlier, log = STAGE.split(run.log)
        stage = earlier[-1] if earlier else ""
        if run.ending == "memory" or was_killed(run):
            return Failure(replace(OUT_OF_MEMORY, stage=stage), "" if run.ending == "memory" else "Killed")
        if run.ending in CUT_SHORT:
            return Failure(Signature(run.ending, run.ending, stage=stage), "")
        crash = self.crash(run)
        told = None if crash or run.crashes else _signal_told(run, lines_of(log))
        if number := crash.signal if crash else told:
            # Under an emulator, the frames would be the emulator's.
            site, build = _site(crash) if crash and not QEMU_NOTICE.search(log) else ((), "")
            name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
            entries = self._entries(log, at_last_place=True)
            lines = roles_for_crash(entries, bool(site), by_child=crash in run.crashes)
            signature = Signature("signal", name, "", site, build, stage)
        elif run.code or (self._match_is_failure and self.expects(run)):
            lines = roles_for_error(self._entries(log))
            raised = [line for line in lines if line.frames and line.role != "aside"]
            site = next((line.frames for line in raised[::-1] if "CalledProcessError" not in line.text), ())
            signature = Signature("error", f"exit {run.code}", "", site, "", stage)
        elif run.difference:
            message = f"the outputs differ in {run.difference.kind}"
            return Failure(Signature("mismatch", "wrong output", message), run.difference.detail)
        else:
            return None
        if self._expect and self.expects(run):
            usual = self._described(signature, lines, log)
            matching = (line for line in lines_of(run.log) if self._expect.search(line))
            line = without_times(next(matching, "")).strip() if self._expect.search("") is None else ""
            cause = (line,) if line else usual.cause
            return Failure(replace(signature, message=self._expect.pattern), line or usual.line, cause, log)
        return self._described(signature, lines, log)

    def shared(self, failure: Failure, scrub: Callable[[str], str]) -> Failure:
        """The failure without private words. Call this on the reader of the model that is shared."""
        signature, evidence = failure.signature, failure.signature.evidence
        if not (evidence and evidence.lines):
            return Failure(signature, scrub(failure.line), tuple(map(scrub, failure.cause)))
        texts = [scrub(line.text) for line in evidence.lines]
        lines = [
            Line(line.role, self._mask(text), tuple(map(scrub, line.frames)), text)
            for line, text in zip(evidence.lines, texts, strict=True)
        ]
        found = self._described(replace(signature, site=tuple(map(scrub, signature.site))), lines, "")
        read = found.signature.evidence
        assert read
        random = frozenset(word for word in evidence.random if scrub(word) == word)
        kept = replace(evidence, lines=read.lines, vocabulary=read.vocabulary, random=random)
        return replace(found, signature=replace(found.signature, evidence=kept), line=scrub(failure.line))

    def _described(self, signature: Signature, lines: Sequence[Line], log: str) -> Failure:
        asides = set([line for line in lines if line.role == "aside"][:-MOST_ASIDES])
        kept = tuple(line for line in lines if line not in asides)
        evidence = Evidence(kept, self.vocabulary.used_in("\n".join(line.masked for line in kept)))
        shown = essential(evidence) or [line for line in kept if line.role == "detail"][-1:]
        telling = clearest_lines(shown, evidence.vocabulary)
        message = message_of([*telling, *shown], evidence.vocabulary)
        shown = shown or (list(kept[-1:]) if signature.kind == "error" else [])
        cause = tuple(line.text.strip() for line in shown)
        line = as_text(clearest_lines(evidence.causes_and_details, evidence.vocabulary)) or "".join(cause)
        return Failure(replace(signature, message=message, evidence=evidence), line, cause, log)

    def crash(self, run: Observation) -> Crash | None:
        """The run's first crash that was not survived. A crashed fork does not count if the command exits with 0."""
        for crash in run.crashes:
            if _site(crash)[0] not in self._survived and (crash.is_program or (run.ending, run.code) != ("exit", 0)):
                return crash
        return Crash(run.code, run.frames, run.overflow) if run.ending == "signal" else None

    def _lines(self, log: str) -> Iterator[tuple[Line, Statement]]:
        for printed in printed_lines(STAGE.sub("", log)):
            line = Line("aside", self._mask(printed.text), printed.frames, printed.text)
            if (said := statement(line.masked, self.vocabulary)).words:
                yield line, said

    def _entries(self, log: str, at_last_place: bool = False) -> list[SeenLine]:
        """Each distinct line of the log, where it first occurs, or where it last does with `at_last_place`."""
        step = -1 if at_last_place else 1
        distinct = dict(list(self._lines(log))[::step])
        return [SeenLine(line, said, self._novelty(line, said)) for line, said in distinct.items()][::step]

    def _novelty(self, line: Line, said: Statement) -> Novelty:
        alike = self._harmless.get((said.form, line.frames), ())
        return "known" if any(other.covers(said) for other in alike) else "alike" if alike else "new"


def _signal_told(run: Observation, lines: Sequence[str]) -> int | None:
    """A crash of which only a wrapper's exit code or notice tells."""
    for line in lines[-BEFORE_CRASH:]:
        if notice := QEMU_NOTICE.search(line):
            return int(notice[1])
        if (notice := SHELL_NOTICE.search(line)) and notice[1] != "Aborted":  # programs print that word themselves
            return signal.Signals[SIGNAL_WORDS[notice[1]]]
    return signal.Signals[SIGNAL_EXITS[run.code]] if run.code in SIGNAL_EXITS else None


def _site(crash: Crash) -> tuple[tuple[str, ...], str]:
    """The frames that identify a crash, and the build of the module that crashed."""
    frames = [frame for frame in crash.frames if not RUNTIME_MODULES.match(frame.module)] or list(crash.frames)
    if crash.overflow:
        # Where the stack runs out is chance. The calls that repeat are not.
        repeated = [frame for frame, count in Counter(frames).items() if count > SITE_FRAMES]
        frames = sorted(repeated, key=lambda frame: (frame.module, frame.offset)) or frames
    return tuple(f"{f.module}+{f.offset:#x}" for f in frames[:SITE_FRAMES]), frames[0].build if frames else ""
