"""Splitting a model between device and host, on converters that are Python functions or small scripts."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from curing import OUT, fuses, rejects, remaining, work_around
from models import assert_valid, op_types, parse, save, shapes
from onnx import TensorProto, numpy_helper
from running import cli, stand_in
from scripted import error, passes, segfault

from benchmarks.cure_judge import reference
from bisect_onnx.legalize.split import timing

RANDOM = np.random.default_rng(0)


def network(body, outputs="float[2,16] y", inputs="float[2,16] x", constants=""):
    """Its weights `w` and `v` are 16 by 16, and `thin` is 16 by 1."""
    model = parse(f"g ({inputs}) => ({outputs}) {constants and f'<{constants}>'} {{ {body} }}")
    for name, columns in (("w", 16), ("v", 16), ("thin", 1)):
        if f" {name})" in body:
            weight = RANDOM.normal(0, 0.1, (16, columns)).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return model


TAIL = "a = MatMul(x, w) b = Abs(a) c = MatMul(b, v) [bad] d = Exp(c) e = Abs(d) y = Neg(e)"
MIDDLE = "a = MatMul(x, w) [bad] b = Exp(a) y = MatMul(b, v)"


def layout(result):
    return [(stage["on"], op_types(OUT / stage["model"])) for stage in result["split"]["stages"]]


def assert_chain_equals(result, model, **feeds):
    """As the manual says: in order, with tensors passed by name."""
    feeds = feeds or {"x": RANDOM.normal(size=(2, 16)).astype(np.float32)}
    tensors = dict(feeds)
    for stage in result["split"]["stages"]:
        assert_valid(onnx.load(OUT / stage["model"]))
        values = reference(OUT / stage["model"], {name: tensors[name] for name in stage["inputs"]})
        tensors |= dict(zip(stage["outputs"], values, strict=True))
    by_script = runpy.run_path(str(OUT / "split/run.py"))["run"](feeds)
    for value, expected in zip(model.graph.output, reference(model.SerializeToString(), feeds), strict=True):
        np.testing.assert_allclose(tensors[value.name], expected, rtol=1e-4, atol=1e-6)
        np.testing.assert_array_equal(by_script[value.name], tensors[value.name])


def test_the_device_gets_the_cures_and_the_host_keeps_the_users_nodes():
    result = work_around(rejects("Abs", "Exp"), model := network(TAIL))
    [device, host] = result["split"]["stages"]
    assert layout(result) == [("device", ["MatMul", "Mul", "Max", "MatMul"]), ("host", ["Exp", "Abs", "Neg"])]
    assert (result["status"], result["split"]["device_share"], result["why_no_split"]) == ("blocked", 1, None)
    assert (device["inputs"], device["outputs"], host["inputs"], host["outputs"]) == (["x"], ["c"], ["c"], ["y"])
    assert list(onnx.load(OUT / host["model"]).graph.node) == list(model.graph.node[3:])
    assert [node["name"] for change in device["changes"] for node in change["nodes"]] == ["#1"]
    assert "100% of the work runs on the device. Exp and 2 nodes behind it run on the host." in result["summary"]
    assert "bad: exit 1: error: no layer for Exp" in result["summary"] and "has not been run" in result["summary"]
    assert onnx.load(OUT / device["model"]) in [run.model for run in result["runs"]]
    assert_chain_equals(result, model)


@pytest.mark.parametrize(
    ("body", "sides", "share"),
    [
        (MIDDLE, ["device", "host", "device"], 1),
        ("n = Neg(x) e = Exp(n) y = MatMul(e, w)", ["host", "device"], 1),
        ("e = Exp(x) a = MatMul(e, w) y = Exp(a)", ["host", "device", "host"], 1),
        ("a = MatMul(x, w) b = MatMul(a, v) e = Exp(b) t = MatMul(e, thin) y = Add(t, b)", ["device", "host"], 32 / 33),
        ("e = Exp(x) a = MatMul(x, w) y = Add(a, e)", ["device", "host"], 1),
    ],
)
def test_the_stages_follow_the_blockers_and_the_work(body, sides, share):
    result = work_around(rejects("Exp"), model := network(body))
    assert ([side for side, _ in layout(result)], result["split"]["device_share"]) == (sides, share)
    assert ("takes inner tensors" in result["summary"]) == ("device" in sides[1:])
    assert_chain_equals(result, model)


def test_cheap_nodes_go_to_the_host_for_a_narrower_edge_and_for_a_float():
    body = "a = MatMul(x, w) t = Tile(a, times) y = Exp(t)"
    result = work_around(rejects("Exp"), network(body, "float[64,16] y", constants="int64[2] times = {32, 1}"))
    assert layout(result) == [("device", ["MatMul"]), ("host", ["Tile", "Exp"])]


def test_an_edge_of_integers_is_avoided_though_it_is_narrower():
    model = network("a = MatMul(x, w) i = ArgMax<axis=1>(a) [bad] y = NonZero(i)", "int64[2,?] y")
    result = work_around(rejects("NonZero"), model)
    assert layout(result) == [("device", ["MatMul"]), ("host", ["ArgMax", "NonZero"])]
    assert_chain_equals(result, model)


def test_the_cut_moves_away_from_a_rank_that_the_device_refuses():
    def script(run):
        ranks = map(len, shapes(run.model.graph.input))
        return rejects("Exp")(run) or (max(ranks) > 4 and error("error: inputs have at most four dimensions"))

    body = "a = MatMul(x, w) r = Reshape(a, five) [bad] e = Exp(r) m = MatMul(e, v) y = MatMul(x, w)"
    model = network(body, "float[2,16] y, float[1,1,1,2,16] m", constants="int64[5] five = {1, 1, 1, 2, 16}")
    result = work_around(script, model)
    assert layout(result) == [("device", ["MatMul", "MatMul"]), ("host", ["Reshape", "Exp", "MatMul"])]
    assert "refuses the tensor at that cut" in result["summary"] and remaining(result) == [["bad"]]
    assert_chain_equals(result, model)


def test_the_cut_moves_where_only_an_output_provokes_a_failure():
    def script(run):
        outputs = {value.name for value in run.model.graph.output}
        ends_in_sum = any(node.op_type == "Add" and node.output[0] in outputs for node in run.model.graph.node)
        return rejects("Exp")(run) or (ends_in_sum and segfault())

    result = work_around(script, model := network("a = MatMul(x, w) s = Add(a, a) y = Exp(s)"))
    assert layout(result)[0][1][0] == "MatMul" and layout(result)[0][1][-1] != "Add"
    assert_chain_equals(result, model)


def test_of_a_pattern_with_no_cure_only_the_cheap_node_goes_to_the_host():
    def script(run):
        return run.has("Exp") and any(map(run.has, ("MatMul", "Gemm", "Conv", "Einsum", "ReduceSum"))) and segfault()

    result = work_around(script, network("a = MatMul(x, w) y = Exp(a)"))
    assert layout(result) == [("device", ["MatMul"]), ("host", ["Exp"])]


def test_a_split_with_little_on_the_device_is_not_made():
    many = " ".join(
        f"a{n} = MatMul({f'e{n - 1}' if n else 'x'}, w) s{n} = Sin(a{n}) e{n} = Exp(s{n})" for n in range(25)
    )
    result = work_around(rejects("Exp"), network(many, "float[2,16] e24"))
    assert (result["split"], (OUT / "split").exists()) == (None, False)
    assert "no split between device and host: only 4% of the work would run on the device." in result["summary"]


def test_a_cured_model_is_not_split():
    result = work_around(rejects("Abs"), network(TAIL))
    assert (result["status"], result["split"], result["why_no_split"]) == ("cured", None, None)


FLATTENED = "s = Shape<end=1>(x) a = MatMul(x, w) e = Exp(a) to = Concat<axis=0>(s, rest) y = Reshape(e, to)"
BATCHED = {"outputs": "float[N,4,4] y", "inputs": "float[N,16] x", "constants": "int64[2] rest = {4, 4}"}


def test_dynamic_shapes_stay_dynamic():
    result = work_around(rejects("Exp"), model := network(FLATTENED, **BATCHED))
    device = onnx.load(OUT / result["split"]["stages"][0]["model"])
    assert op_types(device) == ["MatMul"] and device.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "N"
    assert_chain_equals(result, model, x=np.ones((7, 16), np.float32))


def test_shapes_that_must_be_frozen_are_frozen_for_all_stages():
    def script(run):
        return rejects("Exp")(run) or (any("?" in shape for shape in shapes(run.model.graph.input)) and segfault())

    result = work_around(script, model := network(FLATTENED, **BATCHED), input_shapes={"x": (5, 16)})
    assert layout(result) == [("device", ["MatMul"]), ("host", ["Exp", "Reshape"])]
    assert "frozen to x:5x16" in result["split"]["caveats"][0]
    assert_chain_equals(result, model, x=np.ones((5, 16), np.float32))


SELECTED = """a = MatMul(x, w) m = ReduceMax<axes=[1], keepdims=0>(a) g = Greater(m, least)
    [bad] r = Compress<axis=0>(a, g) y = MatMul(r, v)"""


@pytest.mark.parametrize("takes_any_size", [True, False])
def test_a_size_that_depends_on_values_is_never_frozen(takes_any_size):
    def script(run):
        is_dynamic = any("?" in shape for shape in shapes(run.model.graph.input))
        return rejects("Compress")(run) or (is_dynamic and not takes_any_size and segfault())

    result = work_around(script, model := network(SELECTED, "float[?,16] y", "float[8,16] x", "float least = {0.1}"))
    assert [side for side, _ in layout(result)] == ["device", "host", *["device"] * takes_any_size]
    assert ("The size of r may depend on values" in result["summary"]) == takes_any_size
    for rows in (1, 6):
        sample = np.zeros((8, 16), np.float32)
        sample[:rows] = 9 * RANDOM.normal(size=(rows, 16))
        assert_chain_equals(result, model, x=sample)


def test_a_sequence_stays_on_one_side_and_what_is_taken_from_it_has_a_fixed_size():
    body = "a = MatMul(x, w) q = SequenceConstruct(a, a) t = SequenceAt(q, one) e = Exp(t) y = MatMul(e, v)"
    result = work_around(
        rejects("Exp"), model := network(body, constants="int64 one = {1}"), input_shapes={"x": (2, 16)}
    )
    assert [stage["inputs"] for stage in result["split"]["stages"]] == [["x"], ["t"], ["e"]]
    assert_chain_equals(result, model)


def test_ir_3_and_an_input_that_is_unread_or_handed_through():
    model = network(MIDDLE, "float[2,16] y, float[2,16] x", "float[2,16] x, float[3] unread")
    model.ir_version, model.opset_import[0].version = 3, 8
    model.graph.input.extend(onnx.helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer)
    result = work_around(rejects("Exp"), model)
    assert [stage["inputs"] for stage in result["split"]["stages"]] == [["x"], ["a"], ["b"]]
    assert_chain_equals(result, model, x=np.ones((2, 16), np.float32), unread=np.ones(3, np.float32))


def test_constants_that_both_sides_read_are_in_both():
    body = """k = Constant<value_float=2.0>() r = Sqrt(k) a = MatMul(x, w) b = Mul(a, r) c = MatMul(b, v)
        e = Exp(c) y = Mul(e, r)"""
    result = work_around(rejects("Exp"), model := network(body, "float[2,16] y, float r, float[2,16] b"))
    assert [stage["inputs"] for stage in result["split"]["stages"]] == [["x"], ["c"]]
    assert_chain_equals(result, model)


def test_a_blocker_in_a_body_takes_its_loop_to_the_host_and_its_rounds_count():
    body = """a = MatMul(x, w) y = Loop(rounds, go, a)
        <body = b (int64 i, bool c, float[2,16] s) => (bool d, float[2,16] e) {
        d = Identity(c) m = MatMul(s, v) e = Exp(m) }>"""
    model = network(body, constants="int64 rounds = {2}, bool go = {1}")
    result = work_around(rejects("Exp"), model)
    assert [side for side, _ in layout(result)] == ["device", "host"] and result["split"]["device_share"] == 1 / 3
    assert_chain_equals(result, model)


def test_a_function_is_cut_through():
    model = network("y = local.block(x, w)")
    model.opset_import.add(domain="local", version=1)
    text = '<domain: "local", opset_import: ["": 17]> block (p, q) => (r) { m = MatMul(p, q) r = Exp(m) }'
    model.functions.append(onnx.parser.parse_function(text))
    result = work_around(lambda run: b'"\x03Exp' in run.model.SerializeToString() and error("error: no Exp"), model)
    assert layout(result) == [("device", ["MatMul"]), ("host", ["Exp"])]
    assert_chain_equals(result, model)


def test_a_search_that_runs_out_of_time_still_leaves_a_split(clock):
    def slow(run):
        is_hard = run.has("Exp") or (run.has("Sigmoid") and fuses(run, "Sigmoid", "Sin"))
        return (
            error("error: no layer for Exp" if run.has("Exp") else "error: fused", seconds=5) if is_hard else passes()
        )

    model = network("a = MatMul(x, w) e = Exp(a) s = Sigmoid(e) y = Sin(s)")
    result = work_around(slow, model, max_time=28)
    assert (result["status"], layout(result)[0]) == ("stopped", ("device", ["MatMul"])) and result["seconds"] < 30
    assert_chain_equals(result, model)


def test_with_no_culprit_found_in_time_the_cheap_end_is_tried_on_the_host(clock):
    def script(run):
        return (error("error: too much", seconds=4) if run.has("Sin", "Cos", "Atan") else None) or passes(seconds=1)

    model = network("a = MatMul(x, w) s = Sin(a) c = Cos(s) y = Atan(c)")
    result = work_around(script, model, max_time=24)
    assert layout(result) == [("device", ["MatMul"]), ("host", ["Sin", "Cos", "Atan"])]
    assert result["status"] == "stopped" and "at nodes that were not found" in result["summary"]
    assert_chain_equals(result, model)


def test_a_long_search_ends_once_the_split_has_the_work(monkeypatch):
    model = network("a = MatMul(x, w) e = Exp(a) l = Log(e) f = Abs(l) y = Exp(f)")
    thorough = work_around(rejects("Exp", "Log", "Abs"), model)
    monkeypatch.setattr(timing, "CALLS_FOR_CURES", 0)
    monkeypatch.setattr(timing, "MOST_CALLS", 0)
    result = work_around(rejects("Exp", "Log", "Abs"), model)
    assert (result["status"], layout(result)) == ("blocked", layout(thorough))
    assert (thorough["all_listed"], result["all_listed"]) == (True, False) and "took long" in result["caveats"][0]
    assert result["oracle_calls"] < thorough["oracle_calls"]


def test_an_early_split_does_not_stand_in_the_way_of_a_cure(monkeypatch):
    monkeypatch.setattr(timing, "CALLS_FOR_CURES", 0)
    result = work_around(rejects("Abs"), network("a = MatMul(x, w) y = Abs(a)"))
    assert ["MatMul"] in [op_types(run.model) for run in result["runs"] if run.model.graph.output[0].name == "a"]
    assert (result["status"], result["split"], (OUT / "split").exists()) == ("cured", None, False)


def test_an_unchanged_script_and_external_data():
    model = network(MIDDLE)
    onnx.save(
        onnx.load(save(model)), "net.onnx", save_as_external_data=True, location="net.onnx.data", size_threshold=0
    )
    Path("convert.sh").write_text(
        "test -s net.onnx.data || exit 2; if grep -aq '\"\x03Exp' net.onnx; then echo 'error: no Exp'; exit 1; fi"
    )
    result = json.loads(cli("workaround", "net.onnx", "--oracle", "sh convert.sh", "-o", OUT, "--json", exits=1).stdout)
    assert [(file.parent.name, file.stat().st_size) for file in sorted(OUT.glob("split/*/*.data"))] == [
        ("1-device", 1024),
        ("3-device", 1024),
    ]
    assert_chain_equals(result, model)


def needs_names(*names):
    def script(run):
        have = {value.name for value in (*run.model.graph.input, *run.model.graph.output)}
        missing = [name for name in names if name not in have]
        return error(f"KeyError: the model lacks {missing[0]}") if missing else rejects("Exp")(run)

    return script


def test_a_script_for_the_models_own_inputs_gets_the_first_stage_and_is_told_so():
    result = work_around(needs_names("x"), model := network(MIDDLE))
    assert (layout(result), result["split"]["device_share"]) == (
        [("device", ["MatMul"]), ("host", ["Exp", "MatMul"])],
        0.5,
    )
    assert "Only the first stage can run on the device" in result["split"]["caveats"][0]
    assert_chain_equals(result, model)


def test_a_script_for_the_models_own_outputs_is_told_why_there_is_no_split():
    result = work_around(needs_names("x", "y"), network(TAIL))
    assert result["split"] is None and "read their names and shapes from the model" in result["why_no_split"]
    assert not any("KeyError" in left["failure"] for left in result["remaining"])


def test_each_device_stage_is_compared_on_the_values_that_reach_it():
    """This converter goes wrong on a negative `b`, which Exp never gives, and on a Relu behind `b`."""
    oracle = stand_in("""
        if has("Exp"): sys.exit("error: no layer for Exp")
        sys.path += sys.argv[4:]
        import numpy as np, onnxruntime
        session = onnxruntime.InferenceSession(sys.argv[1])
        feeds = {v.name: np.load(f"{sys.argv[2]}/input_{n}.npy") for n, v in enumerate(session.get_inputs())}
        for n, result in enumerate(session.run(None, feeds)):
            is_wrong = "b" in feeds and (feeds["b"].min() < 0 or has("Relu"))
            np.save(f"{sys.argv[3]}/output_{n}.npy", result + is_wrong)
    """)
    model = network("a = MatMul(x, w) b = Exp(a) m = MatMul(b, v) y = Relu(m)")
    oracle += f" {{inputs}} {{outputs}} {Path(np.__file__).parents[1]}"
    result = json.loads(cli("workaround", save(model), "--oracle", oracle, "-o", OUT, "--json", exits=1).stdout)
    side, operators = layout(result)[2]
    assert (side, "MatMul" in operators, "Relu" in operators) == ("device", True, False)
    assert (result["split"]["run_by"], result["split"]["compared"]) == (["your command"], True)


def test_the_script_runs_anywhere_and_calls_the_device_in_one_place():
    model = network(MIDDLE)
    model.graph.node[2].output[0] = model.graph.output[0].name = "file"
    work_around(rejects("Exp"), model)
    script = (OUT / "split").rename("elsewhere") / "run.py"

    def run(*arguments):
        return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, check=False)

    assert run().stdout == "'file' (2, 16) differs from the original's by at most 0\n"
    np.savez("in.npz", x=(sample := np.ones((2, 16), np.float32)))
    assert run("in.npz", "out.npz").returncode == 0
    assert np.array_equal(np.load("out.npz")["file"], reference(model.SerializeToString(), {"x": sample})[0])
    np.savez("other.npz", image=sample)
    assert "lacks the inputs ['x']" in run("other.npz").stderr and "Traceback" not in run("missing.npz").stderr
    [mark] = [line for line in script.read_text().splitlines() if "CALL YOUR DEVICE HERE" in line]
    script.write_text(script.read_text().replace(mark, "    print(stage['model'])"))
    assert run().stdout.splitlines()[:2] == ["1-device/model.onnx", "3-device/model.onnx"]


def test_what_the_user_wrote_into_the_split_outlasts_another_run():
    work_around(rejects("Exp"), model := network(MIDDLE))
    work_around(rejects("Exp"), model)
    assert not (OUT / "earlier").exists()
    (OUT / "split/run.py").write_text("mine")
    assert "is kept in" in work_around(rejects("Exp"), model)["summary"]
    assert (OUT / "earlier/1/split/run.py").read_text() == "mine"


def test_the_report_draws_the_stages_and_keeps_names_text():
    model = network(MIDDLE)
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "<script>a"
    work_around(rejects("Exp"), model)
    page = (OUT / "report.html").read_text()
    assert (page.count('<g class="device">'), page.count('<g class="host">')) == (2, 1)
    assert "&lt;script&gt;a float[2,16]" in page and "<script" not in page and "Stage 3: 50% of the work" in page


def test_half_precision_is_handed_on_in_the_type_that_each_stage_declares():
    def script(run):
        is_half = any(value.type.tensor_type.elem_type == TensorProto.FLOAT16 for value in run.model.graph.input)
        return rejects("Exp")(run) or (is_half and error("error: half precision"))

    model = parse("g (float16[2,2] x) => (float16[2,2] y) { a = MatMul(x, x) y = Exp(a) }")
    result = work_around(script, model)
    assert "float32 now" in result["split"]["caveats"][0]
    outputs = runpy.run_path(str(OUT / "split/run.py"))["run"]({"x": np.eye(2, dtype=np.float16)})
    np.testing.assert_allclose(outputs["y"], np.exp(np.eye(2)), rtol=1e-3)
