"""Whole tensors flowing between kernels."""

from collections.abc import Sequence
from typing import Literal, Self

from variform.dialects.arith import FoldsToConstants
from variform.dialects.interfaces import (
    DestinationStyle,
    KnowsShape,
    SizedResult,
    dynamic_sizes,
    shaped_type,
    static_shape,
)
from variform.dialects.linalg import GenericOp
from variform.dialects.mixed import Mixed, join_mixed
from variform.ir.attributes import TRUE, ElementsAttr
from variform.ir.context import Dialect
from variform.ir.core import Operation, Value
from variform.ir.fields import (
    INT64,
    INT64S,
    STRING,
    SYMBOL,
    Attr,
    Body,
    Flag,
    Operand,
    Operands,
    OptionalAttr,
    Result,
    Results,
    array_of,
    numbered_enum,
)
from variform.ir.inlining import INLINE_ANYWHERE
from variform.ir.interning import Attribute, Type
from variform.ir.symbols import SymbolCache, SymbolUser
from variform.ir.traits import Pure, ReadOnly, Terminator
from variform.ir.types import DYNAMIC, I1, I32, INDEX, MemRefType, TensorType
from variform.runtime import entropy

# Attributes of an entry point's arguments and results.
NAME, DTYPE, DIMS = "flow.name", "flow.dtype", "flow.dims"
# On the last arguments, if the last results are their next values: the kind of state that each is.
# A value is replaced. A storage may be written beyond its length, which is a tensor's first size.
STATE = "flow.state"
StateKind = Literal["value", "storage", "length"]
# On such a function: the names of the model's inputs that became state, each with its output's.
FED_BACK = "flow.fed_back"
# An attribute of the top module: JSON text about the source model, for the manifest.
METADATA = "flow.metadata"
# Also there: JSON text with a checkpoint's tokenizer, for an entry of the module.
TEXT = "flow.text"
# Also on the top module: the way that each structural decision should go, and the way that it went.
REQUESTED, DECIDED = "flow.requested", "flow.decided"
# Also there, by layer: the least and greatest input that samples gave it, and their second moments.
RANGES, MOMENTS = "flow.ranges", "flow.moments"
# Also there, once such moments have steered the rounding of weights.
STEERED = "flow.steered"
# On a function that is a kernel: its `KernelAttr`.
KERNEL = "flow.kernel"
# On a nested module: the device family that it is for.
FAMILY = "flow.family"
# On `arith.truncf` or `arith.extf`: if the one is read by the other, both may be skipped.
ELIDABLE = "flow.elidable"
# On an `scf.for` in a procedure: its trips may run side by side, and it carries only totals.
LANEWISE = "flow.lanewise"

KernelFamily = Literal[
    "elementwise",
    "contraction",
    "convolution",
    "reduction",
    "attention",
    "winograd",
    "procedure",
    "plain",
]
# The elements in a panel of packed weights, which is the widest vector of floats.
PANEL = 16
# What a kernel's main product reads: a factor that was laid out for it, bytes that are
# multiplied four at a time, weights so small that two such products sum to 16 bits, a table that
# orders their words, bf16 numbers that are multiplied two at a time, or weights that are decoded
# from a few bits each. Or else that it is only run with few rows.
Role = Literal["packed", "bytes", "small_pairs", "ordered", "bf16", "codes", "few_rows"]


class KernelAttr(Attribute):
    """What a kernel is. Its family gives it its name and its schedule."""

    name = "flow.kernel"
    family: KernelFamily
    roles: tuple[Role, ...] = ()

    def fits(self, kernel: Operation) -> bool:
        """Whether a kernel has the ops that this family's schedule and cost model count on."""
        ops = kernel.find_all(GenericOp)
        reductions = sum(bool(op.reduction_loops) for op in ops)
        return (reductions > 0 or not self.roles) and {
            "elementwise": reductions == 0,
            "contraction": reductions == 1,
            "convolution": reductions == 1,
            "attention": reductions >= 2,
            "winograd": reductions == 0 and len(ops) == 2,
            "procedure": not ops and len(kernel.find_all(ProcedureOp)) == 1,
        }.get(self.family, True)


class ViewOp(Pure, SizedResult):
    """The same elements in the same row-major order, with the given dynamic sizes."""

    source = Operand(TensorType)
    sizes = Operands(INDEX)
    result = Result(TensorType)

    @classmethod
    def build(cls, source: Value, sizes: list[Mixed]) -> Self:
        type = TensorType(static_shape(sizes), shaped_type(source).element)
        return cls(source, dynamic_sizes(sizes), type=type)


class ReshapeOp(ViewOp, FoldsToConstants):
    name = "flow.reshape"

    def fold(self, constants: Sequence[Attribute | None]) -> Sequence[Value | Attribute] | None:
        type = shaped_type(self.result)
        if type.is_static and type is self.source.type:
            return (self.source,)
        if type.is_static and isinstance(constants[0], ElementsAttr):
            return (ElementsAttr(type, constants[0].blob),)
        return None


class TieShapeOp(ViewOp):
    """States the sizes that a tensor is known to have."""

    name = "flow.tie_shape"


class GuardOp(Pure):
    """In a kernel: `value` if `condition` holds; if not, `fallback`, and the call fails.

    It has a `message` until it is outlined, and then a `code`, so that equal kernels merge.
    """

    name = "flow.guard"
    condition = Operand()
    value = Operand()
    fallback = Operand()
    message = OptionalAttr(STRING)
    code = OptionalAttr(INT64)
    result = Result(like="value")

    def fold(self, constants: Sequence[Attribute | None]) -> Sequence[Value | Attribute] | None:
        return (self.value,) if constants[0] is TRUE else None


class EntropyOp(ReadOnly):
    """Random bits, fresh each time that it runs."""

    name = "flow.entropy"
    result = Result(TensorType((entropy.WORDS,), I32))


class GroupOp(Pure, KnowsShape):
    """Structured ops that will be one kernel. An op outside any group is a kernel by itself.

    The pass that builds a group sets `family` and `packed`, which go into its `#flow.kernel`.
    """

    name = "flow.group"
    family = OptionalAttr(numbered_enum("attention", "winograd"))
    packed = Flag()
    body = Body()
    outputs = Results(TensorType)

    syntax = "($family^)? (`packed` $packed^)? `->` type($outputs) $body attr-dict"

    def result_shape(self, index: int) -> Value:
        return self.body.terminator.operands[index]

    def check(self) -> None:
        end = self.body.terminator
        yielded = [value.type for value in end.operands]
        if not isinstance(end, YieldOp) or yielded != [result.type for result in self.results]:
            self.fail("must yield one value of the type of each result")


class ProcedureOp(Pure, DestinationStyle):
    """Runs its body for each of some rows, in any order or side by side. It is a kernel by itself.

    The body takes the row, a memref for each of `scratch`, which is that row's own, and one for
    each of `outputs`. The results are the outputs as the stores leave them.
    """

    name = "flow.procedure"
    rows = Operand(INDEX)
    scratch = Operands(TensorType)
    outputs = Operands(TensorType)
    body = Body()
    result_tensors = Results(TensorType)

    def infer_types(self) -> Sequence[Type]:
        return [value.type for value in self.outputs]

    def check(self) -> None:
        super().check()
        tensors = map(shaped_type, (*self.scratch, *self.outputs))
        wanted = [INDEX, *(MemRefType(type.shape, type.element) for type in tensors)]
        if [argument.type for argument in self.body.arguments] != wanted:
            self.fail("needs a body that takes the row, and a memref for each tensor")
        if not isinstance(end := self.body.terminator, YieldOp) or end.operands:
            self.fail("must end in an empty flow.yield")


class RunsProceduresOp(Pure):
    """Whether the device family runs procedures. Only an `scf.if` may use it."""

    name = "flow.runs_procedures"
    result = Result(I1)


class YieldOp(Terminator, Pure):
    """Gives a group its results, or ends a procedure."""

    name = "flow.yield"
    values = Operands(TensorType)

    syntax = "attr-dict typed($values)"


class DispatchOp(Pure, KnowsShape, SymbolUser):
    """Runs a kernel on `workload` and `tensors`.

    `result_sizes` lists the dynamic sizes of all results. `tied[i]` is the position in `tensors`
    that result i overwrites, or -1. `messages[code - 1]` explains a failed guard.
    `small_kernel` gives the same results, and runs instead if no size of the workload exceeds its
    number in `small_limits`, where -1 is no limit.
    """

    name = "flow.dispatch"
    kernel = Attr(SYMBOL)
    workload = Operands(INDEX)
    tensors = Operands(TensorType)
    result_sizes = Operands(INDEX)
    tied = Attr(INT64S)
    messages = OptionalAttr(array_of(STRING))
    small_kernel = OptionalAttr(SYMBOL)
    small_limits = OptionalAttr(INT64S)
    outputs = Results(TensorType)

    @property
    def kernels(self) -> list[str]:
        return [self.kernel, self.small_kernel] if self.small_kernel else [self.kernel]

    def check(self) -> None:
        if len(self.small_limits or ()) != len(self.workload) * bool(self.small_kernel):
            self.fail("needs a small kernel to have a limit for each size of the workload")

    def result_shape(self, index: int) -> list[Mixed]:
        start = sum(shaped_type(result).shape.count(DYNAMIC) for result in self.results[:index])
        shape = shaped_type(self.results[index]).shape
        return join_mixed(self.result_sizes[start:], shape, DYNAMIC)

    def check_references(self, symbols: SymbolCache) -> None:
        for name in self.kernels:
            kernel = symbols.lookup(self, name)
            kind = kernel.attributes.get(KERNEL) if kernel else None
            if kernel is None or not isinstance(kind, KernelAttr):
                self.fail(f"needs @{name} to be a function with a #{KERNEL} attribute")
            if not kind.fits(kernel):
                self.fail(f"runs @{name}, whose ops don't fit its {kind}")


FLOW = Dialect.of_module("flow", globals(), INLINE_ANYWHERE)
