"""Sums and other reductions, contractions and the ops that are built on them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from variform.builder import arrays, dtypes
from variform.builder.core import Operand, Tensor
from variform.builder.dtypes import DType
from variform.builder.host import shape_text
from variform.builder.scalars import Scalar
from variform.dialects import linalg, nn
from variform.errors import CompileError
from variform.ir.affine import dim, dims
from variform.ir.expressions import Size, product

_LONG_ROW = 64


class Monoid(NamedTuple):
    combine: Callable[[Scalar, Scalar], Scalar]
    identity: Callable[[DType], Any]


SUM = Monoid(Scalar.__add__, lambda dtype: 0)
PRODUCT = Monoid(Scalar.__mul__, lambda dtype: 1)
MAXIMUM = Monoid(Scalar.maximum, lambda dtype: dtypes.extremes(dtype)[0])
MINIMUM = Monoid(Scalar.minimum, lambda dtype: dtypes.extremes(dtype)[1])


def reduce(monoid: Monoid, x: Tensor, axes: Sequence[int], keep: bool = True) -> Tensor:
    """Combines along axes, which stay as 1 if `keep`. 16-bit floats should be widened first."""
    axes = sorted(arrays.distinct_axes(axes, x.rank))
    if not axes:
        return x
    staying = [axis for axis in range(x.rank) if keep or axis not in axes]
    shape = [1 if axis in axes else x.shape[axis] for axis in staying]
    indices = [
        dim(len(shape) + axes.index(axis) if axis in axes else staying.index(axis))
        for axis in range(x.rank)
    ]
    extent = [x.shape[axis] for axis in axes]
    identity = monoid.identity(x.dtype)
    return x.builder.reduce(shape, extent, [x.at(*indices)], identity, x.dtype, monoid.combine)


def bounds(x: Tensor) -> list[Tensor]:
    """The least and the greatest element. Long rows give theirs first, so threads share them."""
    by_rows = x.rank > 1 and not (isinstance(x.shape[-1], int) and x.shape[-1] < _LONG_ROW)
    found = []
    for monoid in MINIMUM, MAXIMUM:
        rest = reduce(monoid, x, [-1], keep=False) if by_rows else x
        found.append(reduce(monoid, rest, range(rest.rank), keep=False))
    return found


def mean(x: Tensor, axes: Sequence[int], keep: bool = True) -> Tensor:
    count = product(x.shape[x.axis(axis)] for axis in axes)
    if not dtypes.is_float(x.dtype):
        count = x.builder.host.maximum(count, 1)
    return reduce(SUM, x, axes, keep) / count


def contract(shape: Sequence[Size], extent: Sequence[Size], lhs: Operand, rhs: Operand) -> Tensor:
    """The sum of `lhs * rhs` over the loops of `extent`, which follow those of `shape`."""
    first, second = lhs.tensor, rhs.tensor
    if first.dtype != second.dtype:
        raise CompileError(f"types {first.dtype.name} and {second.dtype.name} differ")
    return first.builder.reduce(
        shape, extent, [lhs, rhs], 0, first.dtype, lambda total, a, b: total + a * b
    )


def einsum(
    lhs: Tensor,
    lhs_labels: Sequence[Hashable],
    rhs: Tensor,
    rhs_labels: Sequence[Hashable],
    labels: Sequence[Hashable],
) -> Tensor:
    """Multiplies axes with equal labels, and sums those that aren't in `labels`.

    Axes that stay may broadcast.
    """
    builder = lhs.builder
    message = f"shapes {shape_text(lhs.shape)} and {shape_text(rhs.shape)} don't fit together"
    sizes: dict[Hashable, Size] = {}
    for label, size in zip([*lhs_labels, *rhs_labels], [*lhs.shape, *rhs.shape], strict=True):
        unify = builder.host.broadcast if label in labels else builder.host.require_equal
        sizes[label] = unify(sizes.get(label, size), size, message)
    summed = [label for label in sizes if label not in labels]
    loops = dict(zip([*labels, *summed], dims(len(sizes)), strict=True))
    first, second = (
        builder.broadcast_access(
            x, [sizes[label] for label in own], [loops[label] for label in own]
        )
        for x, own in ((lhs, lhs_labels), (rhs, rhs_labels))
    )
    return contract([sizes[label] for label in labels], [sizes[s] for s in summed], first, second)


def matmul(lhs: Tensor, rhs: Tensor) -> Tensor:
    """NumPy's `matmul`."""
    if not lhs.rank or not rhs.rank:
        raise CompileError("can't multiply a scalar as a matrix")
    rows, columns = "m"[: lhs.rank - 1], "n"[: rhs.rank - 1]
    lhs_batch, rhs_batch = (range(2 - x.rank, 0) for x in (lhs, rhs))
    labels = [*max(lhs_batch, rhs_batch, key=len), *rows, *columns]
    return einsum(lhs, [*lhs_batch, *rows, "k"], rhs, [*rhs_batch, "k", *columns], labels)


def softmax(x: Tensor, axis: int) -> Tensor:
    if 0 in x.shape:
        return x
    output = x.builder.empty(x.shape, x.dtype)
    source = x if output.value.type is x.value.type else x.builder.with_shape(x, output.shape)
    op = linalg.SoftmaxOp(source.value, output.value, x.axis(axis))
    return x.builder.emit(op, x.dtype, output.shape)


def standardize(x: Tensor, axis: int, epsilon: float) -> Tensor:
    """Gives the elements from `axis` on a mean of 0 and a variance of 1."""
    if 0 in x.shape:
        return x
    return x.builder.emit(nn.LayerNormOp(x.value, x.axis(axis), epsilon), x.dtype, x.shape)
