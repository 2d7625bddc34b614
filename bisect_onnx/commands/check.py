"""`check`: run the oracle on a model, and say how it ends."""

from pathlib import Path

from ..failures.signature import Failure
from ..model.files.load import load
from ..presets.resolve import OracleRequest
from ..runners.scratch import scratch_folder
from ..testbed.blame import check_sandbox
from ..testbed.examination import remarks
from ..testbed.first_run import first_run
from ..testbed.policy import Policy
from ..testbed.progress import Listener
from ..testbed.settings import Settings
from .setup import outside_errors, set_up


def check(path: Path, request: OracleRequest, settings: Settings, listener: Listener) -> Failure | None:
    with outside_errors(), scratch_folder() as folder:
        model = load(path, folder, settings.seed)
        with (
            set_up(request, settings, folder, listener.say, path) as setup,
            setup.open_testbed(settings, folder) as bed,
        ):
            setup.describe_sandbox(listener.say)
            first = first_run(bed, model, Policy.of(settings, shortcuts=False), listener)
            if first.failure:
                check_sandbox(bed, first.observation, first.control)
            else:
                for line in remarks(bed, first):
                    listener.say(line)
            return first.failure
