"""Multiplying bytes four at a time, as CPUs can."""

from typing import NamedTuple

import numpy as np

from variform.builder.views import unreshaped
from variform.dialects import arith, flow, linalg, nn
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.linalg import GenericOp
from variform.ir.affine import AffineMap, dim, dims
from variform.ir.attributes import ElementsAttr
from variform.ir.builder import Builder
from variform.ir.core import BlockArgument, Value
from variform.ir.expressions import exact_quotient
from variform.ir.traits import constant_of
from variform.ir.types import I8, I32, FunctionType, TensorType
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.kernel.structure import accumulation_of, kind_of

# 255 times this fits in 16 bits.
_LARGEST_PAIR = 128


class _Words(NamedTuple):
    """An input of bytes, seen as 32-bit words. `values` are the argument and its tied shape."""

    position: int
    values: list[Value]
    type: TensorType
    map: AffineMap


def has_byte_product(kernel: FuncOp) -> bool:
    return any(map(_factors, kernel.find_all(GenericOp)))


def has_small_pairs(op: GenericOp) -> bool:
    """Whether a product's weights prove that two neighbouring terms always sum to 16 bits."""
    factors = _factors(op)
    weights = constant_of(unreshaped(op.inputs[factors[1].index])) if factors else None
    if not isinstance(weights, ElementsAttr) or weights.array.size % 2:
        return False
    pairs = weights.array.reshape(-1, 2)
    # One weight alone is always small enough, and so are two of opposite signs.
    sums = np.add(pairs[:, 0], pairs[:, 1], dtype=np.int16)
    return bool(np.abs(sums).max(initial=0) <= _LARGEST_PAIR)


def group_byte_products(kernel: FuncOp) -> None:
    """Turns each sum of unsigned by signed bytes into one over words, where memory allows.

    An argument is only an address, so it may be given another type of the same bytes.
    """
    for op in kernel.find_all(GenericOp):
        found = [_as_words(op, factor) for factor in _factors(op)]
        words = [each for each in found if each is not None]
        if len(words) != 2:
            continue
        maps = list(op.indexing_maps)
        for position, values, type, maps[position] in words:
            op.body.arguments[position].type = I32
            for value in values:
                value.type = type
        op.indexing_maps = maps
        end = op.body.terminator
        unsigned, signed = (op.body.arguments[each.position] for each in words)
        is_small = "small_pairs" in kind_of(op).roles
        total = nn.DotBytesOp(unsigned, signed, op.body.arguments[-1], small_pairs=is_small)
        end.set_operands([Builder.before(end).emit(total)])
        eliminate_dead_code(op)
    inputs = tuple(argument.type for argument in kernel.entry.arguments)
    kernel.function_type = FunctionType(inputs, kernel.function_type.results)


def _factors(op: GenericOp) -> list[Value]:
    """The two bytes of `sum += unsigned * signed`, in that order, if the op does just that."""
    is_simple = len(op.inputs) == 2 and len(op.outputs) == 1 and not op.find_all(linalg.IndexOp)
    found = accumulation_of(op, 0) if op.reduction_loops and is_simple else None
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
    at = dims(op.loop_count)
    first, *others = (map(*at[:loop], dim(loop) * 4 + byte, *at[loop + 1 :]) for byte in range(4))
    adjacent = all(other == (*first[:-1], first[-1] + byte) for byte, other in enumerate(others, 1))
    *leading, length = shaped_type(operand).shape
    word = exact_quotient(first[-1], 4)
    if not adjacent or word is None or length < 0 or length % 4:
        return None
    if length == 4 and word == 0:
        shape, indices = tuple(leading), first[:-1]
    else:
        shape, indices = (*leading, length // 4), (*first[:-1], word)
    return _Words(factor.index, values, TensorType(shape, I32), AffineMap(op.loop_count, indices))
