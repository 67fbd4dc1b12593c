"""Giving the iterations of a lowered kernel's parallel loop to threads or to workgroups.

Afterwards the kernel's one `scf.forall` counts workgroups, and it states its block size.
"""

import itertools
from collections.abc import Iterator, Sequence

from variform.dialects import gpu, memref, scf
from variform.dialects.func import FuncOp
from variform.dialects.sizes import size_of
from variform.ir.attributes import DenseArrayAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Expr, Size, ceildiv, minimum, product, unknowns
from variform.ir.traits import ReadOnly
from variform.ir.types import I32
from variform.transforms.gpu.dependence import has_effects, origins_of, written_buffers
from variform.transforms.gpu.emitter import Emitter
from variform.transforms.gpu.reducing import Accumulation, WorkgroupReducer, share_iterations
from variform.transforms.gpu.scratch import make_common
from variform.transforms.gpu.turns import separate_turns
from variform.transforms.kernel.structure import Inapplicable


def workgroup_loop(kernel: FuncOp) -> scf.ForallOp:
    if gpu.BLOCK_SIZE not in kernel.attributes:
        raise Inapplicable("the kernel must be mapped to threads first")
    return kernel.find_all(scf.ForallOp)[0]


def map_to_threads(kernel: FuncOp, x: int, y: int = 1, z: int = 1) -> None:
    """Each iteration becomes `z` threads, of which the first stores its results.

    In a product of two operands, threads along `x` take the loops that index one of them, and
    threads along `y` those of the other. Any other kernel has all its loops along `x`.
    A thread past the end repeats the last iteration, so that all can meet at barriers.
    """
    loop = _parallel_loop(kernel)
    counts = [size_of(count) for count in loop.upper_bounds]
    batch, rows, columns = _sort_loops(kernel, loop)
    if not rows:
        x, y = x * y, 1
    if product(counts) == 1:
        x = y = 1
    extents = [product(counts[i] for i in group) for group in (batch, rows, columns)]
    blocks = [extents[0], ceildiv(extents[1], y), ceildiv(extents[2], x)]
    code = _workgroups_for(loop, product(blocks), (x, y, z))
    (workgroup,) = code.builder.block.arguments

    along_batch, row_block, column_block = code.split(Expr.of(workgroup), blocks)
    row, column = row_block * y + code.thread("y"), column_block * x + code.thread("x")
    bounds: list[tuple[Size, Size]] = [(code.thread("z"), 1)] if z > 1 else []
    numbers = [along_batch, row, column]
    for axis, threads in ((1, y), (2, x)):
        if extents[axis] % threads != 0:
            bounds.append((numbers[axis], extents[axis]))
            numbers[axis] = minimum(numbers[axis], extents[axis] - 1)
    for group, number in zip((batch, rows, columns), numbers, strict=True):
        for i, digit in zip(group, code.split(number, [counts[i] for i in group]), strict=True):
            loop.induction_variables[i].replace_uses(code.index(digit))

    ops = loop.body.without_terminator()
    quiet = list(itertools.takewhile(lambda op: not has_effects(op), ops)) if bounds else ops
    code.builder.block.extend(quiet)
    if len(quiet) < len(ops):
        code.when(code.below(*bounds), lambda then: then.builder.block.extend(ops[len(quiet) :]))
    _finish(loop, code)


def map_to_workgroups(kernel: FuncOp, threads: int, reducer: WorkgroupReducer, room: int) -> None:
    """Each iteration becomes a workgroup, whose threads share out the loops inside it.

    All threads compute whatever lies between those loops, and the first stores it. `room` is
    how many bytes of shared memory may hold what dealt loops hand on.
    """
    loop = _parallel_loop(kernel)
    outputs = written_buffers(kernel)
    if any(isinstance(user, ReadOnly) for output in outputs for user in output.users):
        raise Inapplicable("it reads what it writes, so threads would have to wait for each other")
    counts = [size_of(count) for count in loop.upper_bounds]
    code = _workgroups_for(loop, product(counts), (threads, 1, 1))
    (workgroup,) = code.builder.block.arguments
    digits = code.split(Expr.of(workgroup), counts)
    for variable, digit in zip(loop.induction_variables, digits, strict=True):
        variable.replace_uses(code.index(digit))
    code.builder.block.extend(loop.body.without_terminator())
    _finish(loop, code)
    common = _common_scratch(kernel)
    make_common(common, room)
    buffers = {op.result for op in common}
    split = set(_share_block(code.builder.block, outputs | buffers, reducer))
    separate_turns(code.builder.block, buffers, split)


def _common_scratch(kernel: FuncOp) -> list[memref.AllocaOp]:
    """If any loop is dealt: the scratch memory that loops write."""
    loops = kernel.find_all(scf.ForOp)
    dealt = [loop for loop in loops if gpu.DEALT in loop.attributes]
    origins = origins_of(kernel, {loop.induction_variable: loop for loop in dealt})
    for loop in dealt:
        stores = [op for op in loop.find_all(memref.IndexedOp) if not isinstance(op, ReadOnly)]
        if loop.inits or any(loop not in origins[op.indices[0]] for op in stores):
            raise Inapplicable("a dealt loop's iterations must each write places of their own")
    return [
        op
        for op in (kernel.find_all(memref.AllocaOp) if dealt else ())
        if any(not isinstance(u, ReadOnly) and u.enclosing(scf.ForOp) for u in op.result.users)
    ]


def _share_block(
    block: Block, outputs: set[Value], reducer: WorkgroupReducer
) -> Iterator[Operation]:
    """Gives the ops that threads no longer go through together."""
    for op in list(block):
        code = Emitter.before(op)
        if isinstance(op, scf.ForOp) and (accumulation := Accumulation.of(op)) is not None:
            accumulation.make_partial("x", reducer.reduce)
            share_iterations(accumulation.loops[-1], "x")
            yield op
        elif isinstance(op, scf.ForOp) and (gpu.DEALT in op.attributes or _only_fills(op)):
            share_iterations(op, "x")
            yield op
        elif op.regions:
            for region in op.regions:
                for inner in region.blocks:
                    yield from _share_block(inner, outputs, reducer)
        elif outputs.intersection(op.operands) and not isinstance(op, ReadOnly):
            block_of_first = Block()
            branch = code.insert(scf.IfOp(code.below((code.thread("x"), 1)), block_of_first))
            block_of_first.extend([op, scf.YieldOp()])
            yield branch


def _only_fills(loop: scf.ForOp) -> bool:
    """Whether this is an innermost loop whose iterations store results and pass nothing on."""
    inside = loop.walk()[1:]
    scratch = [op for op in inside for v in op.operands if isinstance(v.producer, memref.AllocaOp)]
    has_loops = any(isinstance(op, scf.ForOp) for op in inside)
    return not loop.inits and not has_loops and all(isinstance(op, ReadOnly) for op in scratch)


def _parallel_loop(kernel: FuncOp) -> scf.ForallOp:
    """The loop that does all of a kernel's work. A kernel without one gets one of one iteration."""
    if gpu.BLOCK_SIZE in kernel.attributes:
        raise Inapplicable("the kernel is already mapped to threads")
    loops = kernel.find_all(scf.ForallOp)
    if not loops:
        # Scratch memory and its sizes come first, and stay outside.
        ops = list(kernel.entry.without_terminator())
        ends = [at + 1 for at, op in enumerate(ops) if isinstance(op, memref.AllocaOp)]
        body = ops[max(ends, default=0) :]
        loop = Builder.before(kernel.entry.terminator).insert(scf.ForallOp.build([1]))
        loop.body.extend([*body, scf.InParallelOp(Block())])
        return loop
    if len(loops) > 1 or any(has_effects(op) for op in kernel.entry if op is not loops[0]):
        raise Inapplicable("all its work must be in one parallel loop")
    sizes = kernel.entry.arguments
    if any(atom not in sizes for n in loops[0].upper_bounds for atom in unknowns(size_of(n))):
        raise Inapplicable("the length of its parallel loop must follow from its sizes")
    return loops[0]


def _sort_loops(kernel: FuncOp, loop: scf.ForallOp) -> tuple[list[int], list[int], list[int]]:
    """The batch, row and column loops, going by which loads in the reduction each one moves."""
    variables = loop.induction_variables
    origins = origins_of(kernel, {variable: variable.index for variable in variables})
    reducing = [op for op in loop.body if isinstance(op, scf.ForOp)]
    loads = [op.results[0] for outer in reducing for op in outer.find_all(ReadOnly)]
    moved = [{load for load in loads if i in origins[load]} for i in range(len(variables))]
    everything = range(len(variables))
    rows = [i for i in everything if moved[i] and moved[-1] and not moved[i] & moved[-1]]
    columns = [i for i in everything if not rows or moved[i] == moved[-1]]
    return [i for i in everything if i not in rows + columns], rows, columns


def _workgroups_for(loop: scf.ForallOp, count: Size, threads: Sequence[int]) -> Emitter:
    code = Emitter.before(loop)
    code.kernel.attributes[gpu.BLOCK_SIZE] = DenseArrayAttr(I32, tuple(threads))
    workgroups: Operation = code.insert(scf.ForallOp.build([code.index(count)]))
    return code.inside(workgroups.regions[0].blocks[0])


def _finish(replaced: scf.ForallOp, code: Emitter) -> None:
    code.insert(scf.InParallelOp(Block()))
    replaced.erase()
