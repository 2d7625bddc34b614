"""What a converter was seen to take and to refuse, by kind of node.

It only steers the search. Every result is put to the converter, so what has gone stale costs calls and no more.
"""

import json
import math
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .. import atomic
from ..model.files.render import digest_of
from ..oracles import environments
from ..rewrites.kinds import Kind
from ..testbed.testbed import Testbed

FORMAT = 1
FOLDER_VARIABLE = "ONNX_BISECT_KINDS"
# The operators of the first convolutional networks and perceptrons, which hardly a converter lacks.
COMMON = {"Add", "Sub", "Mul", "Div", "Relu", "Sigmoid", "Conv", "MatMul", "Reshape", "Transpose", "Concat", "Slice"}
# What it costs to write a node of a kind that was not tried, where one that is known to pass costs 1.
LIKELY, UNTRIED, FIRST_DOUBT, GROWTH = 1.25, 2.5, 8.0, 4.0
MOST_REFUSALS = 4  # among kinds like it, with no pass. Then a kind is not tried


class _Key(NamedTuple):
    """Digests of a kind's operator, its family and itself, so that the file tells nothing of a model."""

    operator: str
    family: str
    kind: str

    @classmethod
    def of(cls, kind: Kind) -> "_Key":
        return cls(*(digest_of(ascii(kind[:length]).encode())[:16] for length in (1, 2, 3)))


class Knowledge:
    def __init__(self, path: Path | None = None) -> None:
        self._path, self._seen, self._keys = path, dict[_Key, int](), dict[Kind, _Key]()
        self._passes, self._refusals = Counter[str](), Counter[str]()  # by operator, and by family
        self._assumed: set[Kind] = set()
        for key, weight in self._stored().items():
            self._set(key, weight)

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
        like = key.family if self._passes[key.operator] else key.operator
        if self._passes[like] or not self._refusals[like]:
            return LIKELY if self._passes[key.operator] or kind.operator in COMMON else UNTRIED
        return FIRST_DOUBT * GROWTH ** (self._refusals[like] - 1) if self._refusals[like] < MOST_REFUSALS else math.inf

    def _key(self, kind: Kind) -> _Key:
        if kind not in self._keys:
            self._keys[kind] = _Key.of(kind)
        return self._keys[kind]

    def _set(self, key: _Key, weight: int) -> None:
        for sign, counted in ((-1, self._seen.get(key)), (1, weight)):
            for like in key[:2] if counted is not None else ():
                (self._refusals if counted else self._passes)[like] += sign * (counted or 1)
        self._seen[key] = weight

    def _stored(self) -> dict[_Key, int]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            if self._path and (data := json.loads(self._path.read_bytes()))["format"] == FORMAT:
                return {_Key(*map(str, row[:3])): int(row[3]) for row in data["kinds"]}
        return {}

    def save(self) -> None:
        """Another run may have added to the file. A cache that cannot be written is done without."""
        if self._path and self._seen:
            rows = [[*key, weight] for key, weight in (self._stored() | self._seen).items()]
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                atomic.write_bytes(self._path, json.dumps({"format": FORMAT, "kinds": rows}).encode())


def knowledge_of(testbed: Testbed) -> Knowledge:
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
    folder = Path(os.environ.get(FOLDER_VARIABLE) or environments.root().with_name("kinds"))
    return Knowledge(folder / f"{name[:32]}.json")
