"""The Transform dialect: scripts that say how to transform other IR, the payload.

A handle stands for a list of payload ops, and a param for a list of attributes. The ops here are
MLIR's. `transform_tune` has the choices, and `transform_variform` the steps that are ours.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from variform.dialects.mixed import DYNAMIC_ENTRY, Mixed, join_mixed
from variform.ir.attributes import TRUE, DenseArrayAttr, DictionaryAttr, IntegerAttr
from variform.ir.context import Dialect
from variform.ir.core import Block, Operation, Region, Value
from variform.ir.declaration import TypeConstraint
from variform.ir.fields import (
    ANY,
    BOOL,
    INT64S,
    STRING,
    SYMBOL,
    Attr,
    Body,
    Codec,
    Flag,
    Operand,
    Operands,
    OptionalAttr,
    OptionalOperand,
    Result,
    Results,
    array_of,
    instance_of,
    numbered_enum,
)
from variform.ir.functions import FunctionLike
from variform.ir.interning import Attribute, Type
from variform.ir.symbols import SymbolCache, SymbolUser, lookup_symbol
from variform.ir.traits import Terminator
from variform.ir.types import I1, I32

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


ANY_OP = AnyOpType()
HANDLE = TypeConstraint(
    "TransformHandleTypeInterface instance", lambda t: isinstance(t, HandleType)
)
PARAM = TypeConstraint("TransformParamTypeInterface instance", lambda t: isinstance(t, ParamType))

_MODES = ("propagate", "suppress")
_FAILURE_MODE: Codec[str] = Codec(
    "propagate or suppress",
    lambda a: a in (IntegerAttr(1, I32), IntegerAttr(2, I32)),
    lambda word: IntegerAttr(_MODES.index(word) + 1, I32),
    lambda a: _MODES[a.value - 1],
    _MODES,
)
_TYPES = "attr-dict `:` functional-type(operands, results)"


class Effects(NamedTuple):
    reads: Sequence[Value]
    consumes: Sequence[Value]
    produces: Sequence[Value]
    changes_payload: bool


class TransformOp(Operation):
    """An op reads its operands and produces its results. Beyond that, it declares here which
    handles it consumes, so that they can't be used again, and whether it changes the payload."""

    consumes: ClassVar[tuple[str, ...]] = ()
    changes_payload: ClassVar[bool] = False

    def consumed_handles(self) -> list[Value]:
        return [getattr(self, field) for field in self.consumes]

    def effects(self) -> Effects:
        """An op with regions changes the payload if an op inside does."""
        changes = any(op.changes_payload for op in self.find_all(TransformOp))
        return Effects(self.operands, self.consumed_handles(), self.results, changes)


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


class NamedSequenceOp(FunctionLike):
    """A list of steps. It consumes the arguments that are marked `transform.consumed`."""

    name = "transform.named_sequence"
    implicit_terminator, hides_terminator = YieldOp, False

    def check(self) -> None:
        if len(self.body.blocks) > 1:
            self.fail("expects a body of at most one block")
        if not self.is_declaration:
            check_yield(self, self.entry, self.function_type.results)


class SequencingOp(TransformOp):
    """With `failures(suppress)`, a step that fails silenceably gives empty results, and the steps
    after it still run."""

    failure_propagation_mode = Attr(_FAILURE_MODE)
    outputs = Results((HANDLE, PARAM))

    @property
    def suppresses_failures(self) -> bool:
        return self.failure_propagation_mode == "suppress"


class IncludeOp(SequencingOp, SymbolUser):
    """Runs a named sequence."""

    name = "transform.include"
    changes_payload = True
    target = Attr(SYMBOL)
    arguments = Operands((HANDLE, PARAM))
    syntax = f"$target `failures` `(` $failure_propagation_mode `)` ` ` `(` $arguments `)` {_TYPES}"

    def consumed_handles(self) -> list[Value]:
        sequence = lookup_symbol(self, self.target)
        assert isinstance(sequence, NamedSequenceOp)
        marks = map(sequence.argument_attributes, range(len(self.operands)))
        return [v for v, m in zip(self.operands, marks, strict=True) if m.get("transform.consumed")]

    def check_references(self, symbols: SymbolCache) -> None:
        sequence = symbols.lookup(self, self.target)
        if not isinstance(sequence, NamedSequenceOp):
            self.fail("does not reference a named transform sequence")
        if tuple(value.type for value in self.operands) != sequence.function_type.inputs:
            self.fail("incorrect number or types of operands for callee")
        if len(self.results) != len(sequence.function_type.results):
            self.fail("incorrect number of results for callee")


class SequenceOp(SequencingOp):
    """Runs its body on a handle; by default, on the root of the payload."""

    name = "transform.sequence"
    root = OptionalOperand(HANDLE)
    bindings = Operands((HANDLE, PARAM))
    body = Body()
    implicit_terminator = YieldOp
    syntax = """
        $root (`,` $bindings^)? (`:` type(operands)^)? (`->` type($outputs)^)?
        `failures` `(` $failure_propagation_mode `)` attr-dict-with-keyword $body
    """

    def check(self) -> None:
        types = [argument.type for argument in self.body.arguments]
        if self.root is None:
            if self.bindings or len(types) != 1 or not isinstance(types[0], HandleType):
                self.fail("expects the entry block to have one argument, a handle")
        elif types != [value.type for value in self.operands]:
            self.fail("expects the types of the block arguments to match those of the operands")
        check_yield(self, self.body, [result.type for result in self.results])


class ParamConstantOp(TransformOp):
    name = "transform.param.constant"
    value = Attr(ANY)
    result = Result(PARAM)
    syntax = "$value attr-dict `->` type($result)"


class MergeHandlesOp(TransformOp):
    """Joins the lists of several handles, or of several params."""

    name = "transform.merge_handles"
    handles = Operands((HANDLE, PARAM))
    deduplicate = Flag()
    result = Result((HANDLE, PARAM))
    syntax = "(`deduplicate` $deduplicate^)? $handles attr-dict `:` type($result)"

    def check(self) -> None:
        if {value.type for value in self.operands} != {self.result.type}:
            self.fail("requires the same type for all operands and results")


class SplitHandleOp(TransformOp):
    """Gives a handle for each op of one."""

    name = "transform.split_handle"
    handle = Operand(HANDLE)
    pass_through_empty_handle = OptionalAttr(BOOL, default=TRUE)
    fail_on_payload_too_small = OptionalAttr(BOOL, default=TRUE)
    parts = Results(HANDLE)
    syntax = f"$handle {_TYPES}"


class EmitParamAsRemarkOp(TransformOp):
    """Reports a param's values: here, or at each op of `anchor`."""

    name = "transform.debug.emit_param_as_remark"
    param = Operand(PARAM)
    anchor = OptionalOperand(HANDLE)
    message = OptionalAttr(STRING)
    syntax = "$param (`,` $message^)? (`at` $anchor^)? attr-dict `:` type(operands)"


class EmitRemarkAtOp(TransformOp):
    """Reports a message at each op of a handle."""

    name = "transform.debug.emit_remark_at"
    target = Operand(HANDLE)
    message = Attr(STRING)
    syntax = "$target `,` $message attr-dict `:` type($target)"


class MatchOp(TransformOp):
    """The ops in the target with these names and attributes, in order."""

    name = "transform.structured.match"
    target = Operand(HANDLE)
    ops = OptionalAttr(array_of(STRING))
    interface = OptionalAttr(numbered_enum("LinalgOp", type=I32))
    op_attrs = OptionalAttr(instance_of(DictionaryAttr))
    result = Result(HANDLE)
    syntax = f"""
        (`ops` `` `{{` `` $ops^ `` `}}`)? (`interface` `` `{{` `` $interface^ `` `}}`)?
        (`attributes` $op_attrs^)? `in` $target {_TYPES}
    """


class GeneralizeOp(TransformOp):
    """Rewrites named structured ops as `linalg.generic`."""

    name = "transform.structured.generalize"
    consumes = ("target",)
    changes_payload = True
    target = Operand(HANDLE)
    result = Result(HANDLE)
    syntax = f"$target {_TYPES}"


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
    syntax = f"$target `tile_sizes` mixed($dynamic_sizes, $static_sizes) {_TYPES}"

    @property
    def sizes(self) -> list[Mixed]:
        return join_mixed(self.dynamic_sizes, self.static_sizes)

    def check(self) -> None:
        check_mixed(self, self.dynamic_sizes, self.static_sizes)


class TileUsingForOp(TilingOp):
    """Gives the tiled op, and a handle for each size that isn't a literal 0."""

    name = "transform.structured.tile_using_for"
    interchange = OptionalAttr(INT64S, default=INT64S.wrap(()))
    loops = Results(HANDLE)
    syntax = f"""
        $target `tile_sizes` mixed($dynamic_sizes, $static_sizes)
        (`interchange` `=` $interchange^)? {_TYPES}
    """

    def _fixed_sizes(self) -> DenseArrayAttr:
        static = self.attributes.get("static_sizes")
        return DenseArrayAttr(
            I1, (0,) * len(static.values) if isinstance(static, DenseArrayAttr) else ()
        )

    def implied_parts(self) -> tuple[dict[str, Attribute], list[Region]]:
        return {"scalable_sizes": self._fixed_sizes()}, []

    def drop_implied_parts(self) -> None:
        if self.attributes.pop("scalable_sizes", None) not in (None, self._fixed_sizes()):
            self.fail("has scalable sizes, which are not supported")

    def check(self) -> None:
        if len(self.loops) != (count := len(list(filter(None, self.static_sizes)))):
            self.fail(
                f"expected number of loops to tile ({count}) to match number of `loops` results"
            )
        if sorted(order := self.interchange or ()) != list(range(len(order))):
            self.fail("expects interchange to be a permutation")


class TileUsingForallOp(TransformOp):
    """Makes one `scf.forall`, from the size of a tile or from the number of tiles."""

    name = "transform.structured.tile_using_forall"
    consumes = ("target",)
    changes_payload = True
    target = Operand(HANDLE)
    num_threads = Operands(PARAM)
    tile_sizes = Operands(PARAM)
    packed_num_threads = OptionalOperand()
    packed_tile_sizes = OptionalOperand()
    static_num_threads = OptionalAttr(INT64S, default=INT64S.wrap(()))
    static_tile_sizes = OptionalAttr(INT64S, default=INT64S.wrap(()))
    tiled = Result(HANDLE)
    loop = Result(HANDLE)
    syntax = f"""
        $target (`num_threads` mixed($num_threads, $static_num_threads)^)? $packed_num_threads
        (`tile_sizes` mixed($tile_sizes, $static_tile_sizes)^)? $packed_tile_sizes {_TYPES}
    """

    @property
    def sizes(self) -> list[Mixed]:
        """The numbers of tiles or their sizes, whichever the op has."""
        static = self.static_num_threads or self.static_tile_sizes or ()
        return join_mixed(self.operands[1:], static)

    def check(self) -> None:
        if self.packed_num_threads or self.packed_tile_sizes:
            self.fail("has packed sizes, which are not supported")
        if bool(self.static_num_threads) == bool(self.static_tile_sizes):
            self.fail("needs either num_threads or tile_sizes")
        check_mixed(self, self.num_threads, self.static_num_threads)
        check_mixed(self, self.tile_sizes, self.static_tile_sizes)


CORE_TRANSFORM = Dialect.of_module("transform", globals())
