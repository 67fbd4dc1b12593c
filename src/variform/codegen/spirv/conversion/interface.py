"""A kernel's global variables: its bindings, constants, built-ins and shared memory."""

import itertools
from typing import Any

from variform.codegen.spirv.conversion.terms import Code, Constants, Term
from variform.codegen.spirv.conversion.types import size_in_bytes
from variform.dialects.spirv import ops
from variform.dialects.spirv.types import ArrayType, PointerType, RuntimeArrayType, StructType
from variform.ir.builder import Builder
from variform.ir.core import Block
from variform.ir.interning import Type
from variform.ir.types import I32, VectorType
from variform.runtime.vulkan import abi

_PUSH_CONSTANTS = "__push_constant_var__"
PARAMETER_BLOCK = "parameters"
_GRID_POSITION = VectorType((3,), I32)
_BUILT_INS: dict[str, Type] = {
    "WorkgroupId": _GRID_POSITION,
    "NumWorkgroups": _GRID_POSITION,
    "LocalInvocationIndex": I32,
    "SubgroupId": I32,
    "NumSubgroups": I32,
}


def element_pointer(array: Term, index: Term) -> Term:
    """`array` points at a struct that holds one array."""
    pointer = array.type
    assert isinstance(pointer, PointerType) and isinstance(pointer.pointee, StructType)
    (member,) = pointer.pointee.members
    assert isinstance(member, ArrayType | RuntimeArrayType)
    type = PointerType(member.element, pointer.storage_class)
    return array.code.emit(ops.AccessChainOp, array, [array.code.constant(0), index], type=type)


class Interface:
    """Declares each variable when it is first asked for. `entry` is the function's first block."""

    def __init__(self, module: ops.ModuleOp, entry: Block, binding_count: int) -> None:
        self.module = module
        self.constants = Constants(entry)
        self.variables: dict[str, ops.GlobalVariableOp] = {}
        self._binding_count = binding_count
        self._serials = itertools.count()

    def _address(self, code: Code, name: str, type: PointerType, **decorations: Any) -> Term:
        if name not in self.variables:
            body = self.module.body
            variable = ops.GlobalVariableOp(name, type, **decorations)
            self.variables[name] = Builder(body, self.module.location, body.first).insert(variable)
        return code.emit(ops.AddressOfOp, name, type=type)

    def binding(self, code: Code, number: int, element: Type, is_written: bool) -> Term:
        """A binding as an array of `element`. One may be seen with several element types."""
        pointer = self._descriptor(code, f"binding{number}_{element}", number, element, is_written)
        views = [variable for variable in self.variables.values() if variable.binding == number]
        for view in views:
            view.aliased = is_written and len(views) > 1
        return pointer

    def _descriptor(
        self, code: Code, name: str, number: int, element: Type, is_written: bool
    ) -> Term:
        block = StructType((RuntimeArrayType(element, size_in_bytes(element)),), (0,))
        type = PointerType(block, "StorageBuffer")
        return self._address(
            code, name, type, descriptor_set=0, binding=number, non_writable=not is_written
        )

    def shared_memory(self, code: Code, type: PointerType) -> Term:
        return self._address(code, f"shared{next(self._serials)}", type)

    def built_in(self, code: Code, name: str) -> Term:
        type = PointerType(_BUILT_INS[name], "Input")
        return code.emit(ops.LoadOp, self._address(code, name, type, built_in=name))

    def parameter_pointer(self, code: Code, word: int) -> Term:
        block = self._descriptor(code, PARAMETER_BLOCK, self._binding_count, I32, is_written=True)
        return element_pointer(block, code.constant(word))

    def address(self, code: Code, position: int, type: PointerType) -> Term:
        """One of the parameter block's pairs of words, as a pointer."""
        name = f"address{position}_{next(self._serials)}"
        block = self._descriptor(code, name, self._binding_count, type, is_written=False)
        return code.emit(ops.LoadOp, element_pointer(block, code.constant(position)))

    def push_constant(self, code: Code, word: int) -> Term:
        block = StructType((ArrayType(abi.PUSH_CONSTANT_WORDS, I32, 4),), (0,))
        array = self._address(code, _PUSH_CONSTANTS, PointerType(block, "PushConstant"))
        return code.emit(ops.LoadOp, element_pointer(array, code.constant(word)))

    def size(self, code: Code, position: int) -> Term:
        if position < abi.PUSHED_SIZES:
            return self.push_constant(code, 1 + position)
        return code.emit(ops.LoadOp, self.parameter_pointer(code, 1 + position - abi.PUSHED_SIZES))

    def report(self, code: Code, condition: Term, status: int) -> None:
        def write(code: Code) -> None:
            pointer = self.parameter_pointer(code, 0)
            code.insert(ops.AtomicUMaxOp, pointer, self.device_scope, "None", code.constant(status))

        code.when(condition, write)

    @property
    def device_scope(self) -> str:
        """The widest scope that the memory model has without a further capability."""
        return "QueueFamily" if self.module.memory_model == "Vulkan" else "Device"
