"""Small valid models, one for each way in which people's models differ, and random cuts of them."""

import random
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from models import parse
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from real import keeping

from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import without_ids
from bisect_onnx.model.tensors import weights

FILE = "my net-v1.2.onnx"
CUTS = 2  # of each model that has enough nodes
FEWEST_NODES_TO_CUT = 4
SIZES = {"n": 2, "h": 6, "w": 10}  # of dynamic dimensions
RANKS = ("", "[5]", "[1,5]", "[1,3,5]", "[2,3,4,5]", "[1,3,2,4,5]", "[1,2,3,2,4,5]")
TYPES = ("float16", "double", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
NETWORK = """g ({kind}[{dims}] x) => ({kind}[{results}] y) {{
    a = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x, W, B) b = Relu(a)
    c = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (b, V, B) d = Add(c, b) y = Sigmoid(d) }}"""


def with_weights(model, dtype=np.float32, **shapes):
    generator = np.random.default_rng(0)
    for name, shape in shapes.items():
        array = generator.uniform(-0.3, 0.3, shape).astype(dtype)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
        if model.ir_version < 4:
            kind = model.graph.initializer[-1].data_type
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    return model


def network(dims="1,3,6,10", kind="float", **versions):
    model = parse(NETWORK.format(kind=kind, dims=dims, results=dims.replace(",3,", ",16,")), **versions)
    return with_weights(model, "float32" if kind == "float" else kind, W=(16, 3, 3, 3), V=(16, 16, 3, 3), B=(16,))


def of_rank(rank):
    return parse(f"g (float{RANKS[rank]} x) => (float{RANKS[rank]} y) {{ a = Sigmoid(x) y = Mul(a, x) }}")


def of_type(kind, ranks):
    """An input and an output of this type for each rank. Few converters compute in every type that they can pass on."""
    inputs, outputs = (", ".join(f"{kind}{RANKS[rank]} {end}{rank}" for rank in ranks) for end in "xy")
    to = onnx.TensorProto.DataType.Value(kind.upper())
    steps = (
        f"a{rank} = Cast <to = 1> (x{rank}) b{rank} = Abs(a{rank}) y{rank} = Cast <to = {to}> (b{rank})"
        for rank in ranks
    )
    return parse(f"g ({inputs}) => ({outputs}) {{ {' '.join(steps)} }}")


def with_values(text, **arrays):
    model = parse(text, opset=19, ir=9)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in arrays.items())
    return model


MODELS = {
    "external data": network(),
    "dynamic batch": network("n,3,6,10"),
    "dynamic size": network("1,3,h,w"),
    "float16": network(kind="float16"),
    "IR 3": network(opset=8, ir=3),
    **{f"rank {rank}": of_rank(rank) for rank in range(len(RANKS))},
    "int64": with_weights(
        parse("g (int64[1,w] x) => (float[1,w,8] y) { a = Gather(E, x) b = MatMul(a, W) c = Tanh(b) y = Add(c, a) }"),
        E=(10, 8),
        W=(8, 8),
    ),
    "int32": parse("g (int32[1,3,4,4] x) => (int32[1,3,4,4] y) { y = Add(x, x) }"),
    "bfloat16": parse("g (float[1,3,4,4] x) => (bfloat16[1,3,4,4] y) { a = Relu(x) y = Cast <to = 16> (a) }"),
    "several": parse("""g (float[1,3,4,6] q, float[1,2,4,6] p) => (float[1,5,4,6] z, float[1,2,4,6] y) {
        a = Tanh(p) y = Sigmoid(a) b = Relu(q) c = Concat <axis = 1> (b, y) z = Tanh(c) }"""),
    "unsigned result": with_values(
        "g (float[1,8] x) => (uint8[1,8] y) { y = QuantizeLinear(x, s, z) }", s=np.float32(0.02), z=np.uint8(128)
    ),
    "packed weights": with_values(
        "g (float[4,256] x) => (float[4,64] y) { w = DequantizeLinear <axis = 1> (q, s, z) y = MatMul(x, w) }",
        q=np.random.default_rng(0).integers(0, 256, (256, 64), "u1"),
        s=np.full(64, 0.001, "f4"),
        z=np.full(64, 128, "u1"),
    ),
    "scalar result": parse("g (float[2,5] x) => (float y) { y = ReduceSum <keepdims = 0> (x) }"),
    "sum of doubles": parse("g (double[1,4] x) => (double[1,4] y) { y = Add(x, x) }"),
    "size that changes": with_values(
        "g (float[n,w] x) => (float[m,4] y) { t = Reshape(x, s) y = Relu(t) }", s=np.int64([-1, 4])
    ),
}

LEFT_DYNAMIC = {"size that changes"}  # its user gives no shapes to the converter


@dataclass
class Case:
    name: str
    path: Path  # what is converted by hand
    source: Path  # what onnx-bisect is given
    expected: list
    cut: object = None  # makes the one from the other
    settings: dict = field(default_factory=dict)


def cases(folder, models=MODELS, cuts=CUTS):
    for name, model in models.items():
        onnx.checker.check_model(model, full_check=True)
        (place := folder / name).mkdir()
        samples, is_external = made_up(model), name == "external data"
        expected = lay_out(model, samples, place, is_external)
        np.savez(place / "samples.npz", **samples)
        if name in LEFT_DYNAMIC:
            (place / "dynamic").unlink()
        shapes = {key: data.shape for key, data in samples.items()} if (place / "dynamic").exists() else {}
        settings = {"inputs": place / "samples.npz", "input_shapes": shapes}
        yield Case(name, place / FILE, place / FILE, expected, None, settings)
        generator, nodes = random.Random(name), range(len(model.graph.node))
        for number in range(cuts if len(nodes) >= FEWEST_NODES_TO_CUT else 0):
            kept = sorted(generator.sample(nodes, generator.randrange(1, len(nodes))))
            (part := folder / f"{name} {number}").mkdir()
            cut = keeping(*kept, samples=samples)
            candidate = cut(load(place / FILE, part))
            proto = without_ids(candidate)
            for tensor in proto.graph.initializer:
                tensor.CopyFrom(numpy_helper.from_array(weights.read(tensor), tensor.name))
            fed = {value.name: candidate.samples[value.name] for value in candidate.inputs}
            expected = lay_out(proto, fed, part, is_external)
            yield Case(f"{name}, nodes {kept}", part / FILE, place / FILE, expected, cut, settings)


def made_up(model):
    generator, constants, samples = np.random.default_rng(1), {tensor.name for tensor in model.graph.initializer}, {}
    for value in (value for value in model.graph.input if value.name not in constants):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [dim.dim_value or SIZES[dim.dim_param] for dim in value.type.tensor_type.shape.dim]
        values = generator.uniform(*((-2, 2) if dtype.kind == "f" else (0, 2 if dtype.kind == "b" else 10)), shape)
        if dtype.kind == "u":  # with the bit that is the sign in other types, as far as 32 bits and a float hold it
            values = (128 + np.floor(10 * values)) * 256 ** (min(dtype.itemsize, 4) - 1)
        samples[value.name] = np.asarray(values if dtype.kind == "f" else np.floor(values)).astype(dtype)
    return samples


def lay_out(model, samples, folder, is_external):
    """Write what `by_hand.py` reads. Returns the outputs that ONNX's own reference gives."""
    expected = ReferenceEvaluator(model).run(None, samples)
    for index, data in enumerate(samples.values()):
        np.save(folder / f"x{index}.npy", data)
        onnx.save_tensor(numpy_helper.from_array(data), folder / f"x{index}.pb")
    if any(not dim.dim_value for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
        shapes = (f"{list(data.shape)}{data.dtype.kind}{8 * data.itemsize}" for data in samples.values())
        (folder / "dynamic").write_text(",".join(shapes).replace(" ", ""))
        (folder / "shapes").write_text(",".join(f"{n}:{'x'.join(map(str, d.shape))}" for n, d in samples.items()))
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, str(folder / FILE), save_as_external_data=is_external, location=f"{FILE}.data")
    return expected
