"""Turn a model into files: `model.onnx`, its external data, and its sample inputs."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto

from ...runners.job import MODEL_FILE, File, Part
from ...runners.scratch import need_room
from ..graph.scopes import all_nodes, all_tensors
from ..model import Model, copy_of
from ..samples import values
from . import weights
from .pack import Pack as Pack
from .weights import Reference

SHARED_FROM = 64 << 20  # bytes of external data above which candidates share one file


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def external_data(model: Model) -> list[Reference]:
    return list({reference.digest: reference for reference in model.held if reference.external}.values())


@dataclass(frozen=True, eq=False)
class Candidate:
    """The exact bytes that an oracle gets as `model.onnx`, and the files of external data beside it."""

    model: Model
    data: bytes
    packs: tuple[Pack, ...]
    # The user's own files, which the oracle then gets in place of ours. The model comes first.
    own: Mapping[str, Path] = field(default_factory=dict)
    stands_apart: bool = False  # what was observed with `own` does not hold for our files

    @cached_property
    def digest(self) -> str:
        """It covers the external data, of which the name of a paired pack says nothing."""
        paired = "".join(pack.digest for pack in self.packs if pack.paired)
        return digest_of(self.data + (paired + (ascii(list(self.own)) if self.stands_apart else "")).encode())

    @property
    def name(self) -> str:
        return next(iter(self.own), MODEL_FILE)

    def data_as(self, name: str, moved: Mapping[str, int] | None = None) -> bytes:
        """Its bytes for a file of another name. `moved` has other offsets for some tensors, by their digests."""
        is_paired = any(pack.paired for pack in self.packs)
        return _serialized(self.model, self.packs, name, moved or {}) if is_paired else self.data

    @cached_property
    def size(self) -> int:
        return len(self.data) + sum(reference.length for reference in external_data(self.model))

    @property
    def extent(self) -> tuple[int, int]:
        """Its nodes and bytes."""
        return len(self.model.nodes), self.size

    @property
    def is_large(self) -> bool:
        return any(pack.size > SHARED_FROM for pack in self.packs)

    @cached_property
    def inputs(self) -> dict[str, bytes]:
        """Each sample as `input_<position>.pb`, and as `.npy` where NumPy can hold it."""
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


def _serialized(model: Model, packs: Sequence[Pack], name: str, moved: Mapping[str, int]) -> bytes:
    proto = without_ids(model)
    for tensor in all_tensors(proto) if model.held else ():
        if (held := weights.reference(tensor)) and held.external:
            pack = next(pack for pack in packs if held.digest in pack.offsets)
            offset = moved.get(held.digest, pack.offsets[held.digest])
            tensor.ClearField("external_data")
            for key, value in (("location", pack.name_beside(name)), ("offset", offset), ("length", held.length)):
                tensor.external_data.add(key=key, value=str(value))
        else:
            weights.restore(tensor)
    return proto.SerializeToString()


def without_ids(model: Model) -> ModelProto:
    result = copy_of(model.proto)
    for node in result.graph.node if len(result.graph.node) == len(model.nodes) else all_nodes(result):
        del node.metadata_props[-1]
    return result


class Stage:
    """A folder that holds one candidate at a time, for the validity checks and the oracle."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._current: Candidate | None = None
        self._written: dict[Path, Pack] = {}
        folder.mkdir()

    def put(self, candidate: Candidate) -> Path:
        """Write the model and its external data, and return the model's path."""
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
            need_room(folder, len(candidate.data))
            path.write_bytes(candidate.data)
            self._current = candidate
        return path

    def files(self, candidate: Candidate, with_inputs: bool, with_parts: bool) -> dict[str, File]:
        """Only a large file of external data stays tied to the stage."""
        files = {name: File(path, borrowed=True) for name, path in candidate.own.items()}
        files = files or {MODEL_FILE: File(candidate.data, _inline_parts(candidate) if with_parts else ())}
        if candidate.own and not candidate.stands_apart:  # these are the same bytes, and a cluster may have their parts
            files = {candidate.name: File(candidate.data, _inline_parts(candidate) if with_parts else ())}
        for pack in () if candidate.own else candidate.packs:
            path = self.put(candidate).with_name(pack.name)
            files[pack.name] = File(path if pack.size > SHARED_FROM else path.read_bytes(), pack.parts)
        return files | {
            f"inputs/{name}": File(data) for name, data in (candidate.inputs if with_inputs else {}).items()
        }


def _inline_parts(candidate: Candidate) -> tuple[Part, ...]:
    """Where the weights lie in the model's file."""
    parts, start = {}, 0
    for held in candidate.model.held:
        if not held.external:
            data = b"".join(held.chunks())[:-2]  # a location may follow the values, and then not directly
            offset = candidate.data.find(data, start)
            if (offset := offset if offset >= 0 else candidate.data.find(data)) >= 0:
                parts[offset], start = Part(offset, len(data), f"{held.digest}-inline"), offset + len(data)
    kept: list[Part] = []
    for offset in sorted(parts):
        if not kept or offset >= kept[-1].offset + kept[-1].length:
            kept.append(parts[offset])
    return tuple(kept)
