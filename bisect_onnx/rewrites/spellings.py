"""Other spellings of a node, whatever its operator, and barriers against a fusion."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, helper, numpy_helper
from onnx.defs import OpSchema

from ..model.graph.operators import SHAPE_READERS
from ..model.graph.scopes import subgraphs
from ..model.running.facts import PLAIN_VALUES
from ..model.tensors.fills import is_float
from ..model.tensors.weights import Inapplicable
from .rule import rule
from .site import Site, need, operator_of

BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min")
WINDOWS = ("Conv", "ConvTranspose", "AveragePool", "MaxPool", "LpPool")
MOST_BROADCAST_ELEMENTS = 1 << 22


@rule()
def fold(g: Site) -> list[str]:
    """Store its constant result."""
    need(g.op != "Constant" or g.y in g.facts.stored)
    return [name and g.constant(g.value(name), g.dtype(name)) for name in g.node.output]


@rule()
def fold_operands(g: Site) -> list[str]:
    """Store the operands that are computed from constants and shapes."""
    computed = [name for name in g.inputs if name in g.facts.computed]
    need(computed and g.op not in SHAPE_READERS)
    return g.again(*(g.constant(g.value(name), g.dtype(name)) if name in computed else name for name in g.inputs))


@rule()
def write_defaults(g: Site) -> list[str]:
    """Write out the attributes that it leaves to their defaults."""
    defaults: dict[str, Any] = {name: g.get(name) for name in (g.schema.attributes if g.schema else ())}
    if g.op in WINDOWS and g.get("auto_pad") == "NOTSET":
        kernel = g.get("kernel_shape") or g.shape(g.inputs[1])[2:]
        ones = [1] * len(kernel)
        implied = {"kernel_shape": kernel, "strides": ones, "dilations": ones, "pads": [0] * 2 * len(kernel)}
        defaults |= {name: value for name, value in implied.items() if name in defaults} | {"auto_pad": None}
    elif g.op == "Transpose":
        defaults["perm"] = list(reversed(range(g.rank(g.x))))
    missing = {name: value for name, value in defaults.items() if value is not None and name not in g.attributes}
    need(missing)
    return g.again(**missing)


@rule()
def drop_defaults(g: Site) -> list[str]:
    """Leave out the attributes that say what their defaults say, or that have no effect."""
    known = g.schema.attributes if g.schema else {}
    defaults = {name: helper.get_attribute_value(a.default_value) for name, a in known.items() if a.default_value.type}
    idle = [name for name, value in g.attributes.items() if defaults.get(name) == value]
    if "noop_with_empty_axes" in g.attributes and g.setting("axes", 1):
        idle.append("noop_with_empty_axes")
    need(idle)
    return g.again(**dict.fromkeys(idle))


@rule()
def positive_axis(g: Site) -> list[str]:
    """Count its axes from the front."""
    slots = {formal.name: slot for slot, formal in enumerate(g.schema.inputs if g.schema else ())}
    name = "axes" if "axes" in slots or "axes" in g.attributes else "axis"
    axes = np.array(g.setting(name, slot := slots.get(name, len(g.inputs)), 0))
    need(axes.dtype.kind == "i" and (axes < 0).any())
    axes = np.where(axes < 0, axes + g.rank(g.y if g.op in ("Unsqueeze", "OneHot") else g.x), axes)
    if g.operand(slot):
        return g.again(*g.inputs[:slot], g.constant(axes, g.dtype(g.inputs[slot])), *g.inputs[slot + 1 :])
    return g.again(**{name: axes.tolist()})


def is_read(g: Site, name: str) -> bool:
    return bool(name) and (name in g.rewriter.returned or any(name in read for read in _read_names(g)))


def _read_names(g: Site) -> Iterator[Collection[str]]:
    for node in g.rewriter.source.nodes:
        yield node.input
        yield from ([value.name for value in body.output] for _, body in subgraphs(node))


def _optional_outputs(g: Site) -> list[int]:
    need(g.op != "BatchNormalization")  # its further outputs switch training on
    formals = g.schema.outputs if g.schema else []
    return [slot for slot, formal in enumerate(formals) if formal.option == OpSchema.FormalParameterOption.Optional]


def _with_outputs(g: Site, slots: Collection[int]) -> list[str]:
    """Write the node again, with names for these outputs alone."""
    node = NodeProto(op_type=g.op, domain=g.node.domain, input=g.inputs, attribute=g.node.attribute)
    node.output.extend(g.rewriter.fresh_name(f"{g.op}_out_") if n in slots else "" for n in range(max(slots) + 1))
    g.add(node, fold=False)
    return [name or g.constant(0) for name in node.output]  # nothing reads such a constant


@rule()
def name_all_outputs(g: Site) -> list[str]:
    """Name the optional outputs that it leaves out."""
    optional = _optional_outputs(g)
    need(any(slot >= len(g.node.output) or not g.node.output[slot] for slot in optional))
    need(g.op != "Attention" or g.operand(4))  # it has a present cache only with a past one
    return _with_outputs(g, range(max(optional) + 1))


@rule()
def drop_unread_outputs(g: Site) -> list[str]:
    """Leave out the optional outputs that nothing reads."""
    named, optional = [slot for slot, name in enumerate(g.node.output) if name], _optional_outputs(g)
    kept = [slot for slot in named if slot not in optional or is_read(g, g.node.output[slot])]
    need(0 < len(kept) < len(named))
    return _with_outputs(g, kept)


@rule(through=("Identity",))
def skip_identity(g: Site) -> list[str]:
    """Read its operands from before their Identity nodes."""

    def source(name: str) -> str:
        node = g.rewriter.producers.get(name) if name else None
        return source(node.input[0]) if node and operator_of(node) == "Identity" else name

    sources = [source(name) for name in g.inputs]
    need(sources != g.inputs)
    return g.again(*sources)


@rule(*BINARY)
def equal_ranks(g: Site) -> list[str]:
    """Give all operands the rank of the result."""
    rank = g.rank(g.y)
    need(any(g.rank(name) < rank for name in g.inputs))
    return g.again(*(g.along("Unsqueeze", n, range(rank - g.rank(n))) if g.rank(n) < rank else n for n in g.inputs))


@rule(*BINARY)
def equal_shapes(g: Site) -> list[str]:
    """Broadcast the operands beforehand."""
    shape = g.shape(g.y)
    need(any(g.shape(name) != shape for name in g.inputs) and np.prod(shape) <= MOST_BROADCAST_ELEMENTS)
    return g.again(*(name if g.shape(name) == shape else g.Expand(name, g.constant(shape)) for name in g.inputs))


@rule("Add", "Mul", "Max", "Min", "Equal", "And", "Or")
def swap_operands(g: Site) -> list[str]:
    """Swap the operands."""
    need(len(set(g.inputs)) > 1)
    return g.again(*reversed(g.inputs))


@rule()
def in_float32(g: Site) -> list[str]:
    """Compute it in float32."""
    halves = [name for name in g.inputs if name and g.dtype(name).name in ("float16", "bfloat16")]
    need(halves and g.op not in ("Cast", "CastLike", *SHAPE_READERS))
    results = g.again(*(g.cast(name, np.float32) if name in halves else name for name in g.inputs))
    pairs = zip(results, g.node.output, strict=True)
    return [new if not new or g.dtype(new) == g.dtype(old) else g.cast(new, g.dtype(old)) for new, old in pairs]


@rule("Gather", "GatherElements", "Scatter", "ScatterElements", "Slice")
def indices_in_int32(g: Site) -> list[str]:
    """Give it its indices as int32."""
    operands, limits = list(g.inputs), np.iinfo(np.int32)
    for slot, (name, formal) in enumerate(zip(g.inputs, g.schema.inputs if g.schema else (), strict=False)):
        if name and formal.type_str == "Tind" and g.dtype(name) == np.int64:
            if g.facts.is_constant(name):  # the end of a Slice is often the largest int64
                operands[slot] = g.constant(np.clip(g.value(name), limits.min, limits.max), np.int32)
            else:
                operands[slot] = g.cast(name, np.int32)
    need(operands != g.inputs)
    return g.again(*operands)


@rule()
def function_body(g: Site) -> list[str]:
    """Write it as onnx defines it, with other operators."""
    body = _body(g)
    names = {formal: g.operand(slot) for slot, formal in enumerate(body.input)} | {"": ""}
    for template in body.node:
        need(not subgraphs(template))
        names |= {name: g.rewriter.fresh_name(f"{g.y}_{name}_") for name in template.output if name}
        node = NodeProto(op_type=template.op_type, domain=template.domain)
        node.input.extend(names[name] for name in template.input)
        node.output.extend(names[name] for name in template.output)
        for found in template.attribute:
            if not found.ref_attr_name:
                node.attribute.append(found)
            elif (value := g.get(found.ref_attr_name)) is not None:
                node.attribute.append(helper.make_attribute(found.name, value))
        if node.op_type == "CastLike":  # few converters have it
            node.op_type, to = "Cast", helper.np_dtype_to_tensor_dtype(g.dtype(node.input.pop()))
            node.attribute.append(AttributeProto(name="to", type=AttributeProto.INT, i=to))
        if (
            node.op_type == "Constant" and node.attribute and node.attribute[0].name in PLAIN_VALUES
        ):  # older opsets take only tensors
            plain = node.attribute.pop()
            value = np.array(helper.get_attribute_value(plain), PLAIN_VALUES[plain.name])
            node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(value)))
        g.add(node)
    return [name and names.get(formal, "") for name, formal in zip(g.node.output, body.output, strict=False)]


def _body(g: Site) -> FunctionProto:
    """The function by which onnx defines the operator, in its version for the nearest opset."""
    schema: Any = g.schema
    need(schema)
    plain, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    if not (versions := sorted([*plain, *dependent])):
        raise Inapplicable
    version = max((number for number in versions if number <= g.opset), default=versions[0])
    if version in plain:
        return FunctionProto.FromString(schema.get_function_with_opset_version(version))
    need(all(name in g.facts.types for name in g.inputs if name))
    types = [g.facts.types[name].SerializeToString() if name else b"" for name in g.inputs]
    data = schema.get_context_dependent_function_with_opset_version(version, g.node.SerializeToString(), types)
    need(data)
    return FunctionProto.FromString(data)


def _negated_twice(g: Site, name: str) -> str:
    return g.Neg(g.Neg(name))


def _float_operands(g: Site) -> list[int]:
    found = [slot for slot, name in enumerate(g.inputs) if name and not g.facts.is_constant(name)]
    return [slot for slot in found if is_float(g.dtype(g.inputs[slot]))]


@rule()
def barrier_after(g: Site) -> list[str]:
    """Negate its result twice, so that it is not fused with what follows."""
    need(is_float(g.dtype(g.y)) and not g.facts.is_constant(g.y))
    first, *rest = g.again()
    return [_negated_twice(g, first), *rest]


@rule()
def barrier_before(g: Site) -> list[str]:
    """Negate its last computed operand twice, so that it is not fused with what comes before."""
    need(slots := _float_operands(g))
    return g.again(*(_negated_twice(g, name) if slot == slots[-1] else name for slot, name in enumerate(g.inputs)))


@rule()
def firm_barrier_before(g: Site) -> list[str]:
    """Put its last computed operand together from two Relus, which an optimizer does not see through."""
    need(slots := _float_operands(g))
    name = g.inputs[slots[-1]]
    rebuilt = g.Sub(g.Relu(name), g.Relu(g.Neg(name)))
    return g.again(*(rebuilt if slot == slots[-1] else other for slot, other in enumerate(g.inputs)))


@rule(caveat="The model has a further output, after its own. Ignore it.")
def extra_output(g: Site) -> list[str]:
    """Return its result too, so that it is not fused with what follows."""
    need(
        g.node in g.rewriter.source.proto.graph.node and g.y not in g.rewriter.returned and not g.facts.is_constant(g.y)
    )
    g.dims(g.y)
    results = g.again()
    g.rewriter.graph.output.append(helper.make_value_info(g.y, g.facts.types[g.y]))
    return results
