"""The sizes that we make up for dynamic dimensions must not cause a failure unseen."""

import pytest
from models import parse, save
from running import cli

from bisect_onnx.model.samples.sizes import has_room

# onnxruntime runs it on 32 x 32, where the second pool gets two rows for its window of three.
NEEDS_33_ROWS = parse("""g (float[n,1,h,w] x) => (float[n,1,a,b] y) {
    small = MaxPool <kernel_shape = [1, 1], strides = [16, 16]> (x)
    y = AveragePool <kernel_shape = [3, 2], strides = [3, 2]> (small)
}""")
READS_SAMPLES = "sh -c 'exit 0' {model} {inputs}"


@pytest.mark.parametrize(
    ("attributes", "fewest"),
    [
        ("kernel_shape = [5]", 5),
        ("kernel_shape = [5], strides = [3]", 5),
        ("kernel_shape = [5], pads = [1, 2]", 2),
        ("kernel_shape = [3], dilations = [3]", 7),
        ("kernel_shape = [5], strides = [3], ceil_mode = 1", 3),
        ('kernel_shape = [5], auto_pad = "VALID"', 5),
        ('kernel_shape = [5], auto_pad = "SAME_UPPER"', 1),
    ],
)
def test_a_pool_needs_room_for_one_window(attributes, fewest):
    model = parse(f"g (float[1,1,n] x) => (float[1,1,m] y) {{ r = Relu(x)  y = MaxPool <{attributes}> (r) }}")
    assert [size for size in range(1, 9) if has_room(model, {"x": (1, 1, size)})] == list(range(fewest, 9))


def test_the_guess_leaves_room_and_is_named():
    assert "The sizes x:1x1x256x256 are a guess" in cli("check", save(NEEDS_33_ROWS), "--oracle", READS_SAMPLES).stderr


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (NEEDS_33_ROWS, ["--oracle", READS_SAMPLES, "--input-shape=1x1x32x32"]),
        (NEEDS_33_ROWS, ["--oracle", "sh -c 'exit 0' {model}"]),
        (parse("g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }"), ["--oracle", READS_SAMPLES]),
    ],
    ids=["the user's sizes", "the oracle takes no samples", "only a batch"],
)
def test_where_no_guess_counts_none_is_named(model, arguments):
    assert "guess" not in cli("check", save(model), *arguments).stderr
