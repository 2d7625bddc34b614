"""Read trtexec's flags, and fit those that name tensors or layers, or have an entry for each, to a candidate."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ...errors import BadInput
from ..options import shell_words

if TYPE_CHECKING:
    from onnx import ValueInfoProto

    from ...oracles.fitting import Correspondence

SHAPE_FLAG = re.compile(r"--(?:shapes|(?:min|opt|max)Shapes(?:Calib)?)")
SHAPE = re.compile(r"'?(.+?)'?:(-?\d+(?:x-?\d+)*|scalar)")
PROFILE = ("--minShapes", "--optShapes", "--maxShapes")
LAYER_FLAGS = ("--layerPrecisions", "--layerOutputTypes", "--layerDeviceTypes")
# What trtexec calls ONNX's element types.
TYPES = {1: "fp32", 2: "uint8", 3: "int8", 6: "int32", 7: "int64", 9: "bool", 10: "fp16", 16: "bf16"}
Table = dict[str, list[int]]  # by input: a shape, or the values of a shape tensor


def split(options: Mapping[str, str]) -> list[str]:
    words = shell_words(options, "flags")
    for word in words:
        if word.startswith(("--onnx=", "--loadInputs=")):
            raise BadInput(f"{word} fits only the original model.", "Leave it out of flags.")
        table_of(word)
    return words


def table_of(word: str) -> Table | None:
    """None unless it is a flag with shapes. Its names may have a wildcard."""
    flag, _, value = word.partition("=")
    if not SHAPE_FLAG.fullmatch(flag):
        return None
    if not all(found := [SHAPE.fullmatch(entry) for entry in value.split(",")]):
        raise BadInput(f"{word} does not give names and shapes.", f"Write it as in: {flag}=x:1x3x224x224")
    return {entry[1]: list(map(int, re.findall(r"-?\d+", entry[2]))) for entry in found if entry}


def by_input(table: Table, inputs: Iterable[str]) -> Table:
    """An input's own entry goes before one with a wildcard."""
    keys = {name: name if name in table else next((k for k in table if _matches(k, name)), None) for name in inputs}
    return {name: table[key] for name, key in keys.items() if key is not None}


def _matches(pattern: str, name: str) -> bool:
    start, star, end = pattern.partition("*")
    return name.startswith(start) and name[len(start) :].endswith(end) if star else name == pattern


def fit(options: Mapping[str, str], fit: Correspondence) -> Mapping[str, str]:
    """The order stays, since each `--profile` takes the shapes that follow it."""
    words = split(options)
    tables = _tables({index: table for index, word in enumerate(words) if (table := table_of(word))}, fit)
    fitted = []
    for index, word in enumerate(words):
        flag, _, value = word.partition("=")
        if index in tables:
            is_same = fit.is_original and tables[index] == by_input(table_of(word) or {}, fit.model.declared_shapes)
            if is_same or tables[index]:
                fitted.append(word if is_same else written(flag, tables[index]))
        elif fit.is_original:
            fitted.append(word)
        elif flag in ("--inputIOFormats", "--outputIOFormats"):
            fitted += [f"{flag}={formats}"] if (formats := _formats(flag, value.split(","), fit)) else []
        elif flag in (*LAYER_FLAGS, "--markDebug"):
            fitted += [f"{flag}={','.join(entries)}"] if (entries := _named(flag, value.split(","), fit)) else []
        elif flag not in ("--profile", "--useProfile") or any(tables.values()):
            fitted.append(word)
    if not tables and (samples := _of_samples(fit)):
        fitted += [written(flag, samples) for flag in PROFILE]
    rest = {key: value for key, value in options.items() if key != "flags"}
    return rest | ({"flags": shlex.join(fitted)} if fitted else {})


def written(flag: str, table: Table) -> str:
    def quoted(name: str) -> str:
        return name if re.fullmatch(r"[\w./*-]+", name) else f"'{name}'"

    return f"{flag}=" + ",".join(f"{quoted(name)}:{'x'.join(map(str, row)) or 'scalar'}" for name, row in table.items())


def _of_samples(fit: Correspondence) -> Table:
    """trtexec takes shapes for dynamic inputs and values for shape tensors, and refuses them where there are none."""
    from ...oracles.fitting import shape_tensors  # it imports onnx

    model, original = fit.model, fit.original.model.declared_shapes
    new = sorted(name for name in shape_tensors(model) if fit.origin(name) not in original and model.samples[name].size)
    shapes = {name: list(fit.shape(name)) for name, dims in model.declared_shapes.items() if None in dims}
    return shapes | {name: model.samples[name].ravel().tolist() for name in new}


def _tables(given: Mapping[int, Table], fit: Correspondence) -> dict[int, Table]:
    """The user's ranges are carried to the inputs of cuts. If one of them can't be, all give way to the samples."""
    original, samples = fit.original.model.declared_shapes, _of_samples(fit)
    known = {index: by_input(table, original) for index, table in given.items()}
    carried = {index: table if fit.is_original else _carried(table, samples, fit) for index, table in known.items()}
    chosen = {name: row for name, row in samples.items() if fit.origin(name) in fit.original.shaped}
    tables = {}
    for index, table in given.items():
        shapes = samples if None in carried.values() else carried[index] or {}
        strangers = {key: row for key, row in table.items() if not any(_matches(key, name) for name in original)}
        tables[index] = {**chosen, **shapes, **_values(known[index], fit), **strangers}
    return tables


def _carried(known: Table, samples: Table, fit: Correspondence) -> Table | None:
    """An input that the user left to trtexec stays so."""
    original = fit.original.model.declared_shapes
    if (shapes := fit.shapes_with({name: row for name, row in known.items() if None in original[name]})) is None:
        return None
    return {
        name: list(shapes[name]) if None in fit.model.declared_shapes[name] else sample
        for name, sample in samples.items()
        if fit.origin(name) in known or fit.origin(name) not in original
    }


def _values(known: Table, fit: Correspondence) -> Table:
    """An entry for a static input that is not its shape has a shape tensor's values. It stays while that is one."""
    from ...oracles.fitting import shape_tensors

    original, were, are = fit.original.model.declared_shapes, *map(shape_tensors, (fit.original.model, fit.model))
    found: Table = {}
    for name, dims in fit.model.declared_shapes.items():
        if (origin := fit.origin(name)) in known and None not in dims and dims == original[origin]:
            is_one = name in are if origin in were else known[origin] != dims
            found |= {name: known[origin]} if is_one else {}
    return found


def _formats(flag: str, entries: list[str], fit: Correspondence) -> str:
    """There is one entry for all, or one for each. A tensor that is new has its own type, in the plain layout."""
    before, now = ((m.inputs if "input" in flag else m.proto.graph.output) for m in (fit.original.model, fit.model))
    if len(entries) not in (1, len(before)):
        return ",".join(entries)
    given = dict(zip((value.name for value in before), entries * len(before), strict=False))

    def entry(value: ValueInfoProto) -> str:
        alike = (given[other.name] for other in before if _kind(other) == _kind(value))
        plain = f"{TYPES.get(_kind(value)[0], 'fp32')}:chw" if ":" in entries[0] else "chw"
        return given.get(fit.origin(value.name)) or next(alike, plain)

    found = list(map(entry, now))
    return ",".join(found if len(set(found)) > 1 else found[:1])


def _kind(value: ValueInfoProto) -> tuple[int, int]:
    return value.type.tensor_type.elem_type, len(value.type.tensor_type.shape.dim)


def _named(flag: str, entries: Sequence[str], fit: Correspondence) -> list[str]:
    """A layer has the name of its node. A wildcard is written out, since the candidate may have other names."""
    if flag not in LAYER_FLAGS:
        return [now for name in entries if (now := fit.tensor(name))]
    nodes, found = [node.name for node in fit.original.model.nodes if node.name], dict[str, str]()
    for pattern, _, value in sorted((entry.rpartition(":") for entry in entries), key=lambda parts: "*" in parts[0]):
        pattern = pattern.strip("'")
        meant = [name for name in nodes if pattern != "*" and _matches(pattern, name)]
        for now in map(fit.node, meant) if meant else [pattern]:
            if now:
                found.setdefault(now, value)
    return [f"{name}:{value}" for name, value in found.items()]
