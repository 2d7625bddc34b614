"""Samples as arrays in Python, and as a folder of `test_data_set_N` folders."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from models import parse

import bisect_onnx
from bisect_onnx.errors import BadInput
from bisect_onnx.model.samples.given import InMemory, read_all_inputs, read_inputs

MODEL = parse("g (float[n] x, int64[1] k) => (float[n] y) { c = Cast<to=1>(k) y = Add(x, c) }")
INPUTS = MODEL.graph.input
HAS_SEVEN = "grep -aq '(7,)' {inputs}/input_0.npy # {model}"


def data_sets(**samples):
    for number, sample in samples.items():
        (folder := Path(f"sets/test_data_set{number}")).mkdir(parents=True)
        for name, array in sample.items():
            onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"{name}.pb")
    return Path("sets")


def test_the_oracle_gets_the_first_sample():
    seven, two = {"x": np.ones(7), "k": [3]}, {"x": np.ones(2), "k": [3]}
    assert not bisect_onnx.check(MODEL, HAS_SEVEN, inputs=seven).fails
    assert not bisect_onnx.check(MODEL, HAS_SEVEN, inputs=[seven, two]).fails
    assert not bisect_onnx.check(MODEL, HAS_SEVEN, inputs=data_sets(_0={"x": np.ones(7)}, _1={"x": np.ones(2)})).fails


def test_a_reduction_takes_arrays():
    def has_add(path):
        return any(node.op_type == "Add" for node in onnx.load(path).graph.node)

    result = bisect_onnx.reduce(MODEL, has_add, inputs={"x": np.ones(7)}, output="out", strategy="quick")
    assert [node.op_type for node in result.model.graph.node] == ["Add"]


def test_values_get_the_inputs_types_and_are_copied():
    x = np.float32([1, 2])
    first, second = read_all_inputs(InMemory.of([{"x": x, "k": [3]}, {"input_0": [0.5], "k": np.int8([4])}]), INPUTS)
    assert (second["x"].dtype, second["k"].dtype, second["x"].tolist()) == (np.float32, np.int64, [0.5])
    assert first["x"].tolist() == [1, 2] and not np.shares_memory(first["x"], x)


def test_values_that_are_no_tensors():
    inputs = parse(
        "g (seq(float[n]) s, optional(float[1]) o, string[1] t, map(int64, float) m) => (int64 y)"
        "{ y = SequenceLength(s) }"
    ).graph.input
    found = read_inputs(InMemory.of({"s": [[1, 2], [3]], "o": None, "t": ["a"], "m": {1: 0.5}}), inputs)
    assert [(item.dtype, item.size) for item in found["s"]] == [(np.float32, 2), (np.float32, 1)]
    assert (found["o"], found["t"].dtype, found["m"]) == (None, object, {1: 0.5})
    with pytest.raises(BadInput, match="it is a sequence"):
        read_inputs(InMemory.of({"s": np.ones(2)}), inputs)


def test_data_sets_come_in_the_order_of_their_numbers():
    folder = data_sets(**{f"_{n}": {"input_0": np.ones(n), "output_0": np.ones(1)} for n in (10, 2, 1)})
    (folder / "model.pb").write_text("not a sample")
    assert [sample["x"].size for sample in read_all_inputs(folder, INPUTS)] == [1, 2, 10]
    assert [sample["x"].size for sample in read_all_inputs(folder / "test_data_set_2", INPUTS)] == [2]


@pytest.mark.parametrize(
    ("second", "cause"),
    [({}, "test_data_set_1 holds no sample"), ({"x": np.ones((2, 2))}, r"--inputs \(test_data_set_1\)")],
)
def test_an_error_names_its_data_set(second, cause):
    with pytest.raises(BadInput, match=cause):
        read_all_inputs(data_sets(_0={"x": np.ones(2)}, _1=second), INPUTS)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (np.ones(2), "is a value of type ndarray, not a dict"),
        ([np.ones(2)], "holds a value of type ndarray, not a dict"),
        ([], "empty list"),
        ({}, "holds no sample inputs"),
        ({0: np.ones(2)}, "has the key 0"),
        ({"z": np.ones(2)}, r"(?s)'z', which is not an input.*\(x, k\)"),
        ({"x": None}, "NoneType that is no array"),
        ({"x": [[1], [2, 3]]}, "no array"),
        ({"x": "x.npy"}, "but the model takes float32"),
        ({"k": [0.5]}, "but the model takes int64"),
        ([{"k": [1]}, {"k": [1, 2]}], r"inputs\[1\]"),
        ([{"x": [1], "k": [1]}, {"x": [1]}], "sample 0 has a value for 'k', and sample 1 has none"),
    ],
)
def test_what_is_no_sample(given, cause):
    with pytest.raises(BadInput, match=cause):
        read_all_inputs(InMemory.of(given), INPUTS)


def test_the_text_of_samples_changes_with_any_value():
    x = np.zeros(5000)
    before = repr(InMemory.of({"x": x}))
    assert before == repr(InMemory.of({"x": x.copy()}))
    x[2500] = 1
    assert before != repr(InMemory.of({"x": x}))
