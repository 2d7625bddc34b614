"""Each command: hand the arguments on, show the result, and return the exit code."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from .. import operations
from ..engine.settings import Settings
from ..engine.venue import outside_errors
from ..errors import CANNOT_TELL
from ..oracles import environments, installed
from ..oracles.resolve import PRESETS, OracleRequest
from ..oracles.signature import Failure, Verdict
from ..report import replay as replaying
from ..report.summary import summary
from ..report.text import printable, shortened
from ..runners import scratch
from .display import PlainDisplay, progress_display

FORMAT = 1


def reduce(arguments: Namespace) -> int:
    output = arguments.output or Path(f"{arguments.model.stem}.repro")
    run = None
    try:
        with progress_display() as listener:
            run = operations.Run(listener)
            run.reduce(arguments.model, _request(arguments), Settings(**_settings(arguments)), output)
    finally:
        if run and run.outcome:
            _show(arguments, summary(run.outcome, arguments.model, output, run.dossier), run.details)
    return 0


def check(arguments: Namespace) -> int:
    failure = operations.check_once(
        arguments.model, _request(arguments), Settings(**_settings(arguments)), PlainDisplay()
    )
    data = {"verdict": "fail" if failure else "pass", "signature": failure and failure.signature.to_json()}
    _show(arguments, _failure_lines("The model fails", failure) if failure else ["The model passes."], data)
    return int(failure is not None)


def replay(arguments: Namespace) -> int:
    def agree(question: str) -> bool:
        if arguments.yes or not (sys.stdin and sys.stdin.isatty()):
            return bool(arguments.yes)
        print(f"The bundle wants to {printable(question)}\nAllow it? [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    with outside_errors():
        verdict, failure, recorded = replaying.replay(
            arguments.repro, _request(arguments), _settings(arguments), agree, PlainDisplay()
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
        lines += [f"  not installed. {get_one if preset.package else preset.advice}"] * (not found)
    _show(arguments, [*lines, "Any command is an oracle too."], {"presets": presets})
    return 0


def clean(arguments: Namespace) -> int:
    removed = [str(path) for path in (*environments.remove_all(), *scratch.sweep())]
    _show(arguments, [f"Removed {path}" for path in removed] or ["There was nothing to remove."], {"removed": removed})
    return 0


def _request(arguments: Namespace) -> OracleRequest:
    given = vars(arguments)
    options = dict(arguments.oracle_option)
    return OracleRequest(
        given.get("oracle", ""), options, given.get("oracle_python"), arguments.extras, given.get("preload", ())
    )


def _settings(arguments: Namespace) -> dict[str, Any]:
    given = vars(arguments) | {"input_shapes": dict(getattr(arguments, "input_shape", ())) or None}
    return {field.name: given[field.name] for field in fields(Settings) if given.get(field.name) is not None}


def _failure_lines(verdict: str, failure: Failure) -> list[str]:
    signature = failure.signature
    lines = [
        f"{verdict}: {shortened(str(failure), 400)}",
        f"Signature {signature.id}: {signature.kind}, {signature.staged_ending}",
    ]
    details = {"message": signature.message, "site": " < ".join(signature.site)}
    return lines + [f"  {label}: {text}" for label, text in details.items() if text]


def _show(arguments: Namespace, lines: Iterable[str], data: dict[str, Any] | None) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if arguments.json and data:
        print(json.dumps({"format": FORMAT} | data, indent=2), flush=True)
