"""Tiling a structured op on tensors, and computing its producers tile by tile with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from variform.dialects import scf, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.linalg import FillOp, GenericOp
from variform.dialects.sizes import SizeEmitter, axis_size, loop_sizes, shape_of
from variform.ir.affine import AffineMap, dims, dims_in
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import (
    Atom,
    Call,
    Expr,
    Size,
    ceildiv,
    estimate,
    maximum,
    minimum,
    product,
    terms_of,
)
from variform.ir.traits import erase_if_dead
from variform.ir.types import TensorType
from variform.transforms.kernel.structure import (
    Inapplicable,
    emit_in_body,
    generalize_fill,
    kind_of,
    reindex,
)
from variform.transforms.kernel.tile_sizes import possible_sizes, tile_size

# Up to this size, a tile is searched position by position for a map whose shift can't be derived.
_SEARCHED_TILE = 64


class Box(NamedTuple):
    """A part of a tensor, or of an op's loops."""

    offsets: tuple[Size, ...]
    sizes: tuple[Size, ...]


@dataclass(frozen=True)
class Tiling:
    tiled: GenericOp
    loops: list[Operation]


def fusable_loops(root: GenericOp) -> list[int]:
    """The parallel loops that can be tiled without any producer computing a value twice."""
    # Winograd's ops compute several sums of the same reads, along their last loop but one.
    is_winograd = kind_of(root).family == "winograd"

    def divides_producers(op: GenericOp, loop: int) -> bool:
        if any(_producer(value, root) for value in op.captured_values()):
            return False
        for operand, map in zip(op.operands, op.indexing_maps, strict=True):
            producer = _producer(operand, root)
            if producer is None:
                continue
            if [loop in dims_in(result) for result in map.results].count(True) != 1:
                return False
            if loop not in map.positions or not _can_produce_tiles(producer):
                return False
            theirs = producer.output_maps[operand.index].positions[map.positions.index(loop)]
            if theirs is None or (is_winograd and theirs == producer.loop_count - 2):
                return False
            if not divides_producers(producer, theirs):
                return False
        return True

    written = [loop for loop in root.parallel_loops if _separates_outputs(root, loop)]
    return [loop for loop in written if divides_producers(root, loop)]


def size_within(
    root: GenericOp, sizes: Sequence[Size], loop: int, inner: Sequence[int], steps: int
) -> Size:
    """A loop's tile size, cut to so many steps with the `inner` loops and the reduction."""
    ops = (op for op in root.block or () if isinstance(op, GenericOp) and op.reduction_loops)
    first, extents = next(ops, root), loop_sizes(root)
    each = product(loop_sizes(first)[n] for n in first.reduction_loops)
    each *= product(minimum(extents[n], sizes[n]) if sizes[n] else extents[n] for n in inner)
    return sizes[loop] and maximum(minimum(steps // maximum(each, 1), sizes[loop]), 1)


def tile(
    op: GenericOp,
    sizes: Sequence[Size],
    *,
    parallel: bool = False,
    fuse: bool = False,
    order: Sequence[int] | None = None,
) -> Tiling:
    """Replaces an op with loops over its tiles. A size of 0 leaves that loop whole.

    The loops are one `scf.forall` if `parallel`, and otherwise nested `scf.for`s, in `order`.
    With `fuse`, each tile computes the part of every producer that it needs.
    """
    extents = loop_sizes(op)
    order = range(len(sizes)) if order is None else order
    # A single tile whose size varies still gets a loop, which `specialize` needs.
    keep = fuse and not parallel
    loops = [loop for loop in order if sizes[loop] and not _fits(extents[loop], sizes[loop], keep)]
    if not loops:
        return Tiling(op, [])
    disjoint = all(_separates_outputs(op, loop) for loop in loops)
    if (parallel or fuse) and not disjoint:
        raise Inapplicable("its tiles would write the same elements, so they must run in turn")

    tiles = _TileMaker(op, fuse)
    inits = [tiles.claim_destination(i) if disjoint else out for i, out in enumerate(op.outputs)]
    counts = [ceildiv(extents[loop], sizes[loop]) for loop in loops]
    nest = (_ForallNest if parallel else _ForNest)(Builder.before(op), counts, inits)

    offsets: list[Size] = [0] * op.loop_count
    tile_sizes = list(extents)
    for loop, iteration in zip(loops, nest.iterations, strict=True):
        offsets[loop] = iteration * sizes[loop]
        tile_sizes[loop] = tile_size(extents[loop], sizes[loop], iteration)
    tiled, boxes = tiles.build_root(nest, Box(tuple(offsets), tuple(tile_sizes)), disjoint)
    nest.finish(tiled.results, boxes)

    for old, new in zip(op.results, nest.loops[0].results, strict=True):
        old.replace_uses(new)
    erase_if_dead(op)
    return Tiling(tiled, nest.loops)


def tile_reduction(op: GenericOp, terms: int) -> tuple[GenericOp, list[GenericOp]]:
    """A tile of about `terms` terms of each sum, in their order, and the ops that start them."""
    if not op.reduction_loops or terms < 1:
        raise Inapplicable("it takes a reduction, and at least one term at a time")
    outermost, *inner = op.reduction_loops
    each = estimate(product(loop_sizes(op)[loop] for loop in inner), terms)
    sizes = [0] * op.loop_count
    sizes[outermost] = max(1, terms // max(each, 1))
    starts = [output.producer for output in op.outputs]
    fills = [generalize_fill(start) for start in starts if isinstance(start, FillOp)]
    return tile(op, sizes).tiled, fills


def _fits(extent: Size, size: Size, keep_varying: bool) -> bool:
    if not isinstance(size, int) or (sizes := possible_sizes(extent)) is None:
        return False
    return max(sizes) <= size and not (keep_varying and len(sizes) > 1)


def _separates_outputs(op: GenericOp, loop: int) -> bool:
    return all(loop in map.positions for map in op.output_maps)


def _can_produce_tiles(op: GenericOp) -> bool:
    return all(map.is_projected_permutation for map in op.output_maps)


def _producer(value: Value, root: GenericOp) -> GenericOp | None:
    producer = value.producer
    return producer if isinstance(producer, GenericOp) and producer.block is root.block else None


class _Nest:
    """The loops around a tile. `emitter` inserts into the innermost body."""

    loops: list[Operation]
    iterations: list[Size]
    carried: Sequence[Value]
    emitter: SizeEmitter

    def finish(self, tiles: Sequence[Value], boxes: Sequence[Box]) -> None:
        raise NotImplementedError

    def mixed_box(self, box: Box) -> tuple[list[int | Value], list[int | Value]]:
        return self.emitter.mixed(box.offsets), self.emitter.mixed(box.sizes)


class _ForallNest(_Nest):
    def __init__(self, builder: Builder, counts: Sequence[Size], inits: Sequence[Value]) -> None:
        loop = builder.insert(scf.ForallOp.build(SizeEmitter(builder).mixed(counts), inits))
        self.loops, self.carried = [loop], loop.carried
        self.iterations = [Expr.of(variable) for variable in loop.induction_variables]
        self.emitter = SizeEmitter(Builder(loop.body, builder.location))

    def finish(self, tiles: Sequence[Value], boxes: Sequence[Box]) -> None:
        inserts = Block()
        for value, shared, box in zip(tiles, self.carried, boxes, strict=True):
            inserts.insert(tensor.ParallelInsertSliceOp.build(value, shared, *self.mixed_box(box)))
        self.emitter.builder.insert(scf.InParallelOp(inserts))


class _ForNest(_Nest):
    def __init__(self, builder: Builder, counts: Sequence[Size], inits: Sequence[Value]) -> None:
        outside = SizeEmitter(builder)
        bounds = [(outside.value(0), outside.value(count), outside.value(1)) for count in counts]
        self.loops, self.iterations, self.carried = [], [], inits
        for bound in bounds:
            loop = builder.insert(scf.ForOp.build(*bound, self.carried))
            if self.loops:
                builder.insert(scf.YieldOp(loop.results))
            builder = Builder(loop.body, builder.location)
            self.loops.append(loop)
            self.iterations.append(Expr.of(loop.induction_variable))
            self.carried = loop.carried
        self.emitter = SizeEmitter(builder)

    def finish(self, tiles: Sequence[Value], boxes: Sequence[Box]) -> None:
        builder = self.emitter.builder
        updated = [
            builder.emit(tensor.InsertSliceOp.build(value, whole, *self.mixed_box(box)))
            for value, whole, box in zip(tiles, self.carried, boxes, strict=True)
        ]
        builder.insert(scf.YieldOp(updated))


class _TileMaker:
    """Builds the tile of an op, and the tiles of the values that it needs."""

    def __init__(self, root: GenericOp, fuse: bool) -> None:
        self.root = root
        self.fuse = fuse
        self.made: dict[tuple[Value, Box], Value] = {}
        # For each output of the root, the (op, result) that is first to write its tensor.
        self.first_writers: dict[tuple[Operation, int], int] = {}
        self.output_boxes: list[Box] = []

    def claim_destination(self, output: int) -> Value:
        """The tensor that the loops carry: the output, before any fused op wrote to it."""
        writer: Operation = self.root
        result, value = output, self.root.outputs[output]
        while isinstance(producer := self._fused_producer(value), GenericOp | FillOp):
            writer, result, value = producer, value.index, producer.destinations[value.index]
        self.first_writers[writer, result] = output
        return value

    def build_root(self, nest: _Nest, loops: Box, disjoint: bool) -> tuple[GenericOp, list[Box]]:
        self.nest, self.emitter, self.builder = nest, nest.emitter, nest.emitter.builder
        if not disjoint:
            self.first_writers = {(self.root, i): i for i in range(len(self.root.outputs))}
        for output, map in zip(self.root.outputs, self.root.output_maps, strict=True):
            box = _operand_box(output, map, loops)
            if box is None:
                raise Inapplicable("a tile of its output isn't a box")
            self.output_boxes.append(box)
        return self._tile_generic(self.root, loops), self.output_boxes

    def _fused_producer(self, value: Value) -> Operation | None:
        producer = value.producer
        if isinstance(producer, FillOp):
            return producer
        generic = _producer(value, self.root) if self.fuse else None
        return generic if generic is not None and _can_produce_tiles(generic) else None

    def _slice(self, value: Value, box: Box) -> Value:
        return self.builder.emit(tensor.ExtractSliceOp.build(value, *self.nest.mixed_box(box)))

    def _destination_tile(self, op: Operation, result: int, value: Value, box: Box) -> Value:
        output = self.first_writers.get((op, result))
        if output is not None and box == self.output_boxes[output]:
            return self._slice(self.nest.carried[output], box)
        return self._tile_of(value, box)

    def _tile_of(self, value: Value, box: Box) -> Value:
        if (value, box) in self.made:
            return self.made[value, box]
        producer = self._fused_producer(value)
        if isinstance(value.producer, tensor.EmptyOp):
            return self.emitter.empty(box.sizes, shaped_type(value).element)
        if isinstance(producer, FillOp):
            destination = self._destination_tile(producer, 0, producer.output, box)
            return self.builder.emit(FillOp(producer.value, destination))
        if isinstance(producer, GenericOp):
            loops = _loops_for_result(producer, value.index, box)
            tiled = self._tile_generic(producer, loops)
            for old, new, map in zip(
                producer.results, tiled.results, producer.output_maps, strict=True
            ):
                self.made[old, Box(map(*loops.offsets), map(*loops.sizes))] = new
        elif box == Box((0,) * len(box.sizes), shape_of(value)):
            return value
        else:
            self.made[value, box] = self._slice(value, box)
        return self.made[value, box]

    def _tile_generic(self, op: GenericOp, loops: Box) -> GenericOp:
        body = op.regions[0].clone({})
        operands, maps = [], list(op.indexing_maps)
        for position, (operand, map) in enumerate(zip(op.operands, op.indexing_maps, strict=True)):
            result = position - len(op.inputs)
            if not isinstance(operand.type, TensorType):
                operands.append(operand)
                continue
            box = _operand_box(operand, map, loops)
            if box is None:
                maps[position] = _read_in_body(body.blocks[0], position, operand, map)
                box = _operand_box(operand, maps[position], loops)
                assert box is not None
            if result < 0:
                operands.append(self._tile_of(operand, box))
            else:
                operands.append(self._destination_tile(op, result, operand, box))
        inputs, outputs = operands[: len(op.inputs)], operands[len(op.inputs) :]
        tiled = GenericOp(inputs, outputs, maps, op.iterator_types, body)
        tiled.location = op.location
        self.builder.insert(tiled)
        reindex(tiled, [d + at for d, at in zip(dims(op.loop_count), loops.offsets, strict=True)])
        return tiled


def _loops_for_result(op: GenericOp, result: int, box: Box) -> Box:
    offsets: list[Size] = [0] * op.loop_count
    sizes = list(loop_sizes(op))
    for axis, loop in enumerate(op.output_maps[result].positions):
        assert loop is not None
        offsets[loop], sizes[loop] = box.offsets[axis], box.sizes[axis]
    return Box(tuple(offsets), tuple(sizes))


def _operand_box(operand: Value, map: AffineMap, loops: Box) -> Box | None:
    """The slice that a tile reads through the unchanged map, if there is one."""
    offsets, sizes = [], []
    for axis, (result, loop) in enumerate(zip(map.results, map.positions, strict=True)):
        if loop is not None:
            offsets.append(loops.offsets[loop])
            sizes.append(loops.sizes[loop])
            continue
        access = AffineMap(map.dim_count, (result,))
        shift = _shift(access, loops)
        if shift is None:
            return None
        offsets.append(shift)
        if _never_decreases(result):
            sizes.append(access(*(size - 1 for size in loops.sizes))[0] + 1)
        else:
            sizes.append(axis_size(operand, axis) - shift)
    return Box(tuple(offsets), tuple(sizes))


def _never_decreases(size: Size) -> bool:
    def grows(atom: Atom) -> bool:
        if not isinstance(atom, Call):
            return True
        return atom.function == "floordiv" and _never_decreases(atom.lhs)

    terms = [(monomial, c) for monomial, c in terms_of(size).items() if monomial]
    return all(c > 0 and grows(monomial[0]) for monomial, c in terms)


def _shift(access: AffineMap, loops: Box) -> "Size | None":
    """By how much a tile's offsets move an index, if that is the same all over the tile."""
    if all(loops.offsets[loop] == 0 for loop in access.used_dims):
        return 0
    (index,) = access.results
    if any(coefficient < 0 for monomial, coefficient in terms_of(index).items() if monomial):
        return None

    def shift_at(point: Sequence[Size]) -> Size:
        moved = [at + offset for at, offset in zip(point, loops.offsets, strict=True)]
        return access(*moved)[0] - access(*point)[0]

    shift = shift_at(dims(access.dim_count))
    if not dims_in(shift):
        return shift
    # A tile inside one panel shifts evenly, but `floordiv` and `mod` hide that: try each position.
    sizes = possible_sizes(loops.sizes[min(access.used_dims)])
    if len(access.used_dims) > 1 or sizes is None or max(sizes) > _SEARCHED_TILE:
        return None
    shifts = {shift_at([at] * access.dim_count) for at in range(max(sizes))}
    return shifts.pop() if len(shifts) == 1 else None


def _read_in_body(body: Block, position: int, operand: Value, map: AffineMap) -> AffineMap:
    """Makes the body extract an input's elements. Gives a map that keeps only its loop sizes."""
    builder = Builder(body, anchor=body.first)
    indices = [emit_in_body(result, builder) for result in map.results]
    body.arguments[position].replace_uses(builder.emit(tensor.ExtractOp(operand, indices)))
    kept = [0 if loop is None else r for r, loop in zip(map.results, map.positions, strict=True)]
    return AffineMap(map.dim_count, tuple(kept))
