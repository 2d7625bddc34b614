"""What must be taken out of a reduction's texts before they are shared."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from ...model.files.load import own_files
from ...model.files.pack import PAIRED_SUFFIX
from ...model.graph.names import NEUTRAL, names
from ...model.leftovers import note_texts
from ...model.model import Model
from ...oracles.needed import needed_files
from ...runners.job import MODEL_FILE
from ...scrub import FOLDER, Scrubber, is_telling
from ..folder.repro_folder import MINIMAL
from ..results.outcome import Outcome

OUR_FILES = {name + suffix for name in (MODEL_FILE, MINIMAL, "passing.onnx") for suffix in ("", PAIRED_SUFFIX)}


@dataclass(frozen=True)
class Source:
    """The model that the user gave. What is private follows from it, whatever model a reduction starts from."""

    path: Path  # as they typed it
    model: Model | None = None  # None if the reduction starts from this very model

    def originals(self, outcome: Outcome) -> list[Model]:
        return [outcome.original.model, *filter(None, [self.model])]

    def files(self, outcome: Outcome) -> list[Path]:
        return [path for model in self.originals(outcome) for path in own_files(model).values()]


def scrubber_for(outcome: Outcome, source: Source, read: Sequence[Path] = ()) -> Scrubber:
    """`read` lists the files that the oracle is known to read."""
    best, originals, oracle = outcome.best, source.originals(outcome), outcome.oracle
    public = {*_texts(best.model.proto), *OUR_FILES, *(pack.name for pack in best.packs)}
    for node in best.model.nodes:
        public |= {node.op_type, node.domain, *(attribute.name for attribute in node.attribute)}
    if oracle.spec.preset:  # a model may be called after the converter that it is for
        public |= {oracle.spec.preset, *re.findall(r"\w+", f"{oracle.spec.preset} {oracle.name}")}
    files = {source.path.name, *(Path(name).name for model in originals for name in own_files(model))}
    needed = needed_files(seen := [*read, *oracle.files])
    places = _private_folders([source.path.absolute(), *needed]) | _private_folders([source.path.resolve()])
    folders = dict.fromkeys([*places, *_relative_forms(places)], FOLDER) | {Path.cwd(): "."} | oracle.private_folders()
    host = re.split(r"[@:/]+", outcome.settings.remote.removeprefix("ssh://"))[:2] if outcome.settings.remote else []
    folders |= {Path(outcome.machine["home"]): "~"} if "home" in outcome.machine else {}
    private = {text for model in originals for text in _texts(model.proto) if not NEUTRAL.fullmatch(text)}
    installed = {path.resolve() for path in seen} - set(needed)
    private |= _folder_names({Path.cwd(), *places, *(path.parent for path in needed)}, installed)
    private -= public
    if oracle.spec.preset:
        # A preset gets only the model and its options, so any other name that it prints is a word of its own.
        # torch calls a tensor after its operator, such as `avg_pool2d`, and so do converters.
        said, told = "\n".join([outcome.observation.log, *outcome.backtrace]), str(oracle.spec.options)
        private = {text for text in private if text in told or text not in said}
    return Scrubber(private, folders, host, files, public)


def _texts(proto: ModelProto) -> Iterator[str]:
    for found in names(proto).values():
        yield from found
    yield from note_texts(proto)


def _private_folders(files: Sequence[Path]) -> set[Path]:
    """The model's, which comes first, and the topmost of the others. One like /tmp tells nothing."""
    model, *others = (Path(os.path.normpath(file.parent)) for file in files)
    found = {f for f in (model, *others) if f != Path.home() and (len(f.parts) > 2 or is_telling(f.name))}
    return {f for f in found if f == model or (found.isdisjoint(f.parents) and not f.is_relative_to(Path.cwd()))}


def _relative_forms(folders: Collection[Path]) -> Iterator[Path]:
    """The ways to them from the current folder. A single name is hidden as a name, if it tells anything."""
    for folder in folders:
        way = Path(os.path.relpath(folder))
        if sum(part != ".." for part in way.parts) > 1:
            yield way


def _folder_names(folders: Collection[Path], installed: Collection[Path]) -> set[str]:
    """A script may print any part of a path. People also call a folder after the converter, which is no secret."""
    public = {part for path in installed for part in path.parts[_first_own_part(path, folders) :]}
    own = {part for folder in folders for part in folder.parts}
    return set(filter(is_telling, own - public - set(Path.home().parts)))


def _first_own_part(path: Path, folders: Collection[Path]) -> int:
    """The index of the path's first part that no folder shares. An environment often lies in the user's project."""
    return max(len(Path(os.path.commonpath([path, folder])).parts) for folder in folders)
