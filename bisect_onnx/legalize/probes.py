"""Ask the converter which kinds of node it takes: many at once in one small model, and in halves where that fails."""

import re
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from onnx import TypeProto, helper

from ..failures.signature import Failure, Signature
from ..model.editing.cut_edges import handing_on
from ..model.editing.side_by_side import prefix, side_by_side
from ..model.files.render import render
from ..model.model import Model
from ..model.samples.controls import control_candidates
from ..model.samples.properties import Properties
from ..model.tensors.fills import Fill, Shape
from ..model.tensors.values import Value, dtype_of, is_tensor, tensor_type
from ..model.tensors.weights import Inapplicable
from ..rewrites.kinds import LARGEST_HALF, Kind, is_unusual
from ..testbed.progress import Listener
from .hints import named_nodes, names_operator
from .knowledge import FIRST_DOUBT, GROWTH, Knowledge
from .reviser import Reviser
from .revisions import Revision
from .stages import Blocked, NotRunnable, NoVerdict, Stages

T = TypeVar("T")
Sifted: TypeAlias = tuple[T, Failure | None]
HANG = Failure(Signature("timeout", "timeout"), "")
MOST_PARTS = 48  # of one model
MOST_SINGLES = 2  # kinds that are likely to fail get a run of their own, before the others
IN_PLACE_OF_HUGE = 100


def sifted(
    parts: Sequence[tuple[T, Model]], run: Callable[[Model], Failure | None], is_settled: Callable[[T], bool]
) -> Iterator[Sifted[T]]:
    """Yield each part with the failure that it has alone, or with None if it passes alone or among others.

    Parts that onnxruntime does not run are left out, and so are those that are settled by the time of their turn.
    """

    def sift(given: Sequence[tuple[T, Model]], known: Failure | None = None) -> Generator[Sifted[T], None, bool]:
        """Returns whether all pass. A `known` failure is one that these parts are to blame for."""
        if not (group := [part for part in given if not is_settled(part[0])]):
            return False
        failure: Failure | None = known or HANG
        try:
            failure = known if known and len(group) > 1 else run(side_by_side([model for _, model in group]))
        except NotRunnable:
            if len(group) == 1:
                return False
        except NoVerdict:
            pass
        if failure is None or len(group) == 1:
            yield from ((item, failure) for item, _ in group)
            return failure is None
        named = [] if known else _named(group, failure)
        first = named if 0 < len(named) < len(group) else range(len(group) // 2)
        passes = yield from sift([group[n] for n in first])
        yield from sift([part for n, part in enumerate(group) if n not in first], failure if passes else None)
        return False

    for start in range(0, len(parts), MOST_PARTS):
        yield from sift(parts[start : start + MOST_PARTS])


def _named(group: Sequence[tuple[object, Model]], failure: Failure) -> list[int]:
    """The positions of the parts that the failure names, or else of those whose operators it names."""
    text = "\n".join([failure.line, *failure.cause])
    if failure.signature.kind == "mismatch" and (output := re.match(r"output (\d+)", failure.line)):
        owners = [position for position, (_, model) in enumerate(group) for _ in model.proto.graph.output]
        return owners[int(output[1]) :][:1]
    own = [position for position in range(len(group)) if prefix(position) in text]
    operators = [{node.op_type for node in model.nodes} for _, model in group]
    return own or [n for n, used in enumerate(operators) if any(names_operator(failure, name) for name in used)]


class Probes:
    def __init__(self, reviser: Reviser, stages: Stages, knowledge: Knowledge, listener: Listener) -> None:
        self._reviser, self._stages, self.knowledge, self._listener = reviser, stages, knowledge, listener
        self.refusals: dict[Kind, Failure] = {}  # those of this run
        self._controls: dict[Properties, Failure | None] = {}
        self._untestable: set[Kind] = set()

    def failure_of_any(self, revision: Revision, properties: Properties) -> Failure | None:
        """How ordinary one-layer models with these properties fail, if they all do."""
        if properties not in self._controls:
            failure: Failure | None = None
            for control in reversed(list(control_candidates(revision.model, properties))):
                try:
                    failure = self._stages.failure_of(control, revision, self._stages.for_probes)
                except NoVerdict:
                    failure = HANG
                if failure is None:
                    break
            self._controls[properties] = failure
        return self._controls[properties]

    def failure_of_other_models(self, blocked: Blocked) -> Failure | None:
        """How ordinary one-layer models fail, if they all do, and not for their operators.

        Then the oracle is likely to be made for the inputs and outputs of one model.
        """
        failure = None
        for control in control_candidates(blocked.revision.model):
            with suppress(NoVerdict):
                failure = self._stages.failure_of(control, blocked.revision, blocked.stage)
                if not failure or names_operator(failure, control.model.nodes[0].op_type):
                    return None
        return failure

    def learn(self, revision: Revision, numbers: Collection[int] | None = None, is_one_enough: bool = False) -> bool:
        """Try the kinds of these nodes, or of all, that are not known yet. Returns whether any was refused.

        The first refusal of a node that a rule wrote ends it, since the next plan may not need the other kinds.
        """
        examples = self._examples(revision, numbers)
        if not examples or not self._can_probe(revision):
            return False
        self._listener.detail(f"Trying alone: {', '.join(dict.fromkeys(kind.operator for kind in examples))}")
        before, parts = len(self.refusals), [(kind, model) for kind, (_, model) in examples.items()]
        doubted = [[part] for part in parts if self.knowledge.cost(part[0]) >= FIRST_DOUBT * GROWTH]
        for group in (*doubted[:MOST_SINGLES], parts):
            for kind, failure in sifted(group, lambda model: self._run(model, revision), self._is_settled):
                self._note(kind, failure)
                if failure and (is_one_enough or revision.has_our_nodes([examples[kind][0]])):
                    return True
                # Kinds of one family mostly fare alike, and each would take up to two calls.
                if failure and names_operator(failure, kind.operator) and not self.knowledge.has_legal_family(kind):
                    for other in [other for other in examples if other[:2] == kind[:2] and not self._is_settled(other)]:
                        self._note(other, failure, is_guess=True)
        self._untestable.update(kind for kind in examples if not self._is_settled(kind))
        return len(self.refusals) > before

    def learn_named(self, blocked: Blocked) -> bool:
        """As `learn`, for the nodes that the failure names. A named operator that cannot be tried alone is suspect."""
        revision, failure = blocked.revision, blocked.failure
        kinds, aside = self._reviser.kinds(revision.model), revision.ids_aside
        if self.learn(revision, named := named_nodes(failure, revision.model, kinds) - aside):
            return True
        untried = {kinds[number] for number in named if self.knowledge.is_legal(kinds[number]) is None}
        for kind in (suspects := sorted(kind for kind in untried if names_operator(failure, kind.operator))):
            self._note(kind, failure, is_guess=True)
        return bool(suspects)

    def alone(self, revision: Revision, number: int) -> tuple[Model, Failure | None]:
        """One node as a model, under its own names, and how that fails. Raises `Inapplicable` and `NoVerdict`."""
        model = self._reviser.places(revision.model).alone(number)
        failure = self._run(side_by_side([model]), revision)
        self._note(self._reviser.kinds(revision.model)[number], failure)
        return model, failure

    def fails_on_edge(self, blocked: Blocked, kind: TypeProto) -> bool:
        """Whether an input and output of this unusual type and rank is enough for the failure, with no real node."""

        def fails_alike(shape: Shape, dtype: np.dtype[Any]) -> bool:
            value = Fill("varied").make(shape, dtype, 0)
            edge = helper.make_value_info("edge", tensor_type(value))
            probe = render(handing_on(blocked.revision.model, [edge], {"edge": value}))
            with suppress(NoVerdict):
                failure = self._stages.failure_of(probe, blocked.revision, blocked.stage)
                return bool(failure and self._stages.is_same(blocked.failure, failure))
            return False

        shape = tuple(min(dim.dim_value or 2, 2) for dim in kind.tensor_type.shape.dim)
        if not (is_tensor(kind) and is_unusual(kind) and fails_alike(shape, dtype_of(kind))):
            return False
        return not fails_alike((1, 2, 2, 2), np.dtype(np.float32))

    def _note(self, kind: Kind, failure: Failure | None, is_guess: bool = False) -> None:
        if is_guess:
            self.knowledge.assume_illegal(kind)
        else:
            self.knowledge.learn(kind, not failure, bool(failure and names_operator(failure, kind.operator)))
        if failure:
            self.refusals[kind] = failure
            self._listener.detail(f"{kind.operator} ({kind.family}) {'may fail' if is_guess else 'fails'}: {failure}")

    def _is_settled(self, kind: Kind) -> bool:
        return self.knowledge.is_legal(kind) is not None or kind in self._untestable

    def _can_probe(self, revision: Revision) -> bool:
        """A script that takes only the user's own inputs, or a converter that refuses the opset, fails every probe."""
        if self._stages.testbeds[0].oracle.traits.single_input:
            return False
        return not self.failure_of_any(revision, Properties.of(revision.model.proto))

    def _examples(self, revision: Revision, numbers: Collection[int] | None) -> dict[Kind, tuple[int, Model]]:
        """A node for each kind, the most doubted first."""
        found, aside = dict[Kind, tuple[int, Model]](), revision.ids_aside
        for number, kind in self._reviser.kinds(revision.model).items():
            is_wanted = (numbers is None or number in numbers) and number not in aside
            if is_wanted and kind not in found and not self._is_settled(kind):
                with suppress(Inapplicable):
                    found[kind] = number, self._reviser.places(revision.model).alone(number)
        return dict(sorted(found.items(), key=lambda item: (self.knowledge.cost(item[0]), item[0]), reverse=True))

    def _run(self, model: Model, revision: Revision) -> Failure | None:
        stage = self._stages.for_probes
        if self._stages.testbeds[stage].oracle.traits.half_precision:
            model = replace(model, samples={name: _within_half(value) for name, value in model.samples.items()})
        return self._stages.failure_of(render(model), revision, stage)


def _within_half(value: Value) -> Value:
    """An operand that half precision cannot hold, such as a mask, would make every kind of node seem to fail."""
    if isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float64):
        return np.where(np.abs(value) > LARGEST_HALF, value.clip(-IN_PLACE_OF_HUGE, IN_PLACE_OF_HUGE), value)
    return value
