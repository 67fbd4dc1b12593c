"""Attention as one kernel, so that its scores never leave the cache."""

from variform.dialects import arith, flow, linalg
from variform.dialects.interfaces import shaped_type
from variform.ir.attributes import FloatAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import F32
from variform.transforms.graph import roles
from variform.transforms.graph.decisions import decide
from variform.transforms.graph.groups import kernel_of, kernels_in, make_group, members, ungroup
from variform.transforms.graph.nests import Nest

Group = list[Nest]


class FuseAttention(Pass):
    """Joins three kernels: a product of activations, work on its rows, and a product of those.

    It goes by the loops that they share, so any scaling, bias, mask or normalization will do.
    """

    name = "fuse-attention"

    def run(self, root: Operation) -> None:
        for second in map(_nests, kernels_in(root)):
            if not _is_product(second):
                continue
            for rows in filter(_is_row_work, _sources(second[:1])):
                if first := next(filter(_is_product, _sources(rows)), None):
                    if not decide(root, "attention", (*first[0].sizes, second[0].shape[-1]), 1):
                        break
                    for scaling in first[1:]:
                        _multiply_by_reciprocals(scaling.op)
                    kernels = [kernel_of(group[0].op) for group in (first, rows, second)]
                    make_group([op for kernel in kernels for op in ungroup(kernel)], "attention")
                    break


def _nests(kernel: Operation | None) -> Group:
    """A kernel's ops; none if it is attention already."""
    if isinstance(kernel, flow.GroupOp) and kernel.family:
        return []
    return [nest for op in members(kernel) if (nest := Nest.of(op))]


def _sources(group: Group) -> list[Group]:
    """The kernels that only this one reads, a row at a time."""
    tensors = dict.fromkeys(read.tensor for nest in group for read in nest.reads.values())
    sources = (_nests(tensor.producer) for tensor in tensors if _feeds_by_rows(tensor, group))
    return [source for source in sources if source]


def _is_product(group: Group) -> bool:
    """Whether a kernel multiplies two matrices that aren't weights, in register tiles."""
    if not group or group[0].contraction is None or group[0].has_window:
        return False
    nest = group[0]
    if nest.rank < 2 or len(nest.reductions) != 1 or roles.weights_of(nest):
        return False
    row, lane = nest.rank - 2, nest.rank - 1
    return any(read.runs_along(lane) and row not in read.loops for read in nest.reads.values())


def _is_row_work(group: Group) -> bool:
    reducing = [nest for nest in group if nest.reductions]
    shared = group[-1].rank - 1
    return bool(reducing) and all(not nest.is_heavy and nest.rank == shared for nest in reducing)


def _feeds_by_rows(tensor: Value, group: Group) -> bool:
    ops, rank = [nest.op for nest in group], shaped_type(tensor).rank
    if tensor.block is not kernel_of(ops[0]).block or any(u not in ops for u in tensor.users):
        return False
    shared = list(range(rank - 1))
    for nest in group:
        for read in nest.reads.values():
            is_by_rows = read.positions[:-1] == shared and all(nest.whole_axes(read))
            if read.tensor is tensor and not (is_by_rows and len(nest.sizes) > len(shared)):
                return False
    return not group[0].is_heavy or group[0].rank == rank


def _multiply_by_reciprocals(op: linalg.GenericOp) -> None:
    """Multiplying is quicker, and changes a score less than reordering its sum already does."""
    for division in op.find_all(arith.DivFOp):
        divisor, builder = constant_of(division.rhs), Builder.before(division)
        if isinstance(divisor, FloatAttr) and divisor.type is F32 and 1 <= divisor.value <= 1e6:
            factor = builder.emit(arith.constant(1 / divisor.value, F32))
            division.replace_with(builder.emit(arith.MulFOp(division.lhs, factor)))
