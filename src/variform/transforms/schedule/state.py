"""What a running script's handles and params stand for."""

from collections.abc import Sequence
from typing import Any

from variform.dialects.mixed import Mixed
from variform.dialects.transform import IntegerParamType, TransformOp
from variform.ir.attributes import IntegerAttr
from variform.ir.core import Operation, Value
from variform.ir.diagnostics import IRError
from variform.ir.interning import Attribute

Payload = Sequence[Operation] | Sequence[Attribute]


class SilenceableFailure(IRError):
    """A step didn't fit its payload, and left it valid. Any other error is definite."""


class State:
    def __init__(self, root: Operation) -> None:
        self.root = root
        self._payloads: dict[Value, Sequence[Any]] = {}
        self._invalidated_by: dict[Value, Operation] = {}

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
                    [(culprit.location, f"invalidated by this transform op, '{culprit.name}'")],
                )

    def invalidate_after(self, op: TransformOp) -> None:
        """Marks the handles that an op consumed, and those whose ops it erased."""
        stale = op.consumed_handles()
        if op.changes_payload:
            stale += [
                handle
                for handle, payload in self._payloads.items()
                if any(isinstance(x, Operation) and not self.root.contains(x) for x in payload)
            ]
        for handle in stale:
            self._invalidated_by.setdefault(handle, op)
            self._payloads[handle] = ()
