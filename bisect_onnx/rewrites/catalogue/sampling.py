"""Operators that read an image at computed places, as Gathers and products."""

import math

import numpy as np

from ..rule import rule
from ..site import Site, need
from .axes import MOST_ELEMENTS, MOST_EXACT, as_indices, one_hot, permuted, take
from .formulas import as_type
from .layers import per_channel
from .window_geometry import window_of

NEW_MODE_NAMES = 20  # the opset from which bilinear and bicubic are called linear and cubic
CUBIC_COEFFICIENT = -0.75


@rule("GridSample")
def grid_sample_with_older_mode_names(g: Site) -> list[str]:
    """Name its mode as the opsets before 20 do."""
    need(g.schema and g.schema.since_version >= NEW_MODE_NAMES > g.opset and g.rank(g.x) == 4)
    return g.again(mode=_older_name(g.get("mode")))


def _older_name(mode: str) -> str:
    return {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)


def _taps(g: Site, axis: int) -> tuple[str, str]:
    """The pixels that each point reads along a spatial axis, and their weights, both as [points, taps].

    The pixels may lie outside the image. The mode `nearest` has no weights.
    """
    size, count = g.size(g.x, axis + 2), g.rank(g.x) - 2
    need(g.dtype(g.inputs[1]) == g.dtype(g.x) and g.dtype(g.floats()).itemsize >= 4)
    points = g.reshape(g.inputs[1], [math.prod(g.shape(g.inputs[1])[:-1]), count])
    shifted = g.Add(g.slice(points, 1, count - 1 - axis, count - axis), 1)
    place = g.Mul(shifted, (size - 1) / 2) if g.get("align_corners") else g.Sub(g.Mul(shifted, size / 2), 0.5)
    if g.get("mode") == "nearest":
        return g.Round(place), ""
    low = g.Floor(place)
    part = g.Sub(place, low)
    if g.get("mode").endswith("linear"):
        return g.Add(low, np.arange(2)), g.Add(g.Mul(part, np.array([-1, 1])), np.array([1, 0]))
    # Each of the four weights is a cubic polynomial in the fractional part.
    a = CUBIC_COEFFICIENT
    weights = g.Mul(part, np.array([a, a + 2, -a - 2, -a]))
    for coefficients in ([-2 * a, -a - 3, 2 * a + 3, a], [a, 0, -a, 0]):
        weights = g.Mul(g.Add(weights, np.array(coefficients)), part)
    return g.Add(low, np.arange(-1, 3)), g.Add(weights, np.array([0, 1, 0, 0]))


def _inside(g: Site, pixels: str, size: int) -> str:
    """The pixels of the image that stand for those outside it, by the padding mode `border` or `reflection`."""
    if g.get("padding_mode") == "reflection" and size > 1:
        period, turn = (2 * size - 2, size - 1) if g.get("align_corners") else (2 * size, size - 0.5)
        wrapped = g.Sub(pixels, g.Mul(g.Floor(g.Div(g.Add(pixels, 0.5), period)), period))
        pixels = g.Sub(turn, g.Abs(g.Sub(wrapped, turn)))
    return g.clip(pixels, 0, size - 1)


def _channels_first(g: Site, values: str) -> str:
    """The result, from the values of all points as [points, channels]."""
    (batch, channels), sizes = g.shape(g.x)[:2], g.shape(g.inputs[1])[1:-1]
    moved = permuted(g, g.reshape(values, [batch, math.prod(sizes), channels]), [0, 2, 1])
    return g.reshape(moved, [batch, channels, *sizes])


@rule("GridSample")
def grid_sample_as_gather(g: Site) -> str:
    """Gather the pixels around each point, and weigh them."""
    image, count, has_zeros = g.x, g.rank(g.x) - 2, g.get("padding_mode") == "zeros"
    if has_zeros:
        image = g.pad(image, [0, 0, *[1] * count] * 2)
    batch, channels, *sizes = g.shape(image)
    points, pixel_count = math.prod(g.shape(g.inputs[1])[:-1]), math.prod(sizes)
    need(batch * pixel_count <= MOST_EXACT)

    def combined(op: str, earlier: str, later: str) -> str:
        taps = g.size(earlier, 1), g.size(later, 1)
        [pairs] = g.write(op, [g.reshape(earlier, [points, taps[0], 1]), g.reshape(later, [points, 1, taps[1]])])
        return g.reshape(pairs, [points, math.prod(taps)])

    rows, weights = "", ""
    for axis, size in enumerate(sizes):
        pixels, own = _taps(g, axis)
        pixels = g.clip(g.Add(pixels, 1), 0, size - 1) if has_zeros else _inside(g, pixels, size)
        rows = combined("Add", g.Mul(rows, size), pixels) if rows else pixels
        weights = combined("Mul", weights, own) if weights else own
    if batch > 1:
        rows = g.Add(rows, np.repeat(np.arange(batch) * pixel_count, points // batch)[:, None])
    table = permuted(g, g.reshape(image, [batch, channels, pixel_count]), [0, 2, 1])
    values = g.Gather(g.reshape(table, [batch * pixel_count, channels]), as_indices(g, rows), axis=0)
    if weights:
        values = g.along("ReduceSum", g.Mul(values, g.reshape(weights, [*g.shape(weights), 1])), [1])
    return _channels_first(g, values)


@rule("GridSample")
def grid_sample_as_products(g: Site) -> str:
    """Multiply by each point's weights for all rows and columns, with no integers and no Gather."""
    batch, channels, *sizes = g.shape(g.x)
    points = math.prod(g.shape(g.inputs[1])[1:-1])
    need(batch * channels * math.prod(sizes[:-1]) * points <= 4 * MOST_ELEMENTS)
    result, left = g.x, channels * math.prod(sizes)
    for axis, size in reversed(list(enumerate(sizes))):
        pixels, weights = _taps(g, axis)
        if g.get("padding_mode") != "zeros":
            pixels = _inside(g, pixels, size)
        taps, left = g.size(pixels, 1), left // size
        pixels = g.reshape(permuted(g, g.reshape(pixels, [batch, points, taps]), [0, 2, 1]), [batch, taps, 1, points])
        spread = one_hot(g, pixels, np.arange(size)[:, None])
        if weights:
            weights = permuted(g, g.reshape(weights, [batch, points, taps]), [0, 2, 1])
            spread = g.along("ReduceSum", g.Mul(spread, g.reshape(weights, [batch, taps, 1, points])), [1])
        if result == g.x:
            result = g.MatMul(g.reshape(result, [batch, left, size]), g.reshape(spread, [batch, size, points]))
        else:
            result = g.along("ReduceSum", g.Mul(g.reshape(result, [batch, left, size, points]), spread), [2])
    return g.reshape(result, [batch, channels, *g.shape(g.inputs[1])[1:-1]])


@rule("AffineGrid")
def affine_grid_as_matmul(g: Site) -> str:
    """Multiply the matrices by a constant grid."""
    batch, _, *sizes = g.value(g.inputs[1]).tolist()
    need(math.prod(sizes) <= MOST_ELEMENTS)
    lines = [np.linspace(-1, 1, n) if g.get("align_corners") else (2 * np.arange(n) + 1) / n - 1 for n in sizes]
    places = [line.ravel() for line in np.meshgrid(*lines, indexing="ij")]
    product = g.MatMul(g.x, np.stack([*reversed(places), np.ones(math.prod(sizes))]))
    return g.reshape(g.Transpose(product, perm=[0, 2, 1]), [batch, *sizes, len(sizes)])


def _sampled(g: Site, image: str, grid: str, padding: str) -> str:
    mode = "linear" if g.opset >= NEW_MODE_NAMES else "bilinear"
    return g.GridSample(image, grid, mode=mode, padding_mode=padding, align_corners=0)


@rule("DeformConv")
def deform_conv_as_grid_sample(g: Site) -> str:
    """Read the shifted pixels with a GridSample, and weigh them with a Conv of size 1."""
    (batch, channels, *sizes), groups, window = g.shape(g.x), g.get("offset_group"), window_of(g)
    taps, results = math.prod(axis.kernel for axis in window), [axis.result for axis in window]
    points, count, images = math.prod(results), len(sizes), batch * groups
    need(taps * points <= MOST_ELEMENTS)
    places = np.indices([*(axis.kernel for axis in window), *results]).reshape(2, count, taps * points)
    regular = np.stack([axis.reads()[places[1, n], places[0, n]] for n, axis in enumerate(window)], axis=1)
    shifts = permuted(g, g.reshape(g.inputs[2], [images, taps, count, points]), [0, 1, 3, 2])
    shifts = take(g, g.reshape(shifts, [images, taps * points, count]), 2, np.arange(count)[::-1])
    extent = np.array(sizes[::-1])
    grid = g.Add(g.Mul(shifts, 2 / extent), (2 * regular[:, ::-1] + 1) / extent - 1)
    grid = g.reshape(grid, [images, *[1] * (count - 2), taps, points, count])
    values = _sampled(g, g.reshape(g.x, [images, channels // groups, *sizes]), grid, "zeros")
    if g.operand(4):
        values = g.Mul(values, g.reshape(g.inputs[4], [images, *[1] * (count - 1), taps, points]))
    filters, own = g.shape(g.inputs[1])[:2]
    kernel, ones = g.reshape(g.inputs[1], [filters, own * taps, *[1] * count]), [1] * count
    values = g.reshape(values, [batch, channels * taps, *results])
    result = g.Conv(values, kernel, group=g.get("group"), kernel_shape=ones)
    return g.Add(result, per_channel(g, g.inputs[3])) if g.operand(3) else result


@rule("RoiAlign")
def roi_align_as_grid_sample(g: Site) -> str:
    """Read each region's points with a GridSample, and average them."""
    ratio, (batch, channels, height, width), regions = g.get("sampling_ratio"), g.shape(g.x), g.size(g.inputs[1], 0)
    need(g.get("mode") == "avg" and ratio > 0)
    boxes, is_centred = (
        g.Mul(g.inputs[1], g.get("spatial_scale")),
        g.get("coordinate_transformation_mode") == "half_pixel",
    )
    rows, columns = g.get("output_height") * ratio, g.get("output_width") * ratio
    start = g.slice(boxes, 1, 0, 2)
    extent = g.Sub(g.slice(boxes, 1, 2, 4), start)
    if is_centred:
        start = g.Sub(start, 0.5)
    else:
        extent = g.Add(g.Relu(g.Sub(extent, 1)), 1)
    shares = (np.indices([rows, columns])[::-1].transpose(1, 2, 0) + 0.5) / [columns, rows]
    places = g.Add(g.Mul(g.reshape(extent, [regions, 1, 1, 2]), shares), g.reshape(start, [regions, 1, 1, 2]))
    # A point that is more than a pixel outside the image counts as 0.
    sides = np.array([width, height])
    outside = g.Add(*(as_type(g, far, g.dtype(g.x)) for far in (g.Less(places, -1), g.Less(sides, places))))
    counts = g.reshape(g.Relu(g.Sub(1, g.along("ReduceSum", outside, [3]))), [regions, 1, rows, columns])
    grid = g.Add(g.Mul(places, 2 / sides), 1 / sides - 1)
    if batch > 1:
        values = _sampled(g, g.Gather(g.x, g.inputs[2], axis=0), grid, "border")
    else:
        values = _sampled(g, g.x, g.reshape(grid, [1, regions * rows, columns, 2]), "border")
        values = permuted(g, g.reshape(values, [channels, regions, rows, columns]), [1, 0, 2, 3])
    return g.AveragePool(g.Mul(values, counts), kernel_shape=[ratio] * 2, strides=[ratio] * 2)
