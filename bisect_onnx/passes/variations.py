"""Change one thing about a minimal model, to learn what its failure depends on. These need not make it smaller.

Here are the terms, and the changes to nodes. `vary_operands`, `vary_tensors` and `vary_form` have the others.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeAlias

from onnx import AttributeProto, NodeProto, helper
from onnx.defs import OpSchema

from ..model.analysis import Analysis
from ..model.differences import Kind, Place, attribute_text, node_label
from ..model.editing.edits import CandidateEditor
from ..model.graph.operators import schema_of
from ..model.graph.scopes import attribute, node_id, remove_where
from .attributes import reset_attributes
from .cut import Form, removal

# The schemas give these choices only in prose. The most ordinary come first.
CHOICES = {
    ("Resize", "mode"): ("linear", "nearest", "cubic"),
    ("Upsample", "mode"): ("linear", "nearest"),
    ("GridSample", "mode"): ("linear", "bilinear", "nearest"),
    ("Pad", "mode"): ("constant", "reflect", "edge"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("RoiAlign", "mode"): ("avg", "max"),
    ("", "approximate"): ("none", "tanh"),
    ("", "auto_pad"): ("VALID", "SAME_UPPER"),
    ("", "coordinate_transformation_mode"): ("half_pixel", "asymmetric", "align_corners", "output_half_pixel"),
    ("", "direction"): ("forward", "reverse"),
    ("", "nearest_mode"): ("floor", "round_prefer_floor"),
    ("", "padding_mode"): ("zeros", "border"),
    ("", "reduction"): ("none", "add", "sum"),
}
RETIRED = {("GridSample", "bilinear"): 20}  # from this opset on, though its prose still has the word
SWITCHES = {
    *("allowzero", "align_corners", "antialias", "ceil_mode", "count_include_pad", "exclude_outside", "exclusive"),
    *("keepdims", "largest", "linear_before_reset", "reverse", "select_last_index", "sorted", "transA", "transB"),
}
VARIED_TYPES = (AttributeProto.STRING, AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.INTS)

FITTED: tuple[Kind, ...] = ("shape", "attribute", "values")  # what a refit may have to change as well
Family: TypeAlias = Literal[
    "form", "attribute", "size", "number", "value", "inputs", "constants", "tensor", "opset", "node"
]


@dataclass(frozen=True)
class Trait:
    """Something that the minimal model has. All its words use only that model's own names."""

    family: Family
    subject: str  # as a row has it: "mode=cubic on Resize (n0)"
    topic: str  # whatever its value: "the mode of Resize"
    cause: str = ""  # should every change cure the failure: "mode=cubic on Resize". Empty for what most models have
    level: int | None = None  # where it is on a `Scale`


@dataclass(frozen=True)
class Variation:
    trait: Trait
    change: str  # what the model has instead
    apply: Callable[[CandidateEditor], None]
    says: Mapping[Place, str] = field(default_factory=dict)  # the differences that `change` promises
    covers: Collection[Kind | Place] = ()  # and those that it leaves open
    level: int | str | None = None  # a step of a `Scale`, or a style of noise
    keeps_results: bool = False  # it is only another way to write the model


@dataclass(frozen=True)
class Scale:
    """A number in the model, below which the failure may end."""

    own: int
    lower: Sequence[int]  # the first of these that gives a valid model starts the search
    at: Callable[[int], Variation]


def removals(analysis: Analysis) -> Iterator[Variation]:
    for node in analysis.model.nodes if len(analysis.model.nodes) > 1 else ():
        trait = Trait("node", f"the node {node_label(node)}", node.op_type)
        yield Variation(trait, "taken out", removal(node_id(node), Form.NATURAL).apply)


def set_attributes(analysis: Analysis) -> Iterator[Variation]:
    resets = {edit.target: edit for edit in reset_attributes(analysis)}
    for node in analysis.model.nodes:
        schema = schema_of(node, analysis.model.proto)
        for found in (found for found in node.attribute if found.type in VARIED_TYPES):
            trait, place = _trait(node, found, is_set=True), (node_id(node), found.name)
            yield from (others := list(_other_values(node, schema, found, trait)))
            if not others and place in resets:
                change = f"the default {found.name}"
                yield Variation(trait, change, resets[place].apply, {("attribute", place): change})


def default_attributes(analysis: Analysis) -> Iterator[Variation]:
    for node in analysis.model.nodes:
        schema = schema_of(node, analysis.model.proto)
        for name, formal in sorted(schema.attributes.items()) if schema else ():
            if not attribute(node, name) and (found := formal.default_value).type in VARIED_TYPES:
                yield from _other_values(node, schema, found, _trait(node, found, is_set=False))


def _trait(node: NodeProto, found: AttributeProto, is_set: bool) -> Trait:
    setting = attribute_text(found)
    cause = f"{setting} on {node.op_type}" if is_set else ""
    return Trait("attribute", f"{setting} on {node_label(node)}", f"the {found.name} of {node.op_type}", cause)


def _other_values(node: NodeProto, schema: OpSchema | None, found: AttributeProto, trait: Trait) -> Iterator[Variation]:
    for value in _choices(schema, found.name) if schema else ():
        if (change := f"{found.name}={value}") != attribute_text(found):
            apply = partial(set_attribute, number=node_id(node), name=found.name, value=value)
            yield Variation(trait, change, apply, {("attribute", (node_id(node), found.name)): change})


def _choices(schema: OpSchema, name: str) -> Sequence[int | str]:
    """Those that the operator has in the model's opset. onnx's checker takes any string."""
    if name not in schema.attributes:
        return ()
    if name in SWITCHES:
        return 0, 1
    words = re.findall(r"\w+", schema.attributes[name].description)
    known = CHOICES.get((schema.name, name), CHOICES.get(("", name), ()))
    return [v for v in known if v in words and schema.since_version < RETIRED.get((schema.name, v), float("inf"))]


def set_attribute(editor: CandidateEditor, number: int, name: str, value: object) -> None:
    _, node = editor.find(number)
    remove_where(node.attribute, lambda found: found.name == name)
    node.attribute.append(helper.make_attribute(name, value))
    editor.refit(number)
