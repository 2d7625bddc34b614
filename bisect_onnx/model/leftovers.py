"""What a model still holds of the original beyond its structure: values, names and notes."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from .files.load import messages
from .graph.constants import constants
from .graph.names import NEUTRAL, names
from .graph.operators import MOST_STRUCTURAL_ELEMENTS, is_standard, structural_names
from .graph.scopes import ID_KEY, all_tensors, defined_names, reads, scopes
from .model import Model, copy_of
from .tensors import weights
from .tensors.fills import NOISE, Array, Fill, fill_at_start, fill_of
from .tensors.values import arrays_in

# Fields that no computation depends on.
NOTES = ("doc_string", "metadata_props", "denotation", "quantization_annotation", "device_configurations")
MODEL_NOTES = ("producer_name", "producer_version", "domain", "model_version", "training_info", "configuration")
FREE_TEXT = NOTES[:2]
BULKY_FROM = 4096  # elements
UNKNOWN = "fields that this release of onnx does not know"
FILE_PATH = re.compile(r"""File "[^"\n]*[/\\]|[/\\][\w.-]+\.py\b""")
# Standard operators that keep data in attributes, as all of ai.onnx.ml does.
DATA_IN_ATTRIBUTES = {"Constant", "TfIdfVectorizer", "StringNormalizer", "RegexFullMatch", "MeanVarianceNormalization"}


@dataclass(frozen=True)
class Leftover:
    kind: str  # "weight", "input", "attribute", "name" or "metadata". A search may add "path", "login" or "host"
    what: str


def leftovers(model: Model) -> list[Leftover]:
    found = [Leftover("weight", f"{name} {_describe(tensor)}".strip()) for _, name, tensor in original_tensors(model)]
    found += [Leftover("input", name) for name in original_samples(model)]
    found += [Leftover("attribute", f"{a.name} of {node.op_type}") for node, a in original_attributes(model)]
    for kind, items in names(model.proto).items():
        found += [Leftover("name", f"{kind} {name}") for name in items if not NEUTRAL.fullmatch(name)]
    for owner, field in notes(model.proto):
        has_paths = any(map(FILE_PATH.search, _texts(owner, field)))
        what = UNKNOWN if field == UNKNOWN else f"{field} of {_owner(owner)}"
        found.append(Leftover("metadata", f"{what} (with paths of source files)" if has_paths else what))
    return found


def notes(proto: ModelProto) -> Iterator[tuple[Message, str]]:
    """Each field that holds a note, with the message that it is in."""
    for message in messages(proto):
        for field in (*NOTES, *(MODEL_NOTES if message is proto else ())):
            value = getattr(message, field, None)
            if value and not (field == "metadata_props" and all(entry.key == ID_KEY for entry in value)):
                yield message, field
    known = copy_of(proto)
    known.DiscardUnknownFields()
    if known.ByteSize() != proto.ByteSize():
        yield proto, UNKNOWN


def note_texts(proto: ModelProto) -> Iterator[str]:
    """What its doc strings and metadata say."""
    for owner, field in notes(proto):
        yield from _texts(owner, field)


def _texts(owner: Message, field: str) -> list[str]:
    value = getattr(owner, field) if field in FREE_TEXT else []
    return [value] if isinstance(value, str) else [entry.value for entry in value if entry.key != ID_KEY]


def original_tensors(model: Model) -> Iterator[tuple[int, str, TensorProto]]:
    """Each tensor with values of its own, after its position among all tensors and its name."""
    structure = structural_names(model.proto)
    stored = list(constants(model.proto))
    labels = {id(tensor): key[1] for key, tensor in stored}  # a Constant's tensor goes by the node's result
    for index, tensor in enumerate(all_tensors(model.proto)):
        name = labels.get(id(tensor), tensor.name)
        is_structure = name in structure and math.prod(tensor.dims) <= MOST_STRUCTURAL_ELEMENTS
        if not is_structure and not weights.is_neutral(tensor, model.seed):
            yield index, name, tensor


def original_samples(model: Model) -> Iterator[str]:
    structure = structural_names(model.proto)
    for name in model.samples:
        values = [sample[name] for sample in (model.samples, *model.more_samples)]
        arrays = [a for a in arrays_in(values) if name not in structure or a.size > MOST_STRUCTURAL_ELEMENTS]
        if any(fill_of(array, model.seed) is None for array in arrays):
            yield name


def bulky_samples(model: Model) -> dict[str, Fill]:
    """The large inputs that hold noise, which a zip cannot pack. It has each in two formats, and what they give."""
    arrays = {name: value for name, value in model.samples.items() if isinstance(value, np.ndarray)}
    fills = {name: fill_at_start(array, model.seed) for name, array in arrays.items() if array.size >= BULKY_FROM}
    return {name: fill for name, fill in fills.items() if fill and fill.style in NOISE and not fill.repeats}


def original_attributes(model: Model) -> Iterator[tuple[NodeProto, AttributeProto]]:
    structure = structural_names(model.proto)
    for node in model.nodes:
        for attribute in node.attribute if node.op_type != "Constant" or structure.isdisjoint(node.output) else ():
            if (data := attribute_data(node, attribute)) is not None and fill_of(data, model.seed) is None:
                yield node, attribute


def attribute_data(node: NodeProto, attribute: AttributeProto) -> Array | None:
    """The attribute's values, if they may be data: the trees, labels and vocabularies of some operators."""
    if is_standard(node) and node.op_type not in DATA_IN_ATTRIBUTES:
        return None
    if attribute.floats or attribute.name == "value_float":
        return np.array(attribute.floats or [attribute.f], np.float32)
    if attribute.ints or attribute.name == "value_int":
        return np.array(attribute.ints or [attribute.i], np.int64)
    if attribute.strings or attribute.s:
        return np.array([text.decode(errors="replace") for text in attribute.strings or [attribute.s]], object)
    return None


def _owner(message: Message) -> str:
    return "a " + type(message).__name__.removesuffix("Proto").lower()


def _describe(tensor: TensorProto) -> str:
    known = tensor.data_type in TensorProto.DataType.values()
    return f"{TensorProto.DataType.Name(tensor.data_type).lower() if known else '?'}{list(tensor.dims)}"


def unsorted_scopes(proto: ModelProto) -> list[str]:
    found = []
    for scope in scopes(proto):
        pending = defined_names(scope.body) & {name for node in scope.body.node for name in node.output}
        for node in scope.body.node:
            if not pending.isdisjoint(reads(node)):
                found.append(scope.id)
                break
            pending.difference_update(node.output)
    return found
