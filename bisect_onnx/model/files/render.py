"""Turn a model into files: `model.onnx`, its external data, and its sample inputs."""

import hashlib
import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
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
from .weights import Reference

SHARED_FROM = 64 << 20  # bytes of external data above which candidates share one file
PAGE = 4096


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def external_data(model: Model) -> list[Reference]:
    return list({reference.digest: reference for reference in model.held if reference.external}.values())


class Pack:
    """One file of external data. Its name follows from its content, so an old model never meets new data."""

    def __init__(self, references: Iterable[Reference]) -> None:
        self._references = list(references)
        self.offsets: dict[str, int] = {}
        self.size = 0
        for reference in self._references:
            self.offsets[reference.digest] = self.size + (-self.size % PAGE if reference.length >= PAGE else 0)
            self.size = self.offsets[reference.digest] + reference.length
        self.name = f"weights-{digest_of(' '.join(self.offsets).encode())[:16]}.bin"

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(Part(self.offsets[held.digest], held.length, held.digest) for held in self._references)

    def write(self, path: Path) -> None:
        need_room(path.parent, self.size)
        with path.open("wb") as file:
            for reference in self._references:
                file.seek(self.offsets[reference.digest])
                file.writelines(reference.chunks())


@dataclass(frozen=True, eq=False)
class Candidate:
    """The exact bytes that an oracle gets, and that the user gets if they fail."""

    model: Model
    data: bytes
    packs: tuple[Pack, ...]

    @cached_property
    def digest(self) -> str:
        return digest_of(self.data)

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
    pack = Pack(external_data(model))
    return pack if pack.size > SHARED_FROM else None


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
        packs.append(Pack(rest))
    proto = without_ids(model)
    for tensor in all_tensors(proto) if model.held else ():
        if (held := weights.reference(tensor)) and held.external:
            pack = next(pack for pack in packs if held.digest in pack.offsets)
            tensor.ClearField("external_data")
            for key, value in (("location", pack.name), ("offset", pack.offsets[held.digest]), ("length", held.length)):
                tensor.external_data.add(key=key, value=str(value))
        else:
            weights.restore(tensor)
    return Candidate(model, proto.SerializeToString(), tuple(packs))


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
        folder.mkdir()

    def put(self, candidate: Candidate) -> Path:
        """Write the model and its external data, and return the model's path."""
        path, wanted = self._folder / MODEL_FILE, {pack.name: pack for pack in candidate.packs}
        for old in self._folder.glob("weights-*"):
            # A large file waits for the next large candidate, unless that one brings another.
            if old.name not in wanted and (candidate.is_large or old.stat().st_size <= SHARED_FROM):
                old.unlink()
        for name, pack in wanted.items():
            if not (self._folder / name).exists():
                pack.write(self._folder / name)
        if self._current is not candidate:
            need_room(self._folder, len(candidate.data))
            path.write_bytes(candidate.data)
            self._current = candidate
        return path

    def files(self, candidate: Candidate, with_inputs: bool, with_parts: bool) -> dict[str, File]:
        """Only a large file of external data stays tied to the stage."""
        files = {MODEL_FILE: File(candidate.data, _inline_parts(candidate) if with_parts else ())}
        for pack in candidate.packs:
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
