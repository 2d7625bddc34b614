"""`-O flags=...`, and rknn's `cpu_fallback`."""

import pytest
from models import chain, parse, save
from real import TORCH, checker
from running import cli, on_path

from bisect_onnx.errors import BadInput
from bisect_onnx.presets import PRESETS
from bisect_onnx.presets.resolve import check_options

WITH_FLAGS = ("pnnx", "ncnn", "mnn", "onnx2tf", "openvino", "connxr", "iree", "trtexec")
ERF = parse("g (float[1,4,6,8] x) => (float[1,4,6,8] y) { r = Relu(x) y = Erf(r) }")


@pytest.mark.parametrize("name", WITH_FLAGS)
def test_flags_must_split_and_need_consent_in_a_bundle(name):
    with pytest.raises(BadInput, match="cannot be split"):
        check_options(PRESETS[name], {"flags": "'open"})
    assert "flags" not in PRESETS[name].harmless


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("openvino", {"flags": "--verbose", "ir": "false"}, "ir=false"),
        ("ncnn", {"flags": "optlevel=1", "stages": "onnx2ncnn"}, "flags are for pnnx"),
        ("rknn-build", {"cpu_fallback": "true"}, "allow, fail"),
    ],
)
def test_what_cannot_be_followed_is_refused(name, options, cause):
    with pytest.raises(BadInput, match=cause):
        check_options(PRESETS[name], options)


@pytest.mark.parametrize(
    ("name", "flags", "trait"),
    [
        ("mnn", "--fp16", "half_precision"),
        ("mnn", "--weightQuantBits=8", "quantizes"),
        ("ncnn", "fp16=1", "half_precision"),
        ("openvino", "--compress_to_fp16 True", "half_precision"),
    ],
)
def test_the_tolerance_follows_flags_for_less_precision(name, flags, trait):
    preset = PRESETS[name]
    plain, flagged = (preset.traits(preset.settings({**preset.for_compare, "flags": text})) for text in ("", flags))
    assert (getattr(plain, trait), getattr(flagged, trait)) == (False, True)


def test_connxr_gets_its_flags_last(monkeypatch):
    on_path(monkeypatch, "connxr", "assert sys.argv[3:] == ['--dump-file', 'two words']")
    cli("check", save(chain("Relu")), "--oracle", "connxr", "-O", "flags=--dump-file 'two words'")


def test_pnnx_on_a_device_gets_its_flags_last():
    preset = PRESETS["pnnx"]
    words = preset.arguments(preset.settings({"flags": "device=cpu optlevel=1", "fp16": "0"}), None, "")
    assert words == ["model.onnx", "fp16=0", "device=cpu", "optlevel=1"]


@pytest.mark.converter
@pytest.mark.parametrize(
    ("oracle", "options", "said"),
    [
        ("pnnx@20261020", {"flags": "optlevel=1 moduleop=acme"}, "moduleop = acme"),
        ("ncnn@1.0.20261020", {"flags": "moduleop=acme ncnnparam=elsewhere.param"}, "moduleop = acme"),
        ("mnn@3.6.1", {"flags": "--optimizePrefer 2 --dumpPass"}, "[DumpPass]"),
        ("openvino@2026.1.0", {"flags": "--verbose", "static": "true"}, "Total execution time"),
        ("onnx2tf@2.6.9", {"flags": "-v info", "not_use_onnxsim": "true", "batch_size": "1"}, "Model loaded"),
    ],
)
def test_flags_reach_the_real_converter_and_its_results_agree(oracle, options, said):
    with checker(oracle, compare=not oracle.startswith("pnnx"), usual=options) as check:
        failure, run = check(save(ERF))
    assert (failure, run.code) == (None, 0)
    assert said in run.log


@pytest.mark.converter
@pytest.mark.parametrize("oracle", ["openvino@2026.1.0", "onnx2tf@2.6.9"])
def test_an_unknown_flag_is_not_blamed_on_the_model(oracle):
    done = cli(save(ERF), "--oracle", oracle, "-O", "flags=--bogus", exits=4)
    assert "fails like this on any model" in done.stderr


@pytest.mark.converter
@pytest.mark.parametrize("release", ["2.3.2", "2.5.0"])
def test_a_layer_on_the_cpu_is_a_failure_that_names_its_operator(release):
    on_npu = save(parse("g (float[1,4,8,8] x) => (float[1,4,8,8] y) { y = Relu(x) }"), "npu.onnx")
    on_cpu = save(parse("g (float[1,4,8,8] x) => (float[1,4,8,8] y) { r = Relu(x) a = Atan(r) y = Sign(a) }"))
    with checker(f"rknn-build@{release}", [TORCH], compare=True, usual={"cpu_fallback": "fail"}) as check:
        assert check(on_npu)[0] is None
        assert check(on_cpu, options={"cpu_fallback": "allow"})[0] is None
        assert str(check(on_cpu)[0]).endswith("fall back to the CPU: Atan, Sign")
