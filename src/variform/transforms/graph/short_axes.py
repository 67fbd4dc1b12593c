"""Versions of a kernel for an input's axis that turns out to be short, as a pixel's colours are."""

from collections.abc import Sequence
from dataclasses import replace

from variform.builder.generics import Access
from variform.builder.views import reshape
from variform.dialects import arith, flow, func, scf
from variform.dialects.sizes import SizeEmitter, TensorSize, shape_of
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Expr, Size, substitute, unknowns
from variform.ir.passes import Pass
from variform.transforms.graph import roles
from variform.transforms.graph.collapse import insertion_of
from variform.transforms.graph.groups import kernels_in, make_group, members
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.rewriting import emit

_SHORT_SIZES = (2, 3, 4)
# Among more kernels than this, or beside a product, none would repay its versions.
_MOST_KERNELS = 3


class VersionShortAxes(Pass):
    """Gives a copy or a reduction code of its own for 2, 3 and 4 steps along an unknown axis.

    Vectors along so short an axis are nearly empty, and only a known size lets lanes cross it.
    """

    name = "version-short-axes"

    def run(self, root: Operation) -> None:
        for function in root.find_all(func.FuncOp):
            kernels = kernels_in(function)
            if len(kernels) > _MOST_KERNELS:
                continue
            found = [[Nest.of(op) for op in members(kernel)] for kernel in kernels]
            if any(nest is None or nest.is_heavy for nests in found for nest in nests):
                continue
            for kernel in kernels:
                nests = [nest for op in members(kernel) if (nest := Nest.of(op))]
                for size in () if insertion_of(kernel) else _doubtful_sizes(nests):
                    for short in _SHORT_SIZES if _is_given(size, function) else ():
                        _add_version(kernel, nests, size, short)


def _doubtful_sizes(nests: Sequence[Nest]) -> list[Size]:
    """The sizes of the loops that run along memory, if there are rows beside them."""
    if any(len(nest.op.results) > 1 for nest in nests):
        return []
    first = next((nest for nest in nests if nest.reductions), nests[-1])
    if len(first.sizes) < 2 or not (first.reductions or roles.only_moves_data(first)):
        return []
    last = len(first.sizes) - 1
    along = [
        loop
        for read in first.reads.values()
        for loop in read.loops
        if read.is_contiguous_along(loop)
    ]
    if first.reductions:
        return [first.sizes[last]] if first.rank and last in along else []
    return list(dict.fromkeys(first.sizes[loop] for loop in (last, *along[:1])))


def _is_given(size: Size, function: func.FuncOp) -> bool:
    """Whether a size is just that of an input's axis."""
    atom = size.atom if isinstance(size, Expr) else None
    return isinstance(atom, TensorSize) and atom.tensor in function.entry.arguments


def _add_version(kernel: Operation, nests: Sequence[Nest], size: Size, short: int) -> None:
    """Moves a kernel into the branch for other sizes."""
    builder, (result,) = Builder.before(kernel), kernel.results
    sizes = SizeEmitter(builder)
    is_short = builder.emit(arith.CmpIOp("eq", sizes.value(size), sizes.value(short)))
    shape = sizes.mixed(shape_of(result))
    branch = builder.insert(scf.IfOp(is_short, Block(), Block(), type=[result.type]))
    result.replace_uses(builder.emit(flow.TieShapeOp.build(branch.results[0], shape)))
    inside, other = (Builder(region.blocks[0], kernel.location) for region in branch.regions)
    known = dict.fromkeys(unknowns(size), short)

    def fixed(sizes: Sequence[Size]) -> tuple[Size, ...]:
        return tuple(substitute(each, known.get) for each in sizes)

    made: dict[Value, Value] = {}

    def fixed_read(read: Access) -> Access:
        source = made.get(read.tensor, read.tensor)
        return Access(reshape(inside, source, fixed(shape_of(read.tensor))), fixed(read.indices))

    for nest in nests:
        sized = nest.with_reads(fixed_read)
        (made[nest.result],) = emit(inside, replace(sized, sizes=fixed(nest.sizes)))
    last = made[nests[-1].result]
    if len(nests) > 1:
        (last,) = make_group([op for value in made.values() if (op := value.producer)]).results
    view = flow.ReshapeOp(last, [n for n in shape if isinstance(n, Value)], type=result.type)
    inside.insert(scf.YieldOp([inside.emit(view)]))
    kernel.move_before(other.insert(scf.YieldOp([result])))
