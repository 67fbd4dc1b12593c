"""Questions about a kernel's structured ops, and small edits that keep their meaning."""

from collections.abc import Sequence
from typing import NamedTuple

from variform.dialects import arith, flow, linalg, tensor
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.linalg import FillOp, GenericOp
from variform.dialects.sizes import SizeEmitter, size_of
from variform.errors import CompileError
from variform.ir.affine import AffineMap, dim
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Expr, Size, substitute


class Inapplicable(CompileError):
    """A transformation doesn't fit the op that it was given. The message says why."""


def kind_of(op: Operation) -> flow.KernelAttr:
    """What the kernel that is or holds an op says of itself. Any other function is plain."""
    kernel = op.enclosing(FuncOp)
    kind = kernel.attributes.get(flow.KERNEL) if kernel else None
    return kind if isinstance(kind, flow.KernelAttr) else flow.KernelAttr("plain")


def root_of(kernel: FuncOp) -> GenericOp | None:
    """The last structured op of a kernel, whose inputs the others compute."""
    return next((op for op in reversed(kernel.entry) if isinstance(op, GenericOp)), None)


def read_inputs(op: GenericOp) -> list[tuple[Value, AffineMap]]:
    """The inputs whose elements the body uses. Others only give the size of a loop."""
    inputs = zip(op.inputs, op.input_maps, op.body.arguments, strict=False)
    return [(operand, map) for operand, map, argument in inputs if argument.users]


def read_indices(op: GenericOp) -> list[Size]:
    """The index on each axis of everything that an op reads, in terms of its loops."""
    known: dict[Value, Size] = {i.result: dim(i.dim) for i in op.find_all(linalg.IndexOp)}
    mapped = [result for _, map in read_inputs(op) for result in map.results]
    reads = op.find_all(tensor.ExtractOp)
    return mapped + [size_of(index, known) for read in reads for index in read.indices]


def destination_root(value: Value) -> tuple[Operation, int] | None:
    """The first op in the chain of in-place updates that makes a tensor, and its operand."""
    found = None
    while isinstance(op := value.producer, GenericOp | FillOp):
        found = op, len(op.operands) - len(op.results) + value.index
        value = op.destinations[value.index]
    return found


class Accumulation(NamedTuple):
    """An output's update in a reduction: `combiner(accumulator, term)`."""

    combiner: arith.BinaryOp
    term: Value


def accumulation_of(op: GenericOp, output: int) -> Accumulation | None:
    accumulator = op.body.arguments[len(op.inputs) + output]
    updated = op.body.terminator.operands[output]
    combiner = updated.producer
    if not isinstance(combiner, arith.BinaryOp) or len(updated.users) != 1:
        return None
    if accumulator.users != {combiner: 1}:
        return None
    return Accumulation(combiner, combiner.rhs if combiner.lhs is accumulator else combiner.lhs)


def reindex(op: GenericOp, positions: Sequence[Size]) -> None:
    """Makes the body see `positions[loop]` where it asked for a loop's position."""
    for index in op.find_all(linalg.IndexOp):
        position = positions[index.dim]
        if position == dim(index.dim):
            continue
        index.replace_with(emit_in_body(position, Builder.before(index)))


def emit_in_body(size: Size, builder: Builder) -> Value:
    """The value of an expression over loops, inside the body of their op."""
    indices: dict[object, Size] = {}

    def loop_index(atom: object) -> "Size | None":
        position = getattr(atom, "position", None)
        if position is not None and atom not in indices:
            indices[atom] = Expr.of(builder.emit(linalg.IndexOp(position)))
        return indices.get(atom)

    return SizeEmitter(builder).value(substitute(size, loop_index))


def interchange(op: GenericOp, order: Sequence[int]) -> None:
    """Reorders an op's loops: `order` lists the old ones, outermost first."""
    old_from_new = AffineMap.selecting(op.loop_count, order).inverse()
    op.indexing_maps = [map.after(old_from_new) for map in op.indexing_maps]
    op.iterator_types = [op.iterator_types[loop] for loop in order]
    reindex(op, old_from_new.results)


def generalize_fill(fill: FillOp) -> GenericOp:
    rank = shaped_type(fill.output).rank
    generic = GenericOp.build(
        [],
        [fill.output],
        [AffineMap.identity(rank)],
        [linalg.PARALLEL] * rank,
        lambda builder, arguments: [fill.value],
    )
    fill.replace_with(Builder.before(fill).emit(generic))
    return generic
