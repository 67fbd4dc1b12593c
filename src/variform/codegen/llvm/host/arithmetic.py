"""The rules for constants and arithmetic. What is known is worked out by the interpreter's."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from variform.codegen.llvm.host import floats, integers
from variform.codegen.llvm.host.control import check_alike
from variform.codegen.llvm.host.lowering import Lowering, Rule
from variform.codegen.llvm.host.values import Scalar, Value, integer, rebuilt
from variform.codegen.llvm.host.writer import HostWriter
from variform.errors import InputError
from variform.host_ops import ARITHMETIC, FLOATS
from variform.runtime import scalars


def _known(value: Any, type: str) -> Scalar:
    if type in FLOATS:
        return Scalar(str(int.from_bytes(value.tobytes(), "little", signed=True)), value)
    return integer(int(value))


def _constant(at: Lowering, *, type: str, value: Any) -> list[Value]:
    return [_known(scalars.reader(type)(bytes.fromhex(value)) if type in FLOATS else value, type)]


def _select(
    at: Lowering, condition: Scalar, a: Value, b: Value, *, types: Sequence[str]
) -> list[Value]:
    w = at.writer
    if condition.known is not None:
        return [a if condition.known else b]
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return [integers.select(w, w.flag(condition), a, b)]
    check_alike([a], [b])
    pairs = zip(w.words(a), w.words(b), strict=True)
    words = [w.define(f"select i1 {w.flag(condition)}, i64 {x}, i64 {y}") for x, y in pairs]
    at.retain(chosen := rebuilt(a, iter(words)))
    return [at.hold(chosen)]


def _arithmetic(
    name: str, at: Lowering, *operands: Scalar, types: Sequence[str], predicate: str = ""
) -> list[Value]:
    source, target = types
    if all(operand.known is not None for operand in operands):
        with suppress(InputError):  # That is for the call to raise.
            function = scalars.function(name, source, target, predicate)
            return [_known(function(*(operand.known for operand in operands)), target)]
    if name == "arith.bitcast":
        return [operands[0]._replace(known=None)]
    if source in FLOATS:
        return [floats.float_op(at.writer, name, operands, source, target, predicate)]
    if target in FLOATS:
        is_signed = name == "arith.sitofp"
        return [floats.from_integer(at.writer, operands[0], source, target, is_signed)]
    return [_on_integers(at.writer, name, operands, source, target, predicate)]


def _on_integers(
    w: HostWriter, name: str, operands: Sequence[Scalar], source: str, target: str, predicate: str
) -> Scalar:
    reading = {"s": "sint", "u": "uint"}.get(predicate[:1], ARITHMETIC[name].operands[-1].type)
    # Widening keeps the unsigned order, so a comparison need not cut a wide index short.
    if reading != "int" and not (predicate and source == "index"):
        operands = [integers.read_as(w, each, source, reading == "sint") for each in operands]
    if predicate:
        return w.from_flag(integers.compare(w, predicate, *operands))
    is_index = source == target == "index" and reading != "uint"
    result = integers.INTEGER_OPS[name](w, is_index, *operands)
    if is_index or reading == "int":
        return result
    result = integers.fitted(w, result, target)
    return result._replace(is_unbounded=integers.width_of(source) == 64)


ARITHMETIC_RULES: dict[str, Rule] = {
    **{name: partial(_arithmetic, name) for name in ARITHMETIC},
    "arith.constant": _constant,
    "arith.select": _select,
}
