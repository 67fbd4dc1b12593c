"""What a running script's handles and params stand for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from variform.dialects.mixed import Mixed
from variform.dialects.transform.base import IntegerParamType, OpType, TransformOp
from variform.ir.attributes import IntegerAttr
from variform.ir.core import Operation, Value
from variform.ir.diagnostics import IRError
from variform.ir.interning import Attribute

Payload = Sequence[Operation] | Sequence[Attribute]
# Takes a Transform op, and gives the payload of each of its results.
Step = Callable[[Any, "State"], Sequence[Payload]]


class SilenceableFailure(IRError):
    """A step didn't fit its payload, and left it valid. Any other error is definite."""


class State:
    def __init__(self, root: Operation) -> None:
        self.root = root
        self._payloads: dict[Value, Sequence[Any]] = {}
        self._invalidated_by: dict[Value, TransformOp] = {}

    def bind(self, value: Value, payload: Payload, binder: Operation) -> None:
        if isinstance(value.type, IntegerParamType):
            for entry in payload:
                if not isinstance(entry, IntegerAttr):
                    raise IRError(binder.location, "expected parameter to be an integer attribute")
                if entry.type is not value.type.type:
                    raise IRError(
                        binder.location,
                        f"expected the type of the parameter attribute ('{entry.type}')"
                        f" to match the parameter type ('{value.type.type}')",
                    )
        if isinstance(value.type, OpType):
            for op in payload:
                if op.name != value.type.op_name:
                    names = f"expected {value.type.op_name} vs {op.name}"
                    raise IRError(binder.location, f"incompatible payload operation name {names}")
        self._payloads[value] = payload
        self._invalidated_by.pop(value, None)

    def __getitem__(self, value: Value) -> Sequence[Any]:
        return self._payloads[value]

    def integer(self, size: Mixed | None, user: Operation, default: int = 0) -> int:
        """A literal, or the one integer in a param. Neither may be negative."""
        if isinstance(size, Value):
            entries = self[size]
            if len(entries) != 1 or not isinstance(entries[0], IntegerAttr):
                user.fail("needs a param that holds exactly one integer")
            size = entries[0].value
        if size is not None and size < 0:
            user.fail(f"can't use the negative number {size}")
        return default if size is None else size

    def check_operands(self, op: Operation) -> None:
        for operand in op.operands:
            if (culprit := self._invalidated_by.get(operand)) is not None:
                raise IRError(
                    op.location,
                    "op uses a handle invalidated by a previously executed transform op",
                    [(culprit.location, f"invalidated by this transform op{_reason(culprit)}")],
                )

    @contextmanager
    def applying(self, op: TransformOp) -> Iterator[None]:
        """Afterwards, invalidates the handles to the ops that `op` consumed, to the ops inside
        those, and to any that it erased."""
        stale = op.consumed_handles()
        consumed = {target for handle in stale for target in self[handle]}
        if consumed:
            stale += self._handles(lambda target: not consumed.isdisjoint(target.ancestors()))
        try:
            yield
        finally:
            if any(step.changes_payload for step in op.find_all(TransformOp)):
                stale += self._handles(lambda target: not self.root.contains(target))
            for handle in stale:
                self._invalidated_by.setdefault(handle, op)
                self._payloads[handle] = ()

    def _handles(self, holding: Callable[[Operation], bool]) -> list[Value]:
        return [
            handle
            for handle, payload in self._payloads.items()
            if any(isinstance(entry, Operation) and holding(entry) for entry in payload)
        ]


def _reason(op: TransformOp) -> str:
    consumed = op.consumed_handles()
    if not consumed:
        return ", which erased the handle's ops"
    return (
        f" that consumes its operand #{op.operands.index(consumed[0])} and invalidates all handles"
        " to payload IR entities associated with this operand and entities nested in them"
    )
