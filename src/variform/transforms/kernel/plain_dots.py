"""Spelling out products of words, for back ends that have no instruction for them."""

from functools import cache

from variform.dialects import arith, math, nn
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.types import F32

_Shift = type[arith.ShRUIOp | arith.ShRSIOp]


def expand_byte_dots(root: Operation) -> None:
    @cache
    def bytes_of(word: Value, shift: _Shift, block: Block | None) -> list[Value]:
        """A tile uses each word many times."""
        on_top = [_with(at, arith.ShLIOp, word, 24 - 8 * byte) for byte in range(4)]
        return [_with(at, shift, each, 24) for each in on_top]

    for op in root.find_all(nn.DotBytesOp):
        at, total = Builder.before(op), op.total
        unsigned = bytes_of(op.unsigned, arith.ShRUIOp, op.block)
        for pair in zip(unsigned, bytes_of(op.signed, arith.ShRSIOp, op.block), strict=True):
            total = at.emit(arith.AddIOp(total, at.emit(arith.MulIOp(*pair))))
        op.replace_with(total)


def expand_bf16_dots(root: Operation) -> None:
    """Takes scalars."""
    for op in root.find_all(nn.DotBf16Op):
        at, total = Builder.before(op), op.total
        for kind, number in (arith.ShLIOp, 16), (arith.AndIOp, -0x10000):
            words = [_with(at, kind, word, number) for word in (op.lhs, op.rhs)]
            lhs, rhs = (at.emit(arith.BitcastOp(word, type=F32)) for word in words)
            total = at.emit(math.FmaOp(lhs, rhs, total))
        op.replace_with(total)


def _with(at: Builder, kind: type[Operation], value: Value, number: int) -> Value:
    return at.emit(kind(value, at.emit(arith.constant(number, value.type))))
