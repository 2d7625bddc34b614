"""The fused layers that onnxruntime's optimizers leave in a model, as standard operators."""

import numpy as np

from ...model.tensors.fills import Array
from ..rule import rule
from ..site import Site, need
from ..spellings import is_read
from .axes import take
from .formulas import as_type
from .recurrent import Activation

HAS_LAYER_NORM = 17  # the first opset with LayerNormalization
EPSILON = 1e-12


def _rms_norm(g: Site, x: str, axes: list[int], epsilon: float) -> str:
    """In float32 at least, as the operators do. In float16, 256 squared is infinite."""
    wide = g.cast(x, np.float32) if g.dtype(x).itemsize < 4 else x
    mean = g.along("ReduceMean", g.Mul(wide, wide), axes)
    return as_type(g, g.Div(wide, g.Sqrt(g.Add(mean, epsilon))), g.dtype(x))


def _layer_norm(g: Site, x: str, scale: str, bias: str) -> str:
    epsilon = g.get("epsilon", EPSILON)
    if g.opset >= HAS_LAYER_NORM:
        return g.LayerNormalization(x, scale, bias, axis=-1, epsilon=epsilon)
    scaled = g.Mul(_rms_norm(g, g.Sub(x, g.along("ReduceMean", x, [-1])), [-1], epsilon), scale)
    return g.Add(scaled, bias) if bias else scaled


@rule("SimplifiedLayerNormalization")
def simplified_norm_by_formula(g: Site) -> str:
    """Divide by the root of the mean square."""
    axes = list(range(g.get("axis", -1) % g.rank(g.x), g.rank(g.x)))
    return g.Mul(as_type(g, _rms_norm(g, g.x, axes, g.get("epsilon", 1e-5)), g.dtype(g.inputs[1])), g.inputs[1])


@rule("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_norm_apart(g: Site) -> list[str]:
    """Add the skip connection, and then normalize."""
    need(not any(is_read(g, name) for name in g.node.output[1:3]))  # statistics for training
    is_simplified, total = "Simplified" in g.op, g.Add(g.x, g.inputs[1])
    if bias := g.operand(3 if is_simplified else 4):
        total = g.Add(total, bias)
    if is_simplified:
        result = g.Mul(_rms_norm(g, total, [-1], g.get("epsilon", EPSILON)), g.inputs[2])
    else:
        result = _layer_norm(g, total, g.inputs[2], g.operand(3))
    return [result, g.constant(0), g.constant(0), total]


@rule("com.microsoft.EmbedLayerNormalization")
def embed_norm_apart(g: Site) -> list[str]:
    """Look the embeddings up, add them, and normalize."""
    words, segments, word_table, place_table, segment_table, scale, bias, mask, places = map(g.operand, range(9))
    placed = g.Gather(place_table, places, axis=0) if places else take(g, place_table, 0, range(g.size(words, 1)))
    total = g.Add(g.Gather(word_table, words, axis=0), placed)
    if segments:
        total = g.Add(total, g.Gather(segment_table, segments, axis=0))
    if mask:  # only a 1 counts
        distance = g.Sub(g.cast(mask, np.float32), 1)
        ones = g.Relu(g.Sub(1, g.Mul(distance, distance)))
        lengths = g.cast(g.along("ReduceSum", ones, [1], keepdims=0), np.int32)
    else:
        lengths = g.constant(np.zeros(g.size(words, 0)), np.int32)
    return [_layer_norm(g, total, scale, bias), lengths, total]


@rule("com.microsoft.FusedConv", "com.microsoft.FusedGemm")
def activation_apart(g: Site) -> str:
    """Apply the activation with a node of its own."""
    own = {name: value for name, value in g.attributes.items() if not name.startswith("activation")}
    [result] = g.write(g.op.removeprefix("Fused"), g.inputs[:3], **own)
    if g.operand(3):
        result = g.Add(result, g.inputs[3])
    name, parameters = g.get("activation"), g.get("activation_params")
    if name == "Clip":
        return g.clip(result, *parameters)
    if parameters is None:
        parameters = [g.get(key) for key in ("activation_alpha", "activation_beta") if key in g.attributes]
    return Activation(name, tuple(parameters)).write(g, result) if name else result


@rule("com.microsoft.FusedMatMul")
def fused_matmul_apart(g: Site) -> str:
    """Transpose and scale with nodes of their own."""
    operands = []
    for name, side in zip(g.inputs, "AB", strict=True):
        order = list(range(g.rank(name)))
        if g.get(f"transBatch{side}"):
            order = [*order[1:-1], 0, order[-1]]
        if g.get(f"trans{side}"):
            order[-2:] = reversed(order[-2:])
        operands.append(name if order == sorted(order) else g.Transpose(name, perm=order))
    product = g.MatMul(*operands)
    return product if g.get("alpha", 1) == 1 else g.Mul(product, g.get("alpha"))


def _unpacked(packed: Array, rows: int, bits: int) -> Array:
    """Each byte holds several numbers, the first in its lowest bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray((packed.reshape(rows, -1, 1) >> shifts) & np.uint8(2**bits - 1)).reshape(rows, -1)


@rule("com.microsoft.MatMulNBits")
def packed_weights_as_floats(g: Site) -> str:
    """Store its packed weights as floats, which makes the model larger."""
    inner, results, bits, block = g.get("K"), g.get("N"), g.get("bits", 4), g.get("block_size")
    need(bits in (2, 4, 8) and not g.operand(4))
    scales = g.value(g.inputs[2]).reshape(results, -1, 1).astype(np.float32)
    zeros = g.value(g.inputs[3]) if g.operand(3) else np.full(scales.shape, 2 ** (bits - 1), np.float32)
    if zeros.dtype == np.uint8:
        zeros = _unpacked(zeros, results, bits)[:, : scales.shape[1]]
    weights = _unpacked(g.value(g.inputs[1]), results, bits).reshape(results, -1, block).astype(np.float32)
    weights -= zeros.reshape(scales.shape)
    weights *= scales
    product = g.MatMul(g.x, weights.reshape(results, -1)[:, :inner].T)
    return g.Add(product, g.inputs[5]) if g.operand(5) else product
