"""Float arithmetic on words, which hold the bits. Narrow floats are computed with in f32."""

from variform.codegen.llvm.host.integers import fitted, read_as, width_of
from variform.codegen.llvm.host.values import Scalar
from variform.codegen.llvm.host.writer import HostWriter
from variform.host_ops import OVERFLOW, not_finite

_TYPES = {"f16": "half", "f32": "float", "f64": "double"}
_INSTRUCTIONS = {
    "arith.addf": "fadd",
    "arith.subf": "fsub",
    "arith.mulf": "fmul",
    "arith.divf": "fdiv",
    "arith.remf": "frem",
    "arith.negf": "fneg",
}
_INTRINSICS = {
    "arith.minimumf": "minimum",
    "arith.maximumf": "maximum",
    "math.absf": "fabs",
    **{f"math.{name}": name for name in ("ceil", "floor", "roundeven", "sqrt")},
}
FLOAT_BUILTINS = "declare i16 @nearest_bf16(double)\n"
_INFINITY = "0x7FF0000000000000"


def _converted(w: HostWriter, name: str, source: str, target: str) -> str:
    if source == target:
        return name
    instruction = "fpext" if width_of(source) < width_of(target) else "fptrunc"
    return w.pure(f"{instruction} {_TYPES[source]} {name} to {_TYPES[target]}")


def _unpacked(w: HostWriter, value: Scalar, type: str, wanted: str) -> str:
    if type == "bf16":
        return _unpacked(w, Scalar(w.pure(f"shl i64 {value.text}, 16")), "f32", wanted)
    bits, width = value.text, width_of(type)
    if width < 64:
        bits = w.pure(f"trunc i64 {bits} to i{width}")
    return _converted(w, w.pure(f"bitcast i{width} {bits} to {_TYPES[type]}"), type, wanted)


def _packed(w: HostWriter, name: str, computed: str, type: str) -> Scalar:
    width = width_of(type)
    if type == "bf16":
        bits = w.pure(f"call i16 @nearest_bf16(double {_converted(w, name, computed, 'f64')})")
    else:
        bits = w.pure(f"bitcast {_TYPES[type]} {_converted(w, name, computed, type)} to i{width}")
    return Scalar(bits if width == 64 else w.pure(f"sext i{width} {bits} to i64"))


def float_op(
    w: HostWriter, name: str, operands: tuple[Scalar, ...], source: str, target: str, predicate: str
) -> Scalar:
    """An op whose operands are floats."""
    if name in ("arith.fptosi", "arith.fptoui"):
        return fitted(w, _to_integer(w, _unpacked(w, operands[0], source, "f64")), target)
    computed = "f64" if source == "f64" or name == "arith.remf" else "f32"
    values, type = [_unpacked(w, each, source, computed) for each in operands], _TYPES[computed]
    if predicate:
        return w.from_flag(w.pure(f"fcmp {predicate} {type} {', '.join(values)}"))
    result = values[0]
    if name in _INSTRUCTIONS:
        result = w.pure(f"{_INSTRUCTIONS[name]} {type} {', '.join(values)}")
    elif name in _INTRINSICS:
        arguments = ", ".join(f"{type} {value}" for value in values)
        result = w.pure(f"call {type} @llvm.{_INTRINSICS[name]}({arguments})")
    return _packed(w, result, computed, target)


def from_integer(w: HostWriter, value: Scalar, source: str, target: str, is_signed: bool) -> Scalar:
    """By way of a double, like the interpreter."""
    word = read_as(w, w.narrow(value) if is_signed else value, source, is_signed).text
    return _packed(w, w.pure(f"{'us'[is_signed]}itofp i64 {word} to double"), "f64", target)


def _to_integer(w: HostWriter, number: str) -> Scalar:
    def holds(predicate: str, other: str) -> str:
        return w.pure(f"fcmp {predicate} double {number}, {other}")

    w.fail_if(holds("uno", "0.0"), not_finite("nan"))
    w.fail_if(holds("oeq", _INFINITY), not_finite("inf"))
    w.fail_if(holds("oeq", _INFINITY.replace("7", "F")), not_finite("-inf"))
    w.fail_if(holds("olt", f"{-(2**63)}.0"), OVERFLOW)
    w.fail_if(holds("oge", f"{2**64}.0"), OVERFLOW)
    signed, unsigned = (w.pure(f"fpto{sign}i double {number} to i64") for sign in "su")
    word = w.pure(f"select i1 {holds('olt', '0.0')}, i64 {signed}, i64 {unsigned}")
    return Scalar(word, is_unbounded=True)
