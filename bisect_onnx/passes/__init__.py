"""The table of passes. A pass says what could go; it never runs or saves anything."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from ..model.analysis import Analysis
from ..model.editing.edits import Edit
from . import (
    attributes,
    bodies,
    bypass,
    cut,
    dimensions,
    dynamic,
    fold,
    functions,
    names,
    operands,
    reconnect,
    tidy,
    values,
)

Pass: TypeAlias = Callable[[Analysis], Iterator[Edit]]

PASSES: dict[str, Pass] = {
    "cut": cut.cut_nodes,
    "fold": fold.fold_nodes,
    "fold-constants": fold.fold_constants,
    "bypass": bypass.bypass_nodes,
    "bypass-chains": bypass.bypass_chains,
    "reconnect": reconnect.reconnect_nodes,
    "lift-bodies": bodies.lift_bodies,
    "inline-functions": functions.inline_functions,
    "drop-operands": operands.drop_operands,
    "drop-outputs": operands.drop_outputs,
    "constants-to-inputs": fold.turn_constants_into_inputs,
    "freeze-dimensions": dynamic.freeze_dimensions,
    "shrink-dimensions": dimensions.shrink_dimensions,
    "reset-attributes": attributes.reset_attributes,
    "replace-values": values.replace_values,
    "tidy": tidy.tidy,
    "rename": names.rename,
}

# The ways of taking out one node, about which `minimal` makes its promise.
SINGLE_NODE_PASSES = ("cut", "fold", "bypass")
# What a restart runs. `reconnect` lowers the node count too, but it comes after the stage that a restart leaves out.
NODE_PASSES = {*SINGLE_NODE_PASSES, "fold-constants", "bypass-chains", "lift-bodies", "inline-functions"}


def takes_out_nodes(name: str) -> bool:
    return name in NODE_PASSES or name == "reconnect"
