"""`repro.json`: what `replay` needs to know. It may come from a stranger, so reading it checks every field."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..engine.settings import Settings
from ..errors import BadInput
from ..oracles.signature import Signature
from .dossier import Dossier

FORMAT = 1
NAME = "repro.json"
NUMBER = (int, float, type(None))
TEXT = (str, type(None))
SETTINGS: dict[str, Any] = {
    "match": str,
    "expect": TEXT,
    "compare": bool,
    "rtol": NUMBER,
    "atol": NUMBER,
    "timeout": NUMBER,
    "memory_limit": (int, type(None)),
}


@dataclass(frozen=True)
class Manifest:
    signature: Signature
    settings: Settings
    preset: str | None
    version: str | None
    extras: list[str]
    options: dict[str, str]
    command: str | None


def manifest_bytes(dossier: Dossier, shared: bool) -> bytes:
    """Unless `shared`, the oracle is as the user gave it, with their paths."""
    scrub = dossier.scrub if shared else str
    outcome, signature = dossier.outcome, dossier.failure.signature
    oracle, converter = outcome.oracle, outcome.oracle.converter
    expect = outcome.settings.expect and scrub(outcome.settings.expect)
    data = {
        "format": FORMAT,
        "signature": signature.to_json() | {"build": signature.build},
        "settings": {name: getattr(outcome.settings, name) for name in SETTINGS} | {"expect": expect},
        "oracle": {
            "preset": oracle.preset and oracle.preset.name,
            "version": converter and converter.version,
            "with": [scrub(extra) for extra in converter.extras] if converter else [],
            "options": {key: scrub(value) for key, value in oracle.options.items()},
            "command": dossier.recipe.command if shared else oracle.command,
        },
    }
    return json.dumps(data, indent=1).encode() + b"\n"


def read_manifest(data: bytes, source: object) -> Manifest:
    try:
        top = json.loads(data)
        if _field(top, "format", int) > FORMAT:
            raise BadInput(
                f"{source} was written by a newer onnx-bisect.", "Upgrade to replay it, or run its repro.sh."
            )
        signature, settings, oracle = (_field(top, name, dict) for name in ("signature", "settings", "oracle"))
        kind, ending, message, build = (_field(signature, name, str) for name in ("kind", "ending", "message", "build"))
        options = _field(oracle, "options", dict)
        _texts(options.values())
        return Manifest(
            Signature(kind, ending, message, tuple(_texts(_field(signature, "site", list))), build),
            Settings(**{name: _field(settings, name, kinds) for name, kinds in SETTINGS.items()}),
            _field(oracle, "preset", TEXT),
            _field(oracle, "version", TEXT),
            _texts(_field(oracle, "with", list)),
            options,
            _field(oracle, "command", TEXT),
        )
    except (ValueError, TypeError, RecursionError, OverflowError) as error:
        raise BadInput(f"{NAME} in {source} is damaged: {error}.", "Ask for the bundle again.") from None


def _field(table: object, name: str, kinds: Any) -> Any:
    if not isinstance(table, Mapping) or not isinstance(table.get(name), kinds):
        raise TypeError(f"{name} is missing or of the wrong type")
    return table.get(name)


def _texts(items: Iterable[object]) -> list[str]:
    if any(not isinstance(item, str) or "\0" in item for item in items):
        raise TypeError("a list holds something other than text")
    return list(map(str, items))
