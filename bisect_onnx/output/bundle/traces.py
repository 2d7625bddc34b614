"""Search a finished bundle for the original: its names, notes, file names and folders, and the bytes of its values.

`model/leftovers.py` says what the minimal model is known to hold. This looks at the files themselves, for all the rest.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import ModelProto

from ...model.files.load import messages
from ...model.files.render import Candidate
from ...model.leftovers import Leftover, original_samples, original_tensors
from ...model.model import Model
from ...model.tensors import weights, wire
from ...model.tensors.values import arrays_in
from ...scrub import Scrubber, is_telling
from ..text import shortened

PROBE, LEAST_VARIETY = 16, 10  # bytes of a tensor that are looked for, and how many must differ to rule out chance
TABLE_BITS, SPREAD = 22, np.uint64(0x9E3779B97F4A7C15)
KINDS = {"name": "name", "folder": "path", "login": "login", "host": "host"}
BINARY = (".npy", ".pb", ".onnx")
Reader = Callable[[int, int], bytes]  # a tensor's bytes, by offset and length


def traces(
    files: Mapping[str, bytes], originals: Sequence[Model], best: Candidate, scrub: Scrubber
) -> dict[Leftover, list[str]]:
    """What the files hold beyond `leftovers(best.model)`, with the files that each thing is in.

    The external data of `best` is searched too. `scrub` knows the original's names.
    """
    found: dict[Leftover, list[str]] = {}
    for name, data in files.items():
        text = _text_of(name, data)
        for item in scrub.find(text):
            what = text[item.start : item.end]
            if item.kind in KINDS and (item.kind != "folder" or what.count("/") > 1 or is_telling(what)):
                found.setdefault(Leftover(KINDS[item.kind], shortened(what, 200)), []).append(name)
    for leftover, name in _values(files, originals, best):
        found.setdefault(leftover, []).append(name)
    return {leftover: list(dict.fromkeys(names)) for leftover, names in found.items()}


def _text_of(name: str, data: bytes) -> str:
    """In a binary file, a name has no clear ends, and noise spells short ones. So only its texts are taken."""
    if name.endswith(".onnx"):
        return _strings(ModelProto.FromString(data))
    if name.endswith(".pb"):  # a tensor, sequence, map or optional. Each has its name as a field of its own
        return "\n".join(text for text in map(_decoded, _unknown(Empty.FromString(data))) if _is_text(text))
    return "" if name.endswith(".npy") else data.decode(errors="replace")


def _unknown(message: Message) -> list[bytes]:
    fields = UnknownFieldSet(message)
    return [data for index in range(len(fields)) if isinstance(data := fields[index].data, bytes)]


def _decoded(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _is_text(text: str) -> bool:
    return text.isprintable() and "\ufffd" not in text


def _strings(proto: Message) -> str:
    found: list[str | bytes] = []
    for message in messages(proto):
        for field in message.DESCRIPTOR.fields:
            if field.type in (field.TYPE_STRING, field.TYPE_BYTES) and field.name != "raw_data":
                value = getattr(message, field.name)
                found += [value] if isinstance(value, str | bytes) else value
        found += _unknown(message)
    return "\n".join(dict.fromkeys(map(_decoded, found)))


def _values(files: Mapping[str, bytes], originals: Sequence[Model], best: Candidate) -> Iterator[tuple[Leftover, str]]:
    probes: dict[bytes, Leftover] = {}
    for leftover, size, read in itertools.chain(*map(_own_values, originals)):
        # Serialized values start with a few bytes that say what they are.
        for offset in {0, 8, size // 2, size - PROBE - 8}:
            if 0 <= offset <= size - PROBE and len(set(probe := read(offset, PROBE))) >= LEAST_VARIETY:
                probes.setdefault(probe, leftover)
    listed = {held.digest for _, _, tensor in original_tensors(best.model) if (held := weights.reference(tensor))}
    hits = {name: _scan(_chunks(len(d), _slicer(d)), probes) for name, d in files.items() if name.endswith(BINARY)}
    for pack in best.packs:
        unlisted = (chunk for held in pack.references if held.digest not in listed for chunk in held.chunks())
        hits[f"the external data ({pack.size:,} bytes)"] = _scan(unlisted, probes)
    unexplained = set[bytes]().union(*hits.values())
    for _, size, read in _own_values(best.model):
        unexplained -= _scan(_chunks(size, read), unexplained)
    for name, found in hits.items():
        yield from ((probes[probe], name) for probe in sorted(found & unexplained))


def _own_values(model: Model) -> Iterator[tuple[Leftover, int, Reader]]:
    """Each weight and sample that is not ones, zeros or our noise, with its size in bytes."""
    for _, name, tensor in original_tensors(model):
        if held := weights.reference(tensor):
            yield Leftover("weight", name), held.length, partial(_read_held, held)
        else:
            data = tensor.raw_data or weights.serialized_values(tensor)
            yield Leftover("weight", name), len(data), _slicer(data)
    for name in original_samples(model):
        for array in arrays_in([sample[name] for sample in (model.samples, *model.more_samples)]):
            if array.dtype.kind != "O":
                yield Leftover("input", name), array.nbytes, _slicer(array.tobytes())


def _slicer(data: bytes) -> Reader:
    return lambda offset, length: data[offset : offset + length]


def _read_held(held: weights.Reference, offset: int, length: int) -> bytes:
    return b"".join(wire.read_range(Path(held.path), held.offset + offset, min(length, held.length - offset)))


def _chunks(size: int, read: Reader) -> Iterator[bytes]:
    return (read(offset, wire.CHUNK) for offset in range(0, size, wire.CHUNK))


def _scan(chunks: Iterable[bytes], probes: Collection[bytes]) -> set[bytes]:
    """The probes that occur anywhere. A table of their first eight bytes lets one pass look for them all."""
    found: set[bytes] = set()
    if not probes:
        return found
    table, rest = np.zeros(1 << TABLE_BITS, bool), b""
    table[_slots(b"".join(probe[:8] for probe in probes), 0)] = True
    for chunk in chunks:
        data = rest + chunk
        starts = (np.flatnonzero(table[_slots(data, shift)]) * 8 + shift for shift in range(min(8, len(data))))
        found.update(p for start in itertools.chain(*starts) if (p := data[start : start + PROBE]) in probes)
        rest = data[1 - PROBE :]
    return found


def _slots(data: bytes, start: int) -> "np.ndarray[tuple[int, ...], np.dtype[np.uint64]]":
    return (np.frombuffer(data, np.uint64, (len(data) - start) // 8, start) * SPREAD) >> np.uint64(64 - TABLE_BITS)
