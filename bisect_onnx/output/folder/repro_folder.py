"""The folder of a reduction, with a whole, failing `minimal.onnx` at every moment."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ... import atomic
from ...errors import BadInput
from ...model.files.load import load
from ...model.files.pack import PAGE, PAIRED_SUFFIX, Pack
from ...model.files.render import Candidate, render
from ...model.model import Model
from ...model.samples.given import read_inputs, read_more_samples
from ...model.tensors.wire import Content
from ...runners import scratch
from .ownership import STATE, owned, set_aside

FORMAT = 1
MINIMAL = "minimal.onnx"
REPORTS = ("report.md", "report.html", "repro.zip", "passing.onnx")


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / STATE
        self._lineage: dict[str, Any] = {}
        self._paired: Pack | None = None  # what this run last wrote into `minimal.onnx.data`

    def save(self, best: Candidate) -> None:
        """Data comes first and goes last, so that whichever model is in place has its own."""
        for pack in best.packs:
            if not (path := self.path / pack.name_beside(MINIMAL)).exists():
                atomic.replace_with(path, pack.write)
                self._paired = pack if pack.paired else self._paired
        if best.packs and best.packs[0].paired:
            self._save_paired(best, best.packs[0])
        else:
            self._put(best, best.content)
        for old in self._data_files():
            if old.name not in {pack.name_beside(MINIMAL) for pack in best.packs}:
                old.unlink()

    def _save_paired(self, best: Candidate, pack: Pack) -> None:
        """Two files with fixed names cannot be replaced at once, so no byte is written while the model refers to it.

        New tensors go behind the old ones first, and the model reads them there while they are put in their places.
        """
        path, had, self._paired = self.path / pack.name_beside(MINIMAL), self._paired, None
        kept = pack.shared_with(had) if had else pack.found_in(path)
        if kept < len(pack.references):
            shift = max(path.stat().st_size, pack.size) - pack.end_of(kept)
            shift += -shift % PAGE
            pack.write_rest(path, kept, shift)
            atomic.flush(path)
            moved = {held.digest: pack.offsets[held.digest] + shift for held in pack.references[kept:]}
            self._put(best, best.content_as(MINIMAL, moved))
            pack.write_rest(path, kept)
            atomic.flush(path)
        self._put(best, best.content_as(MINIMAL))
        os.truncate(path, pack.size)
        self._paired = pack

    def _put(self, best: Candidate, content: Content) -> None:
        model = best.model
        entry = {"ids": [node.metadata_props[-1].value for node in model.nodes], "origins": dict(model.origins)}
        latest = {content.digest(): entry | {"inputs": best.inputs_digest}}
        with atomic.uninterrupted():
            atomic.write_json(self.state / "lineage.json", {"format": FORMAT, "models": self._lineage | latest}, None)
            with atomic.folder_replaced(self.path / "inputs", best.inputs):
                for name in REPORTS:  # they would describe another model
                    (self.path / name).unlink(missing_ok=True)
                atomic.write_sized(self.path / MINIMAL, content.size, content.write)
            self._lineage = latest

    def _data_files(self) -> list[Path]:
        return [*self.path.glob("weights-*.bin"), *self.path.glob(MINIMAL + PAIRED_SUFFIX)]

    def discard(self) -> None:
        """Take out a result that turned out not to fail."""
        with atomic.uninterrupted():
            for path in self._result():
                (scratch.remove if path.is_dir() else Path.unlink)(path)

    def set_aside(self) -> Path | None:
        """Move a finished repro into an output folder of its own below this one, and return that."""
        if not (self.path / "repro.zip").exists():
            return None
        state = [path.name for path in self.state.iterdir() if path.is_file() and path.name != "observations.jsonl"]
        return set_aside(self.path, self._result(), state)

    def _result(self) -> list[Path]:
        named = map(self.path.joinpath, (MINIMAL, "result.json", *REPORTS, "inputs", "others"))
        return [*filter(Path.exists, named), *self._data_files()]

    def saved(self, original: Model) -> Model | None:
        """The best model of an earlier run, if it is still as that run left it."""
        with suppress(OSError, ValueError, KeyError, BadInput):
            self._lineage = json.loads((self.state / "lineage.json").read_bytes())["models"]
            entry = self._lineage[Content.of_file(self.path / MINIMAL).digest()]
            model = load(self.path / MINIMAL, original.store, original.seed, related=original)
            for node, number in zip(model.nodes, entry["ids"], strict=True):
                node.metadata_props[-1].value = number
            samples = read_inputs(self.path / "inputs", model.inputs)
            model = replace(model, samples={v.name: samples[v.name] for v in model.inputs}, origins=entry["origins"])
            model = replace(model, more_samples=read_more_samples(self.path / "inputs", model.inputs))
            if render(model).inputs_digest == entry["inputs"]:
                return model
        return None


@contextmanager
def claim(path: Path, source: Path, digest: str) -> Iterator[OutputFolder]:
    with owned(path, source, digest, "run.json"):
        yield OutputFolder(path)
