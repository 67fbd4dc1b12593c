"""`nn.dot_bytes`, with the best exact instructions that a target has."""

from collections.abc import Collection

from variform.codegen.llvm.writer import FunctionWriter, Operand, literal, type_text
from variform.ir.interning import Type
from variform.ir.types import I8, I16, VectorType

# By lanes: the feature and the intrinsic that multiply pairs of 16-bit integers and add them.
_MULTIPLY_PAIRS = {
    4: ("sse3", "llvm.x86.sse2.pmadd.wd"),
    8: ("avx2", "llvm.x86.avx2.pmadd.wd"),
    16: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
}
_SIGNED_DOT = "llvm.aarch64.neon.sdot.v4i32.v16i8"


def emit_dot_bytes(
    writer: FunctionWriter,
    features: Collection[str],
    unsigned: Operand,
    signed: Operand,
    total: Operand,
) -> Operand:
    type = total.type
    lanes = type.shape[0] if isinstance(type, VectorType) else 1

    def split(value: Operand, element: Type, parts: int) -> Operand:
        view = VectorType((lanes * parts,), element)
        return writer.compute(view, f"bitcast {value} to {type_text(view)}")

    def call(name: str, *operands: Operand) -> Operand:
        return Operand(type, writer.call(name, type, operands))

    if "avx512vnni" in features and lanes in _MULTIPLY_PAIRS:
        factors = split(unsigned, I8, 4), split(signed, I8, 4)
        return call(f"llvm.x86.avx512.vpdpbusd.{lanes * 32}", total, *factors)
    if "dotprod" in features and lanes == 4:
        # Arm multiplies signed bytes: u * s = (u - 128) * s - (-128 * s).
        weights, lowered = split(signed, I8, 4), writer.binary("xor", split(unsigned, I8, 4), -128)
        excess = call(_SIGNED_DOT, literal(0, type), literal(-128, weights.type), weights)
        return writer.binary("sub", call(_SIGNED_DOT, total, lowered, weights), excess)

    # Even and odd bytes, widened in place. `pmaddubsw` would be quicker, but it saturates.
    left, right = split(unsigned, I16, 2), split(signed, I16, 2)
    even = (
        writer.binary("and", left, 0xFF),
        writer.binary("ashr", writer.binary("shl", right, 8), 8),
    )
    odd = writer.binary("lshr", left, 8), writer.binary("ashr", right, 8)
    feature, multiply_pairs = _MULTIPLY_PAIRS.get(lanes, ("", ""))
    for halves in (even, odd):
        if feature in features:
            total = writer.binary("add", total, call(multiply_pairs, *halves))
            continue
        products = writer.compute(
            type, f"bitcast {writer.binary('mul', *halves)} to {type_text(type)}"
        )
        low = writer.binary("ashr", writer.binary("shl", products, 16), 16)
        total = writer.binary(
            "add", total, writer.binary("add", low, writer.binary("ashr", products, 16))
        )
    return total
