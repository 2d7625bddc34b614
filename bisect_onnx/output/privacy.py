"""What must be taken out of a reduction's texts before they are shared."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx import ModelProto

from ..model.files.load import own_files
from ..model.files.pack import PAIRED_SUFFIX
from ..model.graph.names import NEUTRAL, names
from ..model.leftovers import note_texts
from ..oracles.needed import needed_files
from ..runners.job import MODEL_FILE
from ..scrub import FOLDER, Scrubber, is_telling
from .folder import MINIMAL
from .outcome import Outcome

OUR_FILES = {name + suffix for name in (MODEL_FILE, MINIMAL, "passing.onnx") for suffix in ("", PAIRED_SUFFIX)}


def scrubber_for(outcome: Outcome, source: Path, read: Sequence[Path] = ()) -> Scrubber:
    """`source` is the user's model, and `read` lists the files that the oracle is known to read."""
    best, original, oracle = outcome.best, outcome.original.model, outcome.oracle
    public = {*_texts(best.model.proto), *OUR_FILES, *(pack.name for pack in best.packs)}
    for node in best.model.nodes:
        public |= {node.op_type, node.domain, *(attribute.name for attribute in node.attribute)}
    if oracle.spec.preset:  # a model may be called after the converter that it is for
        public |= {oracle.spec.preset, *re.findall(r"\w+", f"{oracle.spec.preset} {oracle.name}")}
    files = {source.name, *(Path(name).name for name in own_files(original))}
    folders = dict.fromkeys(_private_folders([source.absolute(), *needed_files([*read, *oracle.files])]), FOLDER)
    folders |= {Path.cwd(): ".", **oracle.private_folders()}
    host = re.split(r"[@:/]+", outcome.settings.remote.removeprefix("ssh://"))[:2] if outcome.settings.remote else []
    folders |= {Path(outcome.machine["home"]): "~"} if "home" in outcome.machine else {}
    private = {text for text in _texts(original.proto) if not NEUTRAL.fullmatch(text)} - public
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
    model, *others = (file.parent for file in files)
    found = {f for f in (model, *others) if f != Path.home() and (len(f.parts) > 2 or is_telling(f.name))}
    return {f for f in found if f == model or (found.isdisjoint(f.parents) and not f.is_relative_to(Path.cwd()))}
