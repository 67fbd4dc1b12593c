"""The form of a kernel that finds its buffers by address.

A descriptor reaches only so far, and a kernel may have only so many. Addresses have neither limit.
"""

from variform.codegen.spirv.conversion.interface import PARAMETER_BLOCK, Interface
from variform.codegen.spirv.conversion.terms import Code
from variform.codegen.spirv.conversion.types import size_in_bytes
from variform.dialects.spirv import ops
from variform.dialects.spirv.types import PointerType
from variform.ir.builder import Builder
from variform.ir.core import Value
from variform.runtime.vulkan import abi

_PHYSICAL = "PhysicalStorageBuffer"


def use_addresses(interface: Interface, size_count: int) -> None:
    """Changes a converted kernel to read each binding's address from its parameter block."""
    module = interface.module
    module.addressing_model = "PhysicalStorageBuffer64"
    first_address = abi.first_address(size_count)
    buffers = {
        name: variable
        for name, variable in interface.variables.items()
        if variable.binding is not None and name != PARAMETER_BLOCK
    }
    entry = module.find_all(ops.FuncOp)[0].entry
    start = next(op for op in entry if not isinstance(op, ops.ConstantOp))
    code = Code(Builder.before(start), interface.constants)
    uses = [op for op in module.find_all(ops.AddressOfOp) if op.variable in buffers]
    pointers: dict[str, Value] = {}
    for name, variable in buffers.items():
        assert variable.binding is not None
        type = PointerType(variable.pointer_type.pointee, _PHYSICAL)
        pointers[name] = interface.address(code, first_address + variable.binding, type).value
        variable.erase()
        del interface.variables[name]
    for use in uses:
        for chain in use.result.users:
            _make_physical(chain.results[0])
        use.replace_with(pointers[use.variable])
    for variable in interface.variables.values():
        if variable.binding is not None:
            variable.binding = 0


def _make_physical(pointer: Value) -> None:
    assert isinstance(pointer.type, PointerType)
    element = pointer.type.pointee
    pointer.type = PointerType(element, _PHYSICAL)
    for access in pointer.users:
        if isinstance(access, ops.LoadOp | ops.StoreOp):
            access.memory_access, access.alignment = "Aligned", size_in_bytes(element)
