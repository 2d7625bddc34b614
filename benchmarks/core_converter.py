"""onnx's own operator tests, against a converter that knows 28 operators.

Usage: python -m benchmarks.core_converter [first|last|all] [OPERATOR ...] [--models DIR] [--max-time SECONDS]

Each case is one node, whose later operands are constants unless they have the first one's type and shape. A cure
counts if it has only those operators, and gives the outputs that the case expects. `first` and `last` take one case
of each operator.
"""

import argparse
import os
import pickle
import statistics
import sys
import tempfile
import warnings
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

import bisect_onnx

from .cases import HERE
from .cure_judge import reference

CORE = {
    *("Add", "Sub", "Mul", "Div", "Relu", "Clip", "Sigmoid", "Exp", "Log", "Sqrt", "Sin", "Erf", "Floor", "Less"),
    *("Cast", "Conv", "ConvTranspose", "MatMul", "MaxPool", "Softmax", "ReduceSum", "ReduceMax"),
    *("Reshape", "Transpose", "Concat", "Slice", "Gather", "Constant"),
}
# Their results are random, their shapes depend on values, or they work on bits.
LEFT_OUT = (
    *("Bernoulli", "Random", "Multinomial", "NonZero", "NonMaxSuppression", "Unique", "Compress"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", "Bit", "ImageDecoder"),
)
TYPES = ("float32", "int32", "int64", "int8", "uint8", "bool")
CHOICES = {"first": slice(1), "last": slice(-1, None), "all": slice(None)}


def agrees(model, feeds, expected):
    try:
        results = reference(model.SerializeToString(), feeds)
    except Exception:  # as where onnxruntime has no kernel for it
        return False
    return len(results) == len(expected) and all(
        got.shape == want.shape and np.allclose(got, want, rtol=2e-3, atol=1e-4, equal_nan=True)
        for got, want in zip(results, expected, strict=True)
    )


def is_core(model):
    return all(node.op_type in CORE for node in model.graph.node)


def is_refused(path):
    return not is_core(onnx.load(path, load_external_data=False))


def is_plain(value):
    return isinstance(value, np.ndarray | np.generic) and value.dtype.name in TYPES and value.size


def collect():
    """For each operator, the cases that onnxruntime gets right: name, model, inputs and expected outputs."""
    from onnx.backend.test.case.node import collect_testcases

    found = defaultdict(list)
    for case in collect_testcases(None):
        model, (inputs, outputs) = case.model, case.data_sets[0]
        node, *others = model.graph.node
        if others or node.domain or node.op_type in CORE or node.op_type.startswith(LEFT_OUT):
            continue
        if not inputs or not all(map(is_plain, (*inputs, *outputs))):
            continue
        feeds = {}
        for value, array in zip(list(model.graph.input), map(np.asarray, inputs), strict=False):
            is_like_first = (array.shape, array.dtype) == (inputs[0].shape, inputs[0].dtype)
            if is_like_first and node.op_type not in ("ConstantOfShape", "Range"):
                feeds[value.name] = array
            else:
                model.graph.input.remove(value)
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        if feeds and agrees(model, feeds, outputs):
            found[node.op_type].append((case.name, model, feeds, outputs))
    return dict(found)


def stored_cases(folder):
    """onnx computes the outputs of all its tests to give any, which is slow."""
    path = folder / f"operator-tests-{onnx.__version__}-{version('onnxruntime')}.pickle"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(collect()))
        partial.rename(path)
    return pickle.loads(path.read_bytes())


def attempt(model, feeds, expected, seconds):
    """The outcome, the oracle calls if there was a result, and a remark."""
    with tempfile.TemporaryDirectory() as kinds:
        os.environ["ONNX_BISECT_KINDS"] = kinds  # no case profits from another
        try:
            result = bisect_onnx.workaround(model, is_refused, inputs=feeds, max_time=seconds, strategy="quick", jobs=1)
        except Exception as error:
            return "not cured" if isinstance(error, bisect_onnx.Error) else "CRASH", None, repr(error)[:200]
    calls, rewrites = result.details["oracle_calls"], dict.fromkeys(change["rewrite"] for change in result.changes)
    if result.status != "cured":
        return "not cured", calls, result.status
    is_true = is_core(result.model) and agrees(result.model, feeds, expected)
    return "cured" if is_true else "FALSE CURE", calls, ", ".join(rewrites)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", nargs="?", choices=CHOICES, default="first")
    parser.add_argument("operators", nargs="*", metavar="OPERATOR")
    parser.add_argument("--models", type=Path, default=HERE / "models", help="where the collected cases are kept")
    parser.add_argument("--max-time", type=float, default=20)
    options, names, all_calls = parser.parse_args(), defaultdict(list), []
    warnings.simplefilter("ignore")
    by_operator = stored_cases(options.models)
    if unknown := set(options.operators) - by_operator.keys():
        parser.error(f"there is no case of {', '.join(sorted(unknown))}")
    print("| Case | Result | Calls | |")
    for operator in options.operators or sorted(by_operator):
        for name, *case in by_operator[operator][CHOICES[options.which]]:
            outcome, calls, remark = attempt(*case, options.max_time)
            print(f"| {name} | {outcome} | {calls or ''} | {remark} |", flush=True)
            names[outcome].append(name)
            all_calls += [calls] if calls else []
    print(f"{len(names['cured'])} of {sum(map(len, names.values()))} cured.")
    print(f"False cures: {names['FALSE CURE']}. Crashes: {names['CRASH']}.")
    if all_calls:
        print(f"Median calls: {statistics.median(all_calls):g}")
    sys.exit(bool(names["FALSE CURE"] or names["CRASH"]))


if __name__ == "__main__":
    main()
