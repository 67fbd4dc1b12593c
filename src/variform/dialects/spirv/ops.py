"""The ops. An instruction's fields are declared in the order of its operands in a binary."""

from collections.abc import Iterator, Sequence
from functools import cache

from variform.dialects.spirv import attributes as enums
from variform.dialects.spirv.attributes import EnumAttr, VceAttr
from variform.dialects.spirv.availability import Entry
from variform.dialects.spirv.grammar import ENUMS, INSTRUCTIONS
from variform.dialects.spirv.types import PointerType
from variform.ir.attributes import ElementsAttr, FloatAttr, IntegerAttr
from variform.ir.core import Operation
from variform.ir.fields import (
    ANY,
    INT32,
    STRING,
    SYMBOL,
    AnyRegion,
    Attr,
    Body,
    Flag,
    Operand,
    Operands,
    OptionalAttr,
    Result,
    Results,
    Successor,
    array_of,
    instance_of,
)
from variform.ir.functions import SIGNATURE, FunctionLike
from variform.ir.interning import Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.symbols import Symbol, SymbolTable
from variform.ir.traits import (
    ConstantLike,
    IsolatedFromAbove,
    NoTerminator,
    Pure,
    ReadOnly,
    SameOperandsAndResultType,
    Terminator,
)
from variform.ir.types import I1

_SCOPE = enums.ScopeAttr.codec()
_SEMANTICS = enums.MemorySemanticsAttr.codec()
_MEMORY_ACCESS = enums.MemoryAccessAttr.codec()
_MATRIX_LAYOUT = enums.MatrixLayoutAttr.codec()


@cache
def instruction_of(op_name: str) -> Entry | None:
    """The grammar's entry for an op. Those that only give the IR its structure have none."""
    name = op_name.removeprefix("spirv.")
    return INSTRUCTIONS.get(f"{name.removeprefix('KHR.')}KHR" if name.startswith("KHR.") else name)


class SpirvOp(Operation):
    def needs(self) -> Iterator[Entry]:
        """The entries of the op itself and of its enum values. Types state their own."""
        if (instruction := instruction_of(self.name)) is not None:
            yield instruction
        for attribute in self.attributes.values():
            if isinstance(attribute, EnumAttr):
                yield from attribute.entries


# A module and its members.


class ModuleOp(SpirvOp, SymbolTable, IsolatedFromAbove, NoTerminator):
    name = "spirv.module"
    addressing_model = Attr(enums.AddressingModelAttr.codec())
    memory_model = Attr(enums.MemoryModelAttr.codec())
    body = Body()
    vce_triple = OptionalAttr(instance_of(VceAttr))

    syntax = (
        "custom<models>($addressing_model, $memory_model) (`requires` $vce_triple^)?"
        " attr-dict-with-keyword $body"
    )

    def print_models(self, printer: Printer) -> str:
        return f"{self.addressing_model} {self.memory_model}"

    @classmethod
    def parse_models(cls, parser: Parser) -> tuple[str, str]:
        addressing = parser.keyword(*enums.AddressingModelAttr.words())
        return addressing, parser.keyword(*enums.MemoryModelAttr.words())


class GlobalVariableOp(SpirvOp, Symbol):
    name = "spirv.GlobalVariable"
    sym_name = Attr(STRING)
    pointer_type = Attr(instance_of(PointerType), "type")
    descriptor_set = OptionalAttr(INT32)
    binding = OptionalAttr(INT32)
    built_in = OptionalAttr(STRING)
    non_writable = Flag()
    aliased = Flag()

    def needs(self) -> Iterator[Entry]:
        if self.built_in is not None:
            yield ENUMS["BuiltIn"][self.built_in]

    def check(self) -> None:
        if self.built_in is not None and self.built_in not in ENUMS["BuiltIn"]:
            self.fail(f"has an unknown built-in '{self.built_in}'")


class FuncOp(SpirvOp, FunctionLike):
    name = "spirv.func"
    function_control = Attr(enums.FunctionControlAttr.codec())

    syntax = f"{SIGNATURE} custom<control>($function_control) attr-dict-with-keyword ($body^)?"

    def print_control(self, printer: Printer) -> str:
        return " " + printer.string(self.function_control)

    @classmethod
    def parse_control(cls, parser: Parser) -> tuple[str]:
        if (control := parser.string()) not in enums.FunctionControlAttr.words():
            parser.fail(f"unknown function control '{control}'")
        return (control,)


class EntryPointOp(SpirvOp):
    name = "spirv.EntryPoint"
    execution_model = Attr(enums.ExecutionModelAttr.codec())
    fn = Attr(SYMBOL)
    interface = Attr(array_of(SYMBOL))


class ExecutionModeOp(SpirvOp):
    name = "spirv.ExecutionMode"
    fn = Attr(SYMBOL)
    execution_mode = Attr(enums.ExecutionModeAttr.codec())
    values = Attr(array_of(INT32))


class AddressOfOp(SpirvOp, Pure):
    name = "spirv.mlir.addressof"
    variable = Attr(SYMBOL)
    result = Result(PointerType)


class ConstantOp(SpirvOp, ConstantLike):
    name = "spirv.Constant"
    value = Attr(ANY)
    result = Result()

    syntax = "$value attr-dict"

    def infer_types(self) -> Sequence[Type]:
        if not isinstance(self.value, IntegerAttr | FloatAttr | ElementsAttr):
            self.fail("value must be an integer, float, or elements attribute")
        return (self.value.type,)


# Control flow.


class SelectionOp(SpirvOp):
    """The first block branches, and the last is where the branches meet."""

    name = "spirv.mlir.selection"
    selection_control = Attr(enums.SelectionControlAttr.codec())
    body = AnyRegion()
    outputs = Results()


class LoopOp(SpirvOp):
    """The blocks are an entry, the header, any others, the continue block and the merge block."""

    name = "spirv.mlir.loop"
    loop_control = Attr(enums.LoopControlAttr.codec())
    body = AnyRegion()
    outputs = Results()


class MergeOp(SpirvOp, Terminator):
    """Gives a selection or a loop its results."""

    name = "spirv.mlir.merge"
    values = Operands()


class BranchOp(SpirvOp, Terminator):
    name = "spirv.Branch"
    arguments = Operands()
    target = Successor()


class BranchConditionalOp(SpirvOp, Terminator):
    name = "spirv.BranchConditional"
    condition = Operand(I1)
    true_target = Successor()
    false_target = Successor()
    true_arguments = Operands()
    false_arguments = Operands()


class ReturnOp(SpirvOp, Terminator):
    name = "spirv.Return"

    syntax = "attr-dict"


# Memory.


class VariableOp(SpirvOp):
    name = "spirv.Variable"
    storage_class = Attr(enums.StorageClassAttr.codec())
    result = Result(PointerType)


class AccessChainOp(SpirvOp, Pure):
    name = "spirv.AccessChain"
    base = Operand(PointerType)
    indices = Operands()
    result = Result(PointerType)


class LoadOp(SpirvOp, ReadOnly):
    name = "spirv.Load"
    pointer = Operand(PointerType)
    memory_access = OptionalAttr(_MEMORY_ACCESS)
    alignment = OptionalAttr(INT32)
    result = Result()

    def infer_types(self) -> Sequence[Type]:
        assert isinstance(self.pointer.type, PointerType)
        return (self.pointer.type.pointee,)


class StoreOp(SpirvOp):
    name = "spirv.Store"
    pointer = Operand(PointerType)
    value = Operand()
    memory_access = OptionalAttr(_MEMORY_ACCESS)
    alignment = OptionalAttr(INT32)

    def check(self) -> None:
        if getattr(self.pointer.type, "pointee", None) is not self.value.type:
            self.fail("needs a value of the type that its pointer points at")


class AtomicOp(SpirvOp):
    pointer = Operand(PointerType)
    memory_scope = Attr(_SCOPE)
    semantics = Attr(_SEMANTICS)
    value = Operand()
    result = Result(like="value")


AtomicAndOp = AtomicOp.named("spirv.AtomicAnd")
AtomicOrOp = AtomicOp.named("spirv.AtomicOr")
AtomicUMaxOp = AtomicOp.named("spirv.AtomicUMax")


# Work shared among invocations.


class ControlBarrierOp(SpirvOp):
    name = "spirv.ControlBarrier"
    execution_scope = Attr(_SCOPE)
    memory_scope = Attr(_SCOPE)
    memory_semantics = Attr(_SEMANTICS)


class GroupReductionOp(SpirvOp, SameOperandsAndResultType):
    execution_scope = Attr(_SCOPE)
    group_operation = Attr(enums.GroupOperationAttr.codec())
    value = Operand()
    result = Result()


GroupNonUniformFAddOp = GroupReductionOp.named("spirv.GroupNonUniformFAdd")
GroupNonUniformFMulOp = GroupReductionOp.named("spirv.GroupNonUniformFMul")
GroupNonUniformFMaxOp = GroupReductionOp.named("spirv.GroupNonUniformFMax")
GroupNonUniformFMinOp = GroupReductionOp.named("spirv.GroupNonUniformFMin")
GroupNonUniformIAddOp = GroupReductionOp.named("spirv.GroupNonUniformIAdd")
GroupNonUniformSMaxOp = GroupReductionOp.named("spirv.GroupNonUniformSMax")
GroupNonUniformSMinOp = GroupReductionOp.named("spirv.GroupNonUniformSMin")
GroupNonUniformLogicalOrOp = GroupReductionOp.named("spirv.GroupNonUniformLogicalOr")


class GroupNonUniformElectOp(SpirvOp):
    name = "spirv.GroupNonUniformElect"
    execution_scope = Attr(_SCOPE)
    result = Result(I1)


class MatrixLoadOp(SpirvOp):
    name = "spirv.KHR.CooperativeMatrixLoad"
    pointer = Operand(PointerType)
    matrix_layout = Attr(_MATRIX_LAYOUT)
    stride = Operand()
    memory_operand = OptionalAttr(_MEMORY_ACCESS)
    result = Result()


class MatrixStoreOp(SpirvOp):
    name = "spirv.KHR.CooperativeMatrixStore"
    pointer = Operand(PointerType)
    value = Operand()
    matrix_layout = Attr(_MATRIX_LAYOUT)
    stride = Operand()
    memory_operand = OptionalAttr(_MEMORY_ACCESS)


class MatrixMulAddOp(SpirvOp):
    name = "spirv.KHR.CooperativeMatrixMulAdd"
    a = Operand()
    b = Operand()
    c = Operand()
    matrix_operands = OptionalAttr(INT32)
    result = Result(like="c")


# Vectors.


class CompositeConstructOp(SpirvOp, Pure):
    name = "spirv.CompositeConstruct"
    parts = Operands()
    result = Result()


class CompositeExtractOp(SpirvOp, Pure):
    name = "spirv.CompositeExtract"
    composite = Operand()
    indices = Attr(array_of(INT32))
    result = Result(element_of="composite")


class CompositeInsertOp(SpirvOp, Pure):
    name = "spirv.CompositeInsert"
    part = Operand()
    composite = Operand()
    indices = Attr(array_of(INT32))
    result = Result(like="composite")


class VectorExtractDynamicOp(SpirvOp, Pure):
    name = "spirv.VectorExtractDynamic"
    vector = Operand()
    position = Operand()
    result = Result(element_of="vector")


class VectorInsertDynamicOp(SpirvOp, Pure):
    name = "spirv.VectorInsertDynamic"
    vector = Operand()
    part = Operand()
    position = Operand()
    result = Result(like="vector")
