"""Each converter as its own manual calls it. Nothing here comes from the presets, whose verdicts it is to check.

Usage: python by_hand.py CONVERTER MODEL ...

It runs in the converter's interpreter. Beside each model are the samples, x0.npy and so on, and `dynamic` if the user
would give their shapes. It writes y0.npy and so on there, and `status`.
"""

import ctypes
import glob
import importlib
import importlib.util
import math
import os
import re
import subprocess
import sys
import traceback
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
SKIPS_ONNXSIM = "--not_use_onnxsim" in sys.argv  # onnx2tf starts it three times for each model
IMPORTS = {  # once for all models
    "rknn": ["rknn.api"],
    "ncnn": ["numpy"],
    "onnxruntime": ["onnxruntime"],
    "tensorrt": ["numpy", "tensorrt_rtx_bindings"],
    "mnn": ["onnx", "MNN"],
    "opencv": ["onnx", "cv2"],
    "openvino": ["openvino"],
    "tvm": ["tvm.relax.frontend.onnx"],
    "iree": ["iree.compiler.tools.import_onnx.__main__", "iree.runtime"],
    "onnx2tf": ["onnx2tf.onnx2tf", "onnx2tf.tflite_builder", "ai_edge_litert.interpreter"],
    "onnxruntime_quantize": ["onnxruntime.quantization"],
}


def pnnx(model, *flags):
    binary = Path(importlib.util.find_spec("pnnx").submodule_search_locations[0], "pnnx")
    shapes = [f"inputshape={Path('dynamic').read_text()}"] if Path("dynamic").exists() else []
    subprocess.run([binary, model, *shapes, *flags], check=True)
    return []


def ncnn(model):
    """The calls are those of the script that pnnx writes, which needs torch only to make up inputs."""
    import ncnn

    pnnx(model, "fp16=0", "ncnnparam=m.param", "ncnnbin=m.bin", "ncnnpy=m.py")
    script, net = Path("m.py").read_text(), ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    assert net.load_param("m.param") == net.load_model("m.bin") == 0
    extractor, feeds, results = net.create_extractor(), samples(), []
    for number, axis in re.findall(r'input\("in(\d+)".*batch_index=(\d+)', script):
        data = feeds[int(number)].astype("int32" if feeds[int(number)].dtype.kind in "iu" else "float32")
        data = data.reshape(data.shape or 1)  # ncnn has no scalars
        extractor.input(f"in{number}", ncnn.Mat(data, batch_index=int(axis)).clone())
    for name, axis in re.findall(r"(out\d+)\.numpy\(batch_index=(\d+)", script):
        status, result = extractor.extract(name)
        assert status == 0
        results.append(result.numpy(batch_index=int(axis)).copy())
    if "batch_index" not in script:  # older releases take one item of a batch
        for number, squeezes in re.findall(r'input\("in(\d+)", ncnn.Mat\(in\d+(\.squeeze)?', script):
            extractor.input(f"in{number}", ncnn.Mat(feeds[int(number)][0 if squeezes else ...]).clone())
        results = [extractor.extract(name)[1].numpy().copy() for name in re.findall(r'extract\("(out\d+)', script)]
    return results


def rknn(model):
    import onnx
    from rknn.api import RKNN

    tool, feeds, sizes = RKNN(), samples(), {}
    if Path("shapes").exists():
        names = [value.name for value in onnx.load(model).graph.input]
        sizes = {"inputs": names[: len(feeds)], "input_size_list": [list(data.shape) for data in feeds]}
    tool.config(target_platform="rk3588")
    assert tool.load_onnx(model, **sizes) == tool.build(do_quantization=False) == tool.export_rknn("m.rknn") == 0
    Path("converted").touch()
    assert tool.init_runtime() == 0
    return tool.inference(feeds, data_format=["nchw"] * len(feeds))


def onnxruntime(model):
    import numpy as np
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    feeds = {value.name: data for value, data in zip(session.get_inputs(), samples(), strict=True)}
    if session.get_outputs()[0].type != "tensor(bfloat16)":
        return session.run(None, feeds)
    wrapped = {name: onnxruntime.OrtValue.ortvalue_from_numpy(data) for name, data in feeds.items()}
    [result] = session.run_with_ort_values(None, wrapped)
    halves = np.frombuffer(ctypes.string_at(result.data_ptr(), 2 * math.prod(result.shape())), "uint16")
    return [np.stack([np.zeros_like(halves), halves], 1).view("float32").reshape(result.shape())]


def tensorrt(model):
    import tensorrt_rtx_bindings as trt

    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    network, config = builder.create_network(0), builder.create_builder_config()
    parser, profile = trt.OnnxParser(network, logger), builder.create_optimization_profile()
    assert parser.parse_from_file(model)
    for tensor, data in zip(map(network.get_input, range(network.num_inputs)), samples(), strict=True):
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *[data.ravel().tolist()] * 3)
        elif -1 in tensor.shape:
            profile.set_shape(tensor.name, *[data.shape] * 3)
    config.add_optimization_profile(profile)
    assert builder.build_serialized_network(network, config) is not None
    return []


def mnn(model):
    import _tools  # what the mnnconvert command calls, before it reports usage
    import MNN

    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", model, "--MNNModel", "m.mnn"])
    assert Path("m.mnn").exists()
    feeds = [data.astype("f4" if data.dtype.kind == "f" else "i4") for data in samples()]
    kinds = {"f": MNN.expr.float, "i": MNN.expr.int}
    values = [MNN.expr.const(data, list(data.shape), MNN.expr.NCHW, kinds[data.dtype.kind]) for data in feeds]
    results = MNN.nn.load_module_from_file("m.mnn", *ends(model)).forward(values)
    assert results
    plain = [MNN.expr.convert(result, MNN.expr.NCHW) for result in results]
    return [result.read().copy() for result in plain]


def opencv(model):
    import cv2

    net, (inputs, outputs) = cv2.dnn.readNetFromONNX(model), ends(model)
    for name, data in zip(inputs, samples(), strict=True):
        net.setInput(cv2.Mat(data, wrap_channels=False), name)
    return net.forward(outputs)


def openvino(model):
    import openvino as ov

    compiled = ov.compile_model(ov.convert_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    Path("converted").touch()
    results = compiled(samples())
    return [
        (data.view("u2").astype("u4") << 16).view("f4") if port.element_type == ov.Type.bf16 else data
        for port, data in results.items()
    ]


def tvm(model):
    import numpy as np
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    shapes = {name: list(data.shape) for name, data in zip(ends(model)[0], samples(), strict=True)}
    module = from_onnx(onnx.load(model), shapes if Path("dynamic").exists() else None)
    built = tvm.compile(tvm.relax.transform.DecomposeOpsForInference()(module), "llvm")
    machine = tvm.relax.VirtualMachine(built, tvm.cpu())
    Path("converted").touch()
    results = machine["main"](*map(tvm.runtime.tensor, samples()))
    results = [results] if len(ends(model)[1]) == 1 else results
    return [np.array(result.numpy() if hasattr(result, "numpy") else result, "f8") for result in results]


def iree(model):
    import iree.compiler
    import iree.runtime
    import onnx
    from iree.compiler.tools.import_onnx import __main__ as importer

    is_old = any(not entry.domain and entry.version < 17 for entry in onnx.load(model).opset_import)
    importer.main(importer.parse_arguments([model, "-o", "m.mlir", *["--opset-version", "17"] * is_old]))
    flags = ["--iree-llvmcpu-target-cpu=generic", "--iree-input-demote-f64-to-f32=false"]
    iree.compiler.compile_file("m.mlir", output_file="m.vmfb", target_backends=["llvm-cpu"], extra_args=flags)
    module = iree.runtime.load_vm_flatbuffer_file("m.vmfb", driver="local-sync")
    Path("converted").touch()
    results = module[module.vm_module.function_names[0].removesuffix("$async")](*samples())
    arrays = [result.to_host() for result in (results if isinstance(results, tuple) else [results])]
    return [array if array.dtype.kind in "iu" else array.astype("f8") for array in arrays]


def onnx2tf(model):
    """It takes a tensor whose shape is not the model's to have its channels last."""
    import numpy as np
    import onnx
    import onnx2tf
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter

    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    onnx.save(onnx.load(model), "m.onnx")  # it rewrites its input
    feeds = dict(zip(ends(model)[0], samples(), strict=True))
    shapes = [f"{name}:{','.join(map(str, data.shape))}" for name, data in feeds.items()]
    fixed = shapes if Path("dynamic").exists() else None
    onnx2tf.convert("m.onnx", output_folder_path="m", overwrite_input_shape=fixed, not_use_onnxsim=SKIPS_ONNXSIM)
    net = Interpreter("m/m_float32.tflite")
    given = {}
    for detail, data in zip(net.get_input_details(), feeds.values(), strict=True):
        fits = all(size in (-1, ours) for size, ours in zip(detail["shape_signature"], data.shape, strict=False))
        data = data if fits or data.ndim < 3 else np.moveaxis(data, 1, -1)
        given[detail["index"]] = np.array(data, detail["dtype"], ndmin=len(detail["shape"]))
        net.resize_tensor_input(detail["index"], given[detail["index"]].shape)
    net.allocate_tensors()
    Path("converted").touch()
    for index, data in given.items():
        net.set_tensor(index, data)
    net.invoke()
    shapes = [result.shape for result in onnxruntime.InferenceSession(model).run(None, feeds)]
    results = [net.get_tensor(detail["index"]) for detail in net.get_output_details()]
    return [r if r.shape == s or r.ndim < 3 else np.moveaxis(r, -1, 1) for r, s in zip(results, shapes, strict=True)]


def onnxruntime_quantize(model):
    import onnx
    from onnxruntime import InferenceSession, quantization

    quantization.quantize_dynamic(onnx.load(model), "m.onnx")
    InferenceSession("m.onnx")
    Path("converted").touch()
    return onnxruntime("m.onnx")


def trtexec(model):
    shapes = Path("shapes").read_text() if Path("dynamic").exists() else ""
    subprocess.run(["trtexec", f"--onnx={model}", *[f"--shapes={shapes}"] * bool(shapes)], check=True)
    return []


def connxr(model):
    subprocess.run(["connxr", model, "x0.pb"], check=True)
    return []


def ends(model):
    """The names of its inputs, and of its outputs."""
    import onnx

    graph = onnx.load(model, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    return [value.name for value in graph.input if value.name not in constants], [value.name for value in graph.output]


def samples():
    import numpy as np

    return [np.load(f"x{index}.npy") for index in range(len(glob.glob("x*.npy")))]


def run(convert, model):
    os.chdir(model.parent)
    with open("log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        for index, result in enumerate(convert(model.name)):
            sys.modules["numpy"].save(f"y{index}.npy", result)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    for module in IMPORTS.get(sys.argv[1], []):
        importlib.import_module(module)
    for path in (Path(word) for word in sys.argv[2:] if not word.startswith("--")):
        if not os.fork():
            run(globals()[sys.argv[1]], path)
        path.with_name("status").write_text(str(os.wait()[1]))
