"""Apply a change to a whole model, and judge what comes of it."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from models import save

from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import render
from bisect_onnx.model.graph.scopes import node_id
from bisect_onnx.model.running.facts import Facts
from bisect_onnx.model.running.runtime import open_session
from bisect_onnx.rewrites.rewriter import Rewriter


def loaded(model, **feeds):
    return replace(load(save(model), Path()), samples=feeds)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def with_weights(model, **arrays):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model


def applied(change, old):
    """The new model with its ids, and the ids that were replaced."""
    rewriter = Rewriter(old, pickle.loads(pickle.dumps(Facts.of(old))))
    change.body(rewriter)
    new = rewriter.finish()
    assert {*map(node_id, new.nodes), *rewriter.replaced} <= set(old.ids)
    return new, set(rewriter.replaced)


def changed(change, model, **feeds):
    """The new model as a user gets it, once it is seen to be valid and to give the same results."""
    new = onnx.ModelProto.FromString(render(applied(change, loaded(model, **feeds))[0]).data)
    assert_same_results(model, new, **feeds)
    return new


def assert_same_results(model, new, **feeds):
    onnx.checker.check_model(new, full_check=True)
    assert [value.name for value in new.graph.output] == [value.name for value in model.graph.output]
    expected, actual = (open_session(proto.SerializeToString()).run(None, feeds) for proto in (model, new))
    for want, got in zip(expected, actual, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
