"""The state of a running function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from variform.dialects.arith import Array
from variform.dialects.mixed import Mixed
from variform.ir.core import Block, Operation, Value
from variform.ir.types import DYNAMIC, TensorType, dtype_of, element_type

Rule = Callable[[Any, "Frame"], Sequence[Any]]


@dataclass(frozen=True)
class Frame:
    """In the body of a structured op, a scalar is an array with one axis for each loop.

    Each element of such an array is a lane. `active` marks the lanes that control flow reaches.
    """

    rules: Mapping[type, Rule]
    values: dict[Value, Array] = field(default_factory=dict)
    loop_indices: Sequence[Array] = ()
    active: Array = field(default_factory=lambda: np.asarray(True))
    guard_messages: Sequence[str] = ()

    def __getitem__(self, value: Value) -> Array:
        return self.values[value]

    def read(self, values: Iterable[Value]) -> list[Array]:
        return [self.values[value] for value in values]

    def integers(self, entries: Iterable[Mixed]) -> list[int]:
        return [entry if isinstance(entry, int) else int(self.values[entry]) for entry in entries]

    def restricted_to(self, lanes: Array) -> Frame:
        return replace(self, active=self.active & lanes)

    def bind(self, values: Iterable[Value], arrays: Iterable[Any]) -> None:
        for value, array in zip(values, arrays, strict=True):
            self.values[value] = np.asarray(array, dtype_of(element_type(value.type)))

    def execute(self, op: Operation) -> None:
        rule = next((self.rules[kind] for kind in type(op).__mro__ if kind in self.rules), None)
        if rule is None:
            op.fail("is not known to the reference interpreter")
        self.bind(op.results, rule(op, self))
        for result in op.results:
            if isinstance(result.type, TensorType) and not fits(self[result].shape, result.type):
                op.fail(f"gives the shape {self[result].shape}, which is no {result.type}")

    def run_block(self, block: Block, arguments: Iterable[Any]) -> list[Array]:
        """Gives the terminator's operands, and drops each tensor after its last use."""
        self.bind(block.arguments, arguments)
        for op in block.without_terminator():
            self.execute(op)
            for value in dict.fromkeys(op.operands):
                if isinstance(value.type, TensorType) and _is_last_use(value, op):
                    del self.values[value]
        return self.read(block.terminator.operands)


def fits(shape: Sequence[int], type: TensorType) -> bool:
    if len(shape) != type.rank:
        return False
    return all(known in (DYNAMIC, size) for known, size in zip(type.shape, shape, strict=True))


def _is_last_use(value: Value, op: Operation) -> bool:
    return value.block is op.block and all(
        user is op or (user.block is op.block and user.is_before(op)) for user in value.users
    )
