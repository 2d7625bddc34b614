"""The samples of `precision` in every form, and what it refuses."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from quantizing import black_box, chain, kept, quantized, samples, script

import bisect_onnx
from benchmarks import lossy_models
from bisect_onnx.accuracy.samples import gather
from bisect_onnx.model.files.load import load
from bisect_onnx.oracles.keeping import STATIC, Keeping
from bisect_onnx.oracles.protocol import Preprocessing

ARRAYS = [sample["input0"] for sample in samples(6)]
PIXELS = np.random.RandomState(0).randint(0, 256, (6, 12, 12, 3), np.uint8)
METRICS = """
def similarity(expected, actual): return float(-abs(expected[0] - actual[0]).mean())
def array(expected, actual): return expected[0]
def broken(expected, actual): return expected[5]
"""


def gathered(source, how=None):
    onnx.save(lossy_models.boxes_and_scores(), "model.onnx")
    return gather(Path(source), load(Path("model.onnx"), Path()), {}, how, Keeping([STATIC], calibrates=True))


def in_order(found):
    values = [found.judged[0], *found.calibration[:2], found.judged[3], *found.calibration[2:]]
    return np.concatenate([sample["input0"] for sample in values])


@pytest.mark.parametrize("form", ["npy files", "npz files", "list", "list from Windows"])
def test_each_form_gives_the_same_samples_and_a_third_is_held_out(form):
    Path("data").mkdir()
    for number, array in enumerate(ARRAYS):
        if form == "npz files":
            np.savez(f"data/{number}.npz", input0=array)
        else:
            np.save(f"data/my {number}.npy", array)
    text = "".join(f"my {number}.npy\n" for number in range(6))
    Path("data/list.txt").write_bytes(
        text.replace("\n", "\r\n").encode("utf-16") if "Windows" in form else text.encode()
    )
    model, found = gathered("data/list.txt" if "list" in form else "data")
    assert np.array_equal(in_order(found), np.concatenate(ARRAYS))
    assert [model.samples, *model.more_samples] == found.calibration


def test_a_sample_has_its_values_in_the_order_of_the_inputs():
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    np.savez("one.npz", b=np.ones(2), a=np.zeros(2))
    found = gather(Path("one.npz"), load(Path("model.onnx"), Path()), {}, None, Keeping([STATIC], calibrates=False))[1]
    assert list(found.judged[0]) == ["a", "b"]


def test_a_batch_for_a_model_that_takes_one_item_is_that_many_samples():
    np.save("all.npy", np.concatenate(ARRAYS))
    assert np.array_equal(in_order(gathered("all.npy")[1]), np.concatenate(ARRAYS))


@pytest.mark.parametrize("how", [None, Preprocessing([[128]], [[1 / 64]])])
def test_images_are_normalized_or_else_said_to_be_raw(how):
    Path("photos").mkdir()
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(f"photos/{number}.PNG")
    found, planes = gathered("photos", how)[1], PIXELS.transpose(0, 3, 1, 2).astype("f4")
    assert np.array_equal(in_order(found), (planes - 128) / 64 if how else planes)
    assert any("0 to 255" in caveat for caveat in found.caveats) == (how is None)


def test_a_preset_normalizes_images_by_its_options():
    Path("photos").mkdir()
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(f"photos/{number}.png")
    options = {"mean_values": [128] * 3, "std_values": [64] * 3}
    result = quantized(lossy_models.boxes_and_scores(), options=options, inputs="photos")
    assert (kept(result), "0 to 255" in str(result.details["caveats"])) == (["head_Concat15"], False)


def test_the_quantizer_never_gets_a_held_out_sample_or_a_copy_of_one():
    text = """
        import glob, json, sys, numpy as np
        seen = [sorted(float(np.load(p).flat[0]) for p in glob.glob(sys.argv[1] + "/*.npy"))]
        seen += [sorted(float(np.load(p)["input0"].flat[0]) for p in glob.glob(sys.argv[2] + "/*"))]
        sys.exit(json.dumps(seen))
    """
    oracle = script(text, "{inputs} {held_out} {outputs} {keep} {model}")
    with pytest.raises(bisect_onnx.Error) as refusal:
        bisect_onnx.precision(lossy_models.boxes_and_scores(), oracle, inputs=[*samples(4), *samples(4)])
    firsts = [float(array.flat[0]) for array in ARRAYS]
    assert json.loads(str(refusal.value).split("\n")[1]) == [sorted(firsts[1:3]), sorted([firsts[0], firsts[3]])]
    assert refusal.value.exit_code == 4


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"inputs": None}, "made-up values have no true ranges"),
        ({"inputs": samples(1) * 5}, "none to spare"),
        ({"inputs": "nowhere"}, "does not exist"),
        ({"inputs": "list.txt"}, "Line 1 of list.txt names 'gone.npy'"),
        ({"max_error": float("nan")}, "--max-error cannot be"),
        ({"mode": "none"}, "in float already"),
        ({"metric": "metrics.py"}, "names no function"),
        ({"metric": "gone.py:f"}, "is not a file"),
        ({"metric": "list.txt:f"}, "cannot be loaded: NameError"),
        ({"metric": "metrics.py:gone"}, "has no function gone"),
        ({"metric": "metrics.py:similarity"}, "lower is better"),
        ({"metric": "metrics.py:array"}, "not one number"),
        ({"metric": "metrics.py:broken"}, r"IndexError.*metrics.py:4"),
    ],
)
def test_bad_input_is_named(keywords, words):
    Path("metrics.py").write_text(METRICS)
    Path("list.txt").write_text("gone.npy\n")
    with pytest.raises(bisect_onnx.Error, match=words) as refusal:
        quantized(lossy_models.boxes_and_scores(), output="out", **keywords)
    assert (refusal.value.exit_code, Path("out").exists()) == (2, False)


@pytest.mark.parametrize(
    ("oracle", "words"),
    [
        ("pnnx", "pnnx cannot be told to keep nodes in float"),
        (print, "A Python function cannot be told"),
        ("true {model} {converted}", "lacks {keep}"),
        ("true {model} {keep}", "gives no results whose error"),
        ("true {model} {keep} {converted}", "wrote neither"),
        ("cp {keep} {converted} # {model}", "cannot run the converted model"),
    ],
)
def test_an_oracle_that_will_not_do_is_named(oracle, words):
    chain(3)
    with pytest.raises(bisect_onnx.Error, match=words):
        bisect_onnx.precision("model.onnx", oracle, inputs="x.npy")


def test_other_commands_name_keep_as_the_cause():
    chain(3)
    with pytest.raises(bisect_onnx.Error, match="is for onnx-bisect precision"):
        bisect_onnx.check("model.onnx", black_box("error = 0"))
