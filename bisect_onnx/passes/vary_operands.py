"""Variations of what a node is given: which operands it has, whether they are constants, and their numbers."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import AttributeProto, NodeProto, helper
from onnx.defs import OpSchema

from ..model.analysis import Analysis
from ..model.differences import Kind, Place, node_label
from ..model.editing.edits import CandidateEditor
from ..model.editor import Editor
from ..model.graph.operators import MOST_STRUCTURAL_ELEMENTS, schema_of
from ..model.graph.scopes import MAIN, Key, node_id, remove_where
from ..model.tensors.fills import Array
from ..model.tensors.values import dtype_of, shape_of
from ..model.tensors.weights import Inapplicable
from .operands import OPTIONAL, drop_operands, drop_outputs
from .variations import Scale, Trait, Variation, set_attribute

LEAST_NUMBER = 4  # below this there is no room for a threshold
NO_AMOUNT = re.compile(r"(?i)ax[ie]s|perm|type|^to$|precision|seed")  # such numbers name something, and measure nothing


@dataclass(frozen=True)
class _Operand:
    node: NodeProto
    slot: int
    formal: str  # its name in the operator's definition, such as K
    key: Key
    array: Array
    is_fed: bool

    @property
    def role(self) -> str:
        return f"{self.formal} of {self.node.op_type}"


def _operands(analysis: Analysis) -> Iterator[_Operand]:
    """The constants and inputs that nodes read, each with its first reader."""
    editor, seen = Editor(analysis.model), set[Key]()
    for scope, node in analysis.topology.in_order():
        formals = schema.inputs if (schema := schema_of(node, analysis.model.proto)) else []
        for slot, key in enumerate(map(scope.key, node.input)):
            with suppress(Inapplicable):
                if key not in seen and isinstance(array := editor.read(key), np.ndarray):
                    seen.add(key)
                    is_named = slot < len(formals) and formals[slot].option != OpSchema.FormalParameterOption.Variadic
                    formal = f"the operand {formals[slot].name}" if is_named else "an operand"
                    yield _Operand(node, slot, formal, key, array, editor.constant(key) is None)


def computed_operands(analysis: Analysis, structural: bool) -> Iterator[Variation]:
    """Make a constant of an input: of one that is a shape, an axis or a count, or else of one that holds data."""
    for operand in _operands(analysis) if len(analysis.model.samples) > 1 else ():  # or all would be folded away
        if operand.is_fed and (operand.key not in analysis.data_sources) == structural and (operand.slot or structural):
            name = operand.key[1]
            is_usual = not structural and operand.array.dtype.kind == "f"  # as the second operand of an Add is
            cause = "" if is_usual else f"a computed value for {operand.role}"
            trait = Trait("tensor", f"{name} computed at run time", f"whether {name} is computed", cause)
            yield Variation(trait, "a constant", partial(_make_constant, name=name), {("role", operand.key): ""})


def _make_constant(editor: CandidateEditor, name: str) -> None:
    remove_where(editor.proto.graph.input, lambda value: value.name == name)
    editor.add_constant(editor.scopes[MAIN], name, editor.samples.pop(name))


def number_scales(analysis: Analysis) -> Iterator[Scale]:
    """For whole numbers in attributes and in small constants. In a list, the largest ones are varied."""
    for operand in _operands(analysis):
        array = operand.array
        if not operand.is_fed and array.dtype.kind == "i" and array.size <= MOST_STRUCTURAL_ELEMENTS:
            write = partial(_write, key=operand.key)
            name = operand.formal.removeprefix("the operand ") if operand.formal != "an operand" else operand.key[1]
            yield from _scale(operand.node, name, array, write, ("values", operand.key))
    for node in analysis.model.nodes:
        for found in (found for found in node.attribute if found.type in (AttributeProto.INT, AttributeProto.INTS)):
            write = partial(_write_attribute, number=node_id(node), name=found.name)
            array = np.array(helper.get_attribute_value(found), np.int64)
            yield from _scale(node, found.name, array, write, ("attribute", (node_id(node), found.name)))


def _scale(node: NodeProto, name: str, array: Array, write: Callable[..., None], place: Place) -> Iterator[Scale]:
    own = int(array.max(initial=0))
    if NO_AMOUNT.search(name) or not LEAST_NUMBER <= own < np.iinfo(array.dtype).max:
        return
    trait = Trait("number", f"{name}={array.tolist()} on {node_label(node)}", f"{name} of {node.op_type}", level=own)

    def at(level: int) -> Variation:
        new = np.where((array == own) | (array > level), level, array).astype(array.dtype)
        return Variation(trait, f"{name}={new.tolist()}", partial(write, array=new), covers=[place], level=level)

    yield Scale(own, [1, 2, own // 2], at)


def _write(editor: CandidateEditor, key: Key, array: Array) -> None:
    editor.write(key, array)
    editor.refit(*editor.base.topology.readers(key))


def _write_attribute(editor: CandidateEditor, number: int, name: str, array: Array) -> None:
    set_attribute(editor, number, name, array.tolist())


def special_values(analysis: Analysis, finite: bool) -> Iterator[list[Variation]]:
    """Other values for each constant that has infinities or NaN, or else one finite value throughout."""
    for operand in _operands(analysis):
        array = operand.array
        if operand.is_fed or array.dtype.kind != "f" or not array.size or np.isfinite(array).all() != finite:
            continue
        chosen = np.isfinite(array) == finite
        value = float(array[chosen][0])
        if finite and not (array == value).all():
            continue
        largest = math.copysign(float(np.finfo(array.dtype).max), value)
        others = (value * 0.75 or 0.25, value * 1.25 or -0.25, -value or 1.0) if finite else (largest, 0.0, 1.0)
        what = f"the constant {value:g}" if chosen.all() else f"a constant that holds {value:g}"
        trait = Trait(
            "value", f"{value:g} in {operand.key[1]}", f"the value of {operand.key[1]}", f"{what} as {operand.role}"
        )
        arrays = {f"{other:g}": np.where(chosen, other, array).astype(array.dtype) for other in others}
        yield [
            Variation(trait, text, partial(Editor.write, key=operand.key, array=new), covers=[("values", operand.key)])
            for text, new in arrays.items()
        ]


def missing_outputs(analysis: Analysis) -> Iterator[Variation]:
    for node, schema in _with_schemas(analysis):
        if slots := _left_out(schema.outputs, node.output):
            names = _listed("output", formals := [schema.outputs[slot].name for slot in slots])
            apply = partial(_name_outputs, number=node_id(node), slots=slots)
            yield Variation(
                _lack(node, names), f"a name for {' and '.join(formals)}", apply, covers=[("node", node_id(node))]
            )


def _name_outputs(editor: CandidateEditor, number: int, slots: Sequence[int]) -> None:
    _, node = editor.find(number)
    node.output.extend([""] * (slots[-1] + 1 - len(node.output)))
    for slot in slots:
        node.output[slot] = editor.fresh_name()


def missing_inputs(analysis: Analysis) -> Iterator[list[Variation]]:
    """For each optional input that a node lacks, the values that may leave the results as they are."""
    for node, schema in _with_schemas(analysis):
        scope = analysis.topology.scope_of[node_id(node)]
        covers: list[Kind | Place] = [("node", node_id(node)), "role"]
        facts = [analysis.trace.facts.get(scope.key(name)) for name in node.input]
        given = {formal.type_str: fact.type for formal, fact in zip(schema.inputs, facts, strict=False) if fact}
        for slot in _left_out(schema.inputs, node.input):
            if kind := given.get(schema.inputs[slot].type_str):
                name, dtype = _listed("input", [schema.inputs[slot].name]), dtype_of(kind)
                arrays = [np.full(shape, value, dtype) for shape in ((), (1,), shape_of(kind)) for value in (0, 1)]
                applies = (partial(_add_input, number=node_id(node), slot=slot, array=array) for array in arrays)
                yield [
                    Variation(_lack(node, name), f"{name} given", a, covers=covers, keeps_results=True) for a in applies
                ]


def _add_input(editor: CandidateEditor, number: int, slot: int, array: Array) -> None:
    scope, node = editor.find(number)
    node.input.extend([""] * (slot + 1 - len(node.input)))
    node.input[slot] = editor.fresh_name()
    editor.add_constant(scope, node.input[slot], array)
    editor.refit(number)


def present_options(analysis: Analysis) -> Iterator[Variation]:
    """Leave out each optional input and output that the reduction had to keep."""
    drops = {edit.target: edit.apply for edit in (*drop_operands(analysis), *drop_outputs(analysis))}
    for node, schema in _with_schemas(analysis):
        inputs = [("input", formal, (node_id(node), slot)) for slot, formal in enumerate(schema.inputs)]
        outputs = [("output", f, (node_id(node), name)) for f, name in zip(schema.outputs, node.output, strict=False)]
        for side, formal, target in (*inputs, *outputs):
            if formal.option == OPTIONAL and target in drops:
                name = _listed(side, [formal.name])
                trait = Trait(
                    "form", f"{name} on {node_label(node)}", f"{name} of {node.op_type}", f"{name} on {node.op_type}"
                )
                yield Variation(trait, f"no {formal.name}", drops[target], covers=[("node", node_id(node)), "role"])


def _with_schemas(analysis: Analysis) -> Iterator[tuple[NodeProto, OpSchema]]:
    return ((node, schema) for node in analysis.model.nodes if (schema := schema_of(node, analysis.model.proto)))


def _left_out(formals: Sequence[OpSchema.FormalParameter], names: Sequence[str]) -> list[int]:
    optional = (slot for slot, formal in enumerate(formals) if formal.option == OPTIONAL)
    return [slot for slot in optional if slot >= len(names) or not names[slot]]


def _listed(side: str, names: Sequence[str]) -> str:
    return f"the optional {side}{'s' if len(names) > 1 else ''} {' and '.join(names)}"


def _lack(node: NodeProto, names: str) -> Trait:
    return Trait(
        "form", f"{node_label(node)} without {names}", f"{names} of {node.op_type}", f"{node.op_type} without {names}"
    )
