"""Inserting ops at a chosen place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from variform.ir.core import Block, Operation, Value
from variform.ir.locations import UNKNOWN, Location

_Op = TypeVar("_Op", bound=Operation)


class Builder:
    """Inserts before `anchor`, or at the end of `block`. New ops get `location`."""

    def __init__(
        self, block: Block, location: Location = UNKNOWN, anchor: Operation | None = None
    ) -> None:
        self.block = block
        self.location = location
        self.anchor = anchor

    @staticmethod
    def before(op: Operation) -> Builder:
        assert op.block is not None
        return Builder(op.block, op.location, op)

    @staticmethod
    def after(op: Operation) -> Builder:
        assert op.block is not None
        return Builder(op.block, op.location, op.next)

    def insert(self, op: _Op) -> _Op:
        if op.location is UNKNOWN:
            op.location = self.location
            if op.regions:
                for nested in op.walk():
                    if nested.location is UNKNOWN:
                        nested.location = self.location
        return self.block.insert(op, self.anchor)

    def emit(self, op: Operation) -> Value:
        """Inserts an op, and gives its only result."""
        (result,) = self.insert(op).results
        return result

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Inserts a copy of a block's ops, and gives what its terminator yields."""
        mapping: dict[Value, Value] = dict(zip(block.arguments, arguments, strict=True))
        for op in block.without_terminator():
            self.insert(op.clone(mapping))
        return [mapping.get(value, value) for value in block.terminator.operands]
