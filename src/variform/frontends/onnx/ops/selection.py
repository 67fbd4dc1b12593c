"""Operators that pick and order elements by their values."""

from variform.builder import Scalar, Tensor, arrays, control, passes, sequential
from variform.builder.dtypes import BOOL, INT32, INT64
from variform.builder.passes import permuted, sorted_positions
from variform.builder.procedures import either_form
from variform.builder.sequential import inverse_permutation, true_positions
from variform.builder.sorting import ordinal
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import product

OPERATORS = OperatorTable()


@OPERATORS.define("TopK")
def top_k(node: Node, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    axis = x.axis(node.int("axis"))
    count = node.int("k") if k is None else k.size()
    node.host.require_at_least(count, 0, "k is negative")
    node.host.require_at_least(x.shape[axis], count, f"k is greater than the size of axis {axis}")

    keys = arrays.move_axis(x.widened().map(ordinal), axis, -1)
    order = sequential.greatest_positions(keys if node.flag("largest", True) else ~keys, count)
    order = arrays.move_axis(order, -1, axis)
    return [passes.picked(x, order, axis), order.astype(INT64)]


@OPERATORS.define("NonZero")
def non_zero(node: Node, x: Tensor) -> Tensor:
    offsets = true_positions(arrays.flatten(x.astype(BOOL)))

    def coordinate(axis: Scalar, number: Scalar) -> Scalar:
        # Vectors divide 32 bits far sooner than 64.
        return arrays.choose(axis, arrays.position_of(offsets[number], x.shape)).astype(INT64)

    return node.builder.generate([x.rank, *offsets.shape], coordinate)


@OPERATORS.define("Compress")
def compress(node: Node, x: Tensor, condition: Tensor) -> Tensor:
    arrays.require_rank(condition, "the condition", 1)
    source = x if node.has("axis") else arrays.flatten(x)
    return arrays.take(source, true_positions(condition), node.int("axis", 0))


@OPERATORS.define("Unique")
def unique(node: Node, x: Tensor) -> list[Tensor]:
    source = x if node.has("axis") else arrays.flatten(x)
    axis, builder = source.axis(node.int("axis", 0)), node.builder
    size, width = source.shape[axis], product(arrays.replaced(source.shape, axis))
    keys = source.widened_as_stored().map(ordinal)
    rows = arrays.reshape(arrays.move_axis(keys, axis, 0), [size, width])

    def precedes(a: list[Scalar], b: list[Scalar]) -> Scalar:
        def compare(column: Scalar, is_less: Scalar, is_decided: Scalar) -> list[Scalar]:
            first, second = rows[[*a, column]], rows[[*b, column]]
            below, above = first < second, second < first
            return [is_decided.select(is_less, below), is_decided | below | above]

        no = builder.body.number(False, BOOL)
        return builder.body.loop(0, width, [no, no], compare)[0]

    def in_passes() -> list[Tensor]:
        return [sorted_positions(builder.empty([size], BOOL), 0, precedes)]

    def merged() -> list[Tensor]:
        return either_form(rows, lambda: [sequential.sorted_rows(rows)], in_passes)

    if width == 1:
        order = sequential.greatest_positions(~arrays.flatten(rows), size)
    elif node.host.lowest(width) < 1:
        has_keys = node.host.less(0, width)
        (order,) = control.branch(builder, has_keys, merged, in_passes)
    else:
        (order,) = merged()
    is_new = builder.generate(
        [size], lambda i: i.equals(0) | precedes([order[(i - 1).maximum(0)]], [order[i]])
    )
    starts = true_positions(is_new)
    firsts = permuted(order, starts)
    inverse = permuted(
        sequential.scan(Scalar.__add__, is_new.astype(INT32), 0) - 1, inverse_permutation(order)
    )
    counts = arrays.pad(starts, [-1], [1], size) - starts
    if not node.flag("sorted"):
        by_appearance = sequential.greatest_positions(-firsts, firsts.shape[0])
        firsts, counts = permuted(firsts, by_appearance), permuted(counts, by_appearance)
        inverse = permuted(inverse_permutation(by_appearance), inverse)
    return [
        permuted(source, firsts, axis),
        *(each.astype(INT64) for each in (firsts, inverse, counts)),
    ]
