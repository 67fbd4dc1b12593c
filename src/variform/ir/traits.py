"""Traits: base classes that tell generic code how an op behaves."""

from collections.abc import Sequence

from variform.ir.core import Operation, Value
from variform.ir.interning import Attribute, Type


class Pure(Operation):
    """Has no effect but its results: it may be erased when unused, and merged with an equal."""


class RecursivelyPure(Operation):
    """Pure if every op inside it is."""


class ReadOnly(Operation):
    """Reads memory: it may be erased when unused, but not merged or moved."""


class Commutative(Operation):
    """Its two operands may be swapped."""


class Terminator(Operation):
    def check(self) -> None:
        if self.next is not None:
            self.fail("must be the last operation in the parent block")


class NoTerminator(Operation):
    """Its blocks need no terminator."""


class IsolatedFromAbove(Operation):
    """Its regions use no value from outside."""


class ConstantLike(Pure):
    @property
    def constant(self) -> Attribute:
        return self.attributes["value"]


class SameOperandsAndResultType(Operation):
    def infer_types(self) -> Sequence[Type]:
        return (self.operands[0].type,)

    def check(self) -> None:
        values = self.operands + self.results
        for value in values:
            if value.type is not values[0].type:
                self.fail("requires the same type for all operands and results")


def constant_of(value: Value) -> Attribute | None:
    producer = value.producer
    return producer.constant if isinstance(producer, ConstantLike) else None


def is_pure(op: Operation) -> bool:
    return isinstance(op, Pure) or _contains_only(op, (Pure,))


def is_dead(op: Operation) -> bool:
    """Whether erasing an op changes nothing."""
    for result in op.results:
        if result.users:
            return False
    if isinstance(op, Terminator):
        return False
    return isinstance(op, (Pure, ReadOnly)) or _contains_only(op, (Pure, ReadOnly))


def erase_if_dead(op: Operation) -> None:
    """Erases an op that nothing uses, and then those that only it used."""
    pending = [op]
    while pending:
        op = pending.pop()
        if op.block is not None and is_dead(op):
            used = [*op.operands, *op.captured_values()] if op.regions else op.operands
            pending += {value.producer: None for value in used if value.producer}
            op.erase()


def _contains_only(op: Operation, kinds: tuple[type[Operation], ...]) -> bool:
    if not isinstance(op, RecursivelyPure):
        return False
    allowed: tuple[type[Operation], ...] = (*kinds, RecursivelyPure)
    # Last ops first, and outer ones before inner: an effect is usually among the last.
    pending: list[Operation] = [op]
    while pending:
        for region in pending.pop().regions:
            for block in region.blocks:
                for inner in reversed(block):
                    if not isinstance(inner, allowed):
                        return False
                    if inner.regions:
                        pending.append(inner)
    return True
