"""Each command: hand the arguments on, show the result, and return the exit code.

What only one command needs is imported when that runs.
"""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..commands.check import check as check_model
from ..commands.reduce import Reduction
from ..commands.setup import Setup, outside_errors
from ..errors import CANNOT_TELL
from ..failures.signature import Failure, Verdict
from ..model.running import validity
from ..oracles import environments, installed
from ..output.reports.render import terminal_lines
from ..output.text import printable, shortened
from ..presets import PRESETS
from ..runners import scratch
from ..testbed.progress import Listener
from ..testbed.settings import Settings
from .arguments import NIGHTLY_FOLDER, request_of, settings_of
from .display import PlainDisplay, complain

FORMAT = 1


def reduce(arguments: Namespace, ready: Setup | None) -> int:
    output, reduction = arguments.output or Path(f"{arguments.model.stem}.repro"), None
    validity.warm_up()
    if arguments.all:
        return _blockers(arguments, ready, output)
    try:
        with _progress_display(arguments.verbose) as listener:
            reduction = Reduction(Settings(**settings_of(arguments)), listener)
            reduction.run(arguments.model, ready or request_of(arguments), output)
    finally:
        if reduction and (outcome := reduction.outcome):
            is_newest = bool(outcome.oracle.spec.preset) and arguments.oracle.strip().endswith("@latest")
            values = {"source": arguments.model, "folder": output, "report": reduction.report, "is_newest": is_newest}
            summary = "quantization_loss.txt" if outcome.is_quantization_loss else "reduce.txt"
            _show(arguments, terminal_lines(summary, outcome=outcome, arguments=arguments, **values), outcome.details)
    return 0


def _blockers(arguments: Namespace, ready: Setup | None, output: Path) -> int:
    from ..commands.blockers import AllBlockers

    blockers = None
    try:
        with _progress_display(arguments.verbose) as listener:
            blockers = AllBlockers(Settings(**settings_of(arguments)), listener)
            blockers.run(arguments.model, ready or request_of(arguments), output, arguments.oracle)
    finally:
        if blockers and blockers.summary:
            _show(
                arguments,
                terminal_lines("blockers.txt", summary=blockers.summary, folder=output),
                blockers.summary.to_json(),
            )
    return 0


def workaround(arguments: Namespace) -> int:
    from ..commands.workaround import Workaround

    output, search = arguments.output or Path(f"{arguments.model.stem}.workaround"), None
    validity.warm_up()
    try:
        with _progress_display(arguments.verbose) as listener:
            search = Workaround(Settings(**settings_of(arguments)), listener)
            return int(search.run(arguments.model, request_of(arguments), output).status != "cured")
    finally:
        if search and search.delivery:
            _show(
                arguments,
                terminal_lines("workaround.txt", delivery=search.delivery, folder=output),
                search.delivery.details,
            )


def precision(arguments: Namespace) -> int:
    from ..commands.precision import Precision

    output, search = arguments.output or Path(f"{arguments.model.stem}.precision"), None
    validity.warm_up()
    try:
        with _progress_display(arguments.verbose) as listener:
            search = Precision(Settings(**settings_of(arguments)), listener, arguments.max_error, arguments.metric)
            return int(search.run(arguments.model, request_of(arguments), output).status != "found")
    finally:
        if search and search.result:
            _show(arguments, terminal_lines("precision.txt", result=search.result), search.result.details)


def check(arguments: Namespace) -> int:
    validity.warm_up()
    failure = check_model(arguments.model, request_of(arguments), Settings(**settings_of(arguments)), PlainDisplay())
    data = {"verdict": "fail" if failure else "pass", "signature": failure and failure.signature.to_json()}
    _show(arguments, _failure_lines("The model fails", failure) if failure else ["The model passes."], data)
    return int(failure is not None)


def replay(arguments: Namespace) -> int:
    from ..commands import replay as replaying

    validity.warm_up()
    with outside_errors():
        verdict, failure, recorded = replaying.replay(
            arguments.repro, request_of(arguments), settings_of(arguments), partial(_agree, arguments), PlainDisplay()
        )
    if failure is None:
        lines = ["The repro passes: it no longer fails."]
    elif verdict is Verdict.SAME:
        lines = _failure_lines("The repro fails in the same way", failure)
    else:
        lines = _failure_lines("The repro fails in another way", failure)
        lines.append(f"It used to be: {recorded.signature.headline()}: {recorded.signature.message}")
    _show(arguments, lines, {"verdict": verdict.value, "signature": failure and failure.signature.to_json()})
    return {Verdict.PASS: 0, Verdict.SAME: 1}.get(verdict, CANNOT_TELL)


def nightly(arguments: Namespace) -> int:
    from ..commands.nightly.run import nightly as run_night
    from ..commands.nightly.summary import exit_code

    folder, settings = arguments.output or Path(NIGHTLY_FOLDER), Settings(**settings_of(arguments))
    validity.warm_up()
    result = run_night(
        arguments.paths, arguments.oracle, request_of(arguments), settings, folder, PlainDisplay(arguments.verbose)
    )
    problems = [oracle.problem for oracle in result.oracles if oracle.problem]
    if not result.judged and not problems:
        problems = [model.detail or "--max-time was used up. Give more." for model in result.models[:1]]
    _show(arguments, terminal_lines("night.txt", summary=result, folder=folder), result.to_json())
    for problem in problems:
        complain(problem)
    return exit_code(result)


def versions(arguments: Namespace) -> int:
    from ..commands.versions import versions as find_versions
    from ..output.reports.releases import add_to_reports

    validity.warm_up()
    agree = partial(_agree, arguments)
    answer = find_versions(arguments.repro, request_of(arguments), settings_of(arguments), agree, PlainDisplay())
    with outside_errors():
        added = add_to_reports(arguments.repro, answer.sentences())
    last = "The reports now say so." if added else "Given a run's output folder, versions adds this to its reports."
    _show(arguments, [*answer.sentences(), last], answer.to_json())
    return 0


def oracles(arguments: Namespace) -> int:
    lines, presets = [], []
    for preset in PRESETS.values():
        active = installed.in_active_environment(preset)
        found = [(c, False) for c in filter(None, [active])] + [(c, True) for c in environments.existing(preset)]
        places = [{"version": c.version, "python": str(c.python), "managed": managed} for c, managed in found]
        presets.append({"name": preset.name, "options": dict(preset.options), "installed": places})
        get_one = f"--oracle {preset.name}@latest installs it."
        lines += [f"{preset.name}: {preset.summary}"]
        lines += [f"  -O {key}=...  {text}" for key, text in preset.options.items()]
        lines += [f"  installed: {c.version or c.location} ({'managed' if m else c.python})" for c, m in found]
        if not found:
            lines.append(f"  not installed. {get_one if preset.package else preset.advice}")
    _show(arguments, [*lines, "Any command is an oracle too."], {"presets": presets})
    return 0


def clean(arguments: Namespace) -> int:
    removed = [str(path) for path in (*environments.remove_all(), *scratch.sweep())]
    _show(arguments, [f"Removed {path}" for path in removed] or ["There was nothing to remove."], {"removed": removed})
    return 0


@contextmanager
def _progress_display(verbose: bool) -> Iterator[Listener]:
    if verbose or not sys.stderr.isatty():
        yield PlainDisplay(verbose)
        return
    from .live import live_display  # rich takes a while to import

    with live_display() as display:
        yield display


def _agree(arguments: Namespace, question: str) -> bool:
    if arguments.yes or not (sys.stdin and sys.stdin.isatty()):
        return bool(arguments.yes)
    print(f"The bundle wants to {printable(question)}\nAllow it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _failure_lines(verdict: str, failure: Failure) -> list[str]:
    signature = failure.signature
    lines = [
        f"{verdict}: {shortened(str(failure), 400)}",
        f"Signature {signature.id}: {signature.kind}, {signature.staged_ending}",
    ]
    details = {"message": signature.message, "site": " < ".join(signature.site)}
    return lines + [f"  {label}: {shortened(text, 600)}" for label, text in details.items() if text]


def _show(arguments: Namespace, lines: Iterable[str], data: dict[str, Any] | None) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if arguments.json and data:
        print(json.dumps({"format": FORMAT} | data, indent=2), flush=True)
