"""Products of quantized tensors, summed exactly in int32."""

from collections.abc import Sequence

from variform.builder import Tensor, arrays, dtypes, reducing
from variform.builder.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from variform.builder.reducing import SUM
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops import windows
from variform.frontends.onnx.ops.casts import decoded
from variform.ir.expressions import Size, product

BYTES = (INT8, UINT8)
# A CPU multiplies and sums this many bytes at once.
_WORD = 4
# So many products of bytes, each taken from its zero point, fit in int32.
_MOST_TERMS = (2**31 - 1) // 255**2


class Dequantized(Tensor):
    """Floats that remember the bytes behind them. `scale` and `zero` broadcast to `codes`."""

    def __init__(self, real: Tensor, codes: Tensor, scale: Tensor, zero: Tensor | None) -> None:
        contents = real.value if real.known is None else real.known
        super().__init__(real.builder, real.shape, real.dtype, contents)
        self.codes, self.scale, self.zero = codes, scale, zero

    def varies_only_along(self, *axes: int) -> bool:
        grid = [each for each in (self.scale, self.zero) if each is not None]
        return all(not each.rank or self.rank - each.rank in axes for each in grid)


def centered(x: Tensor, zero: Tensor | None) -> Tensor:
    """The distance from the zero point, as int32 or, for a narrow float, float32."""
    wide = FLOAT32 if x.dtype in dtypes.NARROW_FLOATS else INT32
    result = decoded(x).astype(wide)
    return result if zero is None else result - decoded(zero).astype(wide)


def _recoded(x: Tensor, zero: Tensor | None, dtype: DType) -> tuple[Tensor, Tensor | None]:
    """The same distances from a zero point, as bytes of the given signedness."""
    zero = None if zero is None else zero.astype(INT32)
    if x.dtype != dtype:
        shift = 128 if dtype == UINT8 else -128
        x = (x.astype(INT32) + shift).astype(dtype)
        zero = x.builder.full([], shift, INT32) if zero is None else zero + shift
    is_zero = zero is not None and zero.constant is not None and not zero.constant.any()
    return x, None if is_zero else zero


def _in_words(a: Tensor, a_axis: int, b: Tensor, b_axis: int) -> Sequence[Tensor]:
    """Both factors, with zeros that fill the last word of the axis that is summed."""
    depth = b.shape[b_axis]
    if not isinstance(depth, int) or a.shape[a_axis] != depth:
        return a, b
    return [
        arrays.pad(x, [0] * x.rank, arrays.replaced([0] * x.rank, axis, -depth % _WORD), 0)
        for x, axis in ((a, a_axis), (b, b_axis))
    ]


def matmul(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """Multiplies bytes as they are, which hardware is quick at, then allows for the zeros."""
    if a.dtype not in BYTES or b.dtype not in BYTES or min(a.rank, b.rank) < 2:
        return reducing.matmul(centered(a, a_zero), centered(b, b_zero))
    (a, a_zero), (b, b_zero) = _recoded(a, a_zero, UINT8), _recoded(b, b_zero, INT8)
    lhs, rhs = _in_words(a, a.rank - 1, b, 0) if b.rank == 2 else (a, b)
    sums = reducing.matmul(lhs, rhs, INT32)
    if a_zero is not None:
        sums = sums - a_zero * reducing.reduce(SUM, centered(b, b_zero), [b.rank - 2])
    if b_zero is not None:
        sums = sums - b_zero * reducing.reduce(SUM, a.astype(INT32), [a.rank - 1])
    return sums


def convolve(
    node: Node, x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None
) -> Tensor:
    """As `matmul` does."""
    w, w_zero = _recoded(w, w_zero, INT8)
    if windows.group_count(node) > 1 or min(x.rank, w.rank) < 3:
        return windows.convolve(node, centered(x, x_zero), centered(w, w_zero))
    x, x_zero = _recoded(x, x_zero, UINT8)
    fill = 0 if x_zero is None else x_zero.astype(UINT8)
    image, filters = _in_words(x, 1, w, 1)
    sums = windows.convolve(node, image, filters, fill, INT32)
    if x_zero is not None:
        per_filter = reducing.reduce(SUM, centered(w, w_zero), range(1, w.rank))
        sums = sums - x_zero * arrays.along(per_filter, 1, x.rank)
    if w_zero is not None:
        ones = x.builder.full([1, *w.shape[1:]], 1, INT8)
        per_window = windows.convolve(node, x, ones, fill, INT32)
        sums = sums - arrays.along(w_zero, 1, x.rank) * per_window
    return sums


def _is_exact(x: Dequantized, weights: Dequantized, feature_axis: int, terms: Size) -> bool:
    """Whether the scales can be taken out of a sum, and it then fits."""
    is_separable = x.varies_only_along() and weights.varies_only_along(feature_axis)
    return is_separable and x.builder.host.highest(terms) <= _MOST_TERMS


def dequantized_matmul(a: Tensor, b: Tensor, is_b_transposed: bool = False) -> Tensor | None:
    """The product with a matrix, from the bytes behind both, if that is possible."""
    if not (isinstance(a, Dequantized) and isinstance(b, Dequantized) and a.rank >= b.rank == 2):
        return None
    if not _is_exact(a, b, 0 if is_b_transposed else 1, a.shape[-1]):
        return None
    codes = arrays.transpose(b.codes, (1, 0)) if is_b_transposed else b.codes
    sums = matmul(a.codes, a.zero, codes, None if b.zero is None else arrays.flatten(b.zero))
    return sums.astype(FLOAT32) * (a.scale * arrays.flatten(b.scale))


def dequantized_convolution(node: Node, x: Tensor, w: Tensor) -> Tensor | None:
    """A convolution, from the bytes behind both tensors, if that is possible."""
    if not (isinstance(x, Dequantized) and isinstance(w, Dequantized)):
        return None
    if not _is_exact(x, w, 0, product(w.shape[1:])):
        return None
    sums = convolve(node, x.codes, x.zero, w.codes, w.zero)
    return sums.astype(FLOAT32) * arrays.along(x.scale * w.scale, 1, x.rank)
