"""Converting a whole kernel."""

import math
from collections.abc import Container
from dataclasses import dataclass

from variform.codegen.spirv.alignment import is_aligned
from variform.codegen.spirv.conversion.arithmetic import ARITHMETIC_RULES, DIVISIONS
from variform.codegen.spirv.conversion.control_flow import CONTROL_FLOW_RULES
from variform.codegen.spirv.conversion.groups import GROUP_RULES
from variform.codegen.spirv.conversion.interface import Interface
from variform.codegen.spirv.conversion.lowering import Binding, Kernel, patterns_of
from variform.codegen.spirv.conversion.memory import MEMORY_RULES
from variform.codegen.spirv.conversion.numbers import Numbers
from variform.codegen.spirv.conversion.terms import Code
from variform.codegen.spirv.conversion.types import SpirvTypeConverter
from variform.codegen.spirv.conversion.vectors import VECTOR_RULES
from variform.codegen.spirv.requirements import target_of
from variform.dialects import gpu, memref, scf, vector
from variform.dialects.func import FuncOp
from variform.dialects.sizes import size_of
from variform.dialects.spirv import arithmetic as alu
from variform.dialects.spirv import ops
from variform.dialects.spirv.attributes import TARGET_ENV, StorageClassAttr
from variform.dialects.spirv.types import PointerType, StructType
from variform.ir.attributes import DenseArrayAttr
from variform.ir.builder import Builder
from variform.ir.conversion import (
    ConversionPattern,
    ConversionRewriter,
    ConversionTarget,
    apply_conversion,
)
from variform.ir.core import Block, Operation, Value
from variform.ir.passes import Pass
from variform.ir.types import DYNAMIC, I64, INDEX, FunctionType, MemRefType
from variform.runtime.vulkan import abi
from variform.transforms.gpu.dependence import written_buffers
from variform.transforms.kernel.tile_sizes import upper_bound

_RULES = {**ARITHMETIC_RULES, **VECTOR_RULES, **MEMORY_RULES, **CONTROL_FLOW_RULES, **GROUP_RULES}
# Old versions of Mesa's lavapipe silently end a thread's loops after 65,535 iterations in all.
_SAFE_ITERATIONS = 50_000


def bindings_of(function: FuncOp) -> dict[Value, Binding]:
    buffers = [value for value in function.entry.arguments if isinstance(value.type, MemRefType)]
    written = written_buffers(function)
    return {buffer: Binding(number, buffer in written) for number, buffer in enumerate(buffers)}


def convert_kernel(function: FuncOp, converter: SpirvTypeConverter) -> Interface:
    """Moves a kernel's body into a new SPIR-V module, which the result holds.

    The function takes sizes and then buffers, and states its `gpu.known_block_size`.
    """
    bindings = bindings_of(function)
    _assign_storage_classes(function)
    uses_matrices = bool(function.find_all(gpu.MatrixProductOp))
    module = ops.ModuleOp("Logical", "Vulkan" if uses_matrices else "GLSL450", Block())
    module.location = function.location
    module.attributes[TARGET_ENV] = converter.target
    accesses = {user: binding for buffer, binding in bindings.items() for user in buffer.users}
    kernel = Kernel(
        converter,
        Numbers(converter, rounds_to_nearest=uses_matrices),
        Interface(module, function.entry, len(bindings)),
        gpu.block_size(function),
        accesses,
        {
            op
            for op in accesses
            if isinstance(op, vector.LoadOp | vector.StoreOp) and is_aligned(op)
        },
    )

    common = function.attributes.get(gpu.COMMON_SCRATCH)
    arguments = common.values if isinstance(common, DenseArrayAttr) else ()
    coherent = [bindings[function.entry.arguments[at]].number for at in arguments]

    def convert_function(op: FuncOp, adaptor: FuncOp, rewriter: ConversionRewriter) -> bool:
        _convert_function(op, rewriter, kernel, bindings)
        return True

    patterns = [ConversionPattern(FuncOp, convert_function), *patterns_of(_RULES.items(), kernel)]
    module.body.extend([function])
    apply_conversion(module, ConversionTarget(legal=["spirv"]), patterns, converter)

    if uses_matrices:
        _order_shared_memory(module)
    if coherent:
        _order_buffers(kernel.interface, coherent)
    end = Builder(module.body, module.location)
    built_ins = [name for name, variable in kernel.interface.variables.items() if variable.built_in]
    end.insert(ops.EntryPointOp("GLCompute", abi.ENTRY_POINT, built_ins))
    threads = [math.prod(kernel.block_size), 1, 1]
    end.insert(ops.ExecutionModeOp(abi.ENTRY_POINT, "LocalSize", threads))
    return kernel.interface


def _order_shared_memory(module: ops.ModuleOp) -> None:
    """In Vulkan's memory model, a barrier orders only the accesses that say they aren't private."""
    for op in module.walk():
        if not isinstance(op, ops.LoadOp | ops.StoreOp | ops.MatrixLoadOp | ops.MatrixStoreOp):
            continue
        if (
            not isinstance(type := op.pointer.type, PointerType)
            or type.storage_class != "Workgroup"
        ):
            continue
        if isinstance(op, ops.LoadOp | ops.StoreOp):
            op.memory_access = "NonPrivatePointer"
        else:
            op.memory_operand = "NonPrivatePointer"


def _order_buffers(interface: Interface, bindings: Container[int]) -> None:
    """A barrier orders the accesses to a buffer only if that is coherent, and if it says so."""
    for name, variable in interface.variables.items():
        if variable.binding in bindings:
            block = variable.pointer_type.pointee
            assert isinstance(block, StructType)
            type = PointerType(StructType(block.members, block.offsets, True), "StorageBuffer")
            variable.pointer_type = type
            for op in interface.module.find_all(ops.AddressOfOp):
                op.result.type = type if op.variable == name else op.result.type
    for barrier in interface.module.find_all(ops.ControlBarrierOp):
        barrier.memory_semantics += "|UniformMemory"


def _assign_storage_classes(function: FuncOp) -> None:
    """Arguments are storage buffers, whose lengths their descriptors give. Scratch is private."""
    for argument in function.entry.arguments:
        if isinstance(type := argument.type, MemRefType):
            argument.type = MemRefType(
                (DYNAMIC,), type.element, None, StorageClassAttr("StorageBuffer")
            )
    for op in function.find_all(memref.AllocaOp):
        type = op.result.type
        assert isinstance(type, MemRefType)
        if not type.is_static:
            op.fail("needs scratch memory whose size is only known at run time")
        space = type.memory_space or StorageClassAttr("Function")
        op.result.type = MemRefType((max(type.element_count, 1),), type.element, None, space)


def _convert_function(
    op: FuncOp, rewriter: ConversionRewriter, kernel: Kernel, bindings: dict[Value, Binding]
) -> None:
    entry, interface = op.entry, kernel.interface
    may_loop_long = _iterations(op) > _SAFE_ITERATIONS
    code = Code(Builder(entry, op.location, entry.first), interface.constants)
    sizes = [argument for argument in entry.arguments if argument.type is INDEX]
    for argument in entry.arguments:
        if argument in bindings:
            assert isinstance(argument.type, MemRefType)
            number, is_written = bindings[argument].number, bindings[argument].is_written
            element = kernel.converter.stored_type(argument.type)
            new = interface.binding(code, number, element, is_written)
        else:
            size = interface.size(code, sizes.index(argument))
            new = size.convert(alu.SConvertOp, kernel.converter.index)
        rewriter.replace_value(argument, new.value)
    for index in reversed(range(len(entry.arguments))):
        entry.erase_argument(index)
    if may_loop_long:
        _detect_cut_loops(Code(Builder.before(entry.terminator), interface.constants), interface)
    signature = FunctionType((), ())
    Builder.before(op).insert(
        ops.FuncOp(abi.ENTRY_POINT, signature, entry, function_control="None")
    )
    rewriter.erase(op)


def _iterations(op: Operation) -> float:
    """The most loop iterations that one thread can make inside an op."""
    inside = sum(_iterations(inner) for r in op.regions for block in r.blocks for inner in block)
    if isinstance(op, scf.ForOp):
        # A loop that threads share starts at the thread's number, which isn't negative.
        lower, upper, step = (size_of(bound) for bound in op.operands[:3])
        upper = upper_bound(upper)
        if not isinstance(upper, int) or not isinstance(step, int):
            return math.inf
        span = upper - lower if isinstance(lower, int) else upper
        return (max(span, 0) // step + 2) * (inside + 1)
    if isinstance(op, DIVISIONS) and op.results[0].type is I64:
        # It may be emulated, a bit at a time.
        return I64.width + 2
    return math.inf if isinstance(op, scf.WhileOp) else inside


def _detect_cut_loops(code: Code, interface: Interface) -> None:
    """Runs one more loop, whose length the driver can't foresee, and checks that it finishes."""
    two = interface.built_in(code, "NumWorkgroups").lane(1) + 1
    (marks,) = code.repeat(two, [code.constant(0)], lambda state: [state[0] * 2 + 1])
    interface.report(code, ~marks.equals(0b11), abi.LOOP_CUT_SHORT)


@dataclass(frozen=True)
class ConvertToSpirv(Pass):
    """Makes a SPIR-V module of each function on sizes and flat buffers, for its `target_env`."""

    name = "convert-to-spirv"
    emulate: bool = True
    use_64bit_index: bool = False

    def run(self, root: Operation) -> None:
        for function in root.find_all(FuncOp):
            arguments = function.function_type.inputs
            if function.is_declaration or function.function_type.results:
                function.fail("needs a body, and can't return values")
            if not all(
                t is INDEX or (isinstance(t, MemRefType) and t.rank == 1) for t in arguments
            ):
                function.fail("can take only sizes and one-dimensional buffers")
            index_bits = 64 if self.use_64bit_index else 32
            converter = SpirvTypeConverter(target_of(function), self.emulate, index_bits)
            place = Builder.after(function)
            place.insert(convert_kernel(function, converter).module)
