"""Lowering the gpu dialect."""

import math

from variform.codegen.spirv.conversion.interface import element_pointer
from variform.codegen.spirv.conversion.lowering import Rule, Site
from variform.codegen.spirv.conversion.terms import Term
from variform.dialects import gpu
from variform.dialects.spirv import arithmetic as alu
from variform.dialects.spirv import ops
from variform.dialects.spirv.types import CooperativeMatrixType
from variform.ir.core import Operation
from variform.ir.interning import Type
from variform.ir.types import F32, I32

# The flags of a product's operands and result.
_ALL_SIGNED = 0b1111
SUBGROUP_REDUCTIONS: dict[tuple[str, Type], type[Operation]] = {
    ("add", F32): ops.GroupNonUniformFAddOp,
    ("mul", F32): ops.GroupNonUniformFMulOp,
    ("maximumf", F32): ops.GroupNonUniformFMaxOp,
    ("minimumf", F32): ops.GroupNonUniformFMinOp,
    ("add", I32): ops.GroupNonUniformIAddOp,
    ("maxsi", I32): ops.GroupNonUniformSMaxOp,
    ("minsi", I32): ops.GroupNonUniformSMinOp,
}


def _as_index(word: Term, site: Site) -> Term:
    return word.convert(alu.UConvertOp, site.kernel.converter.index)


def _built_in(name: str) -> Rule:
    return lambda op, site: _as_index(site.kernel.interface.built_in(site.code, name), site)


def _block_id(op: gpu.BlockIdOp, site: Site) -> Term:
    interface = site.kernel.interface
    within_dispatch = interface.built_in(site.code, "WorkgroupId").lane(0)
    if op.in_part:
        return _as_index(within_dispatch, site)
    return _as_index(interface.push_constant(site.code, 0) + within_dispatch, site)


def _thread_id(op: gpu.ThreadIdOp, site: Site) -> Term:
    """The workgroup itself is one-dimensional, so that subgroups are full whatever its shape."""
    sizes, axis = site.kernel.block_size, gpu.AXES.index(op.axis)
    position = site.kernel.interface.built_in(site.code, "LocalInvocationIndex")
    if axis:
        position = position.divide_unsigned(math.prod(sizes[:axis]))
    return _as_index(position.apply(alu.UModOp, sizes[axis]), site)


def _barrier(op: gpu.BarrierOp, site: Site) -> None:
    semantics = "AcquireRelease|WorkgroupMemory"
    if site.kernel.interface.module.memory_model == "Vulkan":
        semantics += "|MakeAvailable|MakeVisible"
    site.code.insert(ops.ControlBarrierOp, "Workgroup", "Workgroup", semantics)


def _subgroup_reduce(op: gpu.SubgroupReduceOp, site: Site) -> Term:
    (value,) = site.operands
    kind = SUBGROUP_REDUCTIONS[op.kind, value.element]
    result = site.code.emit(kind, "Subgroup", "Reduce", value)
    if op.kind not in ("maximumf", "minimumf"):
        return result
    # These instructions pass over a NaN.
    has_nan = site.code.emit(ops.GroupNonUniformLogicalOrOp, "Subgroup", "Reduce", value.is_nan())
    return has_nan.choose(value.like(math.nan), result)


def _load_matrix(op: gpu.MatrixLoadOp, site: Site) -> Term:
    pointer, stride = element_pointer(*site.operands), site.code.constant(op.stride)
    type = site.kernel.converter.convert(op.result.type)
    layout = "ColumnMajor" if op.transpose else "RowMajor"
    return site.code.emit(ops.MatrixLoadOp, pointer, layout, stride, type=type)


def _store_matrix(op: gpu.MatrixStoreOp, site: Site) -> None:
    value, buffer, index = site.operands
    pointer, stride = element_pointer(buffer, index), site.code.constant(op.stride)
    site.code.insert(ops.MatrixStoreOp, pointer, value, "RowMajor", stride)


def _splat_matrix(op: gpu.MatrixSplatOp, site: Site) -> Term:
    type = site.kernel.converter.convert(op.result.type)
    assert isinstance(type, CooperativeMatrixType)
    element = site.operands[0].bitcast(type.element)
    return site.code.emit(ops.CompositeConstructOp, [element], type=type)


def _multiply_matrices(op: gpu.MatrixProductOp, site: Site) -> Term:
    assert isinstance(op.c.type, gpu.MatrixType)
    signs = _ALL_SIGNED if op.c.type.element is I32 else None
    return site.code.emit(ops.MatrixMulAddOp, *site.operands, matrix_operands=signs)


GROUP_RULES: dict[type[Operation], Rule] = {
    gpu.BlockIdOp: _block_id,
    gpu.ThreadIdOp: _thread_id,
    gpu.SubgroupIdOp: _built_in("SubgroupId"),
    gpu.SubgroupCountOp: _built_in("NumSubgroups"),
    gpu.BarrierOp: _barrier,
    gpu.ElectOp: lambda op, site: site.code.emit(ops.GroupNonUniformElectOp, "Subgroup"),
    gpu.SubgroupReduceOp: _subgroup_reduce,
    gpu.MatrixLoadOp: _load_matrix,
    gpu.MatrixStoreOp: _store_matrix,
    gpu.MatrixSplatOp: _splat_matrix,
    gpu.MatrixProductOp: _multiply_matrices,
    gpu.MatrixDifferenceOp: lambda op, site: site.code.emit(alu.ISubOp, *site.operands),
}
