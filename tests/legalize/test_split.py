"""Where a split cuts, and how the cut moves when a device stage fails."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from curing import OUT, rejects, remaining, work_around
from models import save, shapes
from running import cli, stand_in
from scripted import error, segfault
from splitting import MIDDLE, TAIL, assert_chain_equals, layout, network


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


def test_cheap_nodes_go_to_the_host_for_a_narrower_edge():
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
