"""The facts of a report, gathered once and already fit for strangers to read."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..engine.explain import Finding
from ..engine.first_run import reader_for
from ..failures.signature import Failure, Verdict
from ..model.files.load import own_files
from ..model.leftovers import Leftover, leftovers
from ..model.running.printing import model_text
from ..oracles.protocol import Recipe
from ..scrub import Scrubber
from .machine import environment
from .outcome import Outcome
from .privacy import scrubber_for
from .project import with_project
from .text import clean_log, count, shortened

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

    def findings(self) -> dict[str, list[Finding]]:
        """By subject, those first where a change makes the failure go away."""
        grouped = defaultdict(list)
        for finding in self.outcome.explanation.findings if self.outcome.explanation else ():
            grouped[finding.subject].append(finding)
        return dict(sorted(grouped.items(), key=lambda item: all(f.verdict is not Verdict.PASS for f in item[1])))


def gather(outcome: Outcome, source: Path, read: Sequence[Path]) -> ReportData:
    """`read` lists the files that the oracle is known to read."""
    model, oracle = outcome.best.model, outcome.oracle
    scrub = scrubber_for(outcome, source, read)
    failure = reader_for(model, outcome.settings).shared(outcome.shown_failure, scrub)
    operators = [node.op_type for node in model.nodes]
    subject = " + ".join(operators) if len(operators) <= MOST_OPERATORS_IN_TITLE else count(len(operators), "node")
    if failure.signature.kind == "memory" and len(operators) > 1:
        subject = count(len(operators), "node")
    place = f" ({outcome.architecture})" if oracle.traits.by_architecture else ""
    run = outcome.observation
    crashed_in = [frame.path for frame in (run.crashes[0].frames if run.crashes else run.frames)]
    tool = oracle.tool(read, [*crashed_in[::-1], *re.findall(r'File "(.*)", line', run.log.rpartition("Traceback")[2])])
    models = (
        f"any model with {whole.has}" if (whole := outcome.whole_model) else f"a model with {subject or 'no nodes'}"
    )
    title = f"{tool}{place}: {failure.signature.staged_ending} on {models}"
    has_cause = failure.line and failure.signature.kind in ("signal", "error")
    recipe = oracle.portable(model, read, scrub)
    if outcome.settings.include_script:
        recipe = with_project(recipe, read, list(own_files(outcome.original.model).values()), scrub)
    rows = {key: scrub(value) for key, value in environment(oracle, outcome.machine).items()}
    return ReportData(
        outcome=outcome,
        title=shortened(title, 200) + (f": {shortened(failure.line, LONGEST_CAUSE_IN_TITLE)}" if has_cause else ""),
        failure=failure,
        log=scrub(clean_log(outcome.observation.log)),
        model_text=model_text(model),
        backtrace=list(map(scrub, outcome.backtrace)),
        environment=rows
        | ({"Converter": tool} if tool != oracle.name else {})
        | ({"Settings": recipe.settings} if recipe.settings else {}),
        recipe=recipe,
        left=[*leftovers(model), *(Leftover("file", name) for name in recipe.included)],
        scrub=scrub,
    )
