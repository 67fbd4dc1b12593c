"""The dot products of words, with the best instructions that a target has."""

from collections.abc import Collection

from variform.codegen.llvm.dot_instructions import DotInstruction, dot_instructions
from variform.codegen.llvm.writer import FunctionWriter, Native, Operand, literal, type_text
from variform.ir.interning import Type
from variform.ir.types import F32, I8, I16, VectorType, byte_width


def emit_dot_bf16(
    writer: FunctionWriter, features: Collection[str], lhs: Operand, rhs: Operand, total: Operand
) -> Operand:
    lanes = _lanes(total)
    for each in dot_instructions(features, of_bf16=True):
        if each.lanes == lanes:
            view = f"<{2 * lanes} x bfloat>"
            pairs = [Native(view, writer.define(f"bitcast {w} to {view}")) for w in (lhs, rhs)]
            return Operand(total.type, writer.call(each.intrinsic, total.type, (total, *pairs)))
    # A bf16 number is the upper half of an f32. The order is that of x86's instruction.
    for step in (("and", -1 << 16), ("shl", 16)):
        factors = (
            writer.cast("bitcast", writer.binary(step[0], w, step[1]), F32) for w in (lhs, rhs)
        )
        total = writer.intrinsic("fmuladd", *factors, total)
    return total


def emit_dot_odd_bytes(
    writer: FunctionWriter,
    features: Collection[str],
    halves: Operand,
    word: Operand,
    total: Operand,
) -> Operand:
    lanes = _lanes(total)
    for each in dot_instructions(features):
        if each.lanes == lanes and each.factors == "s16*s16":
            view = VectorType((2 * lanes,), I16)
            left, right = (
                writer.compute(view, f"bitcast {w} to {type_text(view)}") for w in (halves, word)
            )
            pairs = writer.call(each.intrinsic, total.type, (left, writer.binary("ashr", right, 8)))
            return writer.binary("add", total, Operand(total.type, pairs))
    for shift in 0, 16:
        left, right = (writer.binary("shl", w, shift) for w in (halves, word))
        factors = writer.binary("ashr", left, 16), writer.binary("ashr", right, 24)
        total = writer.binary("add", total, writer.binary("mul", *factors))
    return total


def emit_dot_pairs(
    writer: FunctionWriter,
    features: Collection[str],
    unsigned: Operand,
    signed: Operand,
    halves: Operand,
) -> Operand:
    best, sums = _best_for_bytes(features, halves), _split(writer, halves, I16)
    if best and best.for_small_pairs:
        factors = [_split(writer, word, I8) for word in (unsigned, signed)]
        products = [Operand(sums.type, writer.call(best.for_small_pairs, sums.type, factors))]
    else:
        products = [writer.binary("mul", *each) for each in _even_and_odd(writer, unsigned, signed)]
    for product in products:
        sums = writer.binary("add", sums, product)
    return writer.compute(halves.type, f"bitcast {sums} to {type_text(halves.type)}")


def emit_sum_halves(
    writer: FunctionWriter, features: Collection[str], halves: Operand, total: Operand
) -> Operand:
    best = _best_for_bytes(features, total)
    if best and best.factors == "s16*s16":
        shorts = _split(writer, halves, I16)
        both = Operand(
            total.type, writer.call(best.intrinsic, total.type, (shorts, literal(1, shorts.type)))
        )
    else:
        low = writer.binary("ashr", writer.binary("shl", halves, 16), 16)
        both = writer.binary("add", low, writer.binary("ashr", halves, 16))
    return writer.binary("add", total, both)


def emit_dot_bytes(
    writer: FunctionWriter,
    features: Collection[str],
    unsigned: Operand,
    signed: Operand,
    total: Operand,
    *,
    small_pairs: bool,
) -> Operand:
    type, best = total.type, _best_for_bytes(features, total)

    def call(*operands: Operand) -> Operand:
        assert best is not None
        return Operand(type, writer.call(best.intrinsic, type, operands))

    if best and best.factors == "u8*s8":
        return call(total, _split(writer, unsigned, I8), _split(writer, signed, I8))
    if best and best.factors == "s8*s8":
        # u * s = (u - 128) * s - (-128 * s)
        weights = _split(writer, signed, I8)
        lowered = writer.binary("xor", _split(writer, unsigned, I8), -128)
        excess = call(literal(0, type), literal(-128, weights.type), weights)
        return writer.binary("sub", call(total, lowered, weights), excess)
    if best and best.for_small_pairs and small_pairs:
        pairs = emit_dot_pairs(writer, features, unsigned, signed, literal(0, type))
        return emit_sum_halves(writer, features, pairs, total)
    for halves in _even_and_odd(writer, unsigned, signed):
        if best:
            total = writer.binary("add", total, call(*halves))
        else:
            text = f"bitcast {writer.binary('mul', *halves)} to {type_text(type)}"
            total = emit_sum_halves(writer, features, writer.compute(type, text), total)
    return total


def _lanes(words: Operand) -> int:
    return words.type.shape[0] if isinstance(words.type, VectorType) else 1


def _best_for_bytes(features: Collection[str], words: Operand) -> DotInstruction | None:
    return next((each for each in dot_instructions(features) if each.lanes == _lanes(words)), None)


def _split(writer: FunctionWriter, words: Operand, element: Type) -> Operand:
    view = VectorType((_lanes(words) * 4 // byte_width(element),), element)
    return writer.compute(view, f"bitcast {words} to {type_text(view)}")


def _even_and_odd(
    writer: FunctionWriter, unsigned: Operand, signed: Operand
) -> list[tuple[Operand, Operand]]:
    """Both factors' even bytes, and then their odd ones, widened in place."""
    left, right = _split(writer, unsigned, I16), _split(writer, signed, I16)
    even = (
        writer.binary("and", left, 0xFF),
        writer.binary("ashr", writer.binary("shl", right, 8), 8),
    )
    return [even, (writer.binary("lshr", left, 8), writer.binary("ashr", right, 8))]
