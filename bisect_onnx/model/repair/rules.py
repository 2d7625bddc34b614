"""For each operator: how its weights, shape operands and attributes follow from its operands' shapes.

A rule need not be complete. Running the node afterwards decides whether it fits.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..graph.operators import REDUCTIONS
from ..tensors.fills import Shape
from . import windows
from .axes import last_axes, pads_for_rank, per_channel
from .fit import Fit

Rule = Callable[[Fit], None]
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


rule("Conv ConvInteger QLinearConv ConvTranspose")(windows.convolution)
rule("MaxPool AveragePool LpPool")(windows.pool)


def _leader(fit: Fit, slots: Sequence[int]) -> int:
    """The operand that the others follow: one that cannot be changed, and of those the one that was largest."""
    return max(slots, key=lambda slot: (not fit.is_free(slot), math.prod(fit.old_shape(slot)), -slot))


def _follow(shape: Shape, lead: Shape, old_lead: Shape) -> Shape:
    """`shape`, made to broadcast with `lead`."""
    result = list(shape[-len(lead) :] if len(old_lead) >= len(shape) > len(lead) > 0 else shape)
    for back in range(1, min(len(result), len(lead)) + 1):
        was_broadcast = back > len(old_lead) or old_lead[-back] == 1
        if result[-back] != 1 and not (lead[-back] == 1 and was_broadcast):
            result[-back] = lead[-back]
    return tuple(result)


@rule("Add Sub Mul Div Pow Mod Min Max Sum Mean Where PRelu And Or Xor BitShift BitwiseAnd BitwiseOr BitwiseXor")
@rule("Equal Less Greater LessOrEqual GreaterOrEqual")
def broadcast(fit: Fit) -> None:
    lead = _leader(fit, fit.slots)
    for slot in set(fit.slots) - {lead}:
        fit.resize(slot, _follow(fit.shape(slot), fit.shape(lead), fit.old_shape(lead)))


@rule("Gemm")
def gemm(fit: Fit) -> None:
    def oriented(shape: Sequence[int], flag: str) -> Shape:
        return tuple(shape[::-1] if fit.get(flag) else shape)

    (rows, inner), (other, columns) = oriented(fit.shape(0), "transA"), oriented(fit.shape(1), "transB")
    if fit.is_free(1):
        fit.resize(1, oriented((inner, columns), "transB"))
    else:
        fit.resize(0, oriented((rows, other), "transA"))
    if fit.has(2):
        fit.resize(2, _follow(fit.shape(2), (rows, columns), fit.old_result()))


@rule("MatMul MatMulInteger QLinearMatMul")
def matmul(fit: Fit) -> None:
    right = 3 if fit.node.op_type == "QLinearMatMul" else 1
    a, b = fit.shape(0), fit.shape(right)
    if fit.is_free(right):
        fit.resize(right, (*_follow(b[:-2], a[:-2], fit.old_shape(0)[:-2]), a[-1], *(b[-1:] if len(b) > 1 else ())))
    else:
        fit.resize(0, (*_follow(a[:-2], b[:-2], fit.old_shape(right)[:-2]), *a[-2:-1], b[-2:][0]))
    per_channel(fit, (4, 5) if right == 3 else (3,), b[-1])


@rule("BatchNormalization InstanceNormalization GroupNormalization")
def channel_normalization(fit: Fit) -> None:
    channels = fit.shape(0)[1] if len(fit.shape(0)) > 1 else 1
    groups = fit.get("num_groups")
    per_group = groups and fit.old_shape(1) != fit.old_shape(0)[1:2]  # as in opset 18
    if groups:
        fit.update("num_groups", math.gcd(groups, channels))
    for slot in fit.slots[1:]:
        fit.resize(slot, [math.gcd(groups, channels) if per_group else channels])


@rule("LayerNormalization RMSNormalization")
def layer_normalization(fit: Fit) -> None:
    for slot in fit.slots[1:]:
        fit.resize(slot, fit.shape(0)[fit.axis(-1) :])


@rule("LSTM GRU RNN")
def recurrent(fit: Fit) -> None:
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[fit.node.op_type]
    batch_first, ways = fit.get("layout", 0), 2 if fit.get("direction") == b"bidirectional" else 1
    steps, batch = fit.shape(0)[1::-1] if batch_first else fit.shape(0)[:2]
    hidden = fit.shape(2)[2]
    state = (batch, ways, hidden) if batch_first else (ways, batch, hidden)
    fit.update("hidden_size", hidden)
    fit.resize(1, (ways, gates * hidden, fit.shape(0)[2]))
    fit.resize(2, (ways, gates * hidden, hidden))
    fit.resize(3, (ways, 2 * gates * hidden))
    fit.set(4, [steps] * batch)
    fit.resize(5, state)
    fit.resize(6, state)
    fit.resize(7, (ways, 3 * hidden))


@rule("QuantizeLinear DequantizeLinear")
def quantization(fit: Fit) -> None:
    shape, block = list(fit.shape(0)), fit.get("block_size", 0)
    if block:
        shape[fit.axis(1)] = -(-shape[fit.axis(1)] // block)
        for slot in fit.slots[1:]:
            fit.resize(slot, shape)
    elif fit.value(1).size > 1 or math.prod(fit.old_shape(1)) > 1:
        for slot in fit.slots[1:]:
            fit.resize(slot, [shape[fit.axis(1)]])


def _regroup(old: Shape, target: Shape, new: Shape) -> list[int]:
    """Reshape `new` in the way that `old` became `target`: the same runs of dimensions merge and split."""
    if len(old) != len(new) or 0 in old or math.prod(old) != math.prod(target):
        return _factor(math.prod(new), target)
    result: list[int] = []
    start = 0
    for end in range(1, len(old) + 1):
        # A run ends where both shapes have covered the same number of elements.
        stops = [n for n in range(len(result) + 1, len(target) + 1) if math.prod(target[:n]) == math.prod(old[:end])]
        if end == len(old) or (stops and math.prod(old[end:]) > 1):
            stop = len(target) if end == len(old) else stops[0]
            result += _factor(math.prod(new[start:end]), target[len(result) : stop])
            start = end
    return result


def _factor(count: int, like: Shape) -> list[int]:
    """Dimensions whose product is `count`, and which divide those of `like` where they can."""
    result = []
    for size in reversed(like):
        result.append(math.gcd(count, size) or 1)
        count //= result[-1]
    result.reverse()
    if like:
        result[like.index(max(like))] *= count
    return result


@rule("Reshape")
def reshape(fit: Fit) -> None:
    asked, shape = fit.ints("shape", 1) or [], fit.shape(0)
    if len(asked) != len(fit.old_result()) and tuple(asked) == shape:  # both were given another rank together
        return
    if fit.is_free(1) or not fit.has(1):
        sizes = _regroup(fit.old_shape(0), fit.old_result(), shape)
        if len(sizes) != len(asked):  # it has another shape operand now
            sizes = _factor(math.prod(shape), (1,) * len(asked))
        copies = [size == 0 and shape[axis : axis + 1] == (sizes[axis],) for axis, size in enumerate(asked)]
        fit.set_ints("shape", 1, [a if a == -1 or copy else n for a, n, copy in zip(asked, sizes, copies, strict=True)])
    elif min(asked, default=1) > 0 and math.prod(asked) != math.prod(shape):
        fit.resize(0, _factor(math.prod(asked), shape))


@rule("Expand")
def expand(fit: Fit) -> None:
    fit.set(1, _follow(tuple(fit.value(1).tolist()), fit.shape(0), fit.old_shape(0)))


@rule("Tile")
def tile(fit: Fit) -> None:
    fit.set(1, np.resize(fit.value(1), len(fit.shape(0))))


@rule("Resize Upsample")
def resize(fit: Fit) -> None:
    axes = fit.get("axes", range(len(fit.shape(0))))
    shapes = last_axes(fit.old_shape(0), len(fit.shape(0)), 1), fit.shape(0)
    old, new = ([shape[axis] for axis in axes] for shape in shapes)
    scales = min(2, len(fit.node.input) - 1)  # before opset 11, no region comes before them
    if scales and fit.has(scales) and fit.value(scales).size:
        fit.set(scales, last_axes(fit.value(scales).ravel().tolist(), len(new), 1))
    if fit.has(3) and fit.value(3).size:
        sizes = last_axes(fit.value(3).ravel().tolist(), len(new), 1)
        fit.set(3, [max(1, round(n * size / o)) for o, n, size in zip(old, new, sizes, strict=True)])


@rule("Concat")
def concat(fit: Fit) -> None:
    lead = fit.shape(_leader(fit, fit.slots))
    axis = fit.axis(0, len(lead))
    for slot in fit.slots:
        own = fit.shape(slot)[axis] if len(fit.shape(slot)) == len(lead) else 1
        fit.resize(slot, (*lead[:axis], own, *lead[axis + 1 :]))


@rule("Split")
def split(fit: Fit) -> None:
    axis, parts, sizes = fit.axis(0), len(fit.node.output), fit.ints("split", 1)
    if fit.shape(0)[axis] < parts or (not sizes and fit.shape(0)[axis] % parts):
        fit.resize(0, (*fit.shape(0)[:axis], -(-fit.shape(0)[axis] // parts) * parts, *fit.shape(0)[axis + 1 :]))
    total = fit.shape(0)[axis]
    fit.update("num_outputs", parts)
    if sizes and (sum(sizes) != total or len(sizes) != parts):
        fit.set_ints("split", 1, [total // parts + (part < total % parts) for part in range(parts)])


@rule("Slice")
def slice_(fit: Fit) -> None:
    starts, ends, shape = fit.ints("starts", 1) or [], fit.ints("ends", 2) or [], fit.shape(0)
    axes = [axis if -len(shape) <= axis < len(shape) else -1 for axis in fit.ints("axes", 3) or range(len(starts))]
    for index, (axis, step) in enumerate(zip(axes, fit.ints("steps", 4) or [1] * len(axes), strict=True)):
        if not range(shape[axis])[starts[index] : ends[index] : step]:  # it would be empty
            starts[index], ends[index] = (0, shape[axis]) if step > 0 else (-1, -shape[axis] - 1)
    for name, slot, values in (("starts", 1, starts), ("ends", 2, ends), ("axes", 3, axes)):
        fit.set_ints(name, slot, values)


@rule("Pad")
def pad(fit: Fit) -> None:
    pads, shape = fit.ints("pads", 1) or [], fit.shape(0)
    if not fit.has(3):
        limits = [size - 1 if fit.get("mode") == b"reflect" else max(pads) for size in shape]
        fit.set_ints("pads", 1, list(map(min, pads_for_rank(pads, len(shape)), limits * 2)))


@rule("Gather GatherElements")
def gather(fit: Fit) -> None:
    size, indices = fit.shape(0)[fit.axis(0)], fit.value(1)
    fit.set(1, np.where((indices >= size) | (indices < -size), 0, indices))


@rule("TopK")
def top_k(fit: Fit) -> None:
    size = fit.shape(0)[fit.axis(-1)]
    fit.update("k", min(fit.get("k", 1), size))
    if fit.has(1):
        fit.set(1, np.minimum(fit.value(1), size))


@rule("ReverseSequence")
def reverse_sequence(fit: Fit) -> None:
    fit.resize(1, [fit.shape(0)[fit.get("batch_axis", 1)]])
    fit.set(1, np.minimum(fit.value(1), fit.shape(0)[fit.get("time_axis", 0)]))


@rule("Transpose")
def transpose(fit: Fit) -> None:
    rank, old = len(fit.shape(0)), fit.get("perm", [])
    fit.update("perm", [axis for axis in old if axis < rank] + list(range(len(old), rank)))


@rule("Softmax LogSoftmax Hardmax ArgMax ArgMin LpNormalization")
def along_axis(fit: Fit) -> None:
    if fit.get("axis") is not None and fit.shape(0):
        fit.axis(0)


@rule("Flatten")
def flatten(fit: Fit) -> None:
    """Its axis lies between two dimensions, so it may equal the rank."""
    rank, axis = len(fit.shape(0)), fit.get("axis", 1)
    if not -rank <= axis <= rank:
        fit.update("axis", rank if axis > 0 else 0, 1)


@rule("Squeeze")
def squeeze(fit: Fit) -> None:
    along_axes(fit)
    shape, axes = fit.shape(0), fit.ints("axes", 1) or []
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    if ones and any(shape[axis] != 1 for axis in axes):
        fit.set_ints("axes", 1, ones[: len(axes)])


@rule(" ".join([*REDUCTIONS, "Unsqueeze"]))
def along_axes(fit: Fit) -> None:
    if axes := fit.ints("axes", 1):
        rank = len(fit.shape(0)) + (len(axes) if fit.node.op_type == "Unsqueeze" else 0)
        fit.set_ints("axes", 1, list(dict.fromkeys(axis if -rank <= axis < rank else rank - 1 for axis in axes)))


@rule("DepthToSpace SpaceToDepth")
def blocks(fit: Fit) -> None:
    size = fit.get("blocksize")
    units = (1, size * size, 1, 1) if fit.node.op_type == "DepthToSpace" else (1, 1, size, size)
    fit.resize(0, [-(-dim // unit) * unit for dim, unit in zip(fit.shape(0), units, strict=True)])
