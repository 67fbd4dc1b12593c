"""Multiplying a word at a time: four bytes, or the two bf16 numbers that they hold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from variform.builder.views import unreshaped
from variform.dialects import arith, flow, linalg, nn, vector
from variform.dialects.arith import Array
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.linalg import GenericOp
from variform.ir.affine import AffineMap, dim, dims
from variform.ir.attributes import ElementsAttr, IntegerAttr
from variform.ir.builder import Builder
from variform.ir.core import BlockArgument, Operation, Value
from variform.ir.expressions import exact_quotient
from variform.ir.traits import constant_of
from variform.ir.types import BF16, F32, I8, I32, FunctionType, TensorType, byte_width
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.kernel.structure import Accumulation, accumulation_of, kind_of

# 255 times this fits in 16 bits.
LARGEST_SUM = 128


class _Words(NamedTuple):
    """A narrow input, seen as 32-bit words. `values` are the argument and its tied shape."""

    position: int
    values: list[Value]
    type: TensorType
    map: AffineMap


def has_byte_product(kernel: FuncOp) -> bool:
    return bool(kernel.find_all(nn.DotBytesOp)) or any(map(_factors, kernel.find_all(GenericOp)))


def has_bf16_product(kernel: FuncOp) -> bool:
    return any(map(_bf16_factors, kernel.find_all(GenericOp)))


def byte_weights(op: GenericOp) -> Array | None:
    """The signed factor of a product of bytes, if it is constant."""
    factors = _factors(op)
    operand = op.inputs[factors[1].index] if factors else None
    weights = constant_of(unreshaped(operand)) if operand else None
    if operand is None or not isinstance(weights, ElementsAttr):
        return None
    return weights.array.reshape(shaped_type(operand).shape)


def has_small_pairs(weights: Array) -> bool:
    """Whether weights prove that two neighbouring terms always sum to 16 bits."""
    if weights.size % 2:
        return False
    pairs = weights.reshape(-1, 2)
    # One weight alone is always small enough, and so are two of opposite signs.
    sums = np.add(pairs[:, 0], pairs[:, 1], dtype=np.int16)
    return bool(np.abs(sums).max(initial=0) <= LARGEST_SUM)


def sum_in_halves(builder: Builder, words: Sequence[Sequence[Value]], total: Value) -> Value:
    """`nn.dot_bytes` of several unsigned and signed words, whose sums are known to fit 16 bits."""
    halves = builder.emit(arith.constant(0, I32))
    if total.type is not I32:
        halves = builder.emit(vector.BroadcastOp(halves, type=total.type))
    for unsigned, signed in words:
        halves = builder.emit(nn.DotPairsOp(unsigned, signed, halves))
    return builder.emit(nn.SumHalvesOp(halves, total))


def sum_codes_in_halves(kernel: FuncOp) -> None:
    """Widens a chain of products only at its end, if masks keep all its codes small enough."""
    for last in kernel.find_all(nn.DotBytesOp):
        if any(isinstance(user, nn.DotBytesOp) for user in last.result.users):
            continue
        chain = [last]
        while isinstance(before := chain[0].total.producer, nn.DotBytesOp):
            chain.insert(0, before)
        if len(chain) > 1 and 2 * sum(_largest_byte(dot.unsigned) for dot in chain) <= 255:
            words = [(dot.unsigned, dot.signed) for dot in chain]
            last.result.replace_uses(sum_in_halves(Builder.before(last), words, chain[0].total))
    eliminate_dead_code(kernel)


def _largest_byte(word: Value) -> int:
    mask = constant_of(word.producer.rhs) if isinstance(word.producer, arith.AndIOp) else None
    return (
        max(mask.value.to_bytes(8, "little", signed=True)) if isinstance(mask, IntegerAttr) else 255
    )


def group_into_words(kernel: FuncOp) -> None:
    """Turns each sum of unsigned by signed bytes, or of bf16, into one over words, if it can.

    An argument is only an address, so it may be given another type of the same bytes.
    """
    for op in kernel.find_all(GenericOp):
        found = [_as_words(op, factor) for factor in _factors(op) or _bf16_factors(op)]
        words = [each for each in found if each is not None]
        if len(words) != 2 or not _drop_size_inputs(op, words):
            continue
        maps = list(op.indexing_maps)
        for position, values, type, maps[position] in words:
            op.body.arguments[position].type = I32
            for value in values:
                value.type = type
        op.indexing_maps = maps
        end = op.body.terminator
        lhs, rhs, running = (op.body.arguments[at] for at in (*(w.position for w in words), -1))
        total: Operation
        if running.type is F32:
            total = nn.DotBf16Op(lhs, rhs, running, type=F32)
        else:
            is_small = "small_pairs" in kind_of(op).roles
            total = nn.DotBytesOp(lhs, rhs, running, small_pairs=is_small)
        end.set_operands([Builder.before(end).emit(total)])
        eliminate_dead_code(op)
    inputs = tuple(argument.type for argument in kernel.entry.arguments)
    kernel.function_type = FunctionType(inputs, kernel.function_type.results)


def _drop_size_inputs(op: GenericOp, words: list[_Words]) -> bool:
    """An input that only gives a window's size counts narrow terms. The words must take over."""
    if len(op.inputs) == 2:
        return True
    if not set(op.reduction_loops) <= {loop for each in words for loop in each.map.positions}:
        return False
    op.indexing_maps, op.inputs = [*op.input_maps[:2], *op.output_maps], op.inputs[:2]
    while len(op.body.arguments) > len(op.operands):
        op.body.erase_argument(2)
    return True


def _simple_sum(op: GenericOp) -> Accumulation | None:
    is_pair = len(op.inputs) >= 2 and not any(each.users for each in op.body.arguments[2:-1])
    is_simple = is_pair and len(op.outputs) == 1 and not op.find_all(linalg.IndexOp)
    return accumulation_of(op, 0) if op.reduction_loops and is_simple else None


def _bf16_factors(op: GenericOp) -> list[Value]:
    """The two bf16 inputs, if the op does nothing but sum their products in f32."""
    found = _simple_sum(op)
    if found is None or not isinstance(found.combiner, arith.AddFOp) or found.term.type is not F32:
        return []
    if not isinstance(product := found.term.producer, arith.MulFOp):
        return []
    casts = (value.producer for value in product.operands)
    widened = {cast.operand for cast in casts if isinstance(cast, arith.ExtFOp)}
    factors: list[Value] = [each for each in op.body.arguments[:2] if each.type is BF16]
    return factors if len(factors) == 2 and widened == set(factors) else []


def _factors(op: GenericOp) -> list[Value]:
    """The two bytes of `sum += unsigned * signed`, in that order, if the op does just that."""
    found = _simple_sum(op)
    if found is None or not isinstance(found.combiner, arith.AddIOp) or found.term.type is not I32:
        return []
    if not isinstance(product := found.term.producer, arith.MulIOp):
        return []
    sources = {
        type(cast): cast.operands[0]
        for v in product.operands
        if (cast := v.producer) and cast.operands
    }
    factors = [sources[kind] for kind in (arith.ExtUIOp, arith.ExtSIOp) if kind in sources]
    are_inputs = all(value.type is I8 and value in op.body.arguments for value in factors)
    return factors if are_inputs and len(set(factors)) == 2 else []


def _as_words(op: GenericOp, factor: Value) -> _Words | None:
    operand, map, loop = (
        op.operands[factor.index],
        op.indexing_maps[factor.index],
        op.reduction_loops[-1],
    )
    values = [operand]
    if isinstance(operand.producer, flow.TieShapeOp):
        values.append(operand.producer.source)
    if not isinstance(values[-1], BlockArgument) or any(sum(v.users.values()) > 1 for v in values):
        return None
    if not map.results or any(loop in output.used_dims for output in op.output_maps):
        return None
    at, count = dims(op.loop_count), 4 // byte_width(factor.type)
    first, *others = (map(*at[:loop], dim(loop) * count + n, *at[loop + 1 :]) for n in range(count))
    adjacent = all(other == (*first[:-1], first[-1] + n) for n, other in enumerate(others, 1))
    *leading, length = shaped_type(operand).shape
    word = exact_quotient(first[-1], count)
    if not adjacent or word is None or length < 0 or length % count:
        return None
    if length == count and word == 0:
        shape, indices = tuple(leading), first[:-1]
    else:
        shape, indices = (*leading, length // count), (*first[:-1], word)
    return _Words(factor.index, values, TensorType(shape, I32), AffineMap(op.loop_count, indices))
