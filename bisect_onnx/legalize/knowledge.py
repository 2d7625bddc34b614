"""What a converter was seen to take and to refuse, by kind of node.

It only steers the search. Every result is put to the converter, so what has gone stale costs calls and no more.
"""

from __future__ import annotations

import json
import math
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .. import atomic
from ..model.files.render import digest_of
from ..testbed.testbed import Testbed

if TYPE_CHECKING:  # a reduction need not wait for the catalogue of rewrites
    from ..rewrites.kinds import Kind

FORMAT = 1
# The operators of the first convolutional networks and perceptrons, which hardly a converter lacks.
COMMON = {"Add", "Sub", "Mul", "Div", "Relu", "Sigmoid", "Conv", "MatMul", "Reshape", "Transpose", "Concat", "Slice"}
# What it costs to write a node of a kind that was not tried, where one that is known to pass costs 1.
LIKELY, UNTRIED, FIRST_DOUBT, GROWTH, MOST_DOUBT = 1.25, 2.5, 8.0, 3.0, 3000.0
MOST_OF_FAMILY, MOST_OF_OPERATOR = 6, 12  # refusals with no pass. Then no further kind of it is tried


class _Key(NamedTuple):
    """Digests of a kind and of the groups that it is in, so that the file tells nothing of a model."""

    kind: str
    operator: str
    family: str
    traits: tuple[str, ...]

    @classmethod
    def of(cls, kind: Kind) -> _Key:
        def digest(value: object) -> str:
            return digest_of(ascii(value).encode())[:16]

        return cls(digest(kind[:3]), digest(kind[:1]), digest(kind[:2]), tuple(map(digest, kind.traits)))


class Knowledge:
    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._keys: dict[Kind, _Key] = {}
        self._seen: dict[_Key, int] = {}  # 0 for a pass, and else the weight of the refusal
        self._passes, self._refusals = Counter[str](), Counter[str]()  # by group
        self._assumed: set[Kind] = set()
        for key, weight in self._stored().items():
            self._set(key, weight)

    @property
    def is_empty(self) -> bool:
        return not self._seen

    def is_legal(self, kind: Kind) -> bool | None:
        """None if the kind has not been tried."""
        weight = self._seen.get(self._key(kind))
        return weight == 0 if weight is not None else False if kind in self._assumed else None

    def has_legal_family(self, kind: Kind) -> bool:
        return bool(self._passes[self._key(kind).family])

    def learn(self, kind: Kind, is_legal: bool, is_named: bool = False) -> None:
        """A refusal that names the operator says more about its other kinds than a crash does."""
        self._set(self._key(kind), 0 if is_legal else 1 + is_named)

    def assume_illegal(self, kind: Kind) -> None:
        """For this run alone."""
        self._assumed.add(kind)

    def cost(self, kind: Kind) -> float:
        """Of writing one such node. It grows with each refusal of a like kind, until one passes."""
        if (is_legal := self.is_legal(kind)) is not None:
            return 1.0 if is_legal else math.inf
        key = self._key(kind)
        operator, family = self._only_refusals(key.operator), self._only_refusals(key.family)
        if operator >= MOST_OF_OPERATOR or family >= MOST_OF_FAMILY:
            return math.inf
        # One refusal of a type or a rank is rather the operator's doing.
        if (refusals := max(operator, family, *(self._only_refusals(trait) - 2 for trait in key.traits))) > 0:
            return min(MOST_DOUBT, FIRST_DOUBT * GROWTH ** min(MOST_OF_OPERATOR, refusals - 1))
        return LIKELY if self._passes[key.operator] or kind.operator in COMMON else UNTRIED

    def _only_refusals(self, group: str) -> int:
        return 0 if self._passes[group] else self._refusals[group]

    def _key(self, kind: Kind) -> _Key:
        if kind not in self._keys:
            self._keys[kind] = _Key.of(kind)
        return self._keys[kind]

    def _set(self, key: _Key, weight: int) -> None:
        for sign, counted in ((-1, self._seen.get(key)), (1, weight)):
            for like in (key.operator, key.family, *key.traits) if counted is not None else ():
                (self._refusals if counted else self._passes)[like] += sign * (counted or 1)
        self._seen[key] = weight

    def _stored(self) -> dict[_Key, int]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            if self._path and (data := json.loads(self._path.read_bytes()))["format"] == FORMAT:
                return {_Key(a, b, c, tuple(traits)): int(weight) for a, b, c, traits, weight in data["kinds"]}
        return {}

    def save(self) -> None:
        """Another run may have added to the file. A cache that cannot be written is done without."""
        if self._path and self._seen:
            rows = [[*key, weight] for key, weight in (self._stored() | self._seen).items()]
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                atomic.write_bytes(self._path, json.dumps({"format": FORMAT, "kinds": rows}).encode())


def knowledge_of(testbed: Testbed, folder: Path) -> Knowledge:
    """What is kept for this build and these options. Nothing is, where the build cannot be told from its files."""
    if not (build := testbed.store.build):
        return Knowledge()
    settings, oracle = testbed.settings, testbed.oracle
    conditions = (
        settings.compare,
        settings.rtol,
        settings.atol,
        settings.expect,
        settings.timeout,
        settings.memory_limit,
    )
    name = digest_of(ascii((build, oracle.template.argv, sorted(oracle.spec.options.items()), conditions)).encode())
    return Knowledge(folder / f"{name[:32]}.json")
