"""What the trials so far say about which edits are worth a call. It orders the search, and no claim rests on it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from ..model.analysis import Analysis
from ..model.editing.edits import Edit
from ..model.files.render import Candidate
from ..model.model import Model
from .goals import Judged, Other, Passed, Same, Trial
from .shrinker import Shrinker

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


class Evidence:
    """Puts a search's tries to the shrinker, and learns from what comes of them."""

    def __init__(self, shrinker: Shrinker) -> None:
        self._shrinker, self.interface = shrinker, Interface()
        self._patience: int | None = None
        # For each pass and node of the best model: the edits that take out that node alone, and whether they passed.
        self._singles: dict[str, dict[int, list[tuple[Edit, bool]]]] = defaultdict(lambda: defaultdict(list))
        self._singles_of = shrinker.best

    def begin(self, may_give_up: bool) -> None:
        """If the step that begins `may_give_up`, its tries raise `Rejected` once the interface is seen to be fixed."""
        self._patience = REJECTIONS if may_give_up else None

    def first(self, name: str, tries: Iterable[Sequence[Edit]]) -> int | None:
        """As `Shrinker.first`, for the edits of the pass `name`. Those that take out a needed node are not run."""
        if self._singles_of is not self._shrinker.best:
            self._singles.clear()
            self._singles_of = self._shrinker.best
        needed, offered = self._needed(name), list[Sequence[Edit]]()

        def noted(edits: Sequence[Edit]) -> Sequence[Edit]:
            offered.append(edits)
            return edits

        def is_hopeless(candidate: Candidate) -> bool:
            return not _is_single(offered[-1]) and not needed <= set(candidate.model.ids)

        trials = self.trials(map(noted, tries), hopeless=is_hopeless if needed else None)
        for edits, trial in zip(offered, trials, strict=False):
            if _is_single(edits):
                self._singles[name][edits[0].node or 0].append((edits[0], isinstance(trial, Passed)))
        return position(trials)

    def trials(
        self,
        tries: Iterable[Sequence[Edit]],
        base: Analysis | None = None,
        hopeless: Callable[[Candidate], bool] | None = None,
    ) -> list[Trial]:
        """Up to the first that meets the goal."""
        best, found = self._shrinker.best.candidate.model, list[Trial]()
        with closing(self._shrinker.attempts(tries, base, hopeless=hopeless)) as trials:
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
        cured = {
            way: {node: tried[0][0] for node, tried in self._singles[way].items() if all(ok for _, ok in tried)}
            for way in ("cut", "bypass")
        }
        # A cut or a bypass that changes shapes may cure the model by the gap that it leaves, which other edits close.
        seamless = {node for node, edit in cured["bypass"].items() if edit.is_seamless}
        return seamless.union(cured["cut"]) if name == "cut" else seamless


def position(trials: Sequence[Trial]) -> int | None:
    """Of the one that met the goal."""
    return len(trials) - 1 if trials and isinstance(trials[-1], Same) else None


def _is_single(edits: Sequence[Edit]) -> bool:
    return len(edits) == 1 and edits[0].node is not None
