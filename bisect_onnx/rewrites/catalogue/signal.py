"""Fourier transforms as products with sines and cosines."""

import math

import numpy as np

from ...model.tensors.fills import Array
from ..rule import rule
from ..site import Site, need
from .axes import MOST_ELEMENTS, around, permuted

AXIS_AS_OPERAND = 20  # the opset from which DFT has its axis as an operand


@rule("DFT")
def dft_with_axis_attribute(g: Site) -> list[str]:
    """Give it its axis as an attribute, as the opsets before 20 do."""
    need(g.schema and g.schema.since_version >= AXIS_AS_OPERAND > g.opset)
    return g.again(*filter(None, g.inputs[:2]), axis=_axis(g))


def _axis(g: Site) -> int:
    return int(np.ravel(g.setting("axis", 2, -2))[0]) % g.rank(g.x)


def _matrix(size: int, parts: int, length: int, *, inverse: bool, onesided: bool) -> Array:
    """What the transform makes of each unit signal, as [size, parts, results, parts of a result].

    A real signal has one part and a complex one has two.
    """
    need(size * parts * length <= 4 * MOST_ELEMENTS)
    units = np.eye(size)[:, None] * np.array([1, 1j][:parts])[:, None]
    if inverse and onesided:
        return np.fft.irfft(units, length)[..., None]
    spectra = (np.fft.ifft if inverse else np.fft.fft)(units, length)[..., : length // 2 + 1 if onesided else length]
    return np.stack([spectra.real, spectra.imag], axis=-1)


@rule("DFT")
def dft_as_matmul(g: Site) -> str:
    """Multiply by a matrix of sines and cosines."""
    (*shape, parts), axis, inverse, onesided = g.shape(g.x), _axis(g), g.get("inverse"), g.get("onesided")
    need(axis < len(shape))
    outer, size, inner = around(shape, axis)
    length = 2 * (size - 1) if inverse and onesided else size
    if g.operand(1):
        length = g.value(g.inputs[1]).item()
    matrix = _matrix(size, parts, length, inverse=inverse, onesided=onesided)
    results, signals = matrix.shape[2:], g.x
    if inner > 1:
        signals = permuted(g, g.reshape(signals, [outer, size, inner, parts]), [0, 2, 1, 3])
    spectra = g.MatMul(g.reshape(signals, [outer * inner, size * parts]), matrix.reshape(size * parts, -1))
    if inner > 1:
        spectra = permuted(g, g.reshape(spectra, [outer, inner, *results]), [0, 2, 1, 3])
    return g.reshape(spectra, [*shape[:axis], results[0], *shape[axis + 1 :], results[1]])


def _frame_weights(g: Site) -> str:
    """The windowed transform of one frame of an STFT, as [length, parts, bins * 2]."""
    need(g.operand(2) or g.operand(3))
    length = g.value(g.inputs[3]).item() if g.operand(3) else g.size(g.inputs[2], 0)
    parts = g.size(g.x, 2) if g.rank(g.x) == 3 else 1
    matrix = _matrix(length, parts, length, inverse=False, onesided=g.get("onesided"))
    weights = g.constant(matrix.reshape(length, parts, -1), g.dtype(g.x))
    return g.Mul(weights, g.reshape(g.inputs[2], [length, 1, 1])) if g.operand(2) else weights


@rule("STFT")
def stft_as_conv(g: Site) -> str:
    """Write it as a strided Conv with windowed sines and cosines."""
    weights, step = _frame_weights(g), g.value(g.inputs[1]).item()
    length, parts, results = g.shape(weights)
    signal = g.Transpose(g.x, perm=[0, 2, 1]) if parts == 2 else g.Reshape(g.x, g.constant([0, 1, -1]))
    spectra = g.Conv(signal, g.Transpose(weights, perm=[2, 1, 0]), kernel_shape=[length], strides=[step])
    sizes = (g.facts.shape(spectra) or [0, 0, 0])[::2]
    return g.Reshape(g.Transpose(spectra, perm=[0, 2, 1]), g.constant([*sizes, results // 2, 2]))


@rule("STFT")
def stft_as_matmul(g: Site) -> str:
    """Gather the frames, and multiply them by windowed sines and cosines."""
    weights, step, (batch, size) = _frame_weights(g), g.value(g.inputs[1]).item(), g.shape(g.x)[:2]
    length, parts, results = g.shape(weights)
    reads = np.arange(0, size - length + 1, step)[:, None] + np.arange(length)
    need(0 < math.prod(reads.shape) <= MOST_ELEMENTS)
    frames = g.reshape(g.Gather(g.x, g.constant(reads.ravel()), axis=1), [batch, len(reads), length * parts])
    spectra = g.MatMul(frames, g.reshape(weights, [length * parts, results]))
    return g.reshape(spectra, [batch, len(reads), results // 2, 2])
