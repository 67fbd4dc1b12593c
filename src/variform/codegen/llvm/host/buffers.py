"""The rules for buffers, views and globals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from variform.codegen.llvm.executor import BLOCK
from variform.codegen.llvm.host import integers
from variform.codegen.llvm.host.lowering import Global, Lowering, Rule
from variform.codegen.llvm.host.values import (
    Buffer,
    Scalar,
    UnsupportedError,
    Value,
    View,
    integer,
)
from variform.codegen.llvm.host.writer import verbatim
from variform.host_ops import OUTSIDE
from variform.runtime import entropy
from variform.runtime.cpu.abi import Home, Status
from variform.runtime.signature import shape_text, sizes_differ, wrong_shape


def _allocate(at: Lowering, size: Scalar, *, mappable: bool) -> list[Value]:
    w, home = at.writer, Home.TENSOR if mappable else Home.ARENA
    size = w.narrow(size)
    block = w.call_executor("allocate", "ptr %context", f"i64 {size.text}", f"i64 {home}").text
    w.leave_if(w.define(f"icmp eq i64 {block}, 0"), str(Status.DEVICE_FAILED))
    return [at.hold(Buffer(w.load(w.pointer(block), BLOCK["data"]), size, block, home))]


def _constant_buffer(at: Lowering, *, offset: int, length: int) -> list[Value]:
    return [Buffer(at.writer.bases["weights"], integer(length), None, Home.WEIGHTS, offset)]


def _load(at: Lowering, buffer: Buffer, offset: Scalar, *, type: str) -> list[Value]:
    w, width = at.writer, max(8, integers.width_of(type))
    size, start = buffer.size, w.narrow(offset)
    if None in (size.known, start.known) or not 0 <= start.known <= size.known - width // 8:
        last = w.pure(f"sub i64 {size.text}, {width // 8}")
        w.fail_if(w.pure(f"icmp slt i64 {start.text}, 0"), OUTSIDE)
        w.fail_if(w.pure(f"icmp sgt i64 {start.text}, {last}"), OUTSIDE)
    place = w.pointer(w.pure(f"add i64 {w.address(buffer)}, {start.text}"))
    bits = w.define(f"load i{width}, ptr {place}, align 1")
    if type == "i1":
        return [w.from_flag(w.define(f"icmp ne i8 {bits}, 0"))]
    if width == 64:
        return [Scalar(bits, is_unbounded=True)]
    return [Scalar(w.define(f"sext i{width} {bits} to i64"))]


def _view_create(at: Lowering, buffer: Buffer, shape: Sequence[Scalar]) -> list[Value]:
    return [View(buffer, tuple(shape))]


def _view_entropy(at: Lowering) -> list[Value]:
    """The call's seed, and at each later draw a xorshift of the last, which leaves 0 alone."""
    w = at.writer
    at.environment.draws_entropy = True
    (buffer,) = _allocate(at, integer(4 * entropy.WORDS), mappable=True)
    assert isinstance(buffer, Buffer)
    w.store(w.pointer(buffer.base.text), 0, bits := w.load_context("entropy").text)
    for shift, amount in ("shl", 13), ("lshr", 7), ("shl", 17):
        bits = w.define(f"xor i64 {bits}, {w.define(f'{shift} i64 {bits}, {amount}')}")
    w.store_context("entropy", bits)
    return [View(buffer, (integer(entropy.WORDS),))]


def _view_dim(at: Lowering, view: View, *, axis: int) -> list[Value]:
    return [view.shape[axis] if axis < len(view.shape) else integer(-1)]


def _view_assert(
    at: Lowering, view: View, sizes: Sequence[Scalar], *, name: str, dtype: str, shape: list[Any]
) -> None:
    """The loader has checked the dtype."""
    w = at.writer
    if view.rank is None:
        raise UnsupportedError("it checks a view that is no entry point's argument")
    owners = {size: at.owners.setdefault(size, name) for size in shape if isinstance(size, str)}
    rows = list(zip(shape, sizes, view.shape, strict=True))
    is_wrong = integers.compare(w, "ne", view.rank, integer(len(sizes)))
    for stated, wanted, given in rows:
        if stated not in owners:
            is_wrong = w.pure(f"or i1 {is_wrong}, {integers.compare(w, 'ne', wanted, given)}")
    pattern = wrong_shape(verbatim(name), verbatim(shape_text(shape)), "%s")
    w.fail_if(is_wrong, pattern, Status.MISMATCH, [integer(view.position)])
    for symbol, wanted, given in rows:
        if symbol in owners and wanted != given:
            texts = verbatim(symbol), verbatim(owners[symbol]), verbatim(name)
            pattern = sizes_differ(*texts, ("%1", "%2"))
            differs = integers.compare(w, "ne", wanted, given)
            w.fail_if(differs, pattern, Status.MISMATCH, [wanted, given])


def _global_store(at: Lowering, value: Value, *, symbol: str) -> None:
    w, shared = at.writer, at.environment
    if symbol in shared.globals:
        raise UnsupportedError(f"it stores the global @{symbol} twice")
    at.retain(value)
    shared.globals[symbol] = Global(shared.global_words, value)
    record = w.pointer(w.load_context("globals").text)
    for word in w.words(value):
        w.store(record, shared.global_words, word)
        shared.global_words += 1


def _global_load(at: Lowering, *, symbol: str) -> list[Value]:
    """What was known stays known. A buffer in a global has no count: it lasts."""
    w = at.writer
    if symbol not in at.environment.globals:
        raise UnsupportedError(f"no earlier initializer stores the global @{symbol}")
    position, value = at.environment.globals[symbol]

    def word(number: int, like: Scalar) -> Scalar:
        if like.known is not None:
            return like
        record = w.pointer(w.load_context("globals").text)
        return w.load(record, position + number)._replace(is_unbounded=like.is_unbounded)

    def lasting(buffer: Buffer) -> Buffer:
        if buffer.home is Home.WEIGHTS:
            return replace(buffer, base=w.bases["weights"])
        return Buffer(word(0, buffer.base), word(1, buffer.size), None, Home.DERIVED_WEIGHTS)

    match value:
        case View(buffer, shape):
            sizes = tuple(word(number, size) for number, size in enumerate(shape, 3))
            return [View(lasting(buffer), sizes)]
        case Buffer():
            return [lasting(value)]
    assert isinstance(value, Scalar)
    return [word(0, value)]


BUFFER_RULES: dict[str, Rule] = {
    "hal.allocator.allocate": _allocate,
    "hal.allocator.deallocate": lambda at, buffer: None,  # It is the buffer's last use.
    "hal.allocator.constant": _constant_buffer,
    "hal.buffer.load": _load,
    "hal.buffer_view.create": _view_create,
    "hal.buffer_view.entropy": _view_entropy,
    "hal.buffer_view.buffer": lambda at, view: [view.buffer],
    "hal.buffer_view.dim": _view_dim,
    "hal.buffer_view.assert": _view_assert,
    "util.global.store": _global_store,
    "util.global.load": _global_load,
}
