"""What cost models ask about a kernel: its family, and how its ops walk memory."""

from math import lcm
from typing import NamedTuple

from variform.dialects import flow, tensor
from variform.dialects.func import FuncOp
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import loop_sizes
from variform.ir.affine import AffineMap, dim, dims_in
from variform.ir.core import Value
from variform.ir.expressions import Call, Expr, terms_of, unknowns
from variform.transforms.kernel.structure import kind_of, read_indices, read_inputs, root_of
from variform.transforms.kernel.vectorizing import can_reduce_in_lanes


class Classification(NamedTuple):
    """A kernel's `#flow.kernel`, and its ops. `anchor` is the one that does most of the work."""

    family: flow.KernelFamily
    roles: tuple[flow.Role, ...]
    root: GenericOp | None
    anchor: GenericOp | None

    @staticmethod
    def of(kernel: FuncOp) -> "Classification":
        kind, root = kind_of(kernel), root_of(kernel)
        reducing = [op for op in kernel.entry if isinstance(op, GenericOp) and op.reduction_loops]
        anchor = reducing[-1 if kind.family == "attention" else 0] if reducing else root
        return Classification(kind.family, kind.roles, root, anchor)


def reduces_along_memory(op: GenericOp) -> bool:
    """Whether lanes should run along the innermost reduction, and not along the result."""
    if not op.reduction_loops or not can_reduce_in_lanes(op):
        return False
    if not op.parallel_loops:
        return True
    if len(op.reduction_loops) > 1 and op.find_all(tensor.ExtractOp) and _picks_by_data(op):
        return False  # A window's few taps, at places from a table.
    sizes, lane, inner = loop_sizes(op), op.parallel_loops[-1], op.reduction_loops[-1]
    maps = [map for _, map in read_inputs(op)]
    length = sizes[inner]
    long_enough = not isinstance(length, int) or length >= 4
    return long_enough and _gathers(maps, inner) < _gathers(maps, lane)


def _picks_by_data(op: GenericOp) -> bool:
    atoms = (atom for index in read_indices(op) for atom in unknowns(index))
    return any(isinstance(atom, Value) and atom.block is op.body for atom in atoms)


def reads_transposed(op: GenericOp) -> bool:
    """Whether an input is contiguous along the last loop but one, and strided along the last."""
    lane = op.loop_count - 1
    maps = [map for _, map in read_inputs(op) if lane in map.used_dims]
    return lane > 0 and any(
        is_contiguous(map, lane - 1) and not is_contiguous(map, lane) for map in maps
    )


def slides_along(op: GenericOp, loop: int) -> bool:
    """Whether an index is the sum of a loop and a reduction, as a window's is."""
    indices = map(dims_in, read_indices(op))
    return any(loop in used and not used.isdisjoint(op.reduction_loops) for used in indices)


def lane_period(op: GenericOp) -> int:
    """After how many steps of the last loop the divisions of its position repeat."""
    divisions = (call for call in _calls_along_lanes(op) if call.function in ("floordiv", "mod"))
    lane = dim(_lane_loop(op))
    return lcm(*(c.rhs for c in divisions if isinstance(c.rhs, int) and c.lhs == lane))


def has_borders(op: GenericOp) -> bool:
    """Whether a read is clamped, reflected or wrapped along the lanes, as a pad's is."""
    lane = dim(_lane_loop(op))
    return any(
        call.function in ("min", "max") or call.lhs != lane for call in _calls_along_lanes(op)
    )


def _lane_loop(op: GenericOp) -> int:
    return max(op.parallel_loops, default=-1)


def _calls_along_lanes(op: GenericOp) -> list[Call]:
    sizes = read_indices(op)
    calls: dict[Call, None] = {}
    for size in sizes:
        for atom in (atom for monomial in terms_of(size) for atom in monomial):
            if (
                isinstance(atom, Call)
                and atom not in calls
                and _lane_loop(op) in dims_in(Expr.of(atom))
            ):
                calls[atom] = None
                sizes += (atom.lhs, atom.rhs)
    return list(calls)


def _gathers(maps: list[AffineMap], loop: int) -> int:
    """How many of the operands aren't contiguous along a loop that they depend on."""
    return sum(loop in map.used_dims and not is_contiguous(map, loop) for map in maps)


def is_contiguous(map: AffineMap, loop: int) -> bool:
    at = [[int(i == loop) * step for i in range(map.dim_count)] for step in (0, 1)]
    moves = [after - before for before, after in zip(map(*at[0]), map(*at[1]), strict=True)]
    return moves == [0] * (len(moves) - 1) + [1]
