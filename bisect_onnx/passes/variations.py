"""Change one thing about a minimal model, to learn what its failure depends on. These need not make it smaller."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from onnx import AttributeProto, NodeProto, helper

from ..model.analysis import Analysis
from ..model.editing.edits import Draft, Edit
from ..model.files.weights import Inapplicable, check_size
from ..model.graph.operators import schema_of
from ..model.graph.scopes import MAIN, Key, attribute, node_id, remove_where
from ..model.samples.fills import Fill, fill_of, is_float
from .attributes import reset_attributes
from .cut import Form, removal
from .dimensions import resize_sources
from .dynamic import freeze_dimensions
from .fold import constant_to_input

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
    ("", "coordinate_transformation_mode"): ("half_pixel", "asymmetric", "align_corners"),
    ("", "direction"): ("forward", "reverse"),
    ("", "nearest_mode"): ("floor", "round_prefer_floor"),
    ("", "padding_mode"): ("zeros", "border"),
    ("", "reduction"): ("none", "add"),
}
SWITCHES = {
    *("allowzero", "align_corners", "antialias", "ceil_mode", "count_include_pad", "exclude_outside", "exclusive"),
    *("keepdims", "largest", "linear_before_reset", "reverse", "select_last_index", "sorted", "transA", "transB"),
}


@dataclass(frozen=True)
class Variation:
    subject: str  # what the model has now
    change: str  # what it has instead
    edits: tuple[Edit, ...]


def variations(analysis: Analysis) -> Iterator[Variation]:
    """The nearest to the model come first: the first that passes is shipped as the passing model."""
    yield from _attributes(analysis)
    if frozen := tuple(freeze_dimensions(analysis)):
        yield Variation("dynamic dimensions", "fixed sizes", frozen)
    for node in analysis.model.nodes if len(analysis.model.nodes) > 1 else ():
        yield Variation(f"the node {_label(node)}", "taken out", (removal(node_id(node), Form.NATURAL),))
    yield from _sources(analysis)


def _label(node: NodeProto) -> str:
    return f"{node.op_type} ({node.name or node.output[0]})"


def _single(subject: str, change: str, apply: Callable[[Draft], None]) -> Variation:
    return Variation(subject, change, (Edit(subject, apply),))


def _attributes(analysis: Analysis) -> Iterator[Variation]:
    resets = {edit.target: edit for edit in reset_attributes(analysis)}
    for node in analysis.model.nodes:
        schema = schema_of(node, analysis.model.proto)
        formals = schema.attributes if schema else {}
        # What the model sets is likelier to matter than what it leaves at its default.
        for name in dict.fromkeys([*(found.name for found in node.attribute), *sorted(formals)]):
            found = attribute(node, name) or formals[name].default_value
            if found.type not in (AttributeProto.STRING, AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.INTS):
                continue
            value = helper.get_attribute_value(found) if not found.ref_attr_name else "@"
            value = value.decode(errors="replace") if isinstance(value, bytes) else value
            subject = f"{name}={value} on {_label(node)}"
            choices = (0, 1) if name in SWITCHES else CHOICES.get((node.op_type, name), CHOICES.get(("", name), ()))
            for other in (other for other in choices if other != value):
                yield _single(subject, f"{name}={other}", partial(_set, number=node_id(node), name=name, value=other))
            if not choices and (node_id(node), name) in resets:
                yield Variation(subject, f"the default {name}", (resets[node_id(node), name],))


def _set(draft: Draft, number: int, name: str, value: object) -> None:
    _, node = draft.find(number)
    remove_where(node.attribute, lambda found: found.name == name)
    node.attribute.append(helper.make_attribute(name, value))
    draft.refit(number)


def _sources(analysis: Analysis) -> Iterator[Variation]:
    initializers = {tensor.name for tensor in analysis.model.proto.graph.initializer}
    sources = {key: shape for key, shape in analysis.data_sources.items() if key[0] == MAIN}
    if any(sources.values()):
        larger = {key: tuple(2 * size for size in shape) for key, shape in sources.items()}
        yield _single("the sizes", "every dimension doubled", partial(resize_sources, shapes=larger))
    if sources:
        yield _single("the values", "random values", partial(_randomize, keys=list(sources)))
    for key, shape in sources.items():
        if key[1] in initializers:
            yield _single(f"{key[1]} as a constant", "an input", partial(constant_to_input, name=key[1]))
        if not shape:
            yield _single(f"{key[1]} as a scalar", "shape [1]", partial(resize_sources, shapes={key: (1,)}))


def _randomize(draft: Draft, keys: list[Key]) -> None:
    for key in keys:
        old = draft.read(key)
        check_size(old.shape, old.itemsize)
        if is_float(old.dtype):
            stream = int(fill_of(old, draft.seed) == Fill("positive"))
            draft.write(key, Fill("positive", stream).make(old.shape, old.dtype, draft.seed))
    if not any(is_float(draft.read(key).dtype) for key in keys):
        raise Inapplicable
