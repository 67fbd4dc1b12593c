"""Attention over a cache as two products and a softmax, for devices that run no procedures."""

from math import inf

from variform.builder import arrays
from variform.builder.attention import BLOCK, Attention
from variform.builder.core import Tensor
from variform.builder.dtypes import FLOAT32
from variform.builder.scalars import Rule, Scalar
from variform.ir.affine import dims


def attend_by_products(attention: Attention, keys: Tensor, values: Tensor) -> Tensor:
    """Takes and gives what `attend` does. The caches are read where they are."""
    builder, length, count = keys.builder, attention.length, len(attention.heads)
    # Rows share loads along the last of their axes, which should be the long one: the tokens.
    order = [*range(count), *reversed(range(count, count + len(attention.rows)))]
    outer = [[*attention.heads, *attention.rows][axis] for axis in order]
    *row, column, term = dims(len(outer) + 2)
    head, shape, each = row[:count], [*outer, length], (*row, column)
    keys, values = (arrays.reshape(x, [*attention.heads, *x.shape[-3:]]) for x in (keys, values))

    def query(*index: Scalar) -> Scalar:
        return attention.query([index[axis] for axis in order], index[-1])

    def add(total: Scalar, lhs: Scalar, rhs: Scalar) -> Scalar:
        return total + lhs * rhs.astype(FLOAT32, elidable=False)

    def score(found: Scalar) -> Scalar:
        index = builder.index(len(shape))
        return attention.score([index[axis] for axis in order], index[-1], found)

    def normalized(weight: Scalar, inverse: Scalar, peak: Scalar) -> Scalar:
        share = weight * inverse
        if not attention.zeroed:
            return share
        return (share.is_nan() if attention.zeroed == "nan" else peak.equals(-inf)).select(0, share)

    def along_rows(x: Tensor, start: float, combine: Rule) -> Tensor:
        return builder.reduce(outer, [length], [x.at(*each)], start, FLOAT32, combine)

    queries = builder.generate([*outer, keys.shape[-2]], query)
    factors = [queries.at(*row, term), keys.at(*head, column // BLOCK, term, column % BLOCK)]
    products = builder.reduce(shape, [keys.shape[-2]], factors, 0, FLOAT32, add)
    scores = builder.parallel(shape, [products.at(*each)], score)
    peaks = along_rows(scores, -inf, Scalar.maximum).at(*row)
    weights = builder.parallel(shape, [scores.at(*each), peaks], lambda x, peak: (x - peak).exp())
    inverses = along_rows(weights, 0, Scalar.__add__).map(lambda total: 1 / total).at(*row)
    shares = builder.parallel(shape, [weights.at(*each), inverses, peaks], normalized)
    factors = [shares.at(*row, term), values.at(*head, term // BLOCK, term % BLOCK, column)]
    result = builder.reduce([*outer, values.shape[-1]], [length], factors, 0, FLOAT32, add)
    return arrays.transpose(result, [*order, len(order)])
