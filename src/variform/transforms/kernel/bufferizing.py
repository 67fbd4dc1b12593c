"""From tensors to flat buffers.

A scheduled kernel is in destination-passing style, so one rule is enough: a result lives where
its destination does. An empty tensor is either the start of a kernel result, or scratch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from variform.dialects import arith, flow, func, memref, scf, tensor, tile, vector
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import DestinationStyle, shaped_type
from variform.dialects.sizes import INDEX_ARITHMETIC, SizeEmitter, shape_of, size_of
from variform.ir.affine import MapArgument
from variform.ir.attributes import IntegerAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Region, Value
from variform.ir.expressions import Size, product, substitute, terms_of, total, unknowns
from variform.ir.types import DYNAMIC, INDEX, MemRefType, TensorType
from variform.transforms.kernel.tile_sizes import upper_bound

Use = tuple[Operation, int]
# A prefetch's locality. The nearest cache is too small for what is fetched that far ahead.
_SECOND_LEVEL = 2
_ROW = (MapArgument("d", 0),)
_PLACING = (tensor.SliceOp, tensor.EmptyOp, flow.ViewOp, tile.PrefetchOp)
_READ_AS_SIZES = {*INDEX_ARITHMETIC, arith.ConstantOp}


@dataclass(frozen=True)
class View:
    """Where a tensor's elements are. Offset and strides are over the tensor-level values."""

    buffer: Value
    offset: Size
    strides: tuple[Size, ...]

    @staticmethod
    def dense(buffer: Value, shape: Sequence[Size]) -> "View":
        return View(buffer, 0, tuple(product(shape[axis + 1 :]) for axis in range(len(shape))))

    def address(self, indices: Sequence[Size]) -> Size:
        return self.offset + total(i * s for i, s in zip(indices, self.strides, strict=True))

    def slice(self, op: tensor.SliceOp) -> "View":
        strides = (size_of(step) * s for step, s in zip(op.strides, self.strides, strict=True))
        return View(self.buffer, self.address([size_of(at) for at in op.offsets]), tuple(strides))


def bufferize(kernel: FuncOp, column_major: bool = False) -> FuncOp:
    """The kernel as a function of its sizes, then one flat buffer for each binding.

    `column_major` is the layout of its scratch memory.
    """
    return _Bufferizer(kernel, column_major).run()


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def _flat_type(value: Value) -> MemRefType:
    type = shaped_type(value)
    return MemRefType((type.element_count if type.is_static else DYNAMIC,), type.element)


def _only_in_addresses(kernel: FuncOp) -> set[Operation]:
    """The arithmetic that only places tensors. Addresses are written anew from its expressions."""
    found: set[Operation] = set()
    for op in reversed(kernel.walk()):
        if isinstance(op, _PLACING):
            found.add(op)
        elif type(op) in _READ_AS_SIZES and op.results[0].type is INDEX:
            is_opaque = isinstance(op, arith.FloorDivSIOp) and size_of(op.rhs) == 0
            if found.issuperset(op.results[0].users) and not is_opaque:
                found.add(op)
    return {op for op in found if type(op) in _READ_AS_SIZES}


def _destination_use(value: Value) -> Use | None:
    """The operand that a tensor is an updated version of."""
    op = value.producer
    if isinstance(op, flow.ProcedureOp):
        return op, len(op.operands) - len(op.results) + value.index
    if isinstance(op, DestinationStyle):
        return op, op.operands.index(op.destinations[value.index], _first_destination(op))
    if isinstance(op, scf.ForOp | scf.ForallOp | scf.WhileOp):
        return op, len(op.operands) - len(op.inits) + value.index
    if isinstance(op, scf.IfOp):
        return op.then_block.terminator, value.index
    return (op, 0) if isinstance(op, flow.ViewOp) else None


def _first_destination(op: Operation) -> int:
    return 1 if isinstance(op, tile.WriteOp | tensor.InsertSliceOp) else 0


class _Bufferizer:
    def __init__(self, kernel: FuncOp, column_major: bool) -> None:
        self.kernel, self.column_major = kernel, column_major
        self.entry = Block()
        self.values: dict[Value, Value] = {}
        self.views: dict[Value, View] = {}
        self.placed: dict[Use, View] = {}
        self.overwritten: set[Value] = set()
        # For scratch memory that is column-major: how long a column is.
        self.heights: dict[Value, Size] = {}
        self.emitters: dict[Builder, SizeEmitter] = {}
        self.skipped = _only_in_addresses(kernel)

    def run(self) -> FuncOp:
        for argument in self.kernel.entry.arguments:
            if _is_tensor(argument):
                buffer = self.entry.add_argument(_flat_type(argument))
                self.views[argument] = View.dense(buffer, shape_of(argument))
            else:
                self.values[argument] = self.entry.add_argument(argument.type)
        for result in self.kernel.entry.terminator.operands:
            self._place_result(result)
        builder = Builder(self.entry, self.kernel.location)
        self._convert_block(self.kernel.entry, builder)
        builder.insert(func.ReturnOp())
        function = FuncOp.from_block(self.kernel.sym_name, self.entry)
        function.location = self.kernel.location
        return function

    def _place_result(self, result: Value) -> None:
        value, use = result, (self.kernel.entry.terminator, 0)
        while (earlier := _destination_use(value)) is not None:
            value, use = earlier[0].operands[earlier[1]], earlier
        if isinstance(value.producer, tensor.EmptyOp):
            buffer = self.entry.add_argument(_flat_type(value))
            self.placed[use] = View.dense(buffer, shape_of(value))

    def _view(self, op: Operation, position: int) -> View:
        value = op.operands[position]
        if isinstance(value.producer, tensor.EmptyOp):
            return self.placed.get((op, position)) or self._scratch(op, value)
        if value in self.overwritten:
            op.fail("reads a tensor that was overwritten in place")
        if value not in self.views:
            op.fail("uses a tensor that has no buffer")
        return self.views[value]

    def _take(self, op: Operation, position: int) -> View:
        """The view of an operand that is about to be updated in place."""
        view = self._view(op, position)
        self.overwritten.add(op.operands[position])
        return view

    def _scratch(self, user: Operation, empty: Value) -> View:
        shape = [upper_bound(size) for size in shape_of(empty)]
        count = product(shape)
        if any(atom not in self.kernel.entry.arguments for atom in unknowns(count)):
            user.fail("needs scratch memory whose size has no bound")
        builder = Builder(self.entry, user.location, self.entry.first)
        sizes = [] if isinstance(count, int) else [SizeEmitter(builder).value(self._moved(count))]
        static = DYNAMIC if sizes else count
        assert isinstance(static, int)
        type = MemRefType((static,), shaped_type(empty).element)
        buffer = builder.emit(memref.AllocaOp(sizes, type=type))
        if self.column_major:
            self.heights[buffer] = next((size for size in shape if size != 1), 1)
            return View(buffer, 0, View.dense(buffer, shape[::-1]).strides[::-1])
        return View.dense(buffer, shape)

    def _moved(self, size: Size) -> Size:
        """An expression over the old function's values, over the new one's."""

        def moved(atom: Any) -> "Size | None":
            return size_of(self.values[atom]) if isinstance(atom, Value) else None

        return substitute(size, moved)

    def _size(self, size: Size, builder: Builder) -> Value:
        """An expression over the old function's values. A block writes each one once."""
        if builder not in self.emitters:
            self.emitters[builder] = SizeEmitter(builder)
        return self.emitters[builder].value(self._moved(size))

    def _mapped(self, values: Sequence[Value]) -> list[Value]:
        return [self.values[value] for value in values if not _is_tensor(value)]

    def _convert_block(self, block: Block, builder: Builder) -> None:
        for op in block.without_terminator():
            if op not in self.skipped:
                builder.location = op.location
                self._convert(op, builder)

    def _convert(self, op: Operation, builder: Builder) -> None:
        match op:
            case arith.ConstantOp(value=IntegerAttr() as number) if number.type is INDEX:
                self.values[op.result] = self._size(number.value, builder)
            case arith.Elementwise() | arith.ConstantOp() if not _is_tensor(op.results[0]):
                builder.insert(op.clone(self.values))
            case tensor.EmptyOp():
                pass
            case tensor.DimOp():
                self.values[op.result] = self._size(size_of(op.result), builder)
            case flow.ViewOp() if not isinstance(op.source.producer, tensor.ExtractSliceOp):
                self.views[op.result] = View.dense(self._view(op, 0).buffer, shape_of(op.result))
            case tensor.ExtractSliceOp():
                self.views[op.result] = self._view(op, 0).slice(op)
            case tensor.InsertSliceOp():
                self._check_in_place(op)
                self.views[op.result] = self._take(op, 1)
            case tile.ReadOp() | tile.WriteOp():
                self._convert_mapped(op, builder)
            case tile.PrefetchOp():
                view = self._view(op, 0)
                at = self._size(view.offset + size_of(op.offset), builder)
                builder.insert(memref.PrefetchOp(view.buffer, [at], False, _SECOND_LEVEL, True))
            case tile.StoreOp():
                address = self.views[op.buffer].address(op.indices(size_of))
                self._store(op, address, op.limits, builder)
            case memref.StoreOp():
                address = self.views[op.buffer].address([size_of(at) for at in op.indices])
                self._store(op, address, (), builder)
            case flow.ProcedureOp():
                self._convert_procedure(op, builder)
            case tile.GatherOp() | tensor.ExtractOp() | memref.LoadOp():
                self._convert_gather(op, builder)
            case scf.ForOp() | scf.ForallOp() | scf.IfOp() | scf.WhileOp():
                self._convert_control_flow(op, builder)
            case _ if any(map(_is_tensor, (*op.operands, *op.results))):
                op.fail("is left on tensors; a schedule must vectorize every structured op")
            case _:
                builder.insert(op.clone(self.values))

    def _check_in_place(self, op: tensor.InsertingOp) -> None:
        if self._view(op, 0) != self._view(op, 1).slice(op):
            op.fail("inserts a tensor that wasn't computed in place")

    def _convert_mapped(self, op: tile.ReadOp | tile.WriteOp, builder: Builder) -> None:
        view = self._view(op, 0) if isinstance(op, tile.ReadOp) else self._take(op, 1)
        address = self._moved(view.address(op.indices(size_of)))
        map, symbols = tile.access_map([address], op.map.dim_count)
        limits = self._mapped(op.limits)
        lanes = getattr((op.result if isinstance(op, tile.ReadOp) else op.value).type, "shape", ())
        if lanes and self.heights.get(view.buffer) == lanes[0] and terms_of(address).get(_ROW) == 1:
            # The column has room for all the tile's rows, so they need no mask.
            limits[0] = SizeEmitter(builder).value(lanes[0])
        operands = view.buffer, symbols, limits, map
        if isinstance(op, tile.ReadOp):
            self.values[op.result] = builder.emit(tile.ReadOp(*operands, type=op.result.type))
        else:
            builder.insert(tile.StoreOp(self.values[op.value], *operands))
            self.views[op.result] = view

    def _store(
        self, op: tile.StoreOp | memref.StoreOp, at: Size, limits: Sequence[Value], builder: Builder
    ) -> None:
        map, symbols = tile.access_map([self._moved(at)], len(limits))
        value, buffer = self.values[op.value], self.views[op.buffer].buffer
        builder.insert(tile.StoreOp(value, buffer, symbols, self._mapped(limits), map))

    def _convert_procedure(self, op: flow.ProcedureOp, builder: Builder) -> None:
        views = [self._take(op, position) for position in range(1, len(op.operands))]
        rows = builder.insert(scf.ForallOp.build([self.values[op.rows]]))
        row, *memories = op.body.arguments
        self.values[row] = rows.induction_variables[0]
        self.views.update(zip(memories, views, strict=True))
        self._convert_block(op.body, inner := Builder(rows.body, op.location))
        inner.insert(scf.InParallelOp(Block()))
        self.views.update(zip(op.results, views[len(op.scratch) :], strict=True))

    def _convert_gather(
        self, op: tile.GatherOp | tensor.ExtractOp | memref.LoadOp, builder: Builder
    ) -> None:
        view, type = self._view(op, 0), op.result.type

        def spread(size: Size) -> Value:
            scalar = self._size(size, builder)
            if not isinstance(op, tile.GatherOp):
                return scalar
            wide = shaped_type(op.result).with_element(INDEX)
            return builder.emit(vector.BroadcastOp(scalar, type=wide))

        address = spread(view.offset)
        for index, stride in zip(self._mapped(op.indices), view.strides, strict=True):
            step = builder.emit(arith.MulIOp(index, spread(stride)))
            address = builder.emit(arith.AddIOp(address, step))
        limits = self._mapped(op.limits) if isinstance(op, tile.GatherOp) else []
        gather = tile.GatherOp(view.buffer, [address], limits, type=type)
        self.values[op.result] = builder.emit(gather)

    def _convert_control_flow(self, op: Operation, builder: Builder) -> None:
        """Rebuilds the op without its tensors, which stay in their buffers throughout."""
        carried = [self._take(op, i) for i, value in enumerate(op.operands) if _is_tensor(value)]
        if isinstance(op, scf.ForallOp):
            counts = [n if isinstance(n, int) else self.values[n] for n in op.upper_bounds]
            new: Operation = scf.ForallOp.build(counts)
            new.attributes.update(
                {k: v for k, v in op.attributes.items() if k not in new.attributes}
            )
        else:
            regions = [
                Region(*(Block(a.type for a in b.arguments if not _is_tensor(a)) for b in r.blocks))
                for r in op.regions
            ]
            types = [result.type for result in op.results if not _is_tensor(result)]
            new = op.create(self._mapped(op.operands), types, op.attributes, regions)
        builder.insert(new)

        before = set(self.overwritten)
        after = set(before)
        for region, new_region in zip(op.regions, new.regions, strict=True):
            for block, new_block in zip(region.blocks, new_region.blocks, strict=True):
                self.overwritten = set(before)
                self._bind(block.arguments, new_block.arguments, carried)
                yielded = self._convert_body(block, Builder(new_block, op.location))
                if isinstance(op, scf.IfOp) and block is op.then_block:
                    carried = yielded
                if yielded != carried and not isinstance(op, scf.ForallOp):
                    op.fail("yields a tensor that wasn't computed in place")
                after |= self.overwritten
        self.overwritten = after
        self._bind(op.results, new.results, carried)

    def _bind(self, old: Sequence[Value], new: Sequence[Value], views: Sequence[View]) -> None:
        self.values.update(zip((value for value in old if not _is_tensor(value)), new, strict=True))
        self.views.update(zip(filter(_is_tensor, old), views, strict=False))

    def _convert_body(self, block: Block, builder: Builder) -> list[View]:
        """Gives the views of the tensors that the block yields."""
        self._convert_block(block, builder)
        end = block.terminator
        if isinstance(end, scf.InParallelOp):
            for insert in end.find_all(tensor.ParallelInsertSliceOp):
                self._check_in_place(insert)
            builder.insert(scf.InParallelOp(Block()))
            return []
        builder.insert(end.create(self._mapped(end.operands)))
        return [self._view(end, i) for i, value in enumerate(end.operands) if _is_tensor(value)]
