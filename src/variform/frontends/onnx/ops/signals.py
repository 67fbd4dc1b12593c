"""Fourier transforms. A short one is a product with one matrix of sines and cosines."""

from variform.builder import Scalar, Tensor, arrays, fourier, reducing
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size, product

OPERATORS = OperatorTable()


def _transform(x: Tensor, length: Size, is_inverse: bool, is_one_sided: bool) -> Tensor:
    """Along the last axis but one; the last holds a real part and perhaps an imaginary one."""
    host, (*outer, given, parts) = x.builder.host, x.shape
    is_valid = host.either(host.equal(parts, 1), host.equal(parts, 2))
    host.require(is_valid, "the last axis must have a size of 1 or 2")
    host.require_at_least(length, 1, "the length must be positive")
    host.require_at_least(fourier.LONGEST, length, f"the length is over {fourier.LONGEST}")
    is_real = is_inverse and is_one_sided
    used = host.minimum(given, length // 2 + 1 if is_real else length)
    count = length // 2 + 1 if is_one_sided and not is_inverse else length
    rows = arrays.reshape(arrays.narrow(x, -2, 0, used), [product(outer), used, parts])
    is_short = isinstance(length, int) and length <= fourier.LARGEST_RADIX
    way = _by_matrix if is_short else _by_passes
    result = way(rows, length, [count, 1 if is_real else 2], 1 if is_inverse else -1)
    # Scaling the matrices would round their ones, and terms that cancel would no longer do so.
    return arrays.reshape(result / length if is_inverse else result, [*outer, count, 2 - is_real])


def _weighted(value: Scalar, frequency: Scalar, length: Size, shape: list[Size]) -> Scalar:
    """For a real result, each frequency stands for its mirror image too, unless it is its own."""
    if shape[1] == 2:
        return value
    return (frequency.equals(0) | (frequency * 2).equals(length)).select(value, value * 2)


def _by_matrix(x: Tensor, length: Size, shape: list[Size], sign: int) -> Tensor:
    rows, used, parts = x.shape

    def entry(source: Scalar, source_part: Scalar, target: Scalar, target_part: Scalar) -> Scalar:
        quarters = source * target % length * (4 * sign) + (source_part - target_part) * length
        return _weighted(fourier.cosine(quarters, length, x.dtype), source, length, shape)

    matrix = arrays.reshape(
        x.builder.generate([used, parts, *shape], entry), [used * parts, product(shape)]
    )
    return reducing.matmul(arrays.reshape(x, [rows, used * parts]), matrix)


def _by_passes(x: Tensor, length: Size, shape: list[Size], sign: int) -> Tensor:
    builder, (rows, used, parts) = x.builder, x.shape
    arrays.require_readable(x, [1], rows)

    def element(row: Scalar, part: Scalar, at: Scalar) -> Scalar:
        within = at if builder.host.same(used, length) else at.minimum(used - 1)
        value = _weighted(x[[row, within, part.minimum(parts - 1)]], at, length, shape)
        return ((at < used) & (part < parts)).select(value, 0)

    sums = fourier.transform(builder.tabulate([rows, 2, length], element), sign)
    return builder.tabulate([rows, *shape], lambda row, at, part: sums[[row, part, at]])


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
