"""Run the tool of a rebuilt report by hand, as its reporter did. Usage: run_reported.py TOOL MODEL

Exit 3 means wrong values. Where MODEL has samples beside it (MODEL.npy, or inputs/input_N.npy), they are tried first.
"""

import os
import sys

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
tool, path = sys.argv[1:]


def session(model, optimized=False, **settings):
    import onnxruntime as ort

    options = ort.SessionOptions()
    levels = ort.GraphOptimizationLevel
    options.intra_op_num_threads, options.graph_optimization_level = (
        1,
        levels.ORT_ENABLE_ALL if optimized else levels.ORT_DISABLE_ALL,
    )
    for key, value in settings.items():
        setattr(options, key, value)
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def feeds(inputs):
    import numpy as np

    given = (
        [path[:-4] + "npy"]
        if os.path.exists(path[:-4] + "npy")
        else [os.path.join(os.path.dirname(path), f"inputs/input_{n}.npy") for n in range(len(inputs))]
    )
    if all(map(os.path.exists, given)):
        yield {i.name: np.load(file) for i, file in zip(inputs, given, strict=True)}
    for seed in range(8):  # a one-element input shows a sign-dependent fault only half the time
        random, feed = np.random.RandomState(seed), {}
        for i in inputs:
            dtype = {"float": "f4", "double": "f8"}.get(i.type[7:-1], i.type[7:-1])
            feed[i.name] = np.asarray(random.standard_normal([d if isinstance(d, int) else 1 for d in i.shape])).astype(
                dtype
            )
        yield feed


def compare(run):
    """`run(feed)` against unoptimized onnxruntime on the original."""
    import numpy as np

    reference = session(path)
    for feed in feeds(reference.get_inputs()):
        for want, got in zip(reference.run(None, feed), run(feed), strict=True):
            if got is None:
                print("an output is missing")
                sys.exit(3)
            if (
                want.shape != got.shape
                or not np.abs(want.astype("f8") - got).max(initial=0)
                <= 1e-3 * np.abs(want.astype("f8")).max(initial=0) + 1e-9
            ):
                print(
                    "outputs differ in",
                    "shape" if want.shape != got.shape else "values" if np.isfinite(got).all() else "finiteness",
                )
                sys.exit(3)


def rewritten(model):
    """A tool wrote another model: it must load, and give the original's results."""
    result = session(model.SerializeToString())
    compare(lambda feed: result.run(None, {i.name: feed[i.name] for i in result.get_inputs()}))


if tool in ("rknn-build", "rknn-log"):
    if tool == "rknn-log":  # the build returns 0 after this error
        import subprocess

        run = subprocess.run(
            [sys.executable, __file__, "rknn-build", path],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        print(run.stdout)
        sys.exit(bool(run.returncode) or "REGTASK" in run.stdout)
    from rknn.api import RKNN

    rknn = RKNN()
    rknn.config(target_platform="rk3588")
    sys.exit(bool(rknn.load_onnx(model=path) or rknn.build(do_quantization=False) or rknn.export_rknn("out.rknn")))
elif tool == "mnn":
    import _tools  # the mnnconvert command installs a package, and reports usage

    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", "out.mnn", "--bizCode", "x"])
    sys.exit(not os.path.exists("out.mnn"))
elif tool == "onnxruntime":
    optimized = session(path, optimized=True)
    compare(lambda feed: optimized.run(None, feed))
elif tool == "ort-save":
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = (
        ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
        "out.onnx",
    )
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "out.data")
    ort.InferenceSession(path, options)
    session("out.onnx")
elif tool == "ort-float16":
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    session(convert_float_to_float16(onnx.load(path)).SerializeToString())
elif tool == "ort-quantize":
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Reader(CalibrationDataReader):
        samples = feeds(session(path).get_inputs())

        def get_next(self):
            return next(self.samples, None)

    quantize_static(path, "out.onnx", Reader())
elif tool == "onnxsim":
    import onnxsim  # installs onnxruntime with pip if it is missing

    rewritten(onnxsim.simplify(path)[0])
elif tool == "onnxscript":
    import onnx
    from onnxscript.optimizer import optimize

    model = optimize(onnx.load(path))
    rewritten(model)
elif tool == "openvino":
    import openvino

    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    compare(lambda feed: compiled(feed).to_tuple())
else:
    sys.exit(f"unknown tool {tool}")
