"""Reading at positions that come from data."""

from variform.builder import Scalar, Tensor, arrays
from variform.builder.core import NotConstantError
from variform.builder.host import shape_text
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import product

OPERATORS = OperatorTable()


@OPERATORS.define("Gather")
def gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return arrays.take(x, indices, node.int("axis"))


def require_within(indices: Tensor, x: Tensor, axis: int) -> None:
    """Off one axis, `indices` must be no larger than `x`."""
    message = f"indices of shape {shape_text(indices.shape)} don't fit {shape_text(x.shape)}"
    x.builder.host.require(indices.rank == x.rank, message)
    for other in arrays.replaced(range(x.rank), axis):
        x.builder.host.require_at_least(x.shape[other], indices.shape[other], message)


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    require_within(indices, x, axis)
    arrays.require_readable(x, [axis], product(indices.shape))

    def element(chosen: Scalar) -> Scalar:
        position = arrays.checked_position(chosen, x.shape[axis])
        return x[arrays.replaced(x.builder.index(x.rank), axis, position)]

    return indices.map(element)


@OPERATORS.define("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return take_along(x, indices, x.axis(node.int("axis")))


def tuple_length(indices: Tensor, axes: int, selected_rank: int | None) -> int:
    """The last size of `indices`, whose tuples pick from some of `axes` axes.

    A dynamic one follows from the rank of all that is selected, and each call checks it.
    """
    host = indices.builder.host
    host.require(indices.rank > 0, "indices can't be a scalar")
    length = size = host.simplified(indices.shape[-1])
    if not isinstance(length, int):
        if selected_rank is not None:
            length = indices.rank - 1 + axes - selected_rank
        elif axes == 1:
            length = 1
        else:
            role = "the last size of indices decides the result's rank, which isn't declared"
            raise NotConstantError(f"{role}, so it must be fixed", indices.value)
    host.require(0 <= length <= axes, f"tuples of {length} indices don't fit {axes} axes")
    host.require_equal(size, length, f"the last size of indices must be {length}")
    return length


@OPERATORS.define("GatherND")
def gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    batch = node.int("batch_dims", 0)
    if not 0 <= batch < min(x.rank, indices.rank):
        raise CompileError(f"batch_dims {batch} is out of range")
    axes = range(batch, batch + tuple_length(indices, x.rank - batch, node.declared_rank()))
    outer = indices.shape[:-1]
    for own, other in zip(x.shape[:batch], outer, strict=False):
        node.host.require_equal(own, other, "the batch sizes of data and indices differ")
    arrays.require_readable(x, axes, product(outer))

    def element(*index: Scalar) -> Scalar:
        front, back = index[: len(outer)], index[len(outer) :]
        chosen = [arrays.checked_position(indices[[*front, a - batch]], x.shape[a]) for a in axes]
        return x[[*front[:batch], *chosen, *back]]

    return node.builder.generate([*outer, *x.shape[axes.stop :]], element)
