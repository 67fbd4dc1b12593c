"""Applying patterns until nothing changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.interning import Attribute
from variform.ir.traits import ConstantLike, constant_of, is_dead

_Op = TypeVar("_Op", bound=Operation)


class Rewriter(Builder):
    """A builder that keeps a worklist of the ops that its edits may have opened up.

    When a pattern is called, the rewriter inserts before the matched op, with its location.
    """

    def __init__(self) -> None:
        super().__init__(Block())
        self._pending: dict[Operation, None] = {}

    def insert_before(self, op: Operation) -> None:
        """Moves the insertion point."""
        assert op.block is not None
        self.block, self.anchor, self.location = op.block, op, op.location

    def insert(self, op: _Op) -> _Op:
        super().insert(op)
        if op.regions:
            self.revisit(reversed(op.walk()))
        else:
            self._pending[op] = None
        return op

    def revisit(self, ops: Iterable[Operation]) -> None:
        self._pending.update(dict.fromkeys(ops))

    def next_pending(self) -> Operation | None:
        return self._pending.popitem()[0] if self._pending else None

    def replace_value(self, old: Value, new: Value) -> None:
        self.revisit(old.users)
        old.replace_uses(new)

    def set_operands(self, op: Operation, operands: Iterable[Value]) -> None:
        self.revisit(value.producer for value in op.operands if value.producer is not None)
        op.set_operands(operands)

    def move_block(self, block: Block, arguments: Sequence[Value], before: Operation) -> None:
        """Moves all of a block's ops, with `arguments` in place of its own."""
        for argument, value in zip(block.arguments, arguments, strict=True):
            self.replace_value(argument, value)
        for op in block:
            op.move_before(before)

    def replace(self, op: Operation, values: Sequence[Value]) -> None:
        for result, value in zip(op.results, values, strict=True):
            self.replace_value(result, value)
        self.erase(op)

    def erase(self, op: Operation) -> None:
        if self.anchor is op:
            self.anchor = op.next
        erased = op.walk()
        producers = [value.producer for nested in erased for value in nested.operands]
        self.revisit(producer for producer in producers if producer is not None)
        successors = op.successors
        op.erase()
        for block in successors:
            if len(block.predecessors) <= 1 and block.last is not None:
                self.revisit([block.last, *block.predecessors])
        for nested in erased:
            self._pending.pop(nested, None)


@dataclass(frozen=True)
class Pattern(Generic[_Op]):
    """`rewrite` changes an op of a kind and returns True, or leaves the IR alone."""

    kind: type[_Op]
    rewrite: Callable[[_Op, Rewriter], bool]


def _canonicalize(op: Operation, rewriter: Rewriter) -> bool:
    """An op's own `canonicalize` rewrites it into a simpler form, and says whether it did."""
    return hasattr(op, "canonicalize") and op.canonicalize(rewriter)


CANONICALIZATION = Pattern(Operation, _canonicalize)


def try_fold(op: Operation, rewriter: Rewriter) -> bool:
    if isinstance(op, ConstantLike):
        return False
    folded = op.fold([constant_of(operand) for operand in op.operands])
    if folded is None:
        return False
    values = [
        rewriter.emit(op.materialize(new, old.type)) if isinstance(new, Attribute) else new
        for old, new in zip(op.results, folded, strict=True)
    ]
    rewriter.replace(op, values)
    return True


def rewrite_greedily(root: Operation, patterns: Iterable[Pattern[Any]] = ()) -> bool:
    """Erases dead ops, folds, and applies patterns inside `root`, first ops first.

    Says whether anything changed. Patterns must make progress, or this doesn't end.
    """
    patterns = list(patterns)
    by_class: dict[type, list[Pattern[Any]]] = {}
    rewriter = Rewriter()
    rewriter.revisit(reversed(root.walk()[1:]))
    changed = False
    while (op := rewriter.next_pending()) is not None:
        if op.block is None or op is root:
            continue
        if is_dead(op):
            rewriter.erase(op)
            changed = True
            continue
        if type(op) not in by_class:
            by_class[type(op)] = [pattern for pattern in patterns if isinstance(op, pattern.kind)]
        rewriter.insert_before(op)
        if try_fold(op, rewriter) or any(p.rewrite(op, rewriter) for p in by_class[type(op)]):
            changed = True
            if op.block is not None:
                rewriter.revisit([*(user for r in op.results for user in r.users), op])
    return changed
