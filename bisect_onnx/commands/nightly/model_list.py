"""Which models a night has: from files, folders, globs and manifests."""

import glob
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt

from ...errors import BadInput
from ...model.files.sniff import TEXT_SUFFIXES
from ...output.folder.ownership import STATE
from ...schemas import Table, Text, describe
from ...texts import LONE_INPUT, parse_shape, parse_shapes, parse_size, read_text

FORMAT = 1
SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson")  # those that no other kind of file has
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


def model_list(paths: Sequence[str], output: Path) -> list[Entry]:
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
        suffixes = (*SUFFIXES, *(s for forms in TEXT_SUFFIXES.values() for s in forms if pattern.lower().endswith(s)))
        matches = _without_aliases([p for p in matches if os.path.isdir(p) or p.lower().endswith(suffixes)])
    return [name for match in matches for name in (_walk(match, output) if os.path.isdir(match) else [match])] or [path]


def _without_aliases(paths: Sequence[str]) -> list[str]:
    """Links to folders give a file several paths. The one without a link is kept, or else the shortest."""
    kept: dict[Path, str] = {}
    for path in sorted(paths, key=lambda path: (_place(path) != Path(path).absolute(), path.count("/"))):
        kept.setdefault(_place(path), path)
    return sorted(kept.values())


def _place(path: str) -> Path:
    return (
        Path(os.path.realpath(path))
        if os.path.isdir(path)
        else Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    )


def _walk(folder: str, output: Path) -> Iterator[str]:
    """Linked folders come last, so that a model with two paths is listed once, under its own."""
    pending, above = [folder], set(_place(folder).parents)
    seen: set[Path] = set()
    for start in pending:
        for parent, folders, files in os.walk(start):
            if (place := _place(parent)) in seen or place in above:
                folders.clear()
                continue
            seen.add(place)
            folders[:] = sorted(n for n in folders if not n.startswith(".") and not _is_ours(Path(parent, n), output))
            inner = [os.path.normpath(f"{parent}/{name}") for name in folders]
            pending += filter(os.path.islink, inner)
            yield from (path for path in inner if not os.access(path, os.R_OK))
            for path in (os.path.normpath(f"{parent}/{name}") for name in sorted(files) if not name.startswith(".")):
                # A link that leads nowhere may be a folder of models on a disk that is not mounted.
                if path.lower().endswith(SUFFIXES) or not os.path.exists(path):
                    yield path


def _is_ours(path: Path, output: Path) -> bool:
    """Repros are no models of the user's."""
    if path.resolve().is_relative_to(output.resolve()):
        return True
    return any(os.path.exists(folder / STATE / "run.json") for folder in (path, *path.parents[:3]))


def _sizes(value: object) -> object:
    return list(parse_shape(value)) if isinstance(value, str) else value


def _shapes(value: object) -> object:
    if isinstance(value, str):
        return {name: list(shape) for name, shape in parse_shapes(value).items()}
    return {LONE_INPUT: value} if isinstance(value, list) else value


_Shapes = Annotated[dict[str, Annotated[list[NonNegativeInt], BeforeValidator(_sizes)]], BeforeValidator(_shapes)]


class _Model(Table):
    path: Text = Field(min_length=1)
    inputs: Text | None = Field(None, min_length=1)
    input_shapes: _Shapes | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    compare: bool | None = None
    memory_limit: Annotated[int, BeforeValidator(lambda value: parse_size(str(value)))] | None = None
    rtol: float | None = Field(None, ge=0, allow_inf_nan=False)
    atol: float | None = Field(None, ge=0, allow_inf_nan=False)
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False)


class _Manifest(Table):
    format: int = FORMAT
    models: list[_Model] = Field(min_length=1)


def _manifest(path: Path, output: Path) -> Iterator[Entry]:
    try:
        data = tomllib.loads(read_text(path, "The manifest", "Check its path."))
        if (found := data.get("format", FORMAT)) != FORMAT:
            raise ValueError(f"format = {found!r}: this onnx-bisect reads format {FORMAT}")
        models = _Manifest.model_validate(data).models
    except ValueError as error:
        raise BadInput(f"The manifest {path} has a mistake: {describe(error)}.", SEE_DOCS) from None
    for index, model in enumerate(models):
        settings = model.model_dump(exclude={"path", "options"}, exclude_none=True)
        settings |= {"inputs": path.parent / os.path.expanduser(model.inputs)} if model.inputs else {}
        options = {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in model.options.items()}
        for name in _expand(str(path.parent), model.path, output):
            yield Entry(name, settings, options, f"models[{index}] in {path}")
