"""`repro.json`: what `replay` needs to know. It may come from a stranger, so reading it checks every field."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..engine.pace import MOST_REPEATS
from ..engine.settings import Settings
from ..errors import BadInput
from ..oracles.signature import OUT_OF_MEMORY, Signature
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
    "repeat": (int, type(None)),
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
    in_place_of: str | None  # where a command without {model} opens its model


def manifest_bytes(dossier: Dossier, shared: bool) -> bytes:
    """Unless `shared`, the oracle is as the user gave it, with their paths."""
    scrub = dossier.scrub if shared else str
    outcome, signature = dossier.outcome, dossier.failure.signature
    oracle, converter = outcome.oracle, outcome.oracle.converter
    expect = outcome.settings.expect and scrub(outcome.settings.expect)
    # The samples that are left of a dataset are among the inputs.
    implied = dict(oracle.preset.for_dataset(oracle.settings)) if oracle.preset and "dataset" in oracle.options else {}
    repeat = outcome.repeat if outcome.repeat > 1 else None
    data = {
        "format": FORMAT,
        "signature": signature.to_json() | {"build": signature.build},
        "settings": {name: getattr(outcome.settings, name) for name in SETTINGS} | {"expect": expect, "repeat": repeat},
        "oracle": {
            "preset": oracle.preset and oracle.preset.name,
            "version": converter and converter.version,
            "with": [scrub(extra) for extra in converter.extras] if converter else [],
            "options": {key: scrub(value) for key, value in oracle.options.items() if key != "dataset"} | implied,
            "command": dossier.recipe.command if shared else oracle.command,
            "in_place_of": str(oracle.in_place_of) if oracle.in_place_of and not shared else None,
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
        site, stage = tuple(_texts(_field(signature, "site", list))), _field(signature, "stage", TEXT) or ""
        if not 0 < (_field(settings, "repeat", SETTINGS["repeat"]) or 1) <= MOST_REPEATS:
            settings["repeat"] = MOST_REPEATS
        return Manifest(
            # Some bundles call the kernel's kill a signal.
            OUT_OF_MEMORY if ending == "SIGKILL" else Signature(kind, ending, message, site, build, stage),
            Settings(**{name: _field(settings, name, kinds) for name, kinds in SETTINGS.items()}),
            _field(oracle, "preset", TEXT),
            _field(oracle, "version", TEXT),
            _texts(_field(oracle, "with", list)),
            options,
            _field(oracle, "command", TEXT),
            _field(oracle, "in_place_of", TEXT),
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
