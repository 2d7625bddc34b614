"""`reduce`: load the model, reduce it into the output folder, and write the reports and the bundle."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from ..model.files.load import load
from ..model.files.render import Candidate, identity
from ..model.graph.names import has_new_names
from ..model.model import Model
from ..output.bundle.privacy import Source
from ..output.bundle.report_data import ReportData
from ..output.folder.repro_folder import OutputFolder, claim
from ..output.results.outcome import Outcome
from ..presets.resolve import OracleRequest
from ..reduction.goal import Retry
from ..reduction.reduce import reduce_model
from ..reduction.strategy import load_strategy
from ..runners.scratch import scratch_folder
from ..testbed.progress import Listener
from ..testbed.settings import Settings
from ..testbed.testbed import Testbed
from .known_kinds import known_kinds
from .publisher import Publisher
from .setup import Setup, outside_errors, set_up


@contextmanager
def opened(
    path: Path, oracle: OracleRequest | Setup, output: Path, settings: Settings, listener: Listener
) -> Iterator[tuple[Model, OutputFolder, Testbed]]:
    """Load the model, lock the output folder, and open a testbed that stores its runs there."""
    with outside_errors(), scratch_folder() as scratch:
        model, say = load(path, scratch, settings.seed), listener.say
        with (
            claim(output, path, identity(model)) as folder,
            nullcontext(oracle) if isinstance(oracle, Setup) else set_up(oracle, settings, scratch, say, path) as setup,
            setup.open_testbed(settings, scratch, setup.store(folder.state, settings)) as testbed,
        ):
            setup.warm_up()
            setup.describe_sandbox(say)
            yield model, folder, testbed


class Reduction:
    """After an interruption or an error, `outcome` still has what was found until then."""

    def __init__(self, settings: Settings, listener: Listener, reports: bool = True) -> None:
        load_strategy(settings.strategy)  # a mistake in it should not wait for the first run
        self._settings, self._listener, self._reports = settings, listener, reports
        self.outcome: Outcome | None = None
        self.report: ReportData | None = None

    def run(self, path: Path, oracle: OracleRequest | Setup, output: Path) -> Outcome:
        with opened(path, oracle, output, self._settings, self._listener) as (model, folder, testbed):
            return self.run_on(testbed, model, folder, Source(path), announces=True)

    def run_on(
        self,
        testbed: Testbed,
        given: Model | Candidate,
        folder: OutputFolder,
        source: Source,
        whole: Candidate | None = None,
        first: Retry | None = None,
        announces: bool = False,
    ) -> Outcome:
        """`given` and `first` are as for `reduce_model`. If `given` is a part of `whole`, the results speak of that.

        If it `announces`, the listener is told the answer before "What matters" is looked for.
        """
        publisher = Publisher(folder, testbed, self._listener, whole, source if self._reports else None, announces)
        saved = self._saved(folder, given if isinstance(given, Model) else given.model)
        if saved and first:  # an earlier run got further than `first`
            first = Retry(first.policy)
        try:
            return publisher.deliver(
                reduce_model(testbed, given, publisher, first, saved, known=partial(known_kinds, testbed))
            )
        except BaseException as error:
            publisher.cut_short("it was interrupted" if isinstance(error, KeyboardInterrupt) else "of an error")
            raise
        finally:
            self.outcome, self.report = publisher.outcome, publisher.report

    def _saved(self, folder: OutputFolder, model: Model) -> Model | None:
        """The best model of an earlier run, if this run can go on from it."""
        saved = folder.saved(model)
        if saved is None or not set(saved.ids) <= set(model.ids):
            return None  # there is none, or it is of another part of the model
        if self._settings.keep_names and has_new_names(saved.proto, model.proto):
            return None  # the stored observations soon lead back to it, with the names
        return saved
