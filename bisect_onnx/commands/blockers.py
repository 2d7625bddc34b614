"""`--all`: every failure that blocks a model, each reduced, in a folder like that of `nightly`."""

import math
import time
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path

from ..blockers.parts import Parts
from ..model.files.load import load
from ..model.files.render import identity
from ..model.model import Model
from ..model.provenance import provenance
from ..output.folder.repro_folder import claim
from ..output.reports.night_reports import Summary, write_blocker_reports
from ..output.reports.pages import blockers_page
from ..presets.resolve import OracleRequest
from ..reduction.baseline import Baseline, take_baseline
from ..reduction.strategy import load_strategy
from ..runners.scratch import scratch_folder
from ..testbed.policy import Policy
from ..testbed.progress import Listener
from ..testbed.settings import Settings
from ..testbed.testbed import Testbed
from ..testbed.verdicts import Retry
from .blocker_repros import Repros
from .blocker_search import Search
from .nightly.history import Record
from .nightly.night import FAILURES
from .nightly.summary import Row, failure_row, summary_of
from .setup import Setup, outside_errors, set_up


class Blockers:
    """After an interruption or an error, `summary` still has what was found until then."""

    def __init__(self, settings: Settings, listener: Listener) -> None:
        load_strategy(settings.strategy)  # a mistake in it should not wait for the first run
        self._settings, self._listener = settings, listener
        self.summary: Summary | None = None

    def run(self, path: Path, oracle: OracleRequest | Setup, output: Path, asked: str) -> Summary:
        """`asked` is the oracle as the user wrote it."""
        settings, say, began = self._settings, self._listener.say, time.monotonic()
        with outside_errors(), scratch_folder() as scratch:
            model = load(path, scratch, settings.seed)
            with (
                claim(output, path, identity(model)) as folder,
                nullcontext(oracle)
                if isinstance(oracle, Setup)
                else set_up(oracle, settings, scratch, say, path) as setup,
                setup.open_testbed(settings, scratch, setup.store(folder.state, settings)) as testbed,
            ):
                for name in ("summary.json", "summary.md", "index.html"):  # they would describe another run
                    (output / name).unlink(missing_ok=True)
                setup.warm_up()
                setup.describe_sandbox(say)
                deadline = time.monotonic() + (settings.max_time or math.inf)
                parts = Parts(testbed, _baseline(testbed, model), deadline)
                search = Search(parts, Repros(parts, path, output, self._listener), self._listener)
                (output / FAILURES).mkdir(exist_ok=True)
                try:
                    search.run(model)
                finally:
                    if search.blockers:
                        self.summary = _summary(search, str(path), asked, output, time.monotonic() - began)
                        write_blocker_reports(self.summary, blockers_page(self.summary), output)
                    with suppress(OSError):
                        (output / FAILURES).rmdir()
        assert self.summary
        return self.summary


def _baseline(testbed: Testbed, model: Model) -> Baseline:
    """It gives the original its samples. The first reduction finds these runs in the store, and tells of them."""
    result: Baseline | Retry = Retry(Policy.of(testbed.settings, shortcuts=not testbed.store.distrusts_shortcuts))
    while isinstance(result, Retry):
        if not result.policy.shortcuts:
            testbed.store.distrust_shortcuts()
        result = take_baseline(testbed, model, result.policy, Listener())
    return result


def _summary(search: Search, model: str, asked: str, output: Path, seconds: float) -> Summary:
    parts, first = search.parts, search.blockers[0]

    def described(number: int) -> Row:
        node = parts.original.nodes[number]
        return {"op_type": node.op_type, "original_name": node.name or f"#{number}"} | asdict(provenance(node))

    failures = []
    for blocker in search.blockers:
        repro, now = blocker.repro, time.time()
        note = f"The reduction stopped, because {repro.stopped}." if repro.stopped else ""
        record = Record(blocker.id, asked, blocker.failure.signature, repro.line, now, now, note=note)
        places = sorted({tuple(sorted(place)) for pattern in blocker.patterns for place in pattern.places})
        failures.append(
            failure_row(record, [model], output)
            | {"advice": repro.advice, "instances": len(places) or None}
            | {"places": [list(map(described, place)) for place in places]}
        )
    oracles = [{"oracle": asked, "converter": parts.testbed.oracle.label, "problem": None}]
    checked = {"model": model, "oracle": asked, "result": "fail", "failure": first.id, "detail": str(first.failure)}
    models = [checked | {"seconds": round(parts.baseline.original.observation.seconds, 2)}]
    return summary_of(oracles, failures, models, search.repros.reductions, seconds) | {
        "complete": search.stopped is None,
        "stopped": search.stopped,
        "rest": len(search.rest) if search.stopped is None else None,
        "oracle_calls": parts.testbed.calls + search.repros.calls,
    }
