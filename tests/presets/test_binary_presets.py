"""The presets whose programs are in no registry. Stand-ins check command lines and logs; real ones run if on PATH."""

import shutil
from pathlib import Path

import pytest
from models import chain, parse, save
from running import cli, cli_json, on_path, operators, run_repro, unzip

TRTEXEC = """
    import re
    if '--help' in sys.argv:
        sys.exit(print('&&&& RUNNING TensorRT.trtexec [TensorRT v{release}] # trtexec --help\\n{manual}'))
    print(*sys.argv[1:], file=open({calls!r}, 'a'), flush=True)
    data = open(sys.argv[1].removeprefix('--onnx='), 'rb').read()
    for name, operator in re.findall(rb'\\x1a.(step_\\d+|n\\d+)".([A-Za-z]+)', data, re.DOTALL):
        print(f'[V] [TRT] Parsing node: {{name.decode()}} [{{operator.decode()}}]', flush=True)
        if name == b'step_37' or operator == b'Sigmoid':
            print('[E] Error[3]: Parameter check failed at: runtime/api/layers.h::setAxis::381', flush=True)
            ctypes.string_at(0)
"""


def trtexec_calls(monkeypatch, tmp_path, release=101600, flags=("--skipInference", "--verbose")):
    manual = "\\n".join(f"  {flag}  What it does" for flag in flags)
    on_path(monkeypatch, "trtexec", TRTEXEC.format(release=release, manual=manual, calls=str(tmp_path / "calls")))
    return tmp_path / "calls"


@pytest.mark.parametrize(
    ("release", "known"),
    [(7000, "--buildOnly --explicitBatch --verbose"), (8503, "--buildOnly --verbose"), (8601, "--skipInference")],
)
def test_trtexec_gets_the_flags_that_its_release_knows_and_the_users(release, known, monkeypatch, tmp_path):
    calls = trtexec_calls(monkeypatch, tmp_path, release, known.split())
    cli("check", save(chain("Relu")), "--oracle", "trtexec", "-O", "flags=--fp16 --verbose", "--sandbox=off")
    assert sorted(calls.read_text().split()) == sorted({"--onnx=model.onnx", "--fp16", "--verbose", *known.split()})


def test_the_last_node_that_trtexec_parsed_is_tried_first(monkeypatch, tmp_path):
    trtexec_calls(monkeypatch, tmp_path)
    result = cli_json(save(chain(*["Relu"] * 60)), "--oracle", "trtexec", "--sandbox=off", "--strategy=quick")
    assert [node["original_name"] for node in result["nodes"]] == ["step_37"]
    assert "Parameter check failed" in result["signature"]["message"]
    assert result["oracle_calls"] <= 5
    assert "trtexec v101600" in Path("model.repro/report.md").read_text()
    assert run_repro(unzip()).returncode == 139


def test_shape_flags_follow_each_candidate(monkeypatch, tmp_path):
    calls = trtexec_calls(monkeypatch, tmp_path)
    model = parse("g (float[n,3] x) => (float[n,3] y) { a = Relu(x) b = Sigmoid(a) y = Neg(b) }")
    model.graph.node[1].name = "step_1"
    flags = "flags=--minShapes=x:1x3 --optShapes=x:4x3 --maxShapes=x:8x3"
    assert operators(cli_json(save(model), "--oracle", "trtexec", "-O", flags, "--sandbox=off")) == ["Sigmoid"]
    first, *_, last = calls.read_text().splitlines()
    assert first.endswith(flags.removeprefix("flags="))
    assert "Shapes" not in last  # its input is static


def test_the_bundle_has_the_repros_names_in_its_flags_and_replays(monkeypatch):
    fails = "b'Sigmoid' in open(sys.argv[1][7:], 'rb').read() and ':8x3' in sys.argv[-1]"
    on_path(monkeypatch, "trtexec", f"if '--help' not in sys.argv and {fails}: sys.exit('[E] Error: too large')")
    model = parse("g (float[n,3] acmeface) => (float[n,3] y) { a = Relu(acmeface) y = Sigmoid(a) }")
    flags = "flags=--minShapes=acmeface:1x3 --maxShapes=acmeface:8x3"
    assert operators(cli_json(save(model), "--oracle", "trtexec", "-O", flags)) == ["Sigmoid"]
    assert not [path for path in unzip().rglob("*.*") if b"acmeface" in path.read_bytes()]
    for source in ("model.repro", "model.repro/repro.zip"):
        assert "fails in the same way" in cli("replay", source, "--yes", exits=1).stdout


def test_devices_stay_visible_in_the_sandbox():
    oracle = "echo x >/dev/zero && test \"$(ls /dev | xargs)\" = '{}' && test -d /sys/devices # {{model}}"
    cli("check", save(), "--oracle", oracle.format(" ".join(sorted(p.name for p in Path("/dev").glob("[!.]*")))))


def test_connxr_gets_exactly_one_input(monkeypatch):
    on_path(
        monkeypatch,
        "connxr",
        """
        assert os.listdir('inputs').count('input_1.pb') == 0 < os.path.getsize(sys.argv[2])
        if b'"\\x03Add' in open(sys.argv[1], 'rb').read(): ctypes.string_at(0)
        """,
    )
    model = parse("g (float[3] x) => (float[3] y) { a = Relu(x) b = Neg(x) y = Add(a, b) }")
    result = cli_json(save(model), "--oracle", "connxr")
    assert (operators(result), result["others"]) == (["Add"], [])
    two = save(parse("g (float[3] a, float[3] b) => (float[3] y) { y = Add(a, b) }"), "two.onnx")
    assert "takes one input" in cli(two, "--oracle", "connxr", exits=2).stderr


def real(*names):
    return pytest.mark.skipif(not all(map(shutil.which, names)), reason=f"{names[0]} is in no registry, nor on PATH")


@real("connxr")
def test_real_connxr_runs_a_model_and_crashes_on_another():
    cli("check", save(chain("Relu", "Sigmoid")), "--oracle", "connxr")
    result = cli_json(save(chain("Relu", "Sigmoid", "Tanh", "Relu")), "--oracle", "connxr")
    assert (operators(result), result["signature"]["ending"]) == (["Tanh"], "SIGSEGV")
