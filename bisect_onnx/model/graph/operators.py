"""What we know about operators beyond their schemas."""

from contextlib import suppress

import onnx
from onnx import ModelProto, NodeProto, TensorProto
from onnx.defs import OpSchema

from .scopes import all_nodes

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
SHAPE_READERS = {"Shape", "Size"}
RANDOM = {"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial"}
DATA_DEPENDENT_SHAPES = {"NonZero", "NonMaxSuppression", "Unique", "Compress", "Loop", "If", "StringNormalizer"}
REDUCTIONS = [f"Reduce{name}" for name in "Sum Mean Max Min Prod L1 L2 LogSum LogSumExp SumSquare".split()]  # noqa: SIM905
PRODUCTS = {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"}
# Each element of their result is one of an operand's, or a constant.
SELECTIONS = {
    *("Cast", "CastLike", "Clip", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GatherElements"),
    *("GatherND", "GlobalMaxPool", "Identity", "Max", "MaxPool", "Min", "Pad", "ReduceMax", "ReduceMin", "Relu"),
    *("Reshape", "ScatterElements", "ScatterND", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK"),
    *("Transpose", "Trilu", "Unsqueeze", "Where"),
}

# Operands that hold shapes, axes and sizes. They are the graph's structure, as attributes are, and not its data.
STRUCTURAL_OPERANDS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys([*REDUCTIONS, "Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "TopK"], (1,)),
    **dict.fromkeys(["CumSum", "OneHot", "Upsample", "Trilu", "SplitToSequence", "CenterCropPad", "AffineGrid"], (1,)),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "DFT": (1, 2),
    "Loop": (0,),
    "MaxUnpool": (2,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
}
SHAPE_ARITHMETIC = {"Concat", "Unsqueeze", "Squeeze", "Cast", "Identity", "Gather", "Slice", "Add", "Sub", "Mul", "Div"}
MOST_STRUCTURAL_ELEMENTS = 16


def is_standard(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def may_be_random(node: NodeProto) -> bool:
    """Dropout is random only if it is told so, by its third operand. onnxruntime has kinds of its own."""
    if is_standard(node):
        return node.op_type in RANDOM or (node.op_type == "Dropout" and len(node.input) > 2)
    return any(word in node.op_type for word in ("Dropout", "Random", "Sampling"))


def schema_of(node: NodeProto, proto: ModelProto) -> OpSchema | None:
    domain = "" if is_standard(node) else node.domain
    for opset in proto.opset_import:
        if domain == ("" if opset.domain == "ai.onnx" else opset.domain):
            with suppress(onnx.defs.SchemaError, TypeError):
                return onnx.defs.get_schema(node.op_type, opset.version, domain)
    return None


def structural_names(proto: ModelProto) -> set[str]:
    """The tensors that serve only as shapes, axes and sizes, directly or through shape arithmetic."""
    structure: set[str] = set()
    data: set[str] = set()
    for node in reversed(list(all_nodes(proto))):
        feeds_structure = node.op_type in SHAPE_ARITHMETIC and all(
            n in structure and n not in data for n in node.output
        )
        slots = STRUCTURAL_OPERANDS.get(node.op_type, ()) if is_standard(node) else ()
        for slot, name in enumerate(node.input):
            (structure if feeds_structure or slot in slots else data).add(name)
    return structure - data
