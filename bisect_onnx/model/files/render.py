"""Turn a model into files: `model.onnx`, its external data, and its sample inputs."""

import hashlib
import io
import itertools
import os
import uuid
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto

from ...runners.job import MODEL_FILE, File, Part, Task
from ...runners.scratch import need_room, remove
from ..graph.operators import INDEX_TYPES
from ..graph.scopes import all_nodes, all_tensors, attribute
from ..model import Model, copy_of
from ..tensors import values, weights, wire
from ..tensors.weights import Reference
from ..tensors.wire import Content, Span
from .pack import Pack as Pack

SHARED_FROM = 64 << 20  # bytes of external data above which candidates share one file
CHECKED_APART_FROM = 64 << 10  # bytes of an inline weight that our own checks of a large model get as external data


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def external_data(model: Model) -> list[Reference]:
    return list({reference.digest: reference for reference in model.held if reference.external}.values())


@dataclass(frozen=True, eq=False)
class Candidate:
    """The exact bytes that an oracle gets as `model.onnx`, and the files of external data beside it."""

    model: Model
    content: Content
    packs: tuple[Pack, ...]
    # The user's own files, which the oracle then gets in place of ours. The model comes first.
    own: Mapping[str, Path] = field(default_factory=dict)
    stands_apart: bool = False  # what was observed with `own` does not hold for our files
    # A model that this one is to equal, with the same samples. Its results and its rounding are what counts.
    stands_for: "Candidate | None" = None
    task: Task | None = None

    @property
    def data(self) -> bytes:
        """The model's bytes with all inline weights, however large. `content` gives the same bytes in pieces."""
        return bytes(self.content)

    @cached_property
    def digest(self) -> str:
        """A digest of the model's bytes and of paired external data, whose file name says nothing of its content."""
        paired = "".join(pack.digest for pack in self.packs if pack.paired)
        return self.content.digest((paired + (ascii(list(self.own)) if self.stands_apart else "")).encode())

    @property
    def name(self) -> str:
        return next(iter(self.own), MODEL_FILE)

    def data_as(self, name: str) -> bytes:
        return bytes(self.content_as(name))

    def content_as(self, name: str, moved: Mapping[str, int] | None = None) -> Content:
        """Its bytes for a file of another name. `moved` has other offsets for some tensors, by their digests."""
        is_paired = any(pack.paired for pack in self.packs)
        return _serialized(self.model, self.packs, name, moved or {}) if is_paired else self.content

    @cached_property
    def size(self) -> int:
        return self.content.size + sum(reference.length for reference in external_data(self.model))

    @property
    def extent(self) -> tuple[int, int]:
        """The candidate's numbers of nodes and of bytes."""
        return len(self.model.nodes), self.size

    @property
    def is_large(self) -> bool:
        return any(pack.size > SHARED_FROM for pack in self.packs)

    @property
    def inputs(self) -> dict[str, bytes]:
        """Each sample as `input_<position>.pb`, and as `.npy` where NumPy can hold it. Too large to be kept."""
        files = {}
        for index, declared in enumerate(self.model.inputs):
            value = self.model.samples[declared.name]
            files[f"input_{index}.pb"] = values.to_bytes(value, declared.type, declared.name)
            if values.is_tensor(declared.type) and (array := values.as_npy(value)) is not None:
                files[f"input_{index}.npy"] = npy_bytes(array)
                for number, sample in enumerate(self.model.more_samples, 1):
                    files[more_sample_name(number, index)] = npy_bytes(sample[declared.name])
        if self.model.listed:
            files["dataset.txt"] = os.fsencode("\n".join(self.model.listed))
        return files

    @cached_property
    def inputs_digest(self) -> str:
        return digest_of(" ".join(digest_of(data) for data in self.inputs.values()).encode())


def shared_pack(model: Model) -> Pack | None:
    pack = Pack(external_data(model), model.paired)
    return pack if pack.size > SHARED_FROM else None


def identity(model: Model) -> str:
    """A digest of the model and its weights, whatever its files are called. Output folders store it."""
    unpaired = replace(model, paired=False)
    return render(unpaired, shared_pack(unpaired)).digest


def more_sample_name(number: int, position: int) -> str:
    return f"sample_{number}_input_{position}.npy"


def npy_bytes(array: values.Value) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def render(model: Model, shared: Pack | None = None) -> Candidate:
    """Serialize the model. Large external data stays where `shared` has it, and is not written again."""
    external = external_data(model)
    packs = [shared] if shared and sum(reference.length for reference in external) > SHARED_FROM else []
    if rest := [reference for reference in external if not (packs and reference.digest in packs[0].offsets)]:
        # A paired model has one file, so what edits wrote goes behind what is shared.
        before = packs.pop().references if packs and model.paired else []
        packs.append(Pack([*before, *rest], model.paired))
    return Candidate(model, _serialized(model, packs, MODEL_FILE, {}), tuple(packs))


def _serialized(model: Model, packs: Sequence[Pack], name: str, moved: Mapping[str, int]) -> Content:
    def serialized(spans: dict[bytes, Span] | None) -> bytes:
        proto = without_ids(model)
        for tensor in all_tensors(proto) if model.held else ():
            if (held := weights.reference(tensor)) and held.external:
                pack = next(pack for pack in packs if held.digest in pack.offsets)
                _point(tensor, pack.name_beside(name), moved.get(held.digest, pack.offsets[held.digest]), held.length)
            elif held and held.field and spans is not None:
                weights.mark(tensor, held, marker := wire.marker(len(spans)))
                spans[marker] = held.values
            else:
                weights.restore(tensor)
        return proto.SerializeToString()

    if sum(held.field_length for held in model.held) >= weights.STREAMED_FROM:
        data = serialized(spans := dict[bytes, Span]())
        with suppress(ValueError):  # an unknown field of a kind that only protobuf reads
            has_marker = lambda field: data.find(wire.MARK, field.content, field.end) >= 0  # noqa: E731
            return Content(wire.exchanged(data, has_marker, lambda field: spans.get(data[field.content : field.end])))
    return Content([serialized(None)])


def _point(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("external_data")
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def for_checks(model: Model) -> bytes:
    """The model for a file in its store, where it has its large weights as external data.

    onnx's checker and onnxruntime each hold inline weights several times. A weight whose data does not fit its type
    and shape stays inline, so that they still object to it.
    """
    proto = without_ids(model)
    values = [attribute(node, "value") for node in proto.graph.node if node.op_type == "Constant" and not node.domain]
    for tensor in (*proto.graph.initializer, *(value.t for value in values if value)):
        # Shape inference reads indices, and cannot read external data.
        span = weights.plain_values(tensor) if tensor.data_type not in INDEX_TYPES else None
        if span and span.length >= CHECKED_APART_FROM and span.path.parent == model.store:
            _point(tensor, span.path.name, span.offset, span.length)
    for tensor in all_tensors(proto):
        weights.restore(tensor)
    return proto.SerializeToString()


def without_ids(model: Model) -> ModelProto:
    result = copy_of(model.proto)
    for node in result.graph.node if len(result.graph.node) == len(model.nodes) else all_nodes(result):
        del node.metadata_props[-1]
    return result


class StagingFolder:
    """A folder that holds one candidate at a time, for the validity checks and the oracle."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._current: Candidate | None = None
        self._written: dict[Path, Pack] = {}
        self._name = f"checked-{uuid.uuid4().hex}.onnx"  # in a model's store, which stages share
        self._in_store: Path | None = None
        folder.mkdir()

    def another(self) -> "StagingFolder":
        """A second stage, for a candidate that is checked meanwhile. The caller must `remove` the new stage."""
        return StagingFolder(self._folder / uuid.uuid4().hex)

    def remove(self) -> None:
        remove(self._folder)
        if self._in_store:
            self._in_store.unlink(missing_ok=True)

    def put(self, candidate: Candidate) -> Path:
        """Write the model and its external data for onnx and onnxruntime to read, and return the model's path."""
        if not (candidate.content.in_memory or candidate.packs):
            return self._put_for_checks(candidate)
        # Large data has a folder of its own, where it waits for the next large candidate.
        folder = self._folder / ("large" if candidate.is_large else "small")
        folder.mkdir(exist_ok=True)
        path, wanted = folder / MODEL_FILE, {folder / pack.name: pack for pack in candidate.packs}
        for old in set(folder.iterdir()) - {path, *wanted}:
            old.unlink()
            self._written.pop(old, None)
        for place, pack in wanted.items():
            # A file that was lent to a run does not come back if the converter changed it.
            if (had := self._written.pop(place, None)) is None or not place.exists():
                pack.write(place)
            elif had.digest != pack.digest:
                pack.write(place, pack.shared_with(had))
            self._written[place] = pack
        if self._current is not candidate:
            need_room(folder, candidate.content.size)
            candidate.content.write(path)
            self._current = candidate
        return path

    def _put_for_checks(self, candidate: Candidate) -> Path:
        """External data must be beside its model, so the model goes to where the weights are."""
        path = self._in_store = candidate.model.store / self._name
        if self._current is not candidate:
            need_room(path.parent, len(data := for_checks(candidate.model)))
            path.write_bytes(data)
            self._current = candidate
        return path

    def _model_file(self, candidate: Candidate, with_parts: bool) -> File:
        """The model as a job's file. A large model stays on disk while a job has it, since runs outlast candidates."""
        content = candidate.content
        if content.in_memory:
            return File(candidate.data, _inline_parts(candidate) if with_parts else ())
        need_room(self._folder, content.size)
        file = File(path := self._folder / f"{uuid.uuid4().hex}.onnx", _spanned_parts(content))
        weakref.finalize(file, path.unlink, missing_ok=True)
        content.write(path)
        return file

    def files(self, candidate: Candidate, with_inputs: bool, with_parts: bool) -> dict[str, File]:
        """The files for one job. Only a large file of external data stays tied to the stage."""
        files = {name: File(path, borrowed=True) for name, path in candidate.own.items()}
        # Unless it stands apart, the user's file has the same bytes as ours, of which a cluster may have parts.
        if not files or (not candidate.stands_apart and (with_parts or candidate.content.in_memory)):
            files = {candidate.name: self._model_file(candidate, with_parts)}
        for pack in () if candidate.own else candidate.packs:
            path = self.put(candidate).with_name(pack.name)
            files[pack.name] = File(path if pack.size > SHARED_FROM else path.read_bytes(), pack.parts)
        return files | {
            f"inputs/{name}": File(data) for name, data in (candidate.inputs if with_inputs else {}).items()
        }


def _spanned_parts(content: Content) -> tuple[Part, ...]:
    """Each span is in a file that is called after its content."""
    offsets = itertools.accumulate(map(len, content.pieces), initial=0)
    pieces = zip(offsets, content.pieces, strict=False)
    return tuple(Part(at, len(piece), f"{piece.path.stem}-values") for at, piece in pieces if isinstance(piece, Span))


def _inline_parts(candidate: Candidate) -> tuple[Part, ...]:
    """Where the weights lie in the model's file."""
    parts, start, whole = {}, 0, candidate.data
    for held in candidate.model.held:
        if not held.external:
            data = b"".join(held.chunks())[:-2]  # a location may follow the values, and then not directly
            offset = whole.find(data, start)
            if (offset := offset if offset >= 0 else whole.find(data)) >= 0:
                parts[offset], start = Part(offset, len(data), f"{held.digest}-inline"), offset + len(data)
    kept: list[Part] = []
    for offset in sorted(parts):
        if not kept or offset >= kept[-1].offset + kept[-1].length:
            kept.append(parts[offset])
    return tuple(kept)
