"""The types of Transform scripts, and what all their ops share.

A handle stands for a list of payload ops, and a param for a list of attributes.
"""

from collections.abc import Sequence
from typing import ClassVar

from variform.dialects.mixed import DYNAMIC_ENTRY, MixedList
from variform.ir.core import Block, Operation, Value
from variform.ir.declaration import TypeConstraint
from variform.ir.fields import (
    INT64S,
    Attr,
    Operand,
    Operands,
    Result,
)
from variform.ir.interning import Type
from variform.ir.traits import Terminator

ENTRY_POINT = "__transform_main"


class HandleType(Type):
    """Any kind of handle."""


class AnyOpType(HandleType):
    name = "transform.any_op"


class OpType(HandleType):
    """A handle to ops of one name."""

    name = "transform.op"
    op_name: str


class ParamType(Type):
    """Any kind of param."""


class AnyParamType(ParamType):
    name = "transform.any_param"


class IntegerParamType(ParamType):
    name = "transform.param"
    type: Type


HANDLE = TypeConstraint(
    "TransformHandleTypeInterface instance", lambda t: isinstance(t, HandleType)
)
PARAM = TypeConstraint("TransformParamTypeInterface instance", lambda t: isinstance(t, ParamType))

# How most ops' syntax ends.
TYPES = "attr-dict `:` functional-type(operands, results)"


class TransformOp(Operation):
    """An op reads its operands and produces its results. Beyond that, it declares here which
    handles it consumes, so that they can't be used again, and whether it changes the payload."""

    consumes: ClassVar[tuple[str, ...]] = ()
    changes_payload: ClassVar[bool] = False

    def consumed_handles(self) -> list[Value]:
        return [getattr(self, field) for field in self.consumes]


class YieldOp(TransformOp, Terminator):
    name = "transform.yield"
    values = Operands((HANDLE, PARAM))
    syntax = "attr-dict typed($values)"


def check_yield(op: Operation, block: Block, types: Sequence[Type]) -> None:
    end = block.last
    if not isinstance(end, YieldOp):
        op.fail("expects 'transform.yield' as terminator")
    if len(end.operands) != len(types):
        end.fail("expected terminator to have as many operands as the parent op has results")
    for position, (operand, type) in enumerate(zip(end.operands, types, strict=True)):
        if operand.type is not type:
            end.fail(
                f"the type of the terminator operand #{position} must match the type"
                " of the corresponding parent op result"
            )


def check_mixed(op: Operation, values: Sequence[Value], static: Sequence[int] | None) -> None:
    if (static or ()).count(DYNAMIC_ENTRY) != len(values):
        op.fail("expected one param for each dynamic size")


class TilingOp(TransformOp):
    """A size is an integer or a param. A size of 0 leaves its loop whole."""

    consumes = ("target",)
    changes_payload = True
    target = Operand(HANDLE)
    dynamic_sizes = Operands(PARAM)
    static_sizes = Attr(INT64S)
    tiled = Result(HANDLE)
    syntax = f"$target `tile_sizes` mixed($dynamic_sizes, $static_sizes) {TYPES}"

    sizes = MixedList("dynamic_sizes", "static_sizes")

    def check(self) -> None:
        check_mixed(self, self.dynamic_sizes, self.static_sizes)
