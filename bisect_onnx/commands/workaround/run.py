"""Load, find samples, and then cure one blocker after the other until the model gets through every gate."""

import math
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from ...errors import Error, NoFailure, UnusableOracle
from ...legalize.converted_places import ConvertedPlaces
from ...legalize.cures import Blocker, Cures, without_early_rules
from ...legalize.revisions import Reviser, Revision
from ...legalize.stages import Blocked, Gates, TooSlow
from ...model.files.load import load
from ...model.files.render import identity
from ...model.graph.scopes import node_id
from ...model.samples.given import read_inputs
from ...output.bundle.privacy import Source
from ...output.folder.workaround_folder import WorkaroundFolder, claim
from ...output.results.workaround import Delivery, save
from ...output.text import count
from ...presets.resolve import OracleRequest
from ...reduction.strategy import load_strategy
from ...runners.job import OutOfTime
from ...runners.scratch import scratch_folder
from ...runners.worker import Bound
from ...testbed.policy import FIRST_CHECK_SECONDS, Policy
from ...testbed.progress import Listener
from ...testbed.settings import Settings
from ..setup import Setup, outside_errors, set_up
from .blockers import Blockers
from .runtimes import runtimes

MOST_CHANGES, MOST_DEAD_ENDS = 60, 5
ANY_FINITE_ERROR = 1e30
RUNS_OF_A_PASS = 3  # before it is believed that the user's own model does not fail


class Workaround:
    """After an interruption or an error, `delivery` still has what was written."""

    def __init__(self, settings: Settings, listener: Listener, repros: bool = True) -> None:
        load_strategy(settings.strategy)  # a mistake in it must not show only at the end
        self._settings, self._listener, self._repros = settings, listener, repros
        self._began, self._unchecked, self._is_lossy = time.monotonic(), "", False
        self._furthest: tuple[tuple[int, ...], Blocker] | None = None
        self._dead_ends: list[Blocker] = []
        self.delivery: Delivery | None = None

    def run(self, path: Path, oracle: OracleRequest | Setup, output: Path) -> Delivery:
        settings = self._settings
        with outside_errors(), scratch_folder() as scratch, ExitStack() as stack:
            model = load(path, scratch, settings.seed)
            folder = stack.enter_context(claim(output, path, identity(model)))
            setups = self._set_up(oracle, path, scratch, stack)
            testbeds = []
            for gate, setup in enumerate(setups):
                own, state = self._settings_for(gate), folder.state / f"gate-{gate}"
                state.mkdir(exist_ok=True)
                testbeds.append(stack.enter_context(setup.open_testbed(own, scratch, setup.store(state, own))))
            shapes = {**setups[0].oracle.prepare(model, settings.input_shapes)[1]}
            shapes |= {name: tuple(shape) for name, shape in settings.input_shapes.items()}
            self._reviser = reviser = Reviser(model, scratch, Bound(FIRST_CHECK_SECONDS), self._listener)
            reviser.find_samples(shapes, read_inputs(settings.inputs, model.inputs) if settings.inputs else {})
            policy = Policy.of(settings, shortcuts=True)
            self._gates = Gates(testbeds, reviser.samples, reviser.further_samples, bool(shapes), policy)
            self._converted = ConvertedPlaces(self._gates)
            source = Source(path, reviser.original.model)
            self._blockers = Blockers(self._gates, source, folder.state / "blockers", scratch, self._listener)
            return self._deliver(self._first_failure(), folder)

    def _settings_for(self, gate: int) -> Settings:
        atol = ANY_FINITE_ERROR if self._is_lossy else self._settings.atol
        return replace(self._settings, compare=True, expect=None, atol=atol) if gate else self._settings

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
                (folder := scratch / f"gate-{len(setups)}").mkdir()
                other = stack.enter_context(set_up(request, self._settings_for(1), folder, say, path))
                is_same_kind = request.preset is oracle.preset and other.oracle.template.warm
                setups.append(Setup(other.oracle, first.runner) if is_same_kind else other)  # it has imported already
        except Error as error:
            self._unchecked = " " + str(error).partition("\n")[0]
        return setups

    def _first_failure(self) -> Blocked:
        """These runs have no deadline, since there is nothing to deliver without them."""
        original, gates = self._reviser.original, self._gates
        blocked = gates.check(original)
        for _ in range(RUNS_OF_A_PASS - 1):
            blocked = blocked or gates.check(original, fresh=True)
        if not blocked:
            label = gates.testbeds[0].oracle.label
            raise NoFailure(f"The model does not fail with {label}, so it needs no workaround.", *self._caveats())
        deadline = self._began + (self._settings.max_time or math.inf)
        gates.policy, self._reviser.bound = (
            replace(gates.policy, deadline=deadline),
            Bound(FIRST_CHECK_SECONDS, deadline),
        )
        return blocked

    def _deliver(self, blocked: Blocked, folder: WorkaroundFolder) -> Delivery:
        original, cured, status = self._reviser.original, None, "stopped"
        try:
            with suppress(OutOfTime):
                cured = self._solve(original, blocked, 0)
                status = "cured" if cured else "blocked"
                cured = cured and without_early_rules(cured, self._reviser, self._gates, self._converted)
        except (KeyboardInterrupt, Error):
            self._write(None, "stopped", folder, finish=False)
            raise
        if status == "blocked" and isinstance(self._blockers.error, UnusableOracle):
            raise self._blockers.error
        return self._write(cured, status, folder, finish=True)

    def _solve(self, revision: Revision, blocked: Blocked, gains: int) -> Revision | None:
        """The cured model, or None if this one leads to a blocker that has no cure."""
        label = self._gates.testbeds[blocked.gate].oracle.label
        self._listener.say(f"{f'It converts, but fails in {label}' if blocked.gate else 'It fails'}: {blocked.failure}")
        known = self._furthest
        if known is None:
            self._furthest = (-1,), Blocker(revision, blocked, None, problem="the run was cut short")
        blocker = self._blockers.find(revision, blocked)
        rank = (blocked.gate, not blocker.is_ours, gains)
        if known is None or rank > known[0]:
            self._furthest = rank, blocker
        steps = self._cures(blocker).steps()
        for step in steps if len(revision.changes) < MOST_CHANGES else ():
            change = step.revision.changes[-1]
            places = ", ".join(node.name or node.op_type for node in change.nodes[:3]) + ", ..." * (
                len(change.nodes) > 3
            )
            self._listener.say(f"Trying {change.rewrite.name}{places and f' at {places}'}: {change.rewrite.summary}")
            try:
                if not (after := step.blocked or self._gates.check(step.revision, fresh=True)):
                    return step.revision
            except TooSlow:
                continue
            if cured := self._solve(step.revision, after, gains + step.is_gain):
                return cured
            # Another cure for this blocker would meet that dead end too, unless this change led into it.
            end = self._dead_ends[-1]
            is_to_blame = not end.culprits or not change.nodes or _has_nodes_of(end, step.revision)
            if len(self._dead_ends) >= MOST_DEAD_ENDS or not is_to_blame:
                return None
            self._listener.say(f"That led to a failure with no cure. Going back to before {change.rewrite.name}.")
        self._dead_ends.append(blocker)
        return None

    def _cures(self, blocker: Blocker) -> Cures:
        return Cures(blocker, self._reviser, self._gates, self._converted, self._listener)

    def _write(self, cured: Revision | None, status: str, folder: WorkaroundFolder, finish: bool) -> Delivery:
        """If it is to `finish`, what remains gets its offers and its repro, as far as time allows."""
        blocker = self._furthest[1] if self._furthest and not cured else None
        revision = cured or (blocker.revision if blocker else self._reviser.original)
        delivery = Delivery(revision, status, self._caveats() if cured else self._given_up())
        delivery.samples = [sample.label for sample in self._reviser.samples if sample.fits(revision.model)]
        delivery.run_by = [_describe(bed.oracle.describe()) for bed in self._gates.testbeds if bed.settings.compare]
        delivery.is_compared = bool(delivery.run_by) and not self._is_lossy
        delivery.blockers = len(
            {change.failure for change in revision.changes}.union([str(blocker.blocked.failure)] if blocker else ())
        )
        try:
            if blocker:
                delivery.remaining = [self._blockers.remaining(blocker, self._reviser.original, None)]
            if blocker and finish:
                with suppress(OutOfTime):
                    for offer in self._cures(blocker).offers():
                        delivery.offers.append((offer.revision, offer.blocked is None))
                place = folder.next if self._repros else None
                delivery.remaining = [self._blockers.remaining(blocker, self._reviser.original, place)]
        finally:
            delivery.oracle_calls = self._blockers.calls + sum(bed.calls for bed in self._gates.testbeds)
            delivery.seconds = time.monotonic() - self._began
            save(delivery, folder)
            self.delivery = delivery
        return delivery

    def _given_up(self) -> list[str]:
        if not (seconds := self._gates.given_up):
            return []
        return [
            f"The oracle had not ended after {max(seconds):.0f} s on {count(len(seconds), 'changed model')}, and "
            "was taken to hang. If it is only slow, run this again with a --timeout that a healthy conversion meets."
        ]

    def _caveats(self) -> list[str]:
        """About what the gates could not see."""
        if self._is_lossy and len(self._gates.testbeds) > 1:
            return ["What was quantized loads and runs, but its accuracy was not judged. For that, give --compare."]
        if any(testbed.settings.compare for testbed in self._gates.testbeds):
            flat = "The outputs are almost uniform on the samples, so their agreement shows little. Give --inputs."
            return [flat] if all(sample.is_flat for sample in self._gates.samples) else []
        why = self._unchecked or " The oracle gives no outputs."
        unrun = f"What was converted has not been run, so check that it loads and agrees.{why}"
        return [unrun, *filter(None, [" ".join(line.strip() for line in self._gates.remarks)])]


def _has_nodes_of(end: Blocker, revision: Revision) -> bool:
    """Whether the blocker has a node that the revision's last change wrote."""
    changed = set(map(node_id, revision.changes[-1].nodes))
    return any(end.revision.origins[number] in changed for number in end.culprits)


def _describe(rows: dict[str, str]) -> str:
    return rows.get("Converter", "the oracle") + (f" ({rows['Settings']})" if rows.get("Settings") else "")
