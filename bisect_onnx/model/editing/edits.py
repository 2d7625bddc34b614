"""A candidate is the best model so far plus edits. After the edits, loose ends are tied up in one place."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from ...runners import worker
from ..analysis import Analysis
from ..editor import Editor
from ..graph.scopes import (
    MAIN,
    Scope,
    all_nodes,
    call_key,
    function_key,
    node_id,
    reads,
    remove_where,
)
from ..model import Model, count_dynamic_dims
from ..repair.refit import Before, refit
from ..repair.retype import Wanted, retype
from ..tensors.fills import Array
from ..tensors.values import redeclare
from ..tensors.weights import Inapplicable, TooCostly, check_size
from .calibration import carried

T = TypeVar("T")


class CandidateEditor(Editor):
    """The editor that passes work with. It keeps the candidate valid, and makes inputs and outputs of cut edges."""

    def __init__(self, base: Analysis, single_input: bool) -> None:
        super().__init__(base.model)
        self.base, self._single_input = base, single_input
        self.discarded: set[str] = set()  # results that may go unread without becoming outputs
        self.spared: set[str] = set()  # inputs that may go unread without being dropped
        self.wanted: list[Wanted] = []  # nodes that may give another rank or type, to suit a new reader
        self._batches: dict[Callable[[CandidateEditor, list[Any]], None], list[Any]] = {}
        self._misfits: set[int] | None = None
        self.doubtful = False  # only a run can tell whether the edits leave the model valid

    def add_constant(self, scope: Scope, name: str, array: Array) -> None:
        check_size(array.shape, array.dtype.itemsize)
        super().add_constant(scope, name, array)

    def batch(self, step: "Callable[[CandidateEditor, list[T]], None]", *items: T) -> None:
        """Have `step` called once, after all edits, with the items of every edit that named that step."""
        self._batches.setdefault(step, []).extend(items)

    def refit(self, *nodes: int) -> None:
        """Say that shapes may have changed. `nodes` are refitted even if their operands' shapes have not."""
        self._misfits = {*(self._misfits or ()), *nodes}

    def finish(self) -> Model:
        for step, items in self._batches.items():
            step(self, items)
        self._drop_uncalled_functions()
        self.drop_unread(self.spared)
        if self._single_input:
            self._keep_one_input()
        self._expose_results()
        self.drop_stale_declarations()
        if self.base.model.dynamic_dims and not count_dynamic_dims(self.proto) and self._misfits is None:
            self._freeze_declarations()
        if self._misfits is None and not self.doubtful:
            return self.model()
        arguments = self.model(), Before.of(self.base), self._misfits or ()
        if self.wanted:
            return worker.call(self.base.bound, retype, *arguments, self.wanted)
        fitted = worker.call(self.base.bound, refit, *arguments)
        return self.model() if self._misfits is None else fitted

    def _drop_uncalled_functions(self) -> None:
        """Drop functions that lost their last call. A function that never had a call stays: it may be the trigger."""
        called_before = {call_key(node) for node in self.source.nodes} if self.proto.functions else set()
        while self.proto.functions:
            unused = called_before - {call_key(node) for node in all_nodes(self.proto)}
            if unused.isdisjoint(map(function_key, self.proto.functions)):
                break
            remove_where(self.proto.functions, lambda function: function_key(function) in unused)  # noqa: B023

    def _keep_one_input(self) -> None:
        """Turn all fed inputs but the first into constants, and put that input first in the graph's list."""
        inputs = self.proto.graph.input
        fed = [value.name for value in inputs if value.name in self.samples]
        if not fed or not all(isinstance(self.samples[name], np.ndarray) for name in fed[1:]):
            raise Inapplicable
        remove_where(inputs, lambda value: value.name in fed[1:])
        for name in fed[1:]:
            self.add_constant(self.scopes[MAIN], name, self.samples.pop(name))
        inputs.sort(key=lambda value: value.name != fed[0])

    def _expose_results(self) -> None:
        """Make an output of each result that lost its last reader, or converters would drop its node as dead."""
        graph, topology = self.proto.graph, self.base.topology
        used = {name for node in graph.node for name in reads(node)} | {value.name for value in graph.output}
        unread = [(node, name) for node in graph.node for name in node.output if name and name not in used]
        orphans = [(node, name) for node, name in unread if name in self.source.used and name not in self.discarded]
        for node, name in orphans or ([] if graph.output else unread[-1:]):
            key = topology.scope_of[node_id(node)].id, name
            graph.output.append(helper.make_value_info(name, self.base.trace.declared(key, key in topology.varying)))
        if not graph.output:
            raise Inapplicable

    def _freeze_declarations(self) -> None:
        for value in (*self.proto.graph.output, *self.proto.graph.value_info):
            if (fact := self.base.trace.facts.get((MAIN, value.name))) and not fact.invented:
                redeclare(value.type, fact.type, keep_dynamic=False)


@dataclass(frozen=True)
class Edit:
    """A change that a pass offers. Edits with the same `target` are alternatives: at most one is made at a time."""

    target: Hashable
    apply: Callable[[CandidateEditor], None]
    node: int | None = None  # the node that the edit takes out, if that is its purpose
    is_seamless: bool = False  # the node's readers get a tensor of the same type and shape in its place


def batched(step: Callable[[CandidateEditor, list[T]], None], *items: T) -> Callable[[CandidateEditor], None]:
    return lambda editor: editor.batch(step, *items)


def edited(base: Analysis, edits: Iterable[Edit], single_input: bool = False) -> Model:
    """The base model with the edits applied. Raises `Inapplicable` if they cannot give a valid model."""
    editor = CandidateEditor(base, single_input)
    try:
        for edit in edits:
            edit.apply(editor)
        return carried(base, editor.finish()) if base.model.more_samples else editor.finish()
    except worker.Exhausted as death:
        raise TooCostly(f"onnxruntime did not finish it: {death}") from None
    except worker.Died:
        raise Inapplicable("it crashes onnxruntime") from None
