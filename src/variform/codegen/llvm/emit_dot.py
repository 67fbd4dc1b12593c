"""The dot products of words, with the best instructions that a target has."""

from collections.abc import Collection

from variform.codegen.llvm.dot_instructions import DotInstruction, dot_instructions
from variform.codegen.llvm.writer import FunctionWriter, Native, Operand, literal, type_text
from variform.ir.interning import Type
from variform.ir.types import F32, I8, I16, VectorType


def emit_dot_bf16(
    writer: FunctionWriter, features: Collection[str], lhs: Operand, rhs: Operand, total: Operand
) -> Operand:
    lanes = total.type.shape[0] if isinstance(total.type, VectorType) else 1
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
    lanes = total.type.shape[0] if isinstance(total.type, VectorType) else 1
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


def emit_dot_two_words(
    writer: FunctionWriter, features: Collection[str], *operands: Operand
) -> Operand:
    *words, total = operands
    best = _best_for_bytes(features, total)
    if best and best.for_small_pairs:
        first, second = (_pairs(writer, best, *words[at : at + 2]) for at in (0, 2))
        return _add_pairs(writer, best, writer.binary("add", first, second), total)
    for at in 0, 2:
        total = emit_dot_bytes(writer, features, words[at], words[at + 1], total, small_pairs=True)
    return total


def _best_for_bytes(features: Collection[str], total: Operand) -> DotInstruction | None:
    lanes = total.type.shape[0] if isinstance(total.type, VectorType) else 1
    return next((each for each in dot_instructions(features) if each.lanes == lanes), None)


def _pairs(writer: FunctionWriter, row: DotInstruction, *words: Operand) -> Operand:
    assert row.for_small_pairs is not None
    view, short = VectorType((row.lanes * 4,), I8), VectorType((row.lanes * 2,), I16)
    factors = [writer.compute(view, f"bitcast {w} to {type_text(view)}") for w in words]
    return Operand(short, writer.call(row.for_small_pairs, short, factors))


def _add_pairs(
    writer: FunctionWriter, row: DotInstruction, pairs: Operand, total: Operand
) -> Operand:
    wide = writer.call(row.intrinsic, total.type, (pairs, literal(1, pairs.type)))
    return writer.binary("add", total, Operand(total.type, wide))


def emit_dot_bytes(
    writer: FunctionWriter,
    features: Collection[str],
    unsigned: Operand,
    signed: Operand,
    total: Operand,
    *,
    small_pairs: bool,
) -> Operand:
    type = total.type
    lanes = type.shape[0] if isinstance(type, VectorType) else 1
    best = _best_for_bytes(features, total)

    def split(value: Operand, element: Type, parts: int) -> Operand:
        view = VectorType((lanes * parts,), element)
        return writer.compute(view, f"bitcast {value} to {type_text(view)}")

    def call(*operands: Operand) -> Operand:
        assert best is not None
        return Operand(type, writer.call(best.intrinsic, type, operands))

    if best and best.factors == "u8*s8":
        return call(total, split(unsigned, I8, 4), split(signed, I8, 4))
    if best and best.factors == "s8*s8":
        # u * s = (u - 128) * s - (-128 * s)
        weights, lowered = split(signed, I8, 4), writer.binary("xor", split(unsigned, I8, 4), -128)
        excess = call(literal(0, type), literal(-128, weights.type), weights)
        return writer.binary("sub", call(total, lowered, weights), excess)
    if best and best.for_small_pairs and small_pairs:
        return _add_pairs(writer, best, _pairs(writer, best, unsigned, signed), total)

    # Even and odd bytes, widened in place.
    left, right = split(unsigned, I16, 2), split(signed, I16, 2)
    even = (
        writer.binary("and", left, 0xFF),
        writer.binary("ashr", writer.binary("shl", right, 8), 8),
    )
    odd = writer.binary("lshr", left, 8), writer.binary("ashr", right, 8)
    for halves in (even, odd):
        if best:
            total = writer.binary("add", total, call(*halves))
            continue
        products = writer.compute(
            type, f"bitcast {writer.binary('mul', *halves)} to {type_text(type)}"
        )
        low = writer.binary("ashr", writer.binary("shl", products, 16), 16)
        total = writer.binary(
            "add", total, writer.binary("add", low, writer.binary("ashr", products, 16))
        )
    return total
