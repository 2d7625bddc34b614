"""Fit the options of `rknn-build` that name tensors, or have an entry for each input, to a candidate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..options import literal, names, rows

if TYPE_CHECKING:
    from ...oracles.fitting import Correspondence


def fit(options: Mapping[str, str], fit: Correspondence) -> Mapping[str, str]:
    """The driver fits `mean_values` and `std_values`, since it knows the shapes of inner tensors."""
    if fit.is_original:
        return options
    given, sizes = names(options.get("inputs", "[]")), literal(options.get("input_size_list", "[]"))
    shapes = dict(zip(given, rows("input_size_list", sizes) if sizes else (), strict=False))
    ends = _ends(names(options.get("outputs", "[]")), fit)
    inputs = {value.name for value in fit.model.inputs}
    # A tensor that rknn is told to start at counts only while it is inside the candidate.
    results = ends or [value.name for value in fit.model.proto.graph.output]
    inner = {now: name for name in given if (now := fit.tensor(name)) and now not in (*inputs, *results)}
    starts = fit.needed_inputs(list(inner), results)
    strangers = [name for name in given if name not in fit.original.tensors]
    starts = [*dict.fromkeys([*starts, *strangers])]
    found: dict[str, Any] = {"outputs": ends, "inputs": [], "input_size_list": []}
    if inner.keys() & starts:
        table = [list(fit.shape(name)) if name in inputs else shapes.get(inner[name]) for name in starts]
        found |= {"inputs": starts, "input_size_list": table if None not in table else []}
    found["op_target"] = _targets(literal(options.get("op_target", "None")) or {}, fit)
    found["dynamic_input"] = _shape_sets(literal(options.get("dynamic_input", "None")) or [], given, starts, fit)
    kept = {key: value for key, value in options.items() if key not in found}
    return kept | {key: repr(value) for key, value in found.items() if value}


def _ends(wanted: list[str], fit: Correspondence) -> list[str]:
    """Those that the candidate still computes. If some are gone, also its outputs that do not follow from the rest."""
    graph = fit.model.proto.graph
    computed = {name for node in graph.node for name in node.output}
    left = [
        now for name in wanted if (now := fit.tensor(name)) and (now in computed or name not in fit.original.tensors)
    ]
    if len(left) in (0, len(wanted)):
        return left
    after = set(left)
    for node in graph.node:
        after.update(node.output if after.intersection(node.input) else ())
    return left + [value.name for value in graph.output if value.name not in after]


def _targets(given: Mapping[str, str], fit: Correspondence) -> dict[str, str]:
    """A key is an operator, a node's result, or a name that rknn made from that by adding to its end."""
    operators, left = ({node.op_type for node in model.nodes} for model in (fit.original.model, fit.model))
    computed, found = {name for node in fit.model.nodes for name in node.output}, {}
    for key, target in given.items():
        stems = (key[:end] for end in range(len(key), 0, -1) if not key[end:][:1].isalnum())
        stem = next((stem for stem in stems if stem in fit.original.tensors), None)
        if stem and (now := fit.tensor(stem)) in computed:
            found[f"{now}{key[len(stem) :]}"] = target
        elif key in left or not (stem or key in operators):
            found[key] = target
    return found


def _shape_sets(sets: list[Any], given: list[str], starts: list[str], fit: Correspondence) -> list[list[list[int]]]:
    """The simulator runs the samples, so their shapes come first."""
    original, declared = fit.original.model.declared_shapes, fit.model.declared_shapes
    if not sets or not declared.keys() >= set(starts):
        return []
    found = [[list(fit.shape(name)) for name in starts]]
    for one in sets:
        table = dict(zip(given or original, rows("dynamic_input", one), strict=False))
        if all(fit.origin(name) in table and declared[name] == original.get(fit.origin(name)) for name in starts):
            shapes: Mapping[str, Any] | None = {name: table[fit.origin(name)] for name in starts}
        else:
            shapes = fit.shapes_with({name: list(map(int, shape)) for name, shape in table.items()})
        if shapes and (row := [list(shapes[name]) for name in starts]) not in found:
            found.append(row)
    return found if len(found) > 1 else []
