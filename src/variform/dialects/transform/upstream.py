"""The Transform ops that MLIR has too, but for its choices."""

from variform.dialects.mixed import Mixed, join_mixed
from variform.dialects.transform.base import (
    HANDLE,
    PARAM,
    TYPES,
    HandleType,
    TilingOp,
    TransformOp,
    YieldOp,
    check_mixed,
    check_yield,
)
from variform.ir.attributes import TRUE, DenseArrayAttr, DictionaryAttr, IntegerAttr
from variform.ir.core import Region, Value
from variform.ir.declaration import Codec
from variform.ir.fields import (
    ANY,
    BOOL,
    INT64S,
    STRING,
    SYMBOL,
    Attr,
    Body,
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
from variform.ir.interning import Attribute
from variform.ir.symbols import SymbolCache, SymbolUser, lookup_symbol
from variform.ir.types import I1, I32

_MODES = ("propagate", "suppress")
_FAILURE_MODE: Codec[str] = Codec(
    "propagate or suppress",
    lambda a: a in (IntegerAttr(1, I32), IntegerAttr(2, I32)),
    lambda word: IntegerAttr(_MODES.index(word) + 1, I32),
    lambda a: _MODES[a.value - 1],
    _MODES,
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
    syntax = f"$target `failures` `(` $failure_propagation_mode `)` ` ` `(` $arguments `)` {TYPES}"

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
    syntax = f"$handle {TYPES}"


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
        (`attributes` $op_attrs^)? `in` $target {TYPES}
    """


class GeneralizeOp(TransformOp):
    """Rewrites named structured ops as `linalg.generic`."""

    name = "transform.structured.generalize"
    consumes = ("target",)
    changes_payload = True
    target = Operand(HANDLE)
    result = Result(HANDLE)
    syntax = f"$target {TYPES}"


class TileUsingForOp(TilingOp):
    """Gives the tiled op, and a handle for each size that isn't a literal 0."""

    name = "transform.structured.tile_using_for"
    interchange = OptionalAttr(INT64S, default=INT64S.wrap(()))
    loops = Results(HANDLE)
    syntax = f"""
        $target `tile_sizes` mixed($dynamic_sizes, $static_sizes)
        (`interchange` `=` $interchange^)? {TYPES}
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
        (`tile_sizes` mixed($tile_sizes, $static_tile_sizes)^)? $packed_tile_sizes {TYPES}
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
