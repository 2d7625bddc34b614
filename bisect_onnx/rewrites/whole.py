"""Changes to the whole model."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from onnx import helper

from ..model.files.render import external_data
from ..model.graph.scopes import all_nodes, fed_inputs, listed_initializers, remove_where
from ..model.model import Model
from ..model.tensors.values import is_tensor, tensor_type
from .change import Steps
from .change import WholeChange as WholeChange
from .control_flow import (
    select_between_branches,
    take_decided_branches,
    take_only_possible_branches,
    unroll_counted_loops,
)
from .duplicates import merge_duplicates as merge_duplicates
from .duplicates import merge_equal_nodes
from .folding import fold_constants, store_constants
from .functions import inline_functions
from .opsets import newest_opset, set_ir_version, set_opset, unlist_initializers
from .precision import to_float32
from .rewriter import Rewriter, opset_of
from .rule import Rule
from .sequences import sequences_as_tensors
from .simplifier import simplify
from .site import need

OLDER_OPSETS, NEWER_OPSETS, OLDER_IR_VERSIONS = (17, 13, 12, 11), (11, 13, 17), (9, 8, 7)
UNLISTED = "The initializers that were inputs too can no longer be fed."


def _pair_data(rewriter: Rewriter) -> None:
    need(external_data(rewriter.model()) and not rewriter.paired)
    rewriter.paired = True


def _declare_types(rewriter: Rewriter) -> None:
    graph, facts = rewriter.graph, rewriter.facts
    returned = {value.name for value in graph.output}
    known = [name for node in graph.node for name in node.output if facts.dims(name) is not None]
    stale = set(known)
    remove_where(graph.value_info, lambda value: value.name in stale)
    graph.value_info.extend(helper.make_value_info(name, facts.types[name]) for name in known if name not in returned)
    _declare_outputs(rewriter)


def _declare_outputs(rewriter: Rewriter) -> None:
    for value in rewriter.graph.output:
        if rewriter.facts.shape(value.name) is not None:
            value.type.CopyFrom(rewriter.facts.types[value.name])


def _drop_declarations(rewriter: Rewriter) -> None:
    rewriter.graph.ClearField("value_info")


def _name_nodes(rewriter: Rewriter) -> None:
    taken = {""}
    for node in all_nodes(rewriter.proto):
        if node.name in taken:
            node.name = rewriter.fresh_name(f"{node.name or node.op_type}_")
        taken.add(node.name)


def _decide_branches(rewriter: Rewriter) -> None:
    steps = Steps(rewriter)
    steps.take(take_decided_branches)
    steps.repeat([take_decided_branches, fold_constants])
    steps.finish()


def _unroll(rewriter: Rewriter) -> None:
    steps, own = Steps(rewriter), [unroll_counted_loops, sequences_as_tensors]
    need(steps.repeat(own))
    steps.repeat([take_decided_branches, *own, fold_constants])
    steps.finish()


def _branches_as_where(rewriter: Rewriter) -> None:
    steps = Steps(rewriter)
    steps.repeat([take_decided_branches])
    need(steps.repeat([select_between_branches]))
    steps.attempt(fold_constants)
    steps.finish()


def _unlist_and_simplify(rewriter: Rewriter) -> None:
    steps = Steps(rewriter)
    need(steps.take(unlist_initializers))
    steps.take(simplify)
    steps.finish()


def _freeze(rewriter: Rewriter) -> None:
    steps = Steps(rewriter)
    steps.take(_freeze_inputs)
    steps.repeat([take_decided_branches, fold_constants, take_only_possible_branches])
    steps.take(_declare_outputs)
    steps.finish()


def _freeze_inputs(rewriter: Rewriter) -> None:
    for value in fed_inputs(rewriter.graph):
        if is_tensor(value.type):
            value.type.CopyFrom(tensor_type(rewriter.samples[value.name]))
    rewriter.graph.ClearField("value_info")


DECLARE_TYPES = WholeChange("declare-types", "Declare the types and shapes that inference finds.", _declare_types)
STORE_CONSTANTS = WholeChange("store-constants", "Store the values of Constant nodes as initializers.", store_constants)
UNLIST_FOR_IR_3 = WholeChange(
    "ir-version", "Use IR version 4, and list no initializer as an input.", unlist_initializers
)
DROP_IMPORTS = WholeChange(
    "drop-imports", "Drop the imports of opsets that no node uses.", Rewriter.drop_unused_imports
)
INLINE = WholeChange("inline-functions", "Inline the model's functions.", inline_functions)
FOLD = WholeChange("fold-constants", "Store all that follows from constants and static shapes.", fold_constants)
DECIDE_BRANCHES = WholeChange("decide-branches", "Replace each If that is decided by its branch.", _decide_branches)
FREEZE_INPUTS = WholeChange("freeze-inputs", "Give the inputs the shapes of the samples.", _freeze_inputs)
UNROLL = WholeChange("unroll-loops", "Unroll loops of a known count, and replace sequences by tensors.", _unroll)
BRANCHES_AS_WHERE = WholeChange(
    "branches-as-where", "Compute both branches of an If, and select with Where.", _branches_as_where
)
MERGE_DUPLICATES = WholeChange("merge-duplicates", "Merge the nodes that compute the same.", merge_equal_nodes)
SIMPLIFY = WholeChange("simplify", "Simplify the model with onnxslim.", simplify)
UNLIST_AND_SIMPLIFY = WholeChange(
    "unlist-and-simplify",
    "List no initializer as an input, and simplify with onnxslim.",
    _unlist_and_simplify,
    UNLISTED,
)


def normal_forms(model: Model) -> list[WholeChange]:
    """The exact forms that keep the interface, in the order in which they are stacked. Some may have no work."""
    unlisting = [UNLIST_FOR_IR_3] if model.proto.ir_version < 4 else []
    return [INLINE, *unlisting, FOLD, STORE_CONSTANTS, DECIDE_BRANCHES, FOLD, DROP_IMPORTS, DECLARE_TYPES]


def frozen_shapes(model: Model) -> WholeChange | None:
    """The change that gives the inputs the shapes of the model's samples, or None if they are static."""
    if not model.dynamic_dims:
        return None
    arrays = {name: value for name, value in model.samples.items() if isinstance(value, np.ndarray)}
    shapes = ", ".join(f"{name}:{'x'.join(map(str, value.shape))}" for name, value in arrays.items())
    caveat = f"The input shapes are frozen to {shapes}. Choose others with --input-shape."
    return WholeChange("static-shapes", "Freeze the input shapes, and store what follows from them.", _freeze, caveat)


def opset_change(target: int, rules: Sequence[Rule]) -> WholeChange:
    """`rules` stand in for the operators that the target opset lacks."""
    return WholeChange("opset", f"Use opset {target}.", partial(set_opset, target, tuple(rules)))


def whole_changes(model: Model, rules: Sequence[Rule]) -> Iterator[WholeChange]:
    """The changes to try, the smallest first. `rules` stand in for the operators that another opset lacks."""
    opset, version = opset_of(model.proto), model.proto.ir_version
    yield WholeChange("pair-data", "Keep the external data in <model>.data.", _pair_data)
    yield DECLARE_TYPES
    yield WholeChange("drop-declarations", "Drop the declared shapes of inner tensors.", _drop_declarations)
    yield WholeChange("name-nodes", "Give each node a name of its own.", _name_nodes)
    yield from (DROP_IMPORTS, STORE_CONSTANTS)
    if version < 4:
        yield UNLIST_FOR_IR_3
    older_versions = [number for number in OLDER_IR_VERSIONS if number < version]
    yield from (_older_ir_version(older, opset, rules) for older in older_versions if newest_opset(older) >= opset)
    yield from (INLINE, FOLD, DECIDE_BRANCHES, MERGE_DUPLICATES)
    targets = [n for n in (opset - 1, *OLDER_OPSETS) if 9 <= n < opset] + [n for n in NEWER_OPSETS if n > opset > 0]
    yield from (opset_change(target, rules) for target in dict.fromkeys(targets))
    yield from (_older_ir_version(older, opset, rules) for older in older_versions if newest_opset(older) < opset)
    yield from (UNROLL, BRANCHES_AS_WHERE, SIMPLIFY)
    yield WholeChange("float32", "Compute in float32, between casts at the inputs and outputs.", to_float32)
    caveat = "The inputs and outputs that had half precision are float32 now."
    yield WholeChange("float32-interface", "Use float32 throughout.", partial(to_float32, with_casts=False), caveat)
    if version >= 4 and listed_initializers(model.proto.graph):
        yield WholeChange("unlist-initializers", "List no initializer as an input.", unlist_initializers, UNLISTED)
        yield UNLIST_AND_SIMPLIFY
    if frozen := frozen_shapes(model):
        yield frozen


def _older_ir_version(version: int, opset: int, rules: Sequence[Rule]) -> WholeChange:
    newest = newest_opset(version)
    summary = f"Use IR version {version}" + (f", and its newest opset, {newest}." if newest < opset else ".")
    return WholeChange("ir-version", summary, partial(set_ir_version, version, newest, rules))
