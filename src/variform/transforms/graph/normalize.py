"""Putting ops in the form that the other graph passes expect."""

from variform.builder.generics import Access, filled
from variform.builder.views import replace_op, reshape, squeezed
from variform.dialects import arith, cf, flow, linalg, tensor
from variform.dialects.interfaces import KnowsShape
from variform.dialects.sizes import SizeEmitter, shape_of, size_of
from variform.ir.attributes import scalar_attr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size
from variform.ir.passes import Pass
from variform.ir.traits import constant_of, erase_if_dead
from variform.ir.types import TensorType, element_type
from variform.transforms.graph.nests import Nest, renumbered, sizes_of_loops
from variform.transforms.graph.rewriting import rewrite


class ResolveSizes(Pass):
    """Asks for each size where it is first known, and checks those that a generic needs equal."""

    name = "resolve-sizes"

    def run(self, root: Operation) -> None:
        for op in root.walk():
            if isinstance(op, tensor.DimOp) and op.block is not None:
                _resolve(op)
            elif isinstance(op, linalg.GenericOp):
                _tie_operands(op)


def _resolve(op: tensor.DimOp) -> None:
    if constant_of(op.axis) is not None and isinstance(op.source.producer, KnowsShape):
        op.replace_with(SizeEmitter(Builder.before(op)).value(size_of(op.result)))


def _tie_operands(op: linalg.GenericOp) -> None:
    emitter, loops = SizeEmitter(Builder.before(op)), sizes_of_loops(op)
    for position, indexing in enumerate(op.indexing_maps[: len(op.inputs)]):
        operand = op.operands[position]
        if not isinstance(operand.type, TensorType):
            continue
        shape = shape_of(operand)
        axes = zip(indexing.positions, shape, strict=True)
        wanted = tuple(size if loop is None else loops[loop] for loop, size in axes)
        if wanted == shape:
            continue
        for size, expected in zip(shape, wanted, strict=True):
            if size != expected:
                equal = arith.CmpIOp("eq", emitter.value(size), emitter.value(expected))
                message = "two sizes that must be equal differ"
                emitter.builder.insert(cf.AssertOp(emitter.builder.emit(equal), message))
        op.set_operand(position, reshape(emitter.builder, operand, wanted))


class DropUnitDims(Pass):
    """Drops loops and axes of size 1, and ops that do nothing because a size is 0.

    Afterwards a generic's loops are the axes of its result, in order, and then its reductions.
    """

    name = "drop-unit-dims"

    def run(self, root: Operation) -> None:
        for op in root.walk():
            if op.block is None:
                continue
            if isinstance(op, tensor.InsertSliceOp):
                _squeeze_insertion(op)
            elif isinstance(op, flow.ViewOp):
                _shorten_view(op)
            elif op.is_unused and isinstance(op, linalg.GenericOp):
                erase_if_dead(op)
            elif nest := Nest.of(op):
                _squeeze_nest(nest)


def _shorten_view(op: flow.ViewOp) -> None:
    if op.source.type is op.result.type and shape_of(op.source) == shape_of(op.result):
        op.replace_with(op.source)


def _squeeze_nest(nest: Nest) -> None:
    builder = Builder.before(nest.op)
    if 0 in nest.sizes:
        fills = nest.fills or [scalar_attr(0, element_type(r.type)) for r in nest.op.results]
        replace_op(nest.op, [filled(builder, nest.shape, fill) for fill in fills])
        return

    def squeeze(read: Access) -> Access:
        shape = shape_of(read.tensor)
        indices = tuple(i for i, size in zip(read.indices, shape, strict=True) if size != 1)
        return Access(reshape(builder, read.tensor, squeezed(shape)), indices)

    kept = [loop for loop, size in enumerate(nest.sizes) if size != 1]
    old_loops = renumbered(kept, len(nest.sizes))
    dense = nest.reindexed(squeezed(nest.sizes), len(squeezed(nest.shape)), old_loops)
    rewrite(dense.with_reads(squeeze))


def _squeeze_insertion(op: tensor.InsertSliceOp) -> None:
    """The source gets the rank of the destination, so it keeps a unit axis where that has none."""
    builder, shape = Builder.before(op), shape_of(op.destination)
    sizes = tuple(map(size_of, op.sizes))
    if 0 in sizes or (sizes == shape and all(size_of(step) == 1 for step in op.strides)):
        replace_op(op, [op.destination if 0 in sizes else op.source])
        return
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    box = [[size_of(part[axis]) for axis in kept] for part in (op.offsets, op.sizes, op.strides)]
    destination = reshape(builder, op.destination, squeezed(shape))
    replace_op(op, [insert_slice(builder, op.source, destination, *box)])


def insert_slice(builder: Builder, source: Value, destination: Value, *box: list[Size]) -> Value:
    """`box` is the offsets, sizes and strides. The source is reshaped to the sizes."""
    mixed = map(SizeEmitter(builder).mixed, box)
    part = reshape(builder, source, box[1])
    return builder.emit(tensor.InsertSliceOp.build(part, destination, *mixed))
