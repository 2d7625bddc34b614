"""Which models a night has: from files, folders, globs and manifests."""

import glob
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..engine.folder import STATE
from ..engine.settings import Settings
from ..errors import BadInput
from ..texts import parse_shape, parse_size, read_text

FORMAT = 1
SEE_DOCS = "docs/nightly.md has the format."


@dataclass(frozen=True)
class Entry:
    name: str  # the path as the user would write it
    settings: Mapping[str, Any] = field(default_factory=dict)  # those that a manifest gave
    options: Mapping[str, str] = field(default_factory=dict)
    origin: str = ""  # its place in a manifest

    @property
    def key(self) -> str:
        return os.path.abspath(self.name)


def roster(paths: Sequence[str], output: Path) -> list[Entry]:
    """A path that leads to no model is an entry too, so that the report has a row for it."""
    plain: dict[str, Entry] = {}
    listed: dict[object, Entry] = {}
    for path in paths:
        if path.lower().endswith(".toml"):
            listed |= {(entry.key, *sorted(entry.options.items())): entry for entry in _manifest(Path(path), output)}
        else:
            plain |= {entry.key: entry for entry in map(Entry, _expand("", path, output))}
    described = {entry.key for entry in listed.values()}
    return [*(entry for key, entry in plain.items() if key not in described), *listed.values()]


def _expand(folder: str, pattern: str, output: Path) -> list[str]:
    path = os.path.normpath(os.path.join(folder, os.path.expanduser(pattern)))
    if os.path.lexists(path):
        matches = [path]
    else:
        found = glob.glob(os.path.join(glob.escape(folder), os.path.expanduser(pattern)), recursive=True)
        matches = [os.path.normpath(p) for p in sorted(found) if not _is_ours(Path(p), output)]
        matches = [p for p in matches if os.path.isdir(p) or p.lower().endswith(".onnx")]
    return [name for match in matches for name in (_walk(match, output) if os.path.isdir(match) else [match])] or [path]


def _walk(folder: str, output: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(n for n in folders if not n.startswith(".") and not _is_ours(Path(parent, n), output))
        yield from (os.path.normpath(f"{parent}/{n}") for n in folders if not os.access(f"{parent}/{n}", os.R_OK))
        yield from (os.path.normpath(f"{parent}/{n}") for n in sorted(files) if re.fullmatch(r"(?is)[^.].*\.onnx", n))


def _is_ours(path: Path, output: Path) -> bool:
    """Repros are no models of the user's."""
    if path.resolve().is_relative_to(output.resolve()):
        return True
    return any(os.path.exists(folder / STATE / "run.json") for folder in (path, *path.parents[:3]))


class _Mistake(Exception):
    pass


def _manifest(path: Path, output: Path) -> Iterator[Entry]:
    try:
        data = tomllib.loads(read_text(path, "The manifest", "Check its path."))
        _check_keys("", data, ("format", "models"))
        if (found := data.get("format", FORMAT)) != FORMAT:
            raise _Mistake(f"format = {found!r}: this onnx-bisect reads format {FORMAT}")
        if not isinstance(data.get("models"), list) or not data["models"]:
            raise _Mistake("models: it needs a [[models]] table for each model")
        for index, table in enumerate(data["models"]):
            yield from _entries(f"models[{index}]", table, path, output)
    except (tomllib.TOMLDecodeError, _Mistake) as error:
        raise BadInput(f"The manifest {path} has a mistake: {error}.", SEE_DOCS) from None


def _entries(place: str, table: Any, manifest: Path, output: Path) -> Iterator[Entry]:
    readers: dict[str, Callable[[Any], Any]] = {
        "path": lambda value: _expand(str(manifest.parent), _path(value), output),
        "inputs": lambda value: manifest.parent / os.path.expanduser(_path(value)),
        "input_shapes": lambda value: {name: _shape(shape) for name, shape in _typed(value, dict).items()},
        "options": lambda value: {name: _option(option) for name, option in _typed(value, dict).items()},
        "compare": lambda value: _typed(value, bool),
        "memory_limit": lambda value: parse_size(str(value)),
        **dict.fromkeys(("rtol", "atol", "timeout"), lambda value: float(_typed(value, int, float))),
    }
    _check_keys(place, table, tuple(readers))
    if "path" not in table:
        raise _Mistake(f"{place}.path is missing")
    values = {}
    for key, value in table.items():
        try:
            values[key] = readers[key](value)
            if key not in ("path", "options"):
                Settings(**{"compare": True, key: values[key]})
        except (ValueError, BadInput) as error:
            raise _Mistake(f"{place}.{key}: {str(error).splitlines()[0].rstrip('.')}") from None
    names, options = values.pop("path"), values.pop("options", {})
    return (Entry(name, values, options, f"{place} in {manifest}") for name in names)


def _check_keys(place: str, table: Any, keys: Sequence[str]) -> None:
    if not isinstance(table, dict):
        raise _Mistake(f"{place} should be a table")
    for key in table.keys() - keys:
        raise _Mistake(f"{place}{'.' * bool(place)}{key} is not a key (use: {', '.join(keys)})")


def _typed(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        words = {str: "text", dict: "a table", bool: "true or false", int: "a number", list: "a list"}
        raise ValueError(f"{value!r} should be {words[kinds[0]]}")
    return value


def _path(value: Any) -> str:
    if not _typed(value, str) or "\0" in value:
        raise ValueError(f"{value!r} is no path")
    return str(value)


def _shape(value: Any) -> tuple[int, ...]:
    return parse_shape(value) if isinstance(value, str) else tuple(_typed(size, int) for size in _typed(value, list))


def _option(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
