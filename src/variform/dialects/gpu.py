"""What the threads of a GPU workgroup know about themselves, and do together."""

from variform.dialects.vector import KIND
from variform.ir.attributes import DenseArrayAttr
from variform.ir.context import Dialect
from variform.ir.core import Operation
from variform.ir.fields import INT64, Attr, Flag, Operand, Result, numbered_enum
from variform.ir.interning import Type
from variform.ir.traits import Pure, ReadOnly, SameOperandsAndResultType
from variform.ir.types import I1, INDEX, MemRefType

# On a kernel: its threads along x, y and z. Neighbours along x have neighbouring numbers.
BLOCK_SIZE = "gpu.known_block_size"
# On a kernel: the arguments that its barriers order the accesses to, as they do shared memory's.
COMMON_SCRATCH = "gpu.common_scratch"
# On a loop: the threads of a workgroup are to take its iterations in turn.
DEALT = "gpu.dealt"
AXES = ("x", "y", "z")


def block_size(kernel: Operation) -> tuple[int, ...]:
    stated = kernel.attributes.get(BLOCK_SIZE)
    return stated.values if isinstance(stated, DenseArrayAttr) else (1, 1, 1)


class BlockIdOp(Pure):
    """The workgroup's number. Workgroups lie along one axis.

    A driver may run a dispatch in parts. The number `in_part` counts from the start of this one.
    """

    name = "gpu.block_id"
    in_part = Flag()
    result = Result(INDEX)


class ThreadIdOp(Pure):
    name = "gpu.thread_id"
    axis = Attr(numbered_enum(*AXES))
    result = Result(INDEX)


class BarrierOp(Operation):
    """Waits for the whole workgroup, and makes its writes to shared memory visible."""

    name = "gpu.barrier"


class SubgroupIdOp(Pure):
    name = "gpu.subgroup_id"
    result = Result(INDEX)


class SubgroupCountOp(Pure):
    name = "gpu.num_subgroups"
    result = Result(INDEX)


class ElectOp(Operation):
    """True in one thread of each subgroup."""

    name = "gpu.subgroup_elect"
    result = Result(I1)


class SubgroupReduceOp(SameOperandsAndResultType):
    """Combines a value over the threads of a subgroup, lane by lane."""

    name = "gpu.subgroup_reduce"
    kind = Attr(KIND)
    value = Operand()
    result = Result()


class MatrixType(Type):
    """A matrix that a subgroup holds together. `use` is "AOp", "BOp" or "COp"."""

    name = "gpu.mma_matrix"
    rows: int
    columns: int
    element: Type
    use: str


class MatrixLoadOp(ReadOnly):
    """Rows, or with `transpose` columns, are `stride` elements of the buffer apart."""

    name = "gpu.subgroup_mma_load_matrix"
    buffer = Operand(MemRefType)
    index = Operand(INDEX)
    stride = Attr(INT64)
    transpose = Flag()
    result = Result(MatrixType)


class MatrixStoreOp(Operation):
    name = "gpu.subgroup_mma_store_matrix"
    value = Operand(MatrixType)
    buffer = Operand(MemRefType)
    index = Operand(INDEX)
    stride = Attr(INT64)


class MatrixSplatOp(Pure):
    name = "gpu.subgroup_mma_constant_matrix"
    value = Operand()
    result = Result(MatrixType)


class MatrixDifferenceOp(SameOperandsAndResultType):
    """Of integers, element by element."""

    name = "gpu.subgroup_mma_subi"
    lhs = Operand(MatrixType)
    rhs = Operand(MatrixType)
    result = Result()


class MatrixProductOp(Operation):
    """`a @ b + c`. Integers are signed."""

    name = "gpu.subgroup_mma_compute"
    a = Operand(MatrixType)
    b = Operand(MatrixType)
    c = Operand(MatrixType)
    result = Result(MatrixType, like="c")


GPU = Dialect.of_module("gpu", globals())
