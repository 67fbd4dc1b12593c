"""Summing products of dequantized bytes exactly, in 32-bit integers.

The scales come out of the sum, and so do the zero points:

    sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b - zb) - zb * sum(a)

All variants share one graph and one copy of the weights, so `a` is always made unsigned and `b`
signed. A target whose instructions take other signs makes up for that in its kernels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from variform.builder import Operand, Scalar, Tensor, TensorBuilder, arrays
from variform.builder.dtypes import INT8, INT16, INT32, UINT8, DType
from variform.builder.generics import Access
from variform.builder.scalars import Rule
from variform.builder.views import replace_op, unreshaped
from variform.dialects import arith, nn, tensor
from variform.dialects.sizes import shape_of
from variform.ir.affine import dim, dims_in
from variform.ir.attributes import FloatAttr, IntegerAttr
from variform.ir.builder import Builder
from variform.ir.core import Value
from variform.ir.expressions import Size, product, total
from variform.ir.traits import constant_of
from variform.ir.types import F32, I8, I32, dtype_of
from variform.transforms.graph.nests import Nest, at_loops, renumbered

# Dot instructions multiply and sum this many bytes at once.
_WORD = 4
# So many products of bytes, each taken from its zero point, fit in 32 bits.
MOST_TERMS = (2**31 - 1) // 255**2


@dataclass(frozen=True)
class _Factor:
    """What a product reads: the result of `source`, perhaps padded with zeros, perhaps reshaped.

    The operands are in the loops of `source`, and `places` gives those by the product's loops.
    """

    source: Nest
    codes: Operand
    scale: Operand
    zero: Operand
    places: Sequence[Size]
    padding: Nest | None
    read: Access

    def in_product(self, operand: Operand) -> Operand:
        return operand.tensor.at(*(at_loops(index, self.places) for index in operand.indices))

    def as_read(self, elements: Tensor, fill: Tensor, loop: int = 0, extra: int = 0) -> Operand:
        """Other elements in place of the dequantized ones. `extra` zeros lengthen a loop's axis."""
        shape = shape_of(self.read.tensor)
        if extra:
            after = [extra if own == loop else 0 for own in self.read.positions]
            elements = arrays.pad(elements, [0] * len(after), after, 0)
            shape = tuple(size + more for size, more in zip(shape, after, strict=True))
        if self.padding is not None:
            padded = shape if extra else self.padding.shape
            elements = _padded_like(self.padding, elements, fill, padded)
        return arrays.reshape(elements, shape).at(*self.read.indices)

    def can_lengthen(self, loop: int, size: Size) -> bool:
        """Whether a loop runs over one whole axis of the codes."""
        uses = sum(loop in dims_in(index) for index in self.read.indices)
        if uses > 1 or loop not in self.read.positions or _is_reshaped(self.read):
            return False
        axis = self.read.positions.index(loop)
        is_kept = not self.padding or all(
            read.indices[axis] == dim(axis) for read in self.padding.reads.values()
        )
        return is_kept and self.source.shape[axis] == size


def multiply_in_integers(nest: Nest) -> None:
    """Rewrites a sum of products of dequantized bytes, if that is exact and no slower."""
    builder = TensorBuilder(Builder.before(nest.op))
    factors = [found for key in multiplied(nest) if (found := _factor(builder, nest, key))]
    if len(factors) != 2:
        return
    a, b = factors
    # This tells the builder that the sizes are valid, so that it checks none again.
    for value in nest.op.operands:
        builder.adopt(value)
    is_batched = _is_batched(nest)
    if a.scale.tensor.dtype != INT32:
        terms = product(nest.sizes[nest.rank :])
        is_plain = not is_batched and a.read.is_contiguous_along(nest.reductions[-1])
        if not isinstance(terms, int) or terms > MOST_TERMS or not (is_plain or nest.has_window):
            return
    if is_batched and nest.has_window:
        sums = _sum_in_groups(nest, a, b)
    else:
        sums = _sum_of_bytes(nest, a, b)
    scale = _step(nest, Scalar.__mul__, a.in_product(a.scale), b.in_product(b.scale))
    result = _step(nest, lambda x, factor: x.astype(factor.dtype) * factor, sums, scale)
    replace_op(nest.op, [result.tensor.value])


def pool_in_integers(nest: Nest) -> None:
    """Rewrites a sum over windows of dequantized bytes, as an average pool has."""
    body, terms = list(nest.op.body), product(nest.sizes[nest.rank :])
    if len(body) != 2 or len(nest.reads) != 1 or not nest.has_window or not _is_zero(nest.fills[0]):
        return
    (key,) = nest.reads
    is_sum = isinstance(body[0], arith.AddFOp) and set(body[0].operands) == {
        key,
        nest.op.body.arguments[-1],
    }
    builder = TensorBuilder(Builder.before(nest.op))
    if not is_sum or not isinstance(terms, int) or terms > MOST_TERMS:
        return
    if (factor := _factor(builder, nest, key)) is None or not nest.reads[key].loops >= set(
        range(nest.rank)
    ):
        return
    for value in nest.op.operands:
        builder.adopt(value)
    codes, zero = _recoded(factor, UINT8)
    fill = _step(nest, lambda x: x.astype(UINT8), zero).tensor
    sums = _step(nest, _product, factor.as_read(codes, fill), summed=nest.sizes[nest.rank :])

    def scaled(total: Scalar, zero: Scalar, scale: Scalar) -> Scalar:
        return (total - zero * terms).astype(scale.dtype) * scale

    result = _step(nest, scaled, sums, zero, factor.in_product(factor.scale))
    replace_op(nest.op, [result.tensor.value])


def multiplied(nest: Nest) -> Sequence[Value]:
    """The two inputs of an op that does nothing but sum their products, from zero."""
    if nest.contraction is None or len(list(nest.op.body)) != 3 or not _is_zero(nest.fills[0]):
        return ()
    multiply, add, _ = nest.op.body
    *inputs, running = nest.op.body.arguments
    loops = frozenset().union(*(read.loops for read in nest.reads.values()))
    is_plain = set(multiply.operands) == set(inputs) and running in add.operands
    return inputs if is_plain and len(loops) == len(nest.sizes) else ()


def _is_batched(nest: Nest) -> bool:
    """Whether both factors vary along an axis of the result, as in groups or batches."""
    a, b = nest.reads.values()
    return any(loop < nest.rank for loop in a.loops & b.loops)


def _is_reshaped(read: Access) -> bool:
    return unreshaped(read.tensor) is not read.tensor


def _is_zero(constant: object) -> bool:
    return isinstance(constant, IntegerAttr | FloatAttr) and constant.value == 0


def _factor(builder: TensorBuilder, nest: Nest, key: Value) -> _Factor | None:
    """None unless the factor is dequantized bytes whose scale and zero point are fixed in a sum."""
    read = nest.reads[key]
    if read.tensor not in nest.op.inputs:
        return None
    source = Nest.of((unreshaped(read.tensor) if nest.has_window else read.tensor).producer)
    padding = source if source and nest.has_window and pads_with_zeros(source) else None
    if padding is not None:
        source = Nest.of(padding.op.find_all(tensor.ExtractOp)[0].tensor.producer)
    op = source.op.body.terminator.operands[0].producer if source else None
    if source is None or not source.is_elementwise or not isinstance(op, nn.DequantizeOp):
        return None
    if op.input.type is not I8 or op.result.type not in (F32, I32):
        return None
    byte = UINT8 if op.unsigned else INT8
    codes, zero = (_operand(builder, source, each, byte) for each in (op.input, op.zero))
    scale = _operand(builder, source, op.scale, dtype_of(op.scale.type))
    if codes is None or zero is None or scale is None:
        return None
    axes = zip(source.shape, _places(nest, source, read), strict=True)
    places = [0 if size == 1 else place for size, place in axes]
    factor = _Factor(source, codes, scale, zero, places, padding, read)
    grid = [*factor.in_product(scale).indices, *factor.in_product(zero).indices]
    varies = any(loop in nest.reductions for index in grid for loop in dims_in(index))
    return None if varies or (padding and any(map(dims_in, grid))) else factor


def pads_with_zeros(nest: Nest) -> bool:
    choice, reads = nest.op.body.terminator.operands[0].producer, list(nest.reads)
    if not isinstance(choice, arith.SelectOp) or not nest.is_elementwise or len(reads) != 1:
        return False
    picked = [side for side in choice.operands[1:] if not _is_zero(constant_of(side))]
    is_gather = isinstance(reads[0].producer, tensor.ExtractOp) and not nest.op.inputs
    return picked == reads and is_gather and len(reads[0].users) == 1


def _operand(
    builder: TensorBuilder, source: Nest, value: Value | None, dtype: DType
) -> Operand | None:
    """Where an operand of `nn.dequantize` comes from, if that is a number or a plain read."""
    if value is None:
        return builder.full([], 0, dtype).at()
    if isinstance(constant := constant_of(value), IntegerAttr | FloatAttr):
        return builder.full([], constant.value, dtype).at()
    read = source.reads.get(value)
    if read is None or (read.indices and (value.producer or read.tensor not in source.op.inputs)):
        return None
    return builder.wrap(read.tensor, dtype, builder.adopt(read.tensor).shape).at(*read.indices)


def _places(nest: Nest, source: Nest, read: Access) -> Sequence[Size]:
    """Only the first axis is followed through a reshape. Any other counts as varying in the sum."""
    if not _is_reshaped(read):
        return read.indices
    places: list[Size] = [dim(nest.rank)] * source.rank
    shape = shape_of(read.tensor)
    for count in reversed(range(1, len(shape))):
        if source.rank and isinstance(n := source.shape[0], int) and product(shape[:count]) == n:
            places[0] = total(read.indices[i] * product(shape[i + 1 : count]) for i in range(count))
    return places


def _step(nest: Nest, rule: Rule, *operands: Operand, summed: Sequence[Size] = ()) -> Operand:
    """`rule(*elements)` in those of a product's loops that it needs, and summed over `summed`."""
    builder = operands[0].tensor.builder
    used = {loop for operand in operands for index in operand.indices for loop in dims_in(index)}
    kept = sorted(used.difference(nest.reductions))
    order = [*kept, *nest.reductions]
    loops = renumbered(order, len(nest.sizes))
    inputs = [source.at(*(at_loops(i, loops) for i in indices)) for source, indices in operands]
    shape = [nest.sizes[loop] for loop in kept]
    if summed:
        result = builder.reduce(shape, summed, inputs, 0, INT32, lambda s, *xs: s + rule(*xs))
    else:
        result = builder.parallel(shape, inputs, rule)
    return result.at(*map(dim, kept))


def _product(*factors: Scalar) -> Scalar:
    return reduce(Scalar.__mul__, [each.astype(INT32) for each in factors])


def _centered(factor: _Factor, dtype: DType = INT32) -> Operand:
    """The distances from the zero point."""
    builder = factor.codes.tensor.builder
    steps = builder.parallel(
        factor.source.shape,
        [factor.codes, factor.zero],
        lambda code, zero: code.astype(dtype) - zero.astype(dtype),
    )
    return factor.as_read(steps, builder.full([], 0, dtype))


def _recoded(factor: _Factor, dtype: DType) -> tuple[Tensor, Operand]:
    """Bytes of the given signedness, and the zero point that leaves them their meaning."""
    codes, zero = factor.codes.tensor, factor.in_product(factor.zero)
    shift = 0 if codes.dtype == dtype else 128 if dtype == UINT8 else -128

    def recode(code: Scalar) -> Scalar:
        return (code.astype(INT32) + shift).astype(dtype) if shift else code

    recoded = codes.builder.parallel(factor.source.shape, [factor.codes], recode)
    return recoded, zero.tensor.map(lambda x: x.astype(INT32) + shift).at(*zero.indices)


def _sum_in_groups(nest: Nest, a: _Factor, b: _Factor) -> Operand:
    """Too few bytes share a sum to take four at a time. Factors of 16 bits still multiply fast."""
    (codes, zero), extent = _recoded(a, UINT8), nest.sizes[nest.rank :]
    fill, weights = _step(nest, lambda x: x.astype(UINT8), zero).tensor, _centered(b, INT16)
    sums = _step(nest, _product, a.as_read(codes, fill), weights, summed=extent)
    excess = _step(nest, Scalar.__mul__, zero, _step(nest, _product, weights, summed=extent))
    return _step(nest, Scalar.__sub__, sums, excess)


def _sum_of_bytes(nest: Nest, a: _Factor, b: _Factor) -> Operand:
    """Multiplies bytes as they are, and allows for the zero points afterwards."""
    (a_codes, a_zero), (b_codes, b_zero) = _recoded(a, UINT8), _recoded(b, INT8)
    a_fill = _step(nest, lambda zero: zero.astype(UINT8), a_zero).tensor
    b_fill = _step(nest, lambda zero: zero.astype(INT8), b_zero).tensor
    depth, *taps = extent = nest.sizes[nest.rank :]
    # Zeros fill the last word. They must stay zeros in `b`, so it may have no other padding.
    can_fill = a.can_lengthen(nest.rank, depth) and b.can_lengthen(nest.rank, depth)
    extra = 0
    if can_fill and isinstance(depth, int) and not b.padding and not _is_batched(nest):
        extra = -depth % _WORD
    words = (
        a.as_read(a_codes, a_fill, nest.rank, extra),
        b.as_read(b_codes, b_fill, nest.rank, extra),
    )
    sums = _step(nest, _product, *words, summed=[depth + extra, *taps])
    a_sums = _step(nest, _product, a.as_read(a_codes, a_fill) if extra else words[0], summed=extent)
    b_sums = _step(nest, _product, _centered(b), summed=extent)
    for excess in ((a_zero, b_sums), (a_sums, b_zero)):
        sums = _step(nest, Scalar.__sub__, sums, _step(nest, Scalar.__mul__, *excess))
    return sums


def _padded_like(padding: Nest, source: Tensor, fill: Tensor, shape: Sequence[Size]) -> Tensor:
    """A copy of a padding op, around other elements and with another value in its border."""
    result, border = source.builder.empty(shape, source.dtype), fill.value
    inner, op = source.value, padding.op.clone()
    (read,), choice = op.find_all(tensor.ExtractOp), op.body.terminator.operands[0].producer
    assert choice is not None
    outside = Builder.before(choice).emit(tensor.ExtractOp(border, []))
    choice.set_operand(2 if choice.operands[1] is read.result else 1, outside)
    read.tensor, op.outputs, op.results[0].type = inner, [result.value], result.value.type
    for element in (read.result, choice.results[0], op.body.arguments[-1]):
        element.type = outside.type
    return source.builder.emit(op, source.dtype, shape)
