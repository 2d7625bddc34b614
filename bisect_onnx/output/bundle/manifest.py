"""`repro.json`: what `replay` needs to know. It may come from a stranger, so reading it checks every field."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from pydantic import BaseModel, ConfigDict, Field

from ...errors import BadInput
from ...failures.signature import MOST_STORED_LINES, Match, Role, Signature
from ...oracles.protocol import Spec
from ...schemas import Text, describe
from ...testbed.policy import MOST_REPEATS
from ...testbed.settings import Settings

FORMAT = 2  # format 1 has no evidence in its signature
NAME = "repro.json"


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Format(_Part):
    format: int


class _Line(_Part):
    role: Role
    masked: str
    frames: list[Text]


class _Evidence(_Part):
    lines: list[_Line] = Field(max_length=2 * MOST_STORED_LINES)
    names: list[str]
    operators: list[str]
    random: list[str]
    site_moves: bool
    callers_move: bool = False


class _Signature(_Part):
    kind: str
    ending: str
    message: str
    site: list[Text]
    build: str
    stage: str | None = None
    evidence: _Evidence | None = None


class _Settings(_Part):
    match: Match
    compare: bool
    expect: str | None = None
    rtol: float | None = None
    atol: float | None = None
    timeout: float | None = None
    memory_limit: int | None = None
    repeat: int | None = None


class _Oracle(_Part):
    preset: Text | None = None
    version: Text | None = None
    extras: list[Text] = Field(alias="with")
    options: dict[Text, Text]
    command: Text | None = None
    in_place_of: Text | None = None


class _ReproFile(_Format):
    signature: _Signature
    settings: _Settings
    oracle: _Oracle


@dataclass(frozen=True)
class Manifest:
    signature: Signature
    settings: Settings
    oracle: Spec

    def to_bytes(self, scrub: Callable[[str], str] = str) -> bytes:
        settings = {name: getattr(self.settings, name) for name in _Settings.model_fields}
        data = {
            "format": FORMAT,
            "signature": self.signature.to_stored(),
            "settings": settings | {"expect": self.settings.expect and scrub(self.settings.expect)},
            "oracle": {"with" if key == "extras" else key: value for key, value in asdict(self.oracle).items()},
        }
        return json.dumps(data, indent=1).encode() + b"\n"


def read_manifest(data: bytes, source: object) -> Manifest:
    try:
        if _Format.model_validate(top := json.loads(data)).format > FORMAT:
            raise BadInput(
                f"{source} was written by a newer onnx-bisect.", "Upgrade to replay it, or run its repro.sh."
            )
        file = _ReproFile.model_validate(top)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{NAME} in {source} is damaged: {describe(error)}.", "Ask for the bundle again.") from None
    settings = dict(file.settings)
    if not 0 < (file.settings.repeat or 1) <= MOST_REPEATS:
        settings["repeat"] = MOST_REPEATS
    spec = replace(Spec(**dict(file.oracle)), extras=tuple(file.oracle.extras))
    return Manifest(Signature.from_stored(file.signature.model_dump()), Settings(**settings), spec)
