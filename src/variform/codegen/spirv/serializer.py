"""Writing a SPIR-V module as a binary."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum, auto
from typing import Any

import numpy as np

from variform.dialects.spirv import ops, types
from variform.dialects.spirv.attributes import EnumAttr
from variform.dialects.spirv.grammar import CAPABILITIES, ENUMS, INSTRUCTIONS
from variform.ir.attributes import ArrayAttr, ElementsAttr, FloatAttr, IntegerAttr
from variform.ir.core import Block, Operation, Value
from variform.ir.fields import Attr, OptionalAttr
from variform.ir.interning import Attribute, Type
from variform.ir.types import I1, I32, FloatType, FunctionType, IntegerType, VectorType, dtype_of

MAGIC = 0x07230203
_GLSL_PREFIX = "spirv.GL."


class _Section(IntEnum):
    """The parts of a binary, in order."""

    CAPABILITIES = auto()
    IMPORTS = auto()
    ENTRY_POINTS = auto()
    EXECUTION_MODES = auto()
    DECORATIONS = auto()
    DECLARATIONS = auto()
    FUNCTIONS = auto()


def serialize(module: ops.ModuleOp) -> bytes:
    """The module must state its requirements, and its functions take and return nothing."""
    return _Serializer().run(module)


def _text(text: str) -> tuple[int, ...]:
    data = text.encode() + b"\0"
    data += b"\0" * (-len(data) % 4)
    return struct.unpack(f"<{len(data) // 4}I", data)


class _Serializer:
    def __init__(self) -> None:
        self.sections: dict[_Section, list[int]] = {section: [] for section in _Section}
        self.fresh = itertools.count(1).__next__
        # Values, blocks and symbols get an id when they are first named, which may be before
        # they are defined.
        self.ids: dict[Value | Block | str, int] = defaultdict(self.fresh)
        self.declared: dict[Any, int] = {}
        self.glsl = self.fresh()
        # The label that is being written, which isn't a block's own after a nested construct.
        self.label = 0
        # For each block: the values that its predecessors pass it, and their last labels.
        self.incoming: dict[Block, list[tuple[tuple[Value, ...], int]]] = defaultdict(list)
        self.phis: list[tuple[int, Block]] = []

    def run(self, module: ops.ModuleOp) -> bytes:
        needs = module.vce_triple
        if needs is None:
            module.fail("must state what it requires before it can be serialized")
        for capability in needs.capabilities:
            self.write(_Section.CAPABILITIES, "Capability", CAPABILITIES[capability].number)
        for extension in needs.extensions:
            self.write(_Section.IMPORTS, "Extension", *_text(extension))
        self.write(_Section.IMPORTS, "ExtInstImport", self.glsl, *_text("GLSL.std.450"))
        self.write(_Section.IMPORTS, "MemoryModel", *self.operands(module))
        for op in module.body:
            self.write_member(op)
        major, minor = needs.version
        header = [MAGIC, major << 16 | minor << 8, 0, self.fresh(), 0]
        words = list(itertools.chain(header, *self.sections.values()))
        return struct.pack(f"<{len(words)}I", *words)

    def write(self, section: _Section, instruction: str, *operands: int) -> None:
        self.write_opcode(section, INSTRUCTIONS[instruction].number, operands)

    def write_opcode(self, section: _Section, opcode: int, operands: tuple[int, ...]) -> None:
        self.sections[section] += ((len(operands) + 1) << 16 | opcode, *operands)

    def decorate(self, id: int, decoration: str, *operands: int) -> None:
        number = ENUMS["Decoration"][decoration].number
        self.write(_Section.DECORATIONS, "Decorate", id, number, *operands)

    def write_member(self, op: Operation) -> None:
        match op:
            case ops.GlobalVariableOp():
                self.write_global(op)
            case ops.FuncOp():
                self.write_function(op)
            case ops.EntryPointOp():
                model = ENUMS["ExecutionModel"][op.execution_model].number
                interface = [self.ids[name] for name in op.interface]
                operands = model, self.ids[op.fn], *_text(op.fn), *interface
                self.write(_Section.ENTRY_POINTS, "EntryPoint", *operands)
            case ops.ExecutionModeOp():
                mode = ENUMS["ExecutionMode"][op.execution_mode].number
                operands = self.ids[op.fn], mode, *op.values
                self.write(_Section.EXECUTION_MODES, "ExecutionMode", *operands)
            case _:
                op.fail("must be inside a function")

    def write_global(self, op: ops.GlobalVariableOp) -> None:
        id, type = self.ids[op.sym_name], self.type(op.pointer_type)
        storage = ENUMS["StorageClass"][op.pointer_type.storage_class].number
        self.write(_Section.DECLARATIONS, "Variable", type, id, storage)
        if op.binding is not None:
            self.decorate(id, "DescriptorSet", op.descriptor_set or 0)
            self.decorate(id, "Binding", op.binding)
        if op.built_in is not None:
            self.decorate(id, "BuiltIn", ENUMS["BuiltIn"][op.built_in].number)
        if op.non_writable:
            self.decorate(id, "NonWritable")
        if op.aliased:
            self.decorate(id, "Aliased")

    # Types and constants.

    def type(self, type: Type | None) -> int:
        """The id of a type; None is void."""
        if type not in self.declared:
            instruction, *operands = self.describe(type)
            self.declared[type] = id = self.fresh()
            self.write(_Section.DECLARATIONS, instruction, id, *operands)
            self.decorate_type(id, type)
        return self.declared[type]

    def describe(self, type: Type | None) -> tuple[Any, ...]:
        match type:
            case None:
                return ("TypeVoid",)
            case IntegerType():
                if type is I1:
                    return ("TypeBool",)
                return "TypeInt", type.width, type.signedness == "s"
            case FloatType():
                return "TypeFloat", type.width
            case VectorType():
                return "TypeVector", self.type(type.element), type.element_count
            case FunctionType():
                return "TypeFunction", self.type(None)
            case types.PointerType():
                storage = ENUMS["StorageClass"][type.storage_class].number
                return "TypePointer", storage, self.type(type.pointee)
            case types.ArrayType():
                return "TypeArray", self.type(type.element), self.word(type.length)
            case types.RuntimeArrayType():
                return "TypeRuntimeArray", self.type(type.element)
            case types.StructType():
                return "TypeStruct", *map(self.type, type.members)
        assert isinstance(type, types.CooperativeMatrixType), type
        scope = ENUMS["Scope"][type.scope].number
        use = ENUMS["CooperativeMatrixUse"][types.MATRIX_USES[type.use]].number
        shape = map(self.word, (scope, type.rows, type.columns, use))
        return "TypeCooperativeMatrixKHR", self.type(type.element), *shape

    def decorate_type(self, id: int, type: Type | None) -> None:
        if isinstance(type, types.ArrayType | types.RuntimeArrayType) and type.stride:
            self.decorate(id, "ArrayStride", type.stride)
        elif isinstance(type, types.StructType):
            at, coherent = (ENUMS["Decoration"][name].number for name in ("Offset", "Coherent"))
            for member, offset in enumerate(type.offsets):
                self.write(_Section.DECORATIONS, "MemberDecorate", id, member, at, offset)
                if type.is_coherent:
                    self.write(_Section.DECORATIONS, "MemberDecorate", id, member, coherent)
            # Structures aren't nested, so one with a layout is a whole buffer's.
            if type.offsets:
                self.decorate(id, "Block")

    def word(self, number: int) -> int:
        return self.scalar(number, I32)

    def scalar(self, number: Any, type: Type) -> int:
        if type is I1:
            return self.declare("ConstantTrue" if number else "ConstantFalse", type)
        data = np.asarray(number, dtype_of(type)).tobytes()
        data += b"\0" * (-len(data) % 4)
        return self.declare("Constant", type, *struct.unpack(f"<{len(data) // 4}I", data))

    def constant(self, value: Attribute) -> int:
        if isinstance(value, ElementsAttr):
            lanes = [self.scalar(lane, value.type.element) for lane in value.array]
            return self.declare("ConstantComposite", value.type, *lanes)
        assert isinstance(value, IntegerAttr | FloatAttr)
        return self.scalar(value.value, value.type)

    def declare(self, instruction: str, type: Type, *operands: int) -> int:
        key = (instruction, type, operands)
        if key not in self.declared:
            type_id = self.type(type)
            self.declared[key] = id = self.fresh()
            self.write(_Section.DECLARATIONS, instruction, type_id, id, *operands)
        return self.declared[key]

    # Functions.

    def write_function(self, op: ops.FuncOp) -> None:
        if op.function_type.inputs or op.function_type.results or op.is_declaration:
            op.fail("can be serialized only with a body, and without arguments and results")
        control = ENUMS["FunctionControl"][op.function_control].number
        signature = self.type(op.function_type)
        self.code("Function", self.type(None), self.ids[op.sym_name], control, signature)
        self.start_block(op.entry)
        for variable in op.find_all(ops.VariableOp):
            self.write_instruction(variable)
        self.write_ops(op.entry)
        for block in op.body.blocks[1:]:
            self.write_block(block)
        self.code("FunctionEnd")
        self.write_phis()

    def code(self, instruction: str, *operands: int) -> None:
        self.write(_Section.FUNCTIONS, instruction, *operands)

    def start_block(self, block: Block) -> None:
        self.label = self.ids[block]
        self.code("Label", self.label)
        if block.arguments:
            self.phis.append((len(self.sections[_Section.FUNCTIONS]), block))

    def write_block(self, block: Block, merge: tuple[Any, ...] = ()) -> None:
        self.start_block(block)
        self.write_ops(block, merge)

    def write_phis(self) -> None:
        """Inserts the phis, now that every branch to their blocks is known."""
        words, opcode = self.sections[_Section.FUNCTIONS], INSTRUCTIONS["Phi"].number
        while self.phis:
            position, block = self.phis.pop()
            for argument in reversed(block.arguments):
                operands = [self.type(argument.type), self.ids[argument]]
                for values, label in self.incoming[block]:
                    operands += self.ids[values[argument.index]], label
                words[position:position] = (len(operands) + 1) << 16 | opcode, *operands

    def write_ops(self, block: Block, merge: tuple[Any, ...] = ()) -> None:
        """`merge` is the instruction that makes this block the header of a construct."""
        for op in block:
            if merge and op.next is None:
                self.code(*merge)
            match op:
                case ops.ConstantOp():
                    self.ids[op.result] = self.constant(op.value)
                case ops.AddressOfOp():
                    self.ids[op.result] = self.ids[op.variable]
                case ops.SelectionOp() | ops.LoopOp():
                    self.write_construct(op)
                case ops.BranchOp():
                    self.code("Branch", self.edge(op.target, op.arguments))
                case ops.BranchConditionalOp():
                    if_true = self.edge(op.true_target, op.true_arguments)
                    if_false = self.edge(op.false_target, op.false_arguments)
                    self.code("BranchConditional", self.ids[op.condition], if_true, if_false)
                case ops.VariableOp() | ops.MergeOp():
                    pass
                case _:
                    self.write_instruction(op)

    def edge(self, target: Block, arguments: tuple[Value, ...]) -> int:
        self.incoming[target].append((arguments, self.label))
        return self.ids[target]

    def write_construct(self, op: ops.SelectionOp | ops.LoopOp) -> None:
        """The first block continues the current one, and the last is continued by what follows."""
        first, *blocks = op.body.blocks
        end = self.ids[blocks[-1]]
        (control,) = self.operands(op)
        if isinstance(op, ops.SelectionOp):
            self.write_ops(first, ("SelectionMerge", end, control))
        else:
            self.write_ops(first)
            header, *blocks = blocks
            self.write_block(header, ("LoopMerge", end, self.ids[blocks[-2]], control))
        for block in blocks:
            self.write_block(block)
        for result, value in zip(op.results, blocks[-1].terminator.operands, strict=True):
            self.ids[result] = self.ids[value]

    def write_instruction(self, op: Operation) -> None:
        entry = ops.instruction_of(op.name)
        if entry is None:
            op.fail("is not a SPIR-V instruction")
        head: tuple[int, ...] = ()
        if op.results:
            head = self.type(op.results[0].type), self.ids[op.results[0]]
            if "no_contraction" in op.attributes:
                self.decorate(head[1], "NoContraction")
        if op.name.startswith(_GLSL_PREFIX):
            self.code("ExtInst", *head, self.glsl, entry.number, *self.operands(op))
        else:
            self.write_opcode(_Section.FUNCTIONS, entry.number, (*head, *self.operands(op)))

    def operands(self, op: Operation) -> list[int]:
        if not op.attributes:
            return [self.ids[value] for value in op.operands]
        words: list[int] = []
        for field in op.declaration.fields.values():
            if field.kind == "operand":
                words.append(self.ids[getattr(op, field.name)])
            elif isinstance(field, Attr | OptionalAttr):
                words += self.literals(op.attributes.get(field.key))
        return words

    def literals(self, attribute: Attribute | None) -> Iterable[int]:
        if isinstance(attribute, EnumAttr):
            return [self.word(attribute.number) if attribute.is_constant else attribute.number]
        if isinstance(attribute, ArrayAttr):
            return [word for element in attribute.elements for word in self.literals(element)]
        return [attribute.value] if isinstance(attribute, IntegerAttr) else []
