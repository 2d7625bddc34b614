"""Parse a model with TensorRT, or else TensorRT-RTX, build an engine, and run that if the option `run` is set.

Usage: python run_tensorrt.py MODEL [OPTIONS_AS_JSON]
"""

from __future__ import annotations

import ctypes
import fnmatch
import importlib.util
import os
import sys
from typing import Any

if not os.path.exists(os.path.join(os.path.dirname(__file__), "driving.py")):  # a bundle has it beside this script
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "shared"))
import driving
from driving import converter

with driving.importing():
    import numpy as np

    # The package tensorrt-rtx only gives the bindings a shorter name.
    found = filter(importlib.util.find_spec, ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings"))
    trt = importlib.import_module(next(found, "tensorrt"))

IN_RANGE, OUT_RANGE = 2.0, 4.0
ONE_RANGE = {"CONCATENATION": OUT_RANGE, "POOLING": IN_RANGE}  # these layers pass a scale on


class Gpu:
    """Its memory, through the driver's own library, so that no further package is needed."""

    def __init__(self) -> None:
        try:
            self._cuda = ctypes.CDLL("libcuda.so.1")
            self._call("cuInit", 0)
        except OSError as error:
            print(f"Running an engine needs an NVIDIA GPU and its driver: {error}", file=sys.stderr)
            sys.exit(127)
        device, context = ctypes.c_int(), ctypes.c_void_p()
        self._call("cuDeviceGet", ctypes.byref(device), 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self._call("cuCtxSetCurrent", context)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._cuda, name)(*arguments):
            raise OSError(f"{name} returned {status}")

    def allocate(self, size: int) -> int:
        address = ctypes.c_uint64()
        self._call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(max(size, 1)))
        return address.value

    def upload(self, data: Any) -> int:
        address = self.allocate(data.nbytes)
        self._call("cuMemcpyHtoD_v2", ctypes.c_uint64(address), data.ctypes, ctypes.c_size_t(data.nbytes))
        return address

    def download(self, address: int, data: Any) -> None:
        self._call("cuMemcpyDtoH_v2", data.ctypes, ctypes.c_uint64(address), ctypes.c_size_t(data.nbytes))

    def wait(self) -> None:
        if status := self._cuda.cuCtxSynchronize():
            sys.exit(f"error: the engine ended with CUDA error {status}")


def profile_for(builder: Any, inputs: list[Any], options: dict[str, Any]) -> Any:
    """None if the network is static. Where the options say nothing, the sample decides."""
    profile = None
    for position, tensor in enumerate(inputs):
        if tensor.is_shape_tensor or -1 in tuple(tensor.shape):
            low, best, high = (entry(options.get(f"{key}Shapes", {}), tensor.name) for key in ("min", "opt", "max"))
            if (best := best or high or low) is None:
                data = driving.sample(position)
                best = data.ravel().tolist() if tensor.is_shape_tensor else list(data.shape)
            profile = profile or builder.create_optimization_profile()
            setter = profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape
            converter(setter, tensor.name, low or best, best, high or best)
    return profile


def entry(table: dict[str, list[int]], name: str) -> list[int] | None:
    matching = (row for key, row in table.items() if "*" in key and fnmatch.fnmatchcase(name, key))
    return table.get(name, next(matching, None))


def make_up_ranges(network: Any, is_run: bool) -> None:
    """Without ranges, int8 is refused for any model that has no quantizers. These are the ones that trtexec takes."""
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    if any(layer.type.name in ("QUANTIZE", "DEQUANTIZE") for layer in layers):
        return
    if is_run:
        driving.no_verdict("In int8, a model without quantizers gets made-up ranges, and its values mean nothing")
    for layer in layers:
        operands = [(layer.get_input(index), IN_RANGE) for index in range(layer.num_inputs)]
        results = [(layer.get_output(index), OUT_RANGE) for index in range(layer.num_outputs)]
        for tensor, limit in operands + results:
            limit = ONE_RANGE.get(layer.type.name, limit)
            if tensor is not None and not tensor.dynamic_range:
                converter(tensor.set_dynamic_range, -limit, limit)


def run(gpu: Gpu, engine: Any, inputs: list[str], outputs: list[str]) -> list[Any]:
    context, held = engine.create_execution_context(), {}
    if context is None:
        sys.exit("create_execution_context returned None")

    def bind(name: str, data: Any) -> None:
        is_on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
        held[name] = data, None if is_on_host else gpu.upload(data)
        context.set_tensor_address(name, held[name][1] or data.ctypes.data)

    for position, name in enumerate(inputs):
        data = np.array(driving.sample(position), trt.nptype(engine.get_tensor_dtype(name)), order="C")
        if not context.set_input_shape(name, data.shape):
            driving.no_verdict(f"The sample of input {position} is outside the profile")
        bind(name, data)
    for name in outputs:
        if -1 in (shape := tuple(context.get_tensor_shape(name))):
            driving.no_verdict("The shape of an output depends on values")
        bind(name, np.zeros(shape, trt.nptype(engine.get_tensor_dtype(name))))
    if not converter(context.execute_async_v3, 0):
        sys.exit("execute_async_v3 returned False")
    gpu.wait()
    for data, address in (held[name] for name in outputs):
        if address:
            gpu.download(address, data)
    return [held[name][0] for name in outputs]


def new_builder(logger: Any, options: dict[str, Any]) -> tuple[Any, Any, Any]:
    """With its network and its configuration. Nothing here depends on the model."""
    for path in options.get("plugins", ()):
        ctypes.CDLL(os.path.join(os.environ.get("ONNX_BISECT_FOLDER", "."), os.path.expanduser(path)), os.RTLD_GLOBAL)
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(logger, "")
    builder, known = trt.Builder(logger), trt.NetworkDefinitionCreationFlag.__members__
    kinds = ["EXPLICIT_BATCH"] if "EXPLICIT_BATCH" in known else []
    if options.get("strongly_typed"):
        kinds.append("STRONGLY_TYPED")
    network, config = builder.create_network(sum(1 << int(known[k]) for k in kinds)), builder.create_builder_config()
    for name in options.get("flags", ()):
        if name not in trt.BuilderFlag.__members__:
            driving.no_verdict(f"This release's BuilderFlag has no {name}")
        config.set_flag(trt.BuilderFlag.__members__[name])
    if "optimization_level" in options:
        config.builder_optimization_level = options["optimization_level"]
    return builder, network, config


def main(model: str, options: dict[str, Any]) -> None:
    """A call that fails logs why, and returns False or None. A line of ours that read like an error would hide that."""
    gpu, logger = Gpu() if options.get("run") else None, trt.Logger(trt.Logger.WARNING)
    builder, network, config = new_builder(logger, options)
    parser = trt.OnnxParser(network, logger)
    if not converter(parser.parse_from_file, model):
        sys.exit("\n".join(f"Error: {parser.get_error(i)}" for i in range(parser.num_errors)) or "parse returned False")
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    outputs = [network.get_output(index).name for index in range(network.num_outputs)]
    if "INT8" in options.get("flags", ()):
        make_up_ranges(network, bool(gpu))
    if (profile := profile_for(builder, inputs, options)) is not None:
        config.add_optimization_profile(profile)
    if (plan := converter(builder.build_serialized_network, network, config)) is None:
        sys.exit("build_serialized_network returned None")
    if gpu:
        runtime = trt.Runtime(logger)
        if (engine := converter(runtime.deserialize_cuda_engine, plan)) is None:
            sys.exit("deserialize_cuda_engine returned None")
        driving.save_outputs(run(gpu, engine, [tensor.name for tensor in inputs], outputs))


if __name__ == "__main__":
    driving.start(main)
