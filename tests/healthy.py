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

from bisect_onnx.model.files import weights
from bisect_onnx.model.files.load import load
from bisect_onnx.model.files.render import without_ids

FILE = "my net-v1.2.onnx"
CUTS = 2  # of each model that has enough nodes
FEWEST_NODES_TO_CUT = 4
SIZES = {"n": 2, "h": 6, "w": 10}  # of dynamic dimensions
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
    dims = ",".join(map(str, [(5,), (1, 5), (1, 3, 5), (2, 3, 4, 5), (1, 3, 2, 4, 5)][rank - 1]))
    return parse(f"g (float[{dims}] x) => (float[{dims}] y) {{ a = Sigmoid(x) y = Mul(a, x) }}")


MODELS = {
    "external data": network(),
    "dynamic batch": network("n,3,6,10"),
    "dynamic size": network("1,3,h,w"),
    "float16": network(kind="float16"),
    "IR 3": network(opset=8, ir=3),
    **{f"rank {rank}": of_rank(rank) for rank in range(1, 6)},
    "int64": with_weights(
        parse("g (int64[1,w] x) => (float[1,w,8] y) { a = Gather(E, x) b = MatMul(a, W) c = Tanh(b) y = Add(c, a) }"),
        E=(10, 8),
        W=(8, 8),
    ),
    "int32": parse("g (int32[1,3,4,4] x) => (int32[1,3,4,4] y) { y = Add(x, x) }"),
    "bfloat16": parse("g (float[1,3,4,4] x) => (bfloat16[1,3,4,4] y) { a = Relu(x) y = Cast <to = 16> (a) }"),
    "several": parse("""g (float[1,3,4,6] q, float[1,2,4,6] p) => (float[1,5,4,6] z, float[1,2,4,6] y) {
        a = Tanh(p) y = Sigmoid(a) b = Relu(q) c = Concat <axis = 1> (b, y) z = Tanh(c) }"""),
}


@dataclass
class Case:
    name: str
    path: Path  # what is converted by hand
    source: Path  # what onnx-bisect is given
    expected: list
    cut: object = None  # makes the one from the other
    settings: dict = field(default_factory=dict)


def cases(folder):
    for name, model in MODELS.items():
        onnx.checker.check_model(model, full_check=True)
        (place := folder / name).mkdir()
        samples, is_external = made_up(model), name == "external data"
        expected = lay_out(model, samples, place, is_external)
        np.savez(place / "samples.npz", **samples)
        shapes = {key: data.shape for key, data in samples.items()} if (place / "dynamic").exists() else {}
        settings = {"inputs": place / "samples.npz", "input_shapes": shapes}
        yield Case(name, place / FILE, place / FILE, expected, None, settings)
        generator, nodes = random.Random(name), range(len(model.graph.node))
        for number in range(CUTS if len(nodes) >= FEWEST_NODES_TO_CUT else 0):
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
        samples[value.name] = generator.uniform(*((-2, 2) if dtype.kind == "f" else (0, 10)), shape).astype(dtype)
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
