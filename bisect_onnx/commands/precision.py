"""`precision`: measure what quantization costs, search for the nodes to keep in float, and deliver them."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from ..accuracy import explanation
from ..accuracy.explanation import Estimator
from ..accuracy.measure import RUINED
from ..accuracy.metric import Metric
from ..accuracy.preparation import experiment_on, with_node_names
from ..accuracy.quantizer import BOUND, Attempt, Quantizer
from ..accuracy.ranking import Wiring, rank
from ..accuracy.samples import gather, require_inputs
from ..accuracy.search import Search
from ..accuracy.simulation import Estimate
from ..errors import BadInput, Error
from ..model.files.load import load
from ..model.files.render import StagingFolder, identity, render, shared_pack
from ..model.samples.made_up import named_shapes
from ..oracles.keeping import HALF
from ..output.folder.precision_folder import PrecisionFolder
from ..output.reports.render import render as render_page
from ..output.results.precision import Recommendation, save
from ..presets.resolve import OracleRequest
from ..runners.job import OutOfTime
from ..runners.scratch import scratch_folder
from ..testbed.progress import Listener
from ..testbed.settings import Settings
from .setup import outside_errors, set_up

MAX_ERROR = 0.05
# The estimate may take as long as a few calls of the oracle, since it saves more than that.
LEAST_ESTIMATE_SECONDS, ESTIMATE_CALLS, ESTIMATE_SHARE = 20.0, 4, 0.2


class Precision:
    """After an interruption or an error, `result` still has what was written."""

    def __init__(
        self,
        settings: Settings,
        listener: Listener,
        max_error: float | None,
        metric: str | Callable[..., object] | None,
    ) -> None:
        if max_error is not None and not 0 <= max_error < RUINED:
            raise BadInput(f"--max-error cannot be {max_error}.", f"Give a number from 0, such as {MAX_ERROR}.")
        self._settings, self._listener, self._began = settings, listener, time.monotonic()
        self._bound, self._metric = MAX_ERROR if max_error is None else max_error, Metric(metric) if metric else None
        self.result: Recommendation | None = None

    def run(self, path: Path, request: OracleRequest, output: Path) -> Recommendation:
        settings, say = self._settings, self._listener.say
        require_inputs(bool(settings.inputs or "dataset" in request.options))
        with outside_errors(), scratch_folder() as scratch, ExitStack() as stack:
            original = load(path, scratch, settings.seed)
            folder = stack.enter_context(PrecisionFolder.claim(output, path, identity(original)))
            setup = stack.enter_context(set_up(replace(request, keeps_nodes=True), settings, scratch, say, path))
            oracle, keeping = setup.oracle, setup.oracle.keeping()
            setup.warm_up()
            setup.describe_sandbox(say)
            testbed = stack.enter_context(setup.open_testbed(settings, scratch, setup.store(folder.state, settings)))

            model, shapes = oracle.prepare(with_node_names(original), settings.input_shapes)
            shapes = {**shapes, **named_shapes(model.inputs, {k: tuple(v) for k, v in settings.input_shapes.items()})}
            model, samples = gather(settings.inputs, model, shapes, oracle.preprocessing(), keeping)
            candidate = render(model, shared_pack(model))
            file = StagingFolder(scratch / "float").put(candidate)
            self._experiment = experiment_on(model, file, oracle.compared(model), samples)
            self._quantizer = Quantizer(testbed, candidate, self._experiment, samples, self._bound, self._metric)
            search = Search(self._quantizer, self._listener, self._began)
            search.begin()
            result = Recommendation(
                path, original, candidate, oracle, samples, self._bound, self._metric, search.answer
            )
            return self._deliver(search, result, folder)

    def _deliver(self, search: Search, result: Recommendation, folder: PrecisionFolder) -> Recommendation:
        """Whatever ends the search, the best set is saved."""
        model, keeping, before = self._experiment.model, result.oracle.keeping(), result.answer.before
        # The user's metric cannot be simulated. It is taken to fall as the default measure does.
        bound = self._bound
        if self._metric:
            are_finite = max(before.error, before.own_scale) < RUINED
            bound = self._bound * before.own_scale / before.error if are_finite else MAX_ERROR
        estimator, wiring, estimate = Estimator(self._experiment, bound, BOUND, self._listener), Wiring(model), None
        try:
            with suppress(OutOfTime):
                search.show("ranking the nodes")
                estimate = self._estimate(estimator, before, folder.state / "estimate.json")
                work = explanation.shares_of_work(model, replace(BOUND, deadline=self._quantizer.policy.deadline))
                result = replace(result, work=work)
                search.run(rank(model, estimate, before.along, work), wiring)
            answer = search.finish()
            search.show("explaining")
            if answer.ending != "float misses":
                result = replace(result, reasons=estimator.reasons(estimate, wiring, answer.best.keep))
            elif keeping.float_is_half:
                estimate = estimator.estimate([HALF], answer.in_float.own_scale, LEAST_ESTIMATE_SECONDS)
                result = replace(result, reasons=estimator.reasons(estimate, wiring, answer.in_float.keep))
        except (KeyboardInterrupt, Error):
            self._save(replace(result, answer=search.answer, estimate=estimate), folder)
            raise
        return self._save(replace(result, answer=answer, estimate=estimate), folder)

    def _estimate(self, estimator: Estimator, before: Attempt, path: Path) -> Estimate | None:
        schemes, deadline = self._quantizer.testbed.oracle.keeping().schemes, self._quantizer.policy.deadline
        key = repr((self._quantizer.digest, schemes, estimator.bound, before.own_scale))
        if found := explanation.stored(path, key):
            return found
        seconds = max(LEAST_ESTIMATE_SECONDS, ESTIMATE_CALLS * (before.run.seconds if before.run else 0))
        seconds = min(seconds, ESTIMATE_SHARE * (self._settings.max_time or math.inf))
        limited = replace(estimator, limit=replace(BOUND, seconds=BOUND.seconds + seconds, deadline=deadline))
        if found := limited.estimate(schemes, before.own_scale, seconds):
            explanation.store(path, key, found)
        return found

    def _save(self, result: Recommendation, folder: PrecisionFolder) -> Recommendation:
        calls, seconds = self._quantizer.testbed.calls, time.monotonic() - self._began
        result = replace(result, folder=folder.path, oracle_calls=calls, seconds=seconds)
        self.result = save(result, folder, render_page("precision.html", result=result))
        return self.result
