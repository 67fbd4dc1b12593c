"""Matrix products and determinants."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from variform.builder import Scalar, Tensor, arrays, control, reducing
from variform.builder.dtypes import FLOAT64, is_float
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.reductions import position_of_extreme
from variform.frontends.onnx.table import OperatorTable
from variform.ir.affine import dim
from variform.ir.expressions import Size

OPERATORS = OperatorTable()

Labels = Sequence[Hashable]


@OPERATORS.define("MatMul", widen=True)
def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return reducing.matmul(a, b)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if is_float(x.dtype) or factor.is_integer():
        return x * factor
    return (x.astype(FLOAT64) * factor).astype(x.dtype)


@OPERATORS.define("Gemm", widen=True)
def gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    if b.rank != 2 or not a.rank or (a.rank != 2 and node.opset < 29):
        raise CompileError(f"can't multiply ranks {a.rank} and {b.rank}")
    rows = list(range(a.rank - 1))
    is_transposed = node.flag("transA") and rows
    a_labels = [*rows[:-1], "k", rows[-1]] if is_transposed else [*rows, "k"]
    b_labels = "nk" if node.flag("transB") else "kn"
    result = reducing.einsum(a, a_labels, b, b_labels, [*rows, "n"])
    result = _scaled(result, node.float("alpha", 1))
    if c is None or not node.float("beta", 1):
        return result
    return result + _scaled(c, node.float("beta", 1))


def _labels(term: str, ellipsis_rank: int) -> list[Hashable]:
    """Letters, and for the axes of an ellipsis negative numbers."""
    front, dots, back = term.partition("...")
    return [*front, *range(-ellipsis_rank if dots else 0, 0), *back]


def _parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    invalid = CompileError(f"equation {equation!r} doesn't fit inputs of ranks {list(ranks)}")
    is_valid = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in (*terms, right))
    if not is_valid or len(terms) != len(ranks):
        raise invalid
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    inputs: list[Labels] = list(map(_labels, terms, spare))
    counts = Counter(letter for letter in left if letter.isalpha())
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    output = _labels(right, max(spare))
    is_known = all(label in counts or isinstance(label, int) for label in output)
    if list(map(len, inputs)) != list(ranks) or not is_known or len(set(output)) < len(output):
        raise invalid
    return inputs, output


def _relabel(x: Tensor, labels: Labels, wanted: Labels) -> Tensor:
    """Takes diagonals, sums and transposes, so that the axes are those of `wanted`."""
    if list(labels) == list(wanted):
        return x
    sizes = dict(zip(labels, x.shape, strict=True))
    for label, size in zip(labels, x.shape, strict=True):
        x.builder.host.require_equal(sizes[label], size, f"the sizes for {label!r} differ")
    summed = [label for label in sizes if label not in wanted]
    access = x.at(*(dim([*wanted, *summed].index(label)) for label in labels))
    shape, extent = ([sizes[label] for label in part] for part in (wanted, summed))
    if not summed:
        return x.builder.parallel(shape, [access], lambda element: element)
    return x.builder.reduce(shape, extent, [access], 0, x.dtype, reducing.SUM.combine)


@OPERATORS.define("Einsum", widen=True)
def einsum(node: Node, *inputs: Tensor) -> Tensor:
    terms, output = _parse_equation(node.string("equation"), [x.rank for x in inputs])
    result, labels = inputs[0], terms[0]
    for position, x in enumerate(inputs[1:], 1):
        own, later = terms[position], terms[position + 1 :]
        needed = {*output, *(label for term in later for label in term)}
        staying = [label for label in dict.fromkeys([*labels, *own]) if label in needed]
        following = staying if later else output
        # A summed axis of 1 broadcasts, so each side is then summed by itself.
        shared = {*labels} & {*own} - {
            label
            for side, names in ((result, labels), (x, own))
            for label, size in zip(names, side.shape, strict=True)
            if size == 1
        }
        left, right = (
            [label for label in dict.fromkeys(names) if label in needed or label in shared]
            for names in (labels, own)
        )
        factors = _relabel(result, labels, left), _relabel(x, own, right)
        result, labels = reducing.einsum(factors[0], left, factors[1], right, following), following
    return _relabel(result, labels, output)


@OPERATORS.define("Det", widen=True)
def determinant(node: Node, x: Tensor) -> Tensor:
    return fold_pivots(x, 1, Tensor.__mul__)


def fold_pivots(x: Tensor, start: float, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Folds the factors of a determinant, from Gaussian elimination with partial pivoting."""
    builder, size = x.builder, x.shape[x.axis(-2)]
    builder.host.require_equal(size, x.shape[-1], "the matrices must be square")

    def eliminate(step: Size, result: Tensor, matrix: Tensor) -> control.Step:
        def magnitude(*index: Scalar) -> Scalar:
            return (index[-1] >= step).select(abs(matrix[[*index, step]]), -1)

        pivots = position_of_extreme(
            reducing.MAXIMUM, builder.generate(x.shape[:-1], magnitude), -1
        )
        pivots = arrays.squeeze(pivots, -1)

        def factor(pivot: Scalar) -> Scalar:
            value = matrix[[*builder.index(x.rank - 2), pivot, step]]
            return pivot.as_index().equals(step).select(value, -value)

        def remainder(*index: Scalar) -> Scalar:
            *batch, row, column = index
            pivot = pivots[batch].as_index()
            row, leading = row.equals(pivot).select(step, row), matrix[[*batch, pivot, step]]
            multiple = leading.equals(0).select(0, matrix[[*batch, row, step]] / leading)
            return matrix[[*batch, row, column]] - multiple * matrix[[*batch, pivot, column]]

        result = combine(result, pivots.map(factor))
        return control.Step([result, builder.generate(x.shape, remainder)])

    first = builder.full(x.shape[:-2], start, x.dtype)
    return control.loop(builder, size, [first, x], eliminate)[0][0]
