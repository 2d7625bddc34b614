"""The values in a repro are plain, sound, and take little room."""

import hashlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import parse, shapes
from onnx import numpy_helper
from scripted import reduce, segfault

from bisect_onnx.model.tensors.fills import NOISE, PLAIN, STREAMS, Fill, fill_of

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("clock")]


def constants_of(model):
    return [
        numpy_helper.to_array(tensor).ravel().tolist() for tensor in model.graph.initializer if not tensor.external_data
    ]


def minimal(text, condition):
    reduce(lambda run: condition(run) and segfault(), parse(text), strategy="default")
    return onnx.load("out/minimal.onnx")


def test_the_fills_that_released_bundles_hold_keep_their_values():
    digest = hashlib.sha256()
    for style in ("zeros", "ones", "bland", "varied", "wide", "positive"):
        for stream in range(4):
            for dtype in map(np.dtype, ("float32", "float16", "int64", "uint8", "bool")):
                for size in (1, 40, 300):
                    digest.update((array := Fill(style, stream).make((size,), dtype, 0)).tobytes())
                    assert fill_of(array, 0)
    assert digest.hexdigest()[:16] == "c1c6e4adc1c90454"


@pytest.mark.parametrize("kind", onnx.TensorProto.DataType.values()[1:])
def test_every_fill_of_every_type_is_recognised(kind):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind)
    for fill in (*map(Fill, PLAIN), *(Fill(style, STREAMS - 1, repeats) for style in NOISE for repeats in (0, 1))):
        assert all(fill_of(fill.make(shape, dtype, 3), 3) for shape in ((), (5,), (20, 30)))


def test_few_small_integers_of_the_users_pass_for_noise():
    assert sum(fill_of(np.array(value, np.uint8), 0) is not None for value in range(256)) < 20


@pytest.mark.parametrize(("operator", "result"), [("Div", "float"), ("QuantizeLinear", "uint8")])
def test_nothing_is_divided_by_zero(operator, result):
    """As converters drop a division by 1."""
    text = f"g (float[1] x) => ({result}[1] y) <float w={{48}}> {{ y = {operator}(x, w) }}"
    model = minimal(text, lambda run: run.has(operator) and constants_of(run.model) not in ([], [[1]]))
    ((divisor,),) = constants_of(model)
    assert divisor == -1 if operator == "Div" else 0 < divisor < 2


def test_a_zero_that_the_failure_needs_stays():
    text = "g (float[1] x) => (float[1] y) <float w={0}> { y = Div(x, w) }"
    assert constants_of(minimal(text, lambda run: constants_of(run.model) == [[0]])) == [[0]]


def test_a_nan_that_a_bypass_brought_goes_again():
    text = """g (float[1] x) => (float[1] y) <float[1] w={-1}> { a = Mul(x, w) b = Abs(a) y = Sqrt(b) }"""

    def condition(run):
        nodes = run.model.graph.node
        return run.has("Mul", "Sqrt") and nodes[-1].input[0] == nodes[-2].output[0] and constants_of(run.model)

    model = minimal(text, condition)
    assert len(model.graph.node) == 2
    assert constants_of(model)[0][0] * np.load("out/inputs/input_0.npy").item() >= 0


def test_an_empty_tensor_that_the_failure_does_not_need_goes():
    model = minimal("g (float[3,0] x) => (float[3,0] y) { y = Abs(x) }", lambda run: run.has("Abs"))
    assert shapes(model.graph.input) == [[1, 1]]


def test_large_inputs_that_the_failure_needs_take_little_room():
    text = "g (float[N,512,512] x) => (float[N,512,512] y) { y = Abs(x) }"
    minimal(text, lambda run: shapes(run.model.graph.input) == [["?", 512, 512]])
    assert Path("out/repro.zip").stat().st_size < 20_000


def test_noise_that_repeats_packs_well_and_still_varies():
    array = Fill("varied", repeats=True).make((512, 512), np.dtype("float32"), 0)
    np.savez_compressed("packed.npz", array)
    assert Path("packed.npz").stat().st_size < array.nbytes / 50
    assert not np.array_equal(array[0], array[1])
