"""The facts of a report, gathered once and already fit for strangers to read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...failures.clearest import gist
from ...failures.signature import Failure
from ...model.leftovers import Leftover, leftovers
from ...model.model import Model
from ...model.running.printing import model_text
from ...oracles.protocol import Recipe
from ...runners.job import Observation
from ...scrub import Scrubber
from ...testbed.examination import reader_for
from ..results import findings
from ..results.outcome import Outcome
from ..text import clean_log, count, shortened
from .machine import environment
from .privacy import Source, scrubber_for
from .project import with_project

MOST_OPERATORS_IN_TITLE, LONGEST_CAUSE_IN_TITLE = 4, 150


@dataclass(frozen=True)
class ReportData:
    outcome: Outcome
    title: str
    failure: Failure  # as the minimal model shows it
    log: str
    model_text: str
    backtrace: list[str]
    environment: dict[str, str]
    recipe: Recipe
    left: list[Leftover]
    scrub: Scrubber
    originals: list[Model]  # of which the bundle must hold nothing that is not listed
    rows: list[findings.Row]  # of "What matters"

    @property
    def limit(self) -> str:
        """The words to add to the failure's headline, if the failure is that a limit was reached."""
        kind, settings = self.failure.signature.kind, self.outcome.settings
        if kind == "memory" and settings.memory_limit:
            return f": over {settings.memory_limit >> 20} MB"
        return f" after {settings.timeout or 0:g} s" if kind == "timeout" else ""


def gather(outcome: Outcome, source: Source, read: Sequence[Path]) -> ReportData:
    """`read` lists the files that the oracle is known to read."""
    model, oracle = outcome.best.model, outcome.oracle
    scrub = scrubber_for(outcome, source, read)
    failure = reader_for(model, outcome.settings).shared(outcome.shown_failure, scrub)
    tool = oracle.tool(read, _failing_code(outcome.observation))
    recipe = oracle.portable(model, read, scrub)
    if outcome.settings.include_script:
        recipe = with_project(recipe, read, source.files(outcome), scrub)
    rows = {key: scrub(value) for key, value in environment(oracle, outcome.machine).items()}
    rows |= {"Converter": tool} if tool != oracle.name else {}
    return ReportData(
        outcome=outcome,
        title=_title(outcome, tool, failure),
        failure=failure,
        log=scrub(clean_log(outcome.observation.log)),
        model_text=model_text(model),
        backtrace=list(map(scrub, outcome.backtrace)),
        environment=rows | ({"Settings": recipe.settings} if recipe.settings else {}),
        recipe=recipe,
        left=[*leftovers(model), *(Leftover("file", name) for name in recipe.included)],
        scrub=scrub,
        originals=source.originals(outcome),
        rows=findings.rows(outcome.explanation, lambda f: str(reader_for(model, outcome.settings).shared(f, scrub))),
    )


def _failing_code(run: Observation) -> list[str]:
    """The files of its frames, outermost first."""
    frames = run.crashes[0].frames if run.crashes else run.frames
    return [frame.path for frame in frames[::-1]] + re.findall(r'File "(.*)", line', run.log.rpartition("Traceback")[2])


def _title(outcome: Outcome, tool: str, failure: Failure) -> str:
    operators, signature = [node.op_type for node in outcome.best.model.nodes], failure.signature
    are_many = len(operators) > (1 if signature.kind == "memory" else MOST_OPERATORS_IN_TITLE)
    subject = count(len(operators), "node") if are_many else " + ".join(operators) or "no nodes"
    if cause := findings.title_cause(outcome.explanation):
        subject = cause if subject in cause else f"{cause} ({subject})"
    models = f"any model with {outcome.whole_model.has}" if outcome.whole_model else f"a model with {subject}"
    place = f" ({outcome.architecture})" if outcome.oracle.traits.by_architecture else ""
    title = shortened(f"{tool}{place}: {signature.staged_ending} on {models}", 200)
    has_message = failure.line and signature.kind in ("signal", "error")
    return f"{title}: {gist(failure.line, LONGEST_CAUSE_IN_TITLE)}" if has_message else title
