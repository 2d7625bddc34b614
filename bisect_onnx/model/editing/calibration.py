"""Carry a model's further calibration samples to a candidate: each goes the way that the first sample went."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import networkx as nx
import numpy as np

from ...runners import worker
from ..analysis import Analysis
from ..graph.scopes import MAIN
from ..model import Model
from ..running.evaluate import Evaluator
from ..tensors.fills import resized
from ..tensors.values import Value
from ..tensors.weights import Inapplicable


def carried(base: Analysis, result: Model) -> Model:
    """`result` with the base's further samples. An input whose first sample was edited repeats that sample."""
    now_called = {origin: name for name, origin in base.model.origins.items()}
    sources = {}
    for name, value in result.samples.items():
        origin = result.origins.get(name, name)
        for source in (name, now_called.get(origin, origin)):
            with suppress(Inapplicable):
                old = base.model.samples[source] if source in base.model.samples else base.trace.value((MAIN, source))
                if _follows(value, old, result.seed):
                    sources[name] = source
    more = [
        {n: _like(values.get(sources.get(n, "")), first, result.seed) for n, first in result.samples.items()}
        for values in _evaluated(base, set(sources.values()))
    ]
    return replace(result, more_samples=tuple(more))


def _follows(new: Value, old: Value, seed: int) -> bool:
    arrays = isinstance(new, np.ndarray) and isinstance(old, np.ndarray) and old.size > 0
    return arrays and np.array_equal(new, resized(old, new.shape, seed), equal_nan=new.dtype.kind == "f")


def _like(value: Value, first: Value, seed: int) -> Value:
    return first if value is None or not value.size else resized(value, first.shape, seed).astype(first.dtype)


def _evaluated(base: Analysis, names: set[str]) -> list[Mapping[str, Value]]:
    topology, main = base.topology, base.topology.scopes[MAIN]
    producers = {number for name in names if (number := topology.producer((MAIN, name))) is not None}
    if not producers:
        return list(base.model.more_samples)
    needed = producers.union(*(nx.ancestors(topology.dag(main), number) for number in producers))
    order = [number for number in topology.order(main) if number in needed]
    return worker.call(base.bound, _evaluate, base.model, order, names, base.trace.avoid)


def _evaluate(model: Model, order: list[int], names: set[str], avoid: set[str]) -> list[Mapping[str, Value]]:
    nodes, found = Analysis(model).topology.nodes, list[Mapping[str, Value]]()
    for sample in model.more_samples:
        state = Evaluator(model, {}, avoid)
        state.enter(model.proto.graph, sample)
        values = {name: state.values[name] for name in names if name in state.values}
        for node in state.each([nodes[number] for number in order]):
            values |= {
                n: state.values[n] for n in names.intersection(node.output) - state.invented if n in state.values
            }
        found.append(values)
    return found
