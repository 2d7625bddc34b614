"""`workaround`: load the model, find samples, replace its blockers, and deliver the result."""

import math
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from ..blockers.locate import Blocker
from ..errors import BadInput, Error, NoFailure
from ..legalize.cures import Offer
from ..legalize.replacer import Replacer
from ..legalize.reviser import Reviser
from ..legalize.split.timing import BestSplit, SplitIsEnough
from ..legalize.stages import Blocked, NoVerdict, Stages
from ..legalize.standing import Result
from ..model.files.load import load
from ..model.files.render import identity
from ..model.samples.given import read_all_inputs
from ..output.bundle.privacy import Source
from ..output.folder.ownership import FAILURES
from ..output.folder.workaround_folder import WorkaroundFolder
from ..output.reports.render import render
from ..output.results.workaround import Assurance, Delivery, Remaining, merged, save
from ..presets.resolve import OracleRequest
from ..reduction.strategy import load_strategy
from ..runners.job import OutOfTime
from ..runners.scratch import scratch_folder
from ..runners.worker import Bound
from ..testbed.policy import FIRST_CHECK_SECONDS, Policy
from ..testbed.progress import Listener, Quiet
from ..testbed.settings import Settings
from .assurance import Checks
from .blocker_repro import write_repro
from .known_kinds import stored_knowledge
from .reduce import Reduction
from .runtimes import runtimes
from .setup import Setup, outside_errors, set_up

ANY_FINITE_ERROR = 1e30
RUNS_OF_A_PASS = 3  # before it is believed that the user's own model does not fail
UNCONFIRMED = "This model has passed once, but the last checks were not finished. It may be cured."


class Workaround:
    """After an interruption or an error, `delivery` still has what was written."""

    def __init__(self, settings: Settings, listener: Listener, repros: bool = True) -> None:
        load_strategy(settings.strategy)  # a mistake in it must not show only at the end
        self._settings, self._listener, self._repros = settings, listener, repros
        self._began, self._unchecked, self._is_lossy = time.monotonic(), "", False
        self.delivery: Delivery | None = None

    def run(self, path: Path, oracle: OracleRequest | Setup, output: Path) -> Delivery:
        settings, self._source = self._settings, path
        with outside_errors(), scratch_folder() as scratch, ExitStack() as stack:
            model = load(path, scratch, settings.seed)
            folder = stack.enter_context(WorkaroundFolder.claim(output, path, identity(model)))
            setups = self._set_up(oracle, path, scratch, stack)
            testbeds = []
            for stage, setup in enumerate(setups):
                own, state = self._settings_for(stage), folder.state / f"stage-{stage}"
                state.mkdir(exist_ok=True)
                testbeds.append(stack.enter_context(setup.open_testbed(own, scratch, setup.store(state, own))))
            shapes = {**setups[0].oracle.prepare(model, settings.input_shapes)[1]}
            shapes |= {name: tuple(shape) for name, shape in settings.input_shapes.items()}
            self._reviser = reviser = Reviser(model, scratch, Bound(FIRST_CHECK_SECONDS), self._listener)
            reviser.find_samples(shapes, read_all_inputs(settings.inputs, model.inputs) if settings.inputs else [])
            policy = Policy.of(settings, shortcuts=True)
            self._stages = Stages(testbeds, reviser, bool(shapes), policy)
            self._checks = Checks(self._stages, self._is_lossy, self._unchecked)
            first = self._first_failure()
            knowledge = stored_knowledge(testbeds[0])
            stack.callback(knowledge.save)
            replacer = Replacer(reviser, self._stages, knowledge, first, self._listener)
            self._standing = replacer.standing
            self._best = BestSplit(replacer.standing, reviser, self._stages, knowledge, self._listener)
            return self._deliver(replacer, Source(path, reviser.original.model), folder)

    def _settings_for(self, stage: int) -> Settings:
        atol = ANY_FINITE_ERROR if self._is_lossy else self._settings.atol
        return replace(self._settings, compare=True, expect=None, atol=atol) if stage else self._settings

    def _set_up(self, oracle: OracleRequest | Setup, path: Path, scratch: Path, stack: ExitStack) -> list[Setup]:
        """The user's oracle, and then those that run what it converted."""
        if isinstance(oracle, Setup):
            return [oracle]
        say = self._listener.say
        first = stack.enter_context(set_up(oracle, self._settings, scratch, say, path))
        first.warm_up()
        first.describe_sandbox(say)
        setups = [first]
        # How much quantization may cost is for the user to say. Else its rounding would be taken for a blocker.
        self._is_lossy = first.oracle.traits.quantizes and not self._settings.compare
        try:
            for request in runtimes(oracle, first.oracle, self._settings):
                (folder := scratch / f"stage-{len(setups)}").mkdir()
                other = stack.enter_context(set_up(request, self._settings_for(1), folder, say, path))
                is_same_kind = request.preset is oracle.preset and other.oracle.template.warm
                setups.append(Setup(other.oracle, first.runner) if is_same_kind else other)  # it has imported already
        except Error as error:
            self._unchecked = str(error).partition("\n")[0]
        return setups

    def _first_failure(self) -> Blocked:
        """These runs have no deadline, since there is nothing to deliver without them."""
        original, stages = self._reviser.original, self._stages
        try:
            blocked = stages.check(original)
            for _ in range(RUNS_OF_A_PASS - 1):
                blocked = blocked or stages.confirm(original)
        except NoVerdict as why:
            raise BadInput(f"What was converted cannot be checked: {why}", "Give samples with --inputs.") from None
        if not blocked:
            label = stages.testbeds[0].oracle.label
            raise NoFailure(
                f"The model does not fail with {label}, so it needs no workaround.",
                *self._checks.caveats(stages.is_flat),
            )
        deadline = self._began + (self._settings.max_time or math.inf)
        stages.policy = replace(stages.policy, deadline=deadline)
        self._reviser.bound = Bound(FIRST_CHECK_SECONDS, deadline)
        return blocked

    def _deliver(self, replacer: Replacer, source: Source, folder: WorkaroundFolder) -> Delivery:
        """Whatever ends the search, the model that got furthest is saved."""
        status, self._stages.before_run = "stopped", self._best.between_runs
        try:
            with suppress(OutOfTime):
                with suppress(SplitIsEnough):
                    replacer.run()
                status = "blocked"
        except (KeyboardInterrupt, Error):
            result = replacer.standing.result
            self._save(result, status, list(map(self._remaining, result.blockers)), [], folder)
            raise
        self._stages.before_run = None
        result, offers = replacer.standing.result, list[Offer]()
        if result.blockers and status == "blocked" and replacer.oracle_error:
            raise replacer.oracle_error
        remaining = list(map(self._remaining, result.blockers))
        try:
            with suppress(OutOfTime):
                if status == "blocked" and not result.is_cured:
                    self._best.make()
                offers.extend(replacer.offers(result))
            for position, blocker in enumerate(result.blockers):
                if all(earlier.id != remaining[position].id for earlier in remaining[:position]):
                    remaining[position] = self._with_repro(blocker, source, folder)
        finally:
            delivery = self._save(result, status, remaining, offers, folder)
        return delivery

    def _remaining(self, blocker: Blocker[Blocked]) -> Remaining:
        blocked, oracle = blocker.obstacle, blocker.obstacle.testbed.oracle
        origins = sorted({blocked.revision.origins[number] for number in self._standing.nodes_of(blocker)})
        return Remaining(
            id=blocked.failure.signature.id,
            failure=str(blocked.failure),
            oracle=oracle.label,
            after_conversion=blocked.stage > 0,
            nodes=[self._reviser.original.model.nodes[number] for number in origins],
            why_no_repro="it was not made" if blocker.repro else blocker.problem,
            has_releases=oracle.traits.installable,
        )

    def _with_repro(self, blocker: Blocker[Blocked], source: Source, folder: WorkaroundFolder) -> Remaining:
        """The blocker that remains gets a repro, as `reduce` makes it, if time allows."""
        left, blocked = self._remaining(blocker), blocker.obstacle
        if not (self._repros and blocker.repro):
            return left
        if time.monotonic() >= self._stages.policy.deadline:
            return replace(left, why_no_repro="--max-time was used up")
        whole = self._stages.prepare(blocked.revision, blocked.stage)
        whole = whole if blocked.revision.aside else blocked.candidate  # the reports speak of all its nodes
        reduction, place = Reduction(blocked.testbed.settings, Quiet(self._listener)), f"{FAILURES}/{left.id}"
        try:
            outcome = write_repro(reduction, blocker, folder.next / place, source, whole)
        except Error as error:
            return replace(left, why_no_repro=str(error).partition("\n")[0])
        return replace(left, repro=place, advice=outcome.advice, why_no_repro=None)

    def _save(
        self, result: Result, status: str, left: list[Remaining], offers: list[Offer], folder: WorkaroundFolder
    ) -> Delivery:
        revision, checks = result.revision, self._checks
        assurance = Assurance([UNCONFIRMED] if result.is_unconfirmed else [*checks.given_up(), *self._best.caveats])
        if result.is_cured:
            unsteady = [] if self._is_lossy else self._stages.unsteady_outputs(revision)
            assurance = checks.of_passing(unsteady, self._stages.is_flat)
        split = None if result.is_cured else self._best.split
        parts = split.stages if split else ()
        unsteady = [name for stage in parts for name in stage.unsteady]
        delivery = Delivery(
            revision=revision,
            source=self._source,
            status="cured" if result.is_cured else status,
            assurance=assurance,
            remaining=merged(left),
            is_complete=result.is_complete,
            offers=offers,
            samples=[sample.label for sample in self._reviser.samples if sample.fits(revision.model)],
            split=split,
            split_assurance=checks.of_passing(unsteady, any(stage.is_flat for stage in parts)),
            why_no_split=None if split or result.is_cured else self._best.why_none,
            oracle_calls=self._stages.calls,
            seconds=time.monotonic() - self._began,
        )
        self.delivery = save(delivery, folder, render("workaround.html", delivery=delivery))
        return self.delivery
