"""Spelling out `nn.dot_bytes`, for back ends that have no instruction for it."""

from variform.dialects import arith, nn
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.types import I32


def expand_byte_dots(root: Operation) -> None:
    for op in root.find_all(nn.DotBytesOp):
        at, total = Builder.before(op), op.total
        for byte in range(4):
            unsigned = _byte(at, op.unsigned, byte, arith.ShRUIOp)
            signed = _byte(at, op.signed, byte, arith.ShRSIOp)
            total = at.emit(arith.AddIOp(total, at.emit(arith.MulIOp(unsigned, signed))))
        op.replace_with(total)


def _byte(at: Builder, word: Value, byte: int, shift: type[arith.ShRUIOp | arith.ShRSIOp]) -> Value:
    on_top = at.emit(arith.ShLIOp(word, at.emit(arith.constant(24 - 8 * byte, I32))))
    return at.emit(shift(on_top, at.emit(arith.constant(24, I32))))
