"""A check and a reduction from start to end, in the form that the command line and the Python API share."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from .engine.confirm import Misled
from .engine.examiner import Examiner
from .engine.folder import OutputFolder, claim
from .engine.outcome import Outcome
from .engine.progress import Listener
from .engine.reduction import Reduction
from .engine.settings import Settings
from .engine.start import check_sandbox, describe_sandbox, first_run, shared_pack
from .engine.store import Store
from .engine.strategy import Strategy, load_strategy
from .engine.venue import outside_errors, venue, warm_up
from .errors import NoFailure, UnusableOracle
from .model.files import render
from .model.load import load
from .model.model import Model
from .oracles.oracle import Oracle
from .oracles.resolve import OracleRequest
from .oracles.signature import Failure
from .report.backtrace import backtrace
from .report.bundle import write_reports
from .report.dossier import Dossier, gather
from .runners.runner import Runner
from .runners.scratch import PREFIX, scratch_folder

# Gives the oracle and where it runs, from a scratch folder, a way to tell the user, and the user's model.
Enter: TypeAlias = Callable[[Path, Callable[[str], None], Path | None], AbstractContextManager[tuple[Oracle, Runner]]]


def check_once(path: Path, request: OracleRequest, settings: Settings, listener: Listener) -> Failure | None:
    with outside_errors(), scratch_folder() as folder:
        model = load(path, folder, settings.seed)
        with (
            venue(request, settings, folder, listener.say, _own_file(path)) as (oracle, runner),
            Examiner(oracle, runner, settings, folder, Store(folder, oracle, runner, settings)) as examiner,
        ):
            examiner.shortcuts = False
            describe_sandbox(oracle, runner, listener)
            start = first_run(model, examiner, listener)
            if start.failure:
                check_sandbox(start.seen, None, examiner)
            return start.failure


def _own_file(path: Path) -> Path | None:
    return None if path.parent.name.startswith(PREFIX) else path


class Run:
    """One reduction. After an interruption or an error, it still has what was found until then."""

    def __init__(self, listener: Listener, reports: bool = True) -> None:
        self._listener, self._reports = listener, reports
        self._frames: list[str] = []
        self.outcome: Outcome | None = None
        self.dossier: Dossier | None = None
        self.details: dict[str, Any] | None = None

    def reduce(self, path: Path, enter: Enter, settings: Settings, output: Path) -> dict[str, Any]:
        strategy = load_strategy(settings.strategy)
        if settings.keep_names:
            strategy = strategy.without("rename")
        with outside_errors(), scratch_folder() as scratch:
            model = load(path, scratch, settings.seed)
            with (
                claim(output, path, render(model, shared_pack(model)).digest) as folder,
                enter(scratch, self._listener.say, _own_file(path)) as (oracle, runner),
                Examiner(oracle, runner, settings, scratch, Store(folder.state, oracle, runner, settings)) as examiner,
            ):
                warm_up(oracle, runner)
                describe_sandbox(oracle, runner, self._listener)
                outcome = self._with_fallback(model, examiner, strategy, folder)
                if self._reports:
                    dossier = gather(outcome, path, examiner.store.files, self._frames)
                    write_reports(dossier, output, examiner.expected(outcome.best) if outcome.seen.difference else {})
                    self.dossier = dossier
                assert self.details
                return self.details

    def _with_fallback(self, model: Model, examiner: Examiner, strategy: Strategy, folder: OutputFolder) -> Outcome:
        began = time.monotonic()
        try:
            return self._run(examiner, Reduction(model, examiner, strategy, folder, self._listener, began))
        except Misled:
            if self.outcome:
                folder.discard()
        except (NoFailure, UnusableOracle) as error:
            # A plain pass has been seen cold already.
            if (
                self.outcome
                or not examiner.took_shortcuts
                or (isinstance(error, NoFailure) and not examiner.settings.expect)
            ):
                raise
        self._listener.say("Starting again without shortcuts: each run is cold, and has the whole time limit.")
        self.outcome = self.details = None
        examiner.distrust_shortcuts()
        return self._run(examiner, Reduction(model, examiner, strategy, folder, self._listener, began))

    def _run(self, examiner: Examiner, reduction: Reduction) -> Outcome:
        self.outcome = outcome = reduction.outcome
        try:
            reduction.run()
            self._frames = backtrace(outcome, examiner) if self._reports else []
        except BaseException as error:
            outcome.stopped = "it was interrupted" if isinstance(error, KeyboardInterrupt) else "of an error"
            with suppress(OSError):
                self.details = reduction.write_result(whole=False)
            raise
        self.details = reduction.write_result(whole=True)
        return outcome
