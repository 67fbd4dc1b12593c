"""Every op that a module's host program may hold, with its types and its meaning.

The compiler's writer, the interpreter and docs/internals/format.md all follow this table. A
signature is `name(operands) {attributes} [blocks] -> results`, and `*` marks any number.
"""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from variform.errors import InputError

Function = Callable[..., Any]

INTEGERS = ("index", "i1", "i8", "i16", "i32", "i64")
FLOATS = ("f16", "bf16", "f32", "f64")
# The names that stand for several types. Integers have no sign: `sint` and `uint` say how an op
# reads them, and `int` that it makes no difference.
TYPE_SETS = {
    **dict.fromkeys(("int", "sint", "uint"), INTEGERS),
    "float": FLOATS,
    "scalar": (*INTEGERS, *FLOATS),
    "binding": ("buffer", "index"),
    "any": (*INTEGERS, *FLOATS, "buffer", "view", "commands"),
}

# The failures that ops have of themselves. Each is an `InputError`.
OVERFLOW = "these inputs lead to sizes that don't fit in 64 bits"
NEGATIVE_SIZE = "these inputs lead to a tensor of negative size"
OUTSIDE = "the model reads an element that lies outside its tensor"
BAD_STEP = "these inputs lead to a loop whose step isn't positive"

_STRUCTURE = """
arith.constant() {type: type, value: int or text} -> scalar
    `value`. A float's is its bytes in hexadecimal, little-endian.
cf.assert(condition: i1) {message: text}
    Fails the call with an `InputError` unless `condition` holds.
scf.if(condition: i1) [then_block, else_block*] -> any*
    Runs the first block if `condition` holds, and else the second, if there is one.
scf.index_switch(selector: index) {cases: int*} [default_block, case_blocks*] -> any*
    Runs the block of the case that equals `selector`, or else the default.
scf.for(lower_bound: sint, upper_bound: sint, step: sint, inits: any*) [body] -> any*
    Counts up to, and not including, the upper bound. `body` takes the count and the values that
    it last gave, at first `inits`. Fails the call with an `InputError` unless `step` is positive.
scf.while(inits: any*) [before, after] -> any*
    `before` takes `inits`, and gives an `i1` and some values. While that holds, `after` takes
    those values and gives `before` its next arguments. The last values are the results.
util.global.load() {symbol: text} -> any
    What an earlier initializer stored under `symbol`.
util.global.store(value: any) {symbol: text}
    Only initializers store.
util.status.check_ok(status: i32) {message: text}
    Fails with a `DeviceError` unless `status` is 0. In an initializer, no variant suits the device.
hal.device.query() {category: text, key: text, default: int} -> i1, int
    Whether the device knows the key, and its answer or else `default`.
hal.device.memoize(captures: any*) [body] -> any*
    Runs `body`, which uses only `captures` from outside. Its results may be kept and used again
    whenever those are equal.
hal.device.queue.execute(commands: commands, buffers: buffer*)
    Runs the commands with `buffers` in their slots, and waits for them.
hal.allocator.allocate(size: index) {mappable: bool} -> buffer
    `size` bytes of any content. The host reads a buffer only if it is `mappable`. Fails with a
    `DeviceError` if memory is short. A buffer lasts as long as a value or a result refers to it.
hal.allocator.deallocate(buffer: buffer)
    Ends the use of a buffer that isn't mappable, so that a later call can reuse it.
hal.allocator.constant() {offset: int, length: int} -> buffer
    Those bytes of `weights.bin`, read-only.
hal.buffer.load(buffer: buffer, offset: index) {type: type} -> scalar
    The value at that offset in bytes.
hal.buffer_view.create(buffer: buffer, shape: index*) -> view
    A dense, row-major tensor at the start of `buffer`.
hal.buffer_view.entropy() -> view
    Two random `i32`s from the system, fresh each time.
hal.buffer_view.buffer(view: view) -> buffer
    The buffer that holds its elements.
hal.buffer_view.dim(view: view) {axis: int} -> index
    Its size along `axis`, or -1 if it has no such axis.
hal.buffer_view.assert(view: view, sizes: index*) {name: text, dtype: text, shape: int or text*}
    Fails the call with an `InputError` unless `view`, which is an entry point's argument, has
    `dtype` and exactly `sizes`. The attributes are the input's row in the manifest. If only a
    symbol's size differs, the message also names the first input that has that symbol.
hal.executable.create() {variant: text}
    Loads a variant's code. One initializer does so, before any use of an export.
hal.executable.calculate_workgroups(workload: index*) {export: text} -> index, index, index
    What the export's `workgroups` block gives.
hal.command_buffer.create() {slots: int} -> commands
    Starts a list of commands. One block holds this op, the commands, and the end of the list.
hal.command_buffer.dispatch(command_buffer: commands, workgroups: index*, constants: i32*,
        buffers: binding*, offsets: index*, lengths: index*)
        {export: text, origin: text, messages: text*}
    Adds a run of a kernel on ranges of bytes, with three counts of workgroups, and the scratch
    memory that the export's `scratch` block gives for `constants`. If the kernel returns the
    code n, the call fails with an `InputError` and message n, counted from 1.
hal.command_buffer.copy_buffer(command_buffer: commands, source: binding, source_offset: index,
        target: binding, target_offset: index, length: index) {origin: text}
    Adds a copy of bytes.
hal.command_buffer.fill_buffer(command_buffer: commands, target: binding, offset: index,
        length: index) {pattern: int, pattern_bytes: int, origin: text}
    Adds a fill that repeats a pattern of 1, 2 or 4 bytes.
hal.command_buffer.execution_barrier(command_buffer: commands)
    Later commands wait for earlier ones. Without it, commands may overlap.
hal.command_buffer.finalize(command_buffer: commands)
    Ends the list. Fails the call with an `InputError` if a length in it is negative.
"""


def _floor_divide(a: int, b: int) -> int:
    return a // b if b else 0


def _truncating_divide(a: int, b: int) -> int:
    quotient = _floor_divide(abs(a), abs(b))
    return quotient if (a < 0) == (b < 0) else -quotient


def _remainder(a: int, b: int) -> int:
    return a - _truncating_divide(a, b) * b if b else 0


def not_finite(number: object) -> str:
    return f"a size or position comes out as {number}"


def _to_integer(a: Any) -> int:
    if not np.isfinite(a := float(a)):
        raise InputError(not_finite(a))
    if not -(2**63) <= a < 2**64:
        raise InputError(OVERFLOW)
    return int(a)


def _same(a: Any) -> Any:
    return a


_TO_INTEGER = "`a`, rounded toward 0. Fails with an `InputError` unless it fits in 64 bits."

# By signature. Each function gives the exact result, which is then fitted to the result's type.
_ARITHMETIC: dict[str, dict[str, tuple[Function | None, str]]] = {
    "(a: sint, b: sint) -> int": {
        "arith.addi": (operator.add, "`a + b`"),
        "arith.subi": (operator.sub, "`a - b`"),
        "arith.muli": (operator.mul, "`a * b`"),
        "arith.divsi": (_truncating_divide, "`a / b`, rounded toward 0"),
        "arith.floordivsi": (_floor_divide, "`a / b`, rounded down"),
        "arith.ceildivsi": (lambda a, b: -_floor_divide(-a, b), "`a / b`, rounded up"),
        "arith.remsi": (_remainder, "the remainder, with the sign of `a`"),
        "arith.minsi": (min, "the lesser"),
        "arith.maxsi": (max, "the greater"),
        "arith.shli": (lambda a, b: a << (b & 63), "`a << (b & 63)`"),
        "arith.shrsi": (lambda a, b: a >> (b & 63), "`a >> (b & 63)`"),
    },
    "(a: uint, b: uint) -> int": {
        "arith.divui": (_floor_divide, "`a / b`, rounded down"),
        "arith.remui": (_remainder, "the remainder"),
        "arith.minui": (min, "the lesser"),
        "arith.maxui": (max, "the greater"),
        "arith.shrui": (lambda a, b: a >> (b & 63), "`a >> (b & 63)`"),
    },
    "(a: int, b: int) -> int": {
        "arith.andi": (operator.and_, "`a & b`"),
        "arith.ori": (operator.or_, "`a | b`"),
        "arith.xori": (operator.xor, "`a ^ b`"),
    },
    "(a: float, b: float) -> float": {
        "arith.addf": (np.add, "`a + b`"),
        "arith.subf": (np.subtract, "`a - b`"),
        "arith.mulf": (np.multiply, "`a * b`"),
        "arith.divf": (np.divide, "`a / b`"),
        "arith.remf": (np.fmod, "C's `fmod`"),
        "arith.minimumf": (np.minimum, "the lesser, or NaN if either is"),
        "arith.maximumf": (np.maximum, "the greater, or NaN if either is"),
    },
    "(a: float) -> float": {
        "arith.negf": (np.negative, "`-a`"),
        "math.absf": (np.abs, "the magnitude"),
        "math.ceil": (np.ceil, "`a`, rounded up"),
        "math.floor": (np.floor, "`a`, rounded down"),
        "math.roundeven": (np.rint, "the nearest whole number, and in a tie the even one"),
        "math.sqrt": (np.sqrt, "the square root"),
        "arith.extf arith.truncf": (_same, "`a`"),
    },
    "(a: sint) -> int": {
        "math.absi": (abs, "the magnitude"),
        "arith.extsi arith.trunci arith.index_cast": (_same, "`a`"),
    },
    "(a: uint) -> int": {"arith.extui arith.index_castui": (_same, "`a`")},
    "(a: sint) -> float": {"arith.sitofp": (_same, "`a`")},
    "(a: uint) -> float": {"arith.uitofp": (_same, "`a`")},
    "(a: float) -> int": {"arith.fptosi arith.fptoui": (_to_integer, _TO_INTEGER)},
    "(a: scalar) -> scalar": {"arith.bitcast": (None, "the same bits")},
    "(condition: i1, a: any, b: any) -> any": {
        "arith.select": (lambda condition, a, b: a if condition else b, "`condition ? a : b`")
    },
    "(a: int, b: int) {predicate: text} -> i1": {
        "arith.cmpi": (None, "a predicate that starts with `s` is signed, and with `u` unsigned")
    },
    "(a: float, b: float) {predicate: text} -> i1": {
        "arith.cmpf": (None, "with a NaN, only `true` and the predicates that start with `u` hold")
    },
}


def _compare_floats(test: Function, if_nan: bool) -> Function:
    return lambda a, b: if_nan if np.isnan(a) or np.isnan(b) else test(a, b)


_EQUALITIES = {"eq": operator.eq, "ne": operator.ne}
_ORDERS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
PREDICATES: dict[str, dict[str, Function]] = {
    "arith.cmpi": _EQUALITIES | {sign + n: test for sign in "su" for n, test in _ORDERS.items()},
    "arith.cmpf": {
        **{
            prefix + name: _compare_floats(test, if_nan=prefix == "u")
            for prefix in "ou"
            for name, test in (_EQUALITIES | _ORDERS).items()
        },
        "ord": _compare_floats(lambda a, b: True, if_nan=False),
        "uno": _compare_floats(lambda a, b: False, if_nan=True),
        "true": lambda a, b: True,
        "false": lambda a, b: False,
    },
}


class Field(NamedTuple):
    """A result has no name, and a block no type."""

    name: str
    type: str
    is_many: bool


class HostOp(NamedTuple):
    operands: tuple[Field, ...]
    attributes: tuple[Field, ...]
    blocks: tuple[Field, ...]
    results: tuple[Field, ...]
    meaning: str
    function: Function | None = None


@cache
def _fields(signature: str) -> list[tuple[Field, ...]]:
    def fields(pattern: str, prefix: str = "") -> tuple[Field, ...]:
        found = re.search(pattern, signature)
        texts = [prefix + text for text in found[1].split(", ")] if found else []
        return tuple(Field(*text.rstrip("*").partition(": ")[::2], "*" in text) for text in texts)

    return [fields(r"\((.+)\)"), fields("{(.+)}"), fields(r"\[(.+)\]"), fields("-> (.+)", ": ")]


def _host_op(signature: str, meaning: str, function: Function | None = None) -> HostOp:
    operands, attributes, blocks, results = _fields(signature)
    return HostOp(operands, attributes, blocks, results, meaning, function)


# Beside the attributes in its signature, each has `types`: its last operand's, and its result's.
ARITHMETIC = {
    name: _host_op(signature, meaning, function)
    for signature, rows in _ARITHMETIC.items()
    for names, (function, meaning) in rows.items()
    for name in names.split()
}
STRUCTURE = {
    name: _host_op(signature, " ".join(meaning.split()))
    for name, signature, meaning in re.findall(
        r"^([\w.]+)(.*)((?:\n .*)+)", _STRUCTURE.replace("\n" + " " * 8, " "), re.MULTILINE
    )
}
HOST_OPS = STRUCTURE | ARITHMETIC


def nested_ops(block: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """A block's ops and those inside them, in the order of the text."""
    for op in block[1]:
        yield op
        for inner in op[4]:
            yield from nested_ops(inner)


def fill_word(pattern: int, pattern_bytes: int) -> int:
    """The pattern of a `fill_buffer`, repeated to 32 bits."""
    word = pattern.to_bytes(pattern_bytes, "little", signed=True) * (4 // pattern_bytes)
    return int.from_bytes(word, "little")
