"""Run a control and study the original while its first run goes on, so that the search can start at once."""

from contextlib import suppress
from dataclasses import replace

from ..model.analysis import Analysis
from ..model.files.render import Candidate
from ..model.tensors.weights import Inapplicable
from ..runners import resources
from ..runners.job import OutOfTime
from ..testbed.examination import start_control
from ..testbed.policy import Policy, check_seconds_for
from ..testbed.testbed import Testbed, default_jobs
from ..testbed.validator import is_light


class Groundwork:
    def __init__(self, testbed: Testbed, deadline: float) -> None:
        self._testbed, self._deadline = testbed, deadline
        self.analysis: Analysis | None = None

    def lay(self, original: Candidate, policy: Policy) -> None:
        """Nothing is done where it could push the converter over a limit, or could take long."""
        testbed = self._testbed
        settings, validator, warm = testbed.settings, testbed.validator, testbed.oracle.template.warm
        if settings.timeout or settings.memory_limit or resources.usable_cores() < 2 or not is_light(original):
            return
        # The control of a script waits for its turn, in which it teaches a warm process.
        if (settings.jobs or default_jobs(testbed.oracle, testbed.runner, 0)) > 1 and not (warm and warm.learns):
            start_control(testbed, original.model, policy)
        policy = replace(policy, deadline=self._deadline)
        with suppress(OutOfTime, Inapplicable):  # the search meets these in its turn
            if "onnxruntime_run" in validator.passed(original, policy.bound()):
                seconds = check_seconds_for(original.extent, validator.seconds(original))
                self.analysis = Analysis(original.model, replace(policy, check_seconds=seconds).bound())
                _ = self.analysis.trace
