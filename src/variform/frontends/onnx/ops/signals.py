"""Fourier transforms, as products with a matrix of sines and cosines."""

import math

from variform.builder import Scalar, Tensor, arrays, reducing
from variform.dialects.math import SinOp
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size

OPERATORS = OperatorTable()

# The product of two positions must fit in 32 bits.
_LONGEST_TRANSFORM = 2**15


def _cosine(quarters: Scalar, length: Size, like: Tensor) -> Scalar:
    """cos(pi / 2 * quarters / length), exact where it is 0 or 1 in size."""
    turn = quarters % (4 * length)
    half = turn.minimum(-turn + 4 * length)
    angle = (-half + length).astype(like.dtype) / length * (math.pi / 2)
    return angle.call(SinOp)


def _transform(x: Tensor, length: Size, is_inverse: bool, is_one_sided: bool) -> Tensor:
    """Along the last axis but one; the last holds a real part and perhaps an imaginary one."""
    host, (*_, given, parts) = x.builder.host, x.shape
    is_valid = host.either(host.equal(parts, 1), host.equal(parts, 2))
    host.require(is_valid, "the last axis must have a size of 1 or 2")
    host.require_at_least(length, 1, "the length must be positive")
    host.require_at_least(_LONGEST_TRANSFORM, length, f"the length is over {_LONGEST_TRANSFORM}")
    is_real = is_inverse and is_one_sided
    used = host.minimum(given, length // 2 + 1 if is_real else length)
    count = length // 2 + 1 if is_one_sided and not is_inverse else length

    def entry(source: Scalar, source_part: Scalar, target: Scalar, target_part: Scalar) -> Scalar:
        phase = source * target % length * 4
        phase = phase if is_inverse else -phase + 4 * length
        value = _cosine(phase + (source_part - target_part + 4) * length, length, x)
        if is_real:
            # Each frequency stands for its mirror image too, unless it is its own.
            value = (source.equals(0) | (source * 2).equals(length)).select(value, value * 2)
        return value

    matrix = x.builder.generate([used, parts, count, 1 if is_real else 2], entry)
    rows = arrays.reshape(arrays.narrow(x, -2, 0, used), [*x.shape[:-2], used * parts])
    result = reducing.matmul(rows, arrays.reshape(matrix, [used * parts, count * matrix.shape[3]]))
    if is_inverse:
        # Scaling the matrix would round its ones, and terms that cancel would no longer do so.
        result = result / length
    return arrays.reshape(result, [*x.shape[:-2], *matrix.shape[2:]])


@OPERATORS.define("DFT", widen=True)
def dft(node: Node, x: Tensor, length: Tensor | None = None, axis: Tensor | None = None) -> Tensor:
    (along,) = [node.int("axis", -2)] if axis is None else axis.numbers("axis")
    is_inverse, is_one_sided = node.flag("inverse"), node.flag("onesided")
    size = x.shape[x.axis(along)]
    usual = 2 * (size - 1) if is_inverse and is_one_sided else size
    moved = arrays.move_axis(x, along, -2)
    result = _transform(moved, usual if length is None else length.size(), is_inverse, is_one_sided)
    return arrays.move_axis(result, -2, along)


@OPERATORS.define("STFT", widen=True)
def stft(
    node: Node, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None
) -> Tensor:
    batch, samples, parts = (x := x if x.rank == 3 else arrays.unsqueeze(x, 2)).shape
    size = length.size() if length is not None else samples if window is None else window.shape[0]
    hop = step.size()
    node.host.require_at_least(hop, 1, "frame_step must be positive")
    node.host.require_at_least(samples, size, "the signal is shorter than a frame")
    shape = [batch, (samples - size) // node.host.maximum(hop, 1) + 1, size, parts]
    frames = node.builder.generate(shape, lambda b, frame, i, part: x[[b, frame * hop + i, part]])
    if window is not None:
        arrays.require_shape(window, [size], "the window")
        frames = frames * arrays.unsqueeze(window, 1)
    return _transform(frames, size, False, node.flag("onesided"))
