"""Taking several reductions of one tensor in one pass over it."""

from collections.abc import Hashable

from variform.builder.generics import BodyBuilder
from variform.builder.views import replace_op, unreshaped
from variform.dialects import flow, linalg
from variform.dialects.sizes import shape_of
from variform.ir.core import Operation
from variform.ir.locations import fuse_locations
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.transforms.graph.groups import before_kernel
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.rewriting import compute
from variform.transforms.kernel.structure import accumulation_of
from variform.transforms.kernel.summing import is_plain_sum


class JoinReductions(Pass):
    """Makes one op of two reductions that read the same elements, such as a minimum and a maximum.

    They are in one group already, or each is a kernel by itself.
    """

    name = "join-reductions"

    def run(self, root: Operation) -> None:
        waiting: dict[Hashable, Nest] = {}
        for op in root.find_all(linalg.GenericOp):
            nest = Nest.of(op) if op.reduction_loops and len(op.results) == 1 else None
            if nest is None or not _can_join(nest):
                continue
            reads = {(unreshaped(t), shape_of(t), at) for t, at in nest.reads.values()}
            # A long sum keeps its accuracy only among other sums.
            key = op.block, nest.sizes, nest.rank, frozenset(reads), is_plain_sum(op)
            if key in waiting:
                _join(waiting.pop(key), nest)
            else:
                waiting[key] = nest


def _can_join(nest: Nest) -> bool:
    op = nest.op
    if nest.is_heavy or not nest.reads or accumulation_of(op, 0) is None:
        return False
    if not all(all(nest.whole_axes(read)) for read in nest.reads.values()):
        return False
    # It must be free to move up to the other one, and not be what its group gives.
    is_free = all(constant_of(value) is not None for value in op.captured_values())
    is_free &= all(a in nest.reads or not a.users for a in op.body.arguments[:-1])
    return is_free and not any(isinstance(user, flow.YieldOp) for user in nest.result.users)


def _join(first: Nest, second: Nest) -> None:
    builder = before_kernel(first.op)
    builder.location = fuse_locations([first.op.location, second.op.location])
    body = BodyBuilder(builder, first.sizes, first.rank)
    # The first one's views of a tensor serve both.
    results = body.finish([*compute(body, first), *compute(body, second)])
    joined = results[0].producer
    assert joined is not None
    joined.move_before(first.op)
    for nest, result in zip((first, second), results, strict=True):
        replace_op(nest.op, [result])
