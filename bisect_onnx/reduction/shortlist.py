"""Leave out the edits that the trials so far show to be futile. This only saves calls: no claim rests on it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from ..model.analysis import Analysis
from ..model.editing.edits import Edit
from ..model.files.render import Candidate
from ..model.model import Model
from ..passes import takes_out_nodes
from ..testbed.verdicts import Judged, Other, Passed, Same, Trial
from .shrinker import Shrinker

FEW = 12  # nodes: so few are soon tried one by one
REJECTIONS = 3  # in a row. Each candidate that was taken raises this by as many again


class Rejected(Exception):
    """The oracle keeps rejecting a step's candidates for their inputs or outputs."""


@dataclass
class Side:
    """How the oracle takes candidates with other inputs, or with other outputs."""

    taken: int = 0
    rejected: int = 0  # since the last that was taken

    @property
    def is_fixed(self) -> bool:
        return self.rejected >= REJECTIONS * (1 + self.taken)


@dataclass
class Interface:
    """A user's script may have a mean for three channels, a list of images, or the names of the outputs."""

    inputs: Side = field(default_factory=Side)
    outputs: Side = field(default_factory=Side)
    _seen: set[str] = field(default_factory=set)

    def rejects(self, trial: Judged, best: Model) -> bool:
        """Learn from a trial. Returns whether it is news, and an error that its inputs or outputs may have caused."""
        ours, theirs = _names(best), _names(trial.candidate.model)
        if ours == theirs or trial.candidate.digest in self._seen:
            return False
        self._seen.add(trial.candidate.digest)
        sides = [side for side, a, b in zip((self.inputs, self.outputs), ours, theirs, strict=True) if a != b]
        if not isinstance(trial, Other):
            for side in sides:
                side.taken, side.rejected = side.taken + 1, 0
            return False
        if trial.failure.signature.kind != "error":
            return False
        sides[0].rejected += 1  # with both changed, the inputs are likelier to be the cause
        return True

    @property
    def fixed(self) -> tuple[bool, bool]:
        return self.inputs.is_fixed, self.outputs.is_fixed


def _names(model: Model) -> tuple[set[str], set[str]]:
    return {value.name for value in model.inputs}, {value.name for value in model.proto.graph.output}


@dataclass(frozen=True)
class _Single:
    trial: type[Trial]
    is_seamless: bool


class Shortlist:
    """Puts a search's tries to the shrinker, and learns from what comes of them."""

    def __init__(self, shrinker: Shrinker) -> None:
        self._shrinker, self.interface = shrinker, Interface()
        self._patience: int | None = None
        self._best = shrinker.best
        # For each pass and node, what came of taking out that node alone: from the best model, and from earlier ones.
        self._singles: dict[tuple[str, int], list[_Single]] = defaultdict(list)
        self._earlier: dict[tuple[str, int], list[_Single]] = {}

    def begin(self, may_give_up: bool) -> None:
        """If the step that begins `may_give_up`, its tries raise `Rejected` once the interface is seen to be fixed."""
        self._patience = REJECTIONS if may_give_up else None

    def first(self, name: str, tries: Iterable[Sequence[Edit]]) -> int | None:
        """As `Shrinker.first`, for the edits of the pass `name`. What is seen to be futile is not run."""
        self._catch_up()
        needed, offered = self._needed(name), list[tuple[int, Sequence[Edit]]]()

        def worth_trying() -> Iterator[Sequence[Edit]]:
            for index, edits in enumerate(tries):
                if (name, _single_node(edits)) not in self._earlier:
                    offered.append((index, edits))
                    yield edits

        def is_hopeless(candidate: Candidate) -> bool:
            return _single_node(offered[-1][1]) is None and not needed <= set(candidate.model.ids)

        # Of a few nodes, most are needed. Most else can go.
        hopeful = not any(map(takes_out_nodes, name.split("+")))
        trials = self.trials(worth_trying(), hopeless=is_hopeless if needed else None, hopeful=hopeful)
        for (_, edits), trial in zip(offered, trials, strict=False):
            if (node := _single_node(edits)) is not None and not isinstance(trial, Same):
                self._singles[name, node].append(_Single(type(trial), edits[0].is_seamless))
        return None if (found := position(trials)) is None else offered[found][0]

    def _catch_up(self) -> None:
        """A node that had to stay most likely still has to. Among many, the closing sweep makes sure."""
        if self._best is not self._shrinker.best:
            self._best = self._shrinker.best
            left = set(self._best.candidate.model.ids)
            judged = {key: tried for key, tried in self._singles.items() if issubclass(tried[0].trial, Judged)}
            known = self._earlier | judged if len(left) > FEW else {}
            self._earlier = {key: tried for key, tried in known.items() if key[1] in left}
            self._singles.clear()

    def trials(
        self,
        tries: Iterable[Sequence[Edit]],
        base: Analysis | None = None,
        hopeless: Callable[[Candidate], bool] | None = None,
        hopeful: bool = False,
    ) -> list[Trial]:
        """Up to the first that meets the goal."""
        best, found = self._shrinker.best.candidate.model, list[Trial]()
        with closing(self._shrinker.attempts(tries, base, hopeless=hopeless, hopeful=hopeful)) as trials:
            for trial in trials:
                found.append(trial)
                if isinstance(trial, Judged) and self.interface.rejects(trial, best) and self._patience is not None:
                    self._patience -= 1
                    if self._patience <= 0 and any(self.interface.fixed):
                        raise Rejected
        return found

    def _needed(self, name: str) -> set[int]:
        """The nodes whose removal is seen to cure the model, so that it is futile to take out others with them."""
        # A wrong value may need two nodes that undo each other to stay or go together.
        if name not in ("cut", "bypass", "bypass-chains", "reconnect") or self._shrinker.best.observation.difference:
            return set()
        known = self._earlier | self._singles
        cured = {key: tried[0] for key, tried in known.items() if all(single.trial is Passed for single in tried)}
        # A cut, or a bypass that changes shapes, may cure the model by the gap that it leaves, which other edits close.
        return {node for (way, node), single in cured.items() if single.is_seamless or way == name == "cut"}


def position(trials: Sequence[Trial]) -> int | None:
    """The index of the trial that met the goal, if one did."""
    return len(trials) - 1 if trials and isinstance(trials[-1], Same) else None


def _single_node(edits: Sequence[Edit]) -> int | None:
    return edits[0].node if len(edits) == 1 else None
