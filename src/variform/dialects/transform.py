"""The Transform dialect: scripts that say how to transform other IR, the payload.

A handle stands for a list of payload ops, and a param for a list of attributes. The ops here are
MLIR's. `transform_tune` has the choices, and `transform_variform` the steps that are ours.
"""

from typing import Any, ClassVar

from variform.dialects.mixed import Mixed, join_mixed
from variform.ir.context import Dialect
from variform.ir.core import Operation, Value
from variform.ir.fields import (
    ANY,
    INT32,
    INT64S,
    STRING,
    SYMBOL,
    Attr,
    Operand,
    Operands,
    OptionalAttr,
    Result,
    Results,
    array_of,
)
from variform.ir.functions import FunctionLike
from variform.ir.interning import Type
from variform.ir.traits import Terminator

ENTRY_POINT = "__transform_main"


class AnyOpType(Type):
    name = "transform.any_op"


class ParamType(Type):
    """Any kind of param."""


class AnyParamType(ParamType):
    name = "transform.any_param"


class IntegerParamType(ParamType):
    name = "transform.param"
    type: Type


ANY_OP = AnyOpType()


class TransformOp(Operation):
    """An op reads its operands and produces its results. Beyond that, it declares here which
    handles it consumes, so that they can't be used again, and whether it changes the payload."""

    consumes: ClassVar[tuple[str, ...]] = ()
    changes_payload: ClassVar[bool] = False

    def consumed_handles(self) -> list[Value]:
        return [getattr(self, field) for field in self.consumes]


class YieldOp(TransformOp, Terminator):
    name = "transform.yield"
    values = Operands()
    syntax = "attr-dict typed($values)"


class NamedSequenceOp(FunctionLike):
    name = "transform.named_sequence"
    implicit_terminator = YieldOp


class IncludeOp(TransformOp):
    """Runs a named sequence. With `failures(suppress)` its silenceable failures are dropped."""

    name = "transform.include"
    changes_payload = True
    target = Attr(SYMBOL)
    failure_propagation_mode = Attr(INT32)
    arguments = Operands()
    outputs = Results()
    syntax = (
        "$target `failures` `(` custom<mode>($failure_propagation_mode) `)` ` ` `(` $arguments `)`"
        " attr-dict `:` functional-type($arguments, $outputs)"
    )

    MODES: ClassVar[dict[str, int]] = {"propagate": 1, "suppress": 2}

    @property
    def suppresses_failures(self) -> bool:
        return self.failure_propagation_mode == self.MODES["suppress"]

    def print_mode(self, printer: Any) -> str:
        return "suppress" if self.suppresses_failures else "propagate"

    @classmethod
    def parse_mode(cls, parser: Any) -> tuple[int]:
        return (cls.MODES[parser.keyword(*cls.MODES)],)


class ParamConstantOp(TransformOp):
    name = "transform.param.constant"
    value = Attr(ANY)
    result = Result(ParamType)
    syntax = "$value attr-dict `->` type($result)"


class EmitParamAsRemarkOp(TransformOp):
    name = "transform.debug.emit_param_as_remark"
    param = Operand(ParamType)
    syntax = "$param attr-dict `:` type($param)"


class MatchOp(TransformOp):
    """The ops with these names in the target, in order."""

    name = "transform.structured.match"
    target = Operand(AnyOpType)
    ops = OptionalAttr(array_of(STRING))
    result = Result(AnyOpType)
    syntax = (
        "(`ops` `` `{` $ops^ `}`)? `in` $target attr-dict `:` functional-type($target, results)"
    )


class TilingOp(TransformOp):
    """A size is an integer or a param. A size of 0 leaves its loop whole."""

    consumes = ("target",)
    changes_payload = True
    target = Operand(AnyOpType)
    dynamic_sizes = Operands(ParamType)
    static_sizes = Attr(INT64S)
    tiled = Result(AnyOpType)

    @property
    def sizes(self) -> list[Mixed]:
        return join_mixed(self.dynamic_sizes, self.static_sizes)

    syntax = (
        "$target `tile_sizes` ` ` mixed($dynamic_sizes, $static_sizes) attr-dict"
        " `:` functional-type(operands, results)"
    )


class TileUsingForOp(TilingOp):
    """Gives the tiled op, and a handle for each size that isn't a literal 0."""

    name = "transform.structured.tile_using_for"
    loops = Results(AnyOpType)


class TileUsingForallOp(TilingOp):
    name = "transform.structured.tile_using_forall"
    loop = Result(AnyOpType)


CORE_TRANSFORM = Dialect.of_module("transform", globals())
