"""Integer arithmetic on words. An index that overflows fails the call; other integers wrap."""

from collections.abc import Callable
from functools import partial

from variform.codegen.llvm.host.values import Scalar, integer
from variform.codegen.llvm.host.writer import HostWriter
from variform.host_ops import OVERFLOW

_LEAST = -(2**63)


def _alike(w: HostWriter, *values: Scalar, wide: bool = False) -> tuple[str, list[str]]:
    """A type that holds them all, and their names in it."""
    if wide or any(value.is_wide for value in values):
        return "i128", list(map(w.wide, values))
    return "i64", [value.text for value in values]


def _result(text: str, type: str, *operands: Scalar) -> Scalar:
    is_wide = type == "i128"
    return Scalar(text, None, is_wide or any(each.is_unbounded for each in operands), is_wide)


def compare(w: HostWriter, predicate: str, a: Scalar, b: Scalar) -> str:
    type, (x, y) = _alike(w, a, b)
    return w.pure(f"icmp {predicate} {type} {x}, {y}")


def select(w: HostWriter, flag: str, a: Scalar, b: Scalar) -> Scalar:
    type, (x, y) = _alike(w, a, b)
    return _result(w.pure(f"select i1 {flag}, {type} {x}, {type} {y}"), type, a, b)


def _extreme(predicate: str, w: HostWriter, is_index: bool, a: Scalar, b: Scalar) -> Scalar:
    return select(w, compare(w, predicate, a, b), a, b)


def _plain(instruction: str, w: HostWriter, is_index: bool, a: Scalar, b: Scalar) -> Scalar:
    type, (x, y) = _alike(w, a, b)
    return _result(w.pure(f"{instruction} {type} {x}, {y}"), type, a, b)


def _checked(instruction: str, w: HostWriter, a: Scalar, b: Scalar) -> Scalar:
    pair = w.pure(
        f"call {{i64, i1}} @llvm.s{instruction}.with.overflow(i64 {a.text}, i64 {b.text})"
    )
    result = w.pure(f"extractvalue {{i64, i1}} {pair}, 0")
    w.fail_if(w.pure(f"extractvalue {{i64, i1}} {pair}, 1"), OVERFLOW)
    return Scalar(result)


def _sum(instruction: str, w: HostWriter, is_index: bool, a: Scalar, b: Scalar) -> Scalar:
    if not is_index:
        return _plain(instruction, w, is_index, a, b)
    if not (a.is_unbounded or b.is_unbounded):
        return _checked(instruction, w, a, b)
    return _result(w.pure(f"{instruction} i128 {w.wide(a)}, {w.wide(b)}"), "i128")


def _multiply(w: HostWriter, is_index: bool, a: Scalar, b: Scalar) -> Scalar:
    if not is_index:
        return _plain("mul", w, is_index, a, b)
    if -1 in (a.known, b.known):
        return _sum("sub", w, is_index, integer(0), b if a.known == -1 else a)
    return _checked("mul", w, w.narrow(a), w.narrow(b))


def _absolute(w: HostWriter, is_index: bool, a: Scalar) -> Scalar:
    return _extreme("sgt", w, is_index, a, _sum("sub", w, is_index, integer(0), a))


def _shift(instruction: str, w: HostWriter, is_index: bool, a: Scalar, b: Scalar) -> Scalar:
    amount = Scalar(w.pure(f"and i64 {w.wrapped(b)}, 63"))
    if instruction == "shl" and is_index:
        return _result(w.pure(f"shl i128 {w.wide(w.narrow(a))}, {w.wide(amount)}"), "i128")
    return _plain(instruction, w, is_index, a, amount)


def _divide(kind: str, w: HostWriter, is_index: bool, a: Scalar, b: Scalar) -> Scalar:
    """`kind` is how a quotient is rounded, or "remainder". A divisor of 0 gives 0."""
    is_safe = b.known is not None and b.known > 0
    if is_safe and kind == "down" and b.known.bit_count() == 1 and not b.is_wide:
        return _plain("ashr", w, is_index, a, integer(b.known.bit_length() - 1))
    type, (x, y) = _alike(w, a, b, wide=is_index and a.is_unbounded and not is_safe)
    by_zero = "false" if is_safe else w.pure(f"icmp eq {type} {y}, 0")
    traps = by_zero
    if not is_safe and type == "i64":
        ends = w.pure(f"icmp eq i64 {x}, {_LEAST}"), w.pure(f"icmp eq i64 {y}, -1")
        overflows = w.pure(f"and i1 {ends[0]}, {ends[1]}")
        w.fail_if(overflows if is_index else "false", OVERFLOW)
        traps = w.pure(f"or i1 {by_zero}, {overflows}")
    divisor = y if is_safe else w.pure(f"select i1 {traps}, {type} 1, {type} {y}")
    result = w.pure(f"sdiv {type} {x}, {divisor}")
    if kind != "to zero":
        rest = w.pure(f"sub {type} {x}, {w.pure(f'mul {type} {result}, {divisor}')}")
        result = rest if kind == "remainder" else _rounded(w, kind, type, result, rest, divisor)
    if not is_safe:
        result = w.pure(f"select i1 {by_zero}, {type} 0, {type} {result}")
    return _result(result, type, a, b)


def _rounded(w: HostWriter, kind: str, type: str, quotient: str, rest: str, divisor: str) -> str:
    predicate, change = ("slt", "sub") if kind == "down" else ("sge", "add")
    is_short = w.pure(f"icmp {predicate} {type} {w.pure(f'xor {type} {rest}, {divisor}')}, 0")
    moves = w.pure(f"and i1 {is_short}, {w.pure(f'icmp ne {type} {rest}, 0')}")
    return w.pure(f"{change} {type} {quotient}, {w.pure(f'zext i1 {moves} to {type}')}")


def _divide_unsigned(
    instruction: str, w: HostWriter, is_index: bool, a: Scalar, b: Scalar
) -> Scalar:
    by_zero = compare(w, "eq", b, integer(0))
    quotient = _plain(instruction, w, is_index, a, select(w, by_zero, integer(1), b))
    return select(w, by_zero, integer(0), quotient)


def _same(w: HostWriter, is_index: bool, a: Scalar) -> Scalar:
    return a


# Each takes the writer, whether the operands are indices, and the operands as the op reads them.
INTEGER_OPS: dict[str, Callable[..., Scalar]] = {
    "arith.addi": partial(_sum, "add"),
    "arith.subi": partial(_sum, "sub"),
    "arith.muli": _multiply,
    "arith.divsi": partial(_divide, "to zero"),
    "arith.floordivsi": partial(_divide, "down"),
    "arith.ceildivsi": partial(_divide, "up"),
    "arith.remsi": partial(_divide, "remainder"),
    "arith.divui": partial(_divide_unsigned, "udiv"),
    "arith.remui": partial(_divide_unsigned, "urem"),
    "arith.minsi": partial(_extreme, "slt"),
    "arith.maxsi": partial(_extreme, "sgt"),
    "arith.minui": partial(_extreme, "ult"),
    "arith.maxui": partial(_extreme, "ugt"),
    "arith.shli": partial(_shift, "shl"),
    "arith.shrsi": partial(_shift, "ashr"),
    "arith.shrui": partial(_shift, "lshr"),
    "arith.andi": partial(_plain, "and"),
    "arith.ori": partial(_plain, "or"),
    "arith.xori": partial(_plain, "xor"),
    "math.absi": _absolute,
    **dict.fromkeys(("arith.extsi", "arith.extui", "arith.trunci"), _same),
    **dict.fromkeys(("arith.index_cast", "arith.index_castui"), _same),
}


def width_of(type: str) -> int:
    return 64 if type == "index" else int(type.lstrip("bfi"))


def read_as(w: HostWriter, value: Scalar, type: str, is_signed: bool) -> Scalar:
    """A word is signed, except that of an `i1`."""
    width = width_of(type)
    if width == 1:
        return Scalar(w.pure(f"sub i64 0, {value.text}")) if is_signed else value
    if is_signed or (width == 64 and not value.is_wide):
        return value
    return Scalar(w.pure(f"and i64 {w.wrapped(value)}, {2**width - 1}"), None, value.is_unbounded)


def fitted(w: HostWriter, value: Scalar, type: str) -> Scalar:
    """Wraps a word to a type."""
    word, width = w.wrapped(value), width_of(type)
    if width == 64:
        return Scalar(word, is_unbounded=value.is_unbounded)
    low = w.pure(f"trunc i64 {word} to i{width}")
    return w.from_flag(low) if width == 1 else Scalar(w.pure(f"sext i{width} {low} to i64"))
