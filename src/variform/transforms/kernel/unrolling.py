"""Unrolling tiles into hardware vectors.

A piece is built when a store or a loop first needs it. So all the work for one register comes
together, few values are live at once, and nothing is built for positions that nobody uses.
"""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from variform.builder.host import LARGEST_SIZE, HostSizes
from variform.dialects import arith, flow, scf, tile, vector
from variform.dialects.func import FuncOp
from variform.dialects.sizes import size_of
from variform.ir.affine import AffineMap
from variform.ir.attributes import IntegerAttr
from variform.ir.core import Block, Operation, Region, Value
from variform.ir.expressions import Expr, Size, minimum
from variform.ir.interning import Type
from variform.ir.traits import ConstantLike, Pure, ReadOnly
from variform.ir.types import F32, I1, INDEX, VectorType, element_type
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.kernel.accesses import Loader, store, stride_of
from variform.transforms.kernel.pieces import (
    LANE,
    Lanes,
    Piece,
    Scope,
    as_piece,
    uniform_part,
    varies_by_lane,
)
from variform.transforms.kernel.tile_sizes import possible_sizes, runs_once

# A piece's place in its tile. The last entry counts pieces, and the others rows.
Position = tuple[int, ...]
# Pieces built op by op together. A core looks too short a way ahead to overlap long chains.
_INTERLEAVED = 4
_LOOPS = (scf.ForOp, scf.ForallOp, scf.WhileOp)
_LANEWISE = (arith.Elementwise, flow.GuardOp)


class _Place(NamedTuple):
    """Where a piece reads and writes. A row past a limit reads the last row again."""

    coordinates: list[Size]
    lanes: Lanes
    # The piece exists only if each row is below its limit.
    doubtful_rows: list[tuple[int, Size]]


def unroll_tiles(function: FuncOp, native_width: int, hoists: bool = False) -> FuncOp:
    """A bufferized kernel with every tile split into vectors of at most `native_width` lanes.

    If it `hoists`, no loop repeats arithmetic that stays the same.
    """
    return _Unroller(function, native_width, hoists).run()


class _Unroller:
    def __init__(self, function: FuncOp, native_width: int, hoists: bool) -> None:
        self.function, self.hoists = function, hoists
        self.native_width = native_width
        self.pieces: dict[tuple[Value, Position], Piece] = {}
        self.scopes: dict[Block | None, Scope] = {}
        self.written = {op.buffer for op in function.find_all(tile.StoreOp)}
        self.addresses: dict[Operation, AffineMap] = {}
        self.least_limits: dict[Value, int] = {}
        # The rows or columns of a tile often repeat each other's work.
        self.repeated: dict[Hashable, Piece] = {}
        self.widths: dict[Type, int] = {}
        # For each buffer, the last whole or partial vector that this stretch of code stored.
        self.stored: dict[Value, tuple[Scope, Size, Lanes, Piece]] = {}

    def run(self) -> FuncOp:
        entry = self.function.entry
        scope = Scope(Block(a.type for a in entry.arguments), self.function.location)
        if self.hoists:
            scope.facts = HostSizes(scope)
            for size in (each for each in scope.block.arguments if each.type is INDEX):
                scope.facts.assume(Expr.of(size), -LARGEST_SIZE - 1, LARGEST_SIZE)
        self._unroll_block(entry, scope)
        result = FuncOp.from_block(self.function.sym_name, scope.block)
        result.location = self.function.location
        eliminate_dead_code(result)
        return result

    # How a type splits.

    def _width(self, type: Type) -> int:
        if type not in self.widths:
            lanes = type.shape[-1] if isinstance(type, VectorType) else 1
            self.widths[type] = min(self.native_width, 1 << (lanes - 1).bit_length())
        return self.widths[type]

    def _positions(self, type: Type) -> Iterator[Position]:
        if not isinstance(type, VectorType):
            return iter([()])
        count = -(-type.shape[-1] // self._width(type))
        return itertools.product(*map(range, type.shape[:-1]), range(count))

    def _piece_types(self, values: Sequence[Value]) -> list[Type]:
        types: list[Type] = []
        for value in values:
            width, type = self._width(value.type), value.type
            if isinstance(type, VectorType):
                type = type.element if width == 1 else VectorType((width,), type.element)
            types += [type for _ in self._positions(value.type)]
        return types

    def _flatten(self, values: Sequence[Value], scope: Scope) -> list[Value]:
        flat = []
        for value in values:
            width = self._width(value.type)
            for position in self._positions(value.type):
                flat.append(scope.value(self._piece(value, position), width))
        return flat

    def _bind(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        keys = [(value, position) for value in old for position in self._positions(value.type)]
        self.pieces.update(zip(keys, map(as_piece, new), strict=True))

    # Ops with effects, in order.

    def _unroll_block(self, block: Block, scope: Scope) -> None:
        self._bind(block.arguments, scope.block.arguments)
        self._unroll_ops(block, block, scope)

    def _unroll_ops(self, block: Block, ops: Iterable[Operation], scope: Scope) -> None:
        self.scopes[block] = scope
        for op in ops:
            if isinstance(op, tile.StoreOp):
                self._store(op, scope)
            elif isinstance(op, (tile.ReadOp, tile.GatherOp)):
                if op.source in self.written:
                    # It can't wait: a store may come before its first use.
                    for position in self._positions(op.result.type):
                        self._piece(op.result, position)
            elif self.hoists and isinstance(op, scf.ForOp) and runs_once(op):
                self._inline(op, scope)
            elif op.regions or op.next is None or not isinstance(op, Pure):
                self._rebuild(op, scope)
            elif op.results[0].type is INDEX:
                # Resolved now, so that no long chain of them is followed recursively.
                self._piece(op.results[0], ())

    def _inline(self, loop: scf.ForOp, scope: Scope) -> None:
        self.pieces[loop.induction_variable, ()] = 0
        self._bind(loop.carried, self._flatten(loop.inits, scope))
        self._unroll_ops(loop.body, loop.body.without_terminator(), scope)
        self._bind(loop.results, self._flatten(loop.body.terminator.operands, scope))

    def _note_bounds(self, loop: Operation, facts: HostSizes, arguments: Sequence[Value]) -> None:
        bounds: Iterable[tuple[int | Value, int | Value]] = ()
        if isinstance(loop, scf.ForOp) and loop.lower_bound.type is INDEX:
            bounds = [(loop.lower_bound, loop.upper_bound)]
        elif isinstance(loop, scf.ForallOp):
            bounds = ((0, upper) for upper in loop.upper_bounds)
        for variable, sides in zip(arguments, bounds, strict=False):
            lower, upper = (each if isinstance(each, int) else self._size(each) for each in sides)
            facts.assume(Expr.of(variable), facts.interval(lower)[0], facts.interval(upper)[1] - 1)

    def _rebuild(self, op: Operation, scope: Scope) -> None:
        operands = self._flatten(op.operands, scope)
        regions, hoists = [], self.hoists and isinstance(op, _LOOPS)
        for region in op.regions:
            inner = [scope.nested(self._piece_types(b.arguments), hoists) for b in region.blocks]
            for block, nested in zip(region.blocks, inner, strict=True):
                if scope.facts is not None:
                    self._note_bounds(op, scope.facts, nested.block.arguments)
                self._unroll_block(block, nested)
            regions.append(Region(*(nested.block for nested in inner)))
        types = self._piece_types(op.results)
        new = scope.insert(op.create(operands, types, op.attributes, regions, (), op.location))
        self._bind(op.results, new.results)

    def _store(self, op: tile.StoreOp, scope: Scope) -> None:
        buffer = scope.scalar(self._piece(op.buffer, ()))
        for position, piece in self._each_piece(op.value):
            place = self._place(op.value.type, op.limits, position)
            address = self._address(op, place)
            self.stored.pop(buffer, None)
            if self.hoists and not place.doubtful_rows and address - LANE == uniform_part(address):
                self.stored[buffer] = scope, address, place.lanes, piece
            if place.doubtful_rows:
                inner = scope.nested()
                store(inner, buffer, address, place.lanes, piece)
                scope.run_if(self._rows_exist(place, scope), inner)
            else:
                store(scope, buffer, address, place.lanes, piece)

    # Everything else, on demand.

    def _piece(self, value: Value, position: Position) -> Piece:
        if (value, position) not in self.pieces:
            self._build_together(value, [position])
        return self.pieces[value, position]

    def _each_piece(self, value: Value) -> Iterator[tuple[Position, Piece]]:
        positions = list(self._positions(value.type))
        for start in range(0, len(positions), _INTERLEAVED):
            group = positions[start : start + _INTERLEAVED]
            self._build_together(value, group)
            yield from ((position, self.pieces[value, position]) for position in group)

    def _build_together(self, value: Value, positions: Sequence[Position]) -> None:
        pieces = self.pieces
        # A stack of our own: a fused body may be longer than Python's recursion allows.
        pending = [(value, False)]
        while pending:
            result, has_operands = pending.pop()
            if not has_operands:
                for position in positions:
                    if (result, position) not in pieces:
                        break
                else:
                    continue
            op = result.producer
            assert op is not None
            if isinstance(op, vector.BroadcastOp):
                piece = self._piece(op.source, ())
                pieces.update({(result, position): piece for position in positions})
                continue
            if not has_operands and isinstance(op, _LANEWISE):
                pending.append((result, True))
                pending += zip(reversed(op.operands), itertools.repeat(False))
                continue
            scope = self.scopes[op.block]
            for position in positions:
                if (result, position) not in pieces:
                    pieces[result, position] = self._build(op, position, scope)

    def _size(self, value: Value) -> Size:
        size = self._piece(value, ())
        assert not isinstance(size, Value)
        return size

    def _build(self, op: Operation, position: Position, scope: Scope) -> Piece:
        type = op.results[0].type
        match op:
            case arith.Elementwise():
                operands = [self.pieces[operand, position] for operand in op.operands]
                if (piece := self.repeated.get(key := (op, *operands))) is None:
                    piece = self.repeated[key] = scope.apply(op, operands, self._width(type))
                return piece
            case ConstantLike():
                if type is INDEX and isinstance(op.constant, IntegerAttr):
                    return op.constant.value
                return scope.make(op.__class__, (), type, op.attributes)
            case tile.IndexOp() | tile.ReadOp():
                return self._mapped(op, position, scope)
            case tile.GatherOp():
                return self._load(op, position, scope)
            case tile.MaskOp():
                return self._mask(self._place(type, op.limits, position), scope)
            case tile.ReduceOp():
                return self._reduce(op, position, scope)
            case flow.GuardOp():
                return self._guard(op, position, scope)
        assert isinstance(op, Pure | ReadOnly)
        scalars = self._flatten(op.operands, scope)
        return as_piece(scope.make(op.__class__, scalars, type, op.attributes))

    def _mapped(self, op: tile.IndexOp | tile.ReadOp, position: Position, scope: Scope) -> Piece:
        """Positions that differ only along axes that the map ignores get the same piece."""
        if isinstance(op, tile.ReadOp) and op.source in self.written:
            return self._load(op, position, scope)
        key = op, *[position[axis] for axis in op.map.used_dims]
        if key in self.repeated:
            return self.repeated[key]
        if isinstance(op, tile.ReadOp):
            piece = self._load(op, position, scope)
        else:
            piece = self._address(op, self._place(op.result.type, op.limits, position))
        self.repeated[key] = piece
        return piece

    def _load(self, op: tile.ReadOp | tile.GatherOp, position: Position, scope: Scope) -> Piece:
        place = self._place(op.result.type, op.limits, position)
        buffer = scope.scalar(self._piece(op.source, ()))
        loader = Loader(scope, buffer, place.lanes, op.source not in self.written)
        if isinstance(op, tile.GatherOp):
            return loader.load(self._piece(op.indices[0], position))
        if (square := self._transposed_square(op, position, place.lanes)) is None:
            address, last = self._address(op, place), self.stored.get(buffer)
            # A load waits long for a masked store just before it.
            return (
                last[3]
                if last and last[:3] == (scope, address, place.lanes)
                else loader.load(address)
            )
        corner, positions, count = square
        pieces = loader.transposed(corner, count)
        self.pieces.update(zip(((op.result, at) for at in positions), pieces, strict=False))
        return self.pieces[op.result, position]

    def _transposed_square(
        self, op: tile.ReadOp, position: Position, lanes: Lanes
    ) -> tuple[Size, list[Position], "Size | None"] | None:
        """For a square that is contiguous down its rows: its first address, its pieces, and how
        many of them exist, unless all do."""
        type, width = op.result.type, lanes.width
        if len(position) < 2 or width == 1 or not isinstance(type, VectorType):
            return None
        *outer, row, column = position
        top, least = row - row % width, self.least_limits[op.limits[-2]]
        is_whole = top + width <= least
        # Rows past the limit come out as zeros, which an integer might be a position for.
        is_partial = top < least and top + width // 2 < type.shape[-2] and type.element is F32
        if not is_whole and not is_partial:
            return None
        place = self._place(type, op.limits, (*outer, top, column))
        *others, _, lane = place.coordinates
        corner = self._address(op, place)
        if stride_of(corner, width)[1] in (0, 1):
            return None
        for step in range(1, width):
            below = place._replace(coordinates=[*others, top + step, lane])
            if self._address(op, below) - corner != step:
                return None
        positions = [(*outer, top + step, column) for step in range(width)]
        return corner, positions, None if is_whole else self._size(op.limits[-2]) - top

    def _place(self, type: Type, limits: Sequence[Value], position: Position) -> _Place:
        width = self._width(type)
        place = _Place([], Lanes(width), [])
        for axis, (at, limit) in enumerate(zip(position, limits, strict=True)):
            if limit not in self.least_limits:
                self.least_limits[limit] = min(possible_sizes(size_of(limit)) or [1])
            least = self.least_limits[limit]
            if width > 1 and axis == len(limits) - 1:
                place.coordinates.append(LANE + at * width)
                if (at + 1) * width > least:
                    return place._replace(lanes=Lanes(width, self._size(limit) - at * width))
            elif at < least:
                place.coordinates.append(at)
            else:
                place.coordinates.append(minimum(at, self._size(limit) - 1))
                place.doubtful_rows.append((at, self._size(limit)))
        return place

    def _address(self, op: tile.MappedOp, place: _Place) -> Size:
        if op not in self.addresses:
            self.addresses[op] = AffineMap(op.map.dim_count, op.indices(self._size))
        return self.addresses[op](*place.coordinates)[0]

    def _rows_exist(self, place: _Place, scope: Scope) -> Value:
        exist = scope.emit(arith.constant(True, I1))
        for row, limit in place.doubtful_rows:
            below = scope.emit(arith.CmpIOp("slt", scope.scalar(row), scope.scalar(limit)))
            exist = scope.emit(arith.AndIOp(exist, below))
        return exist

    def _mask(self, place: _Place, scope: Scope) -> Value:
        rows = self._rows_exist(place, scope)
        if place.lanes.used is None:
            return rows
        return scope.emit(
            arith.AndIOp(scope.value(rows, place.lanes.width), scope.mask(place.lanes))
        )

    def _reduce(self, op: tile.ReduceOp, position: Position, scope: Scope) -> Piece:
        type = op.result.type
        if not isinstance(type, VectorType):
            return as_piece(self._reduce_row(op, (), scope))
        width = self._width(type)
        rows = [min(position[-1] * width + lane, type.shape[-1] - 1) for lane in range(width)]
        scalars = [self._reduce_row(op, (*position[:-1], row), scope) for row in rows]
        if width == 1:
            return as_piece(scalars[0])
        return scope.make(vector.FromElementsOp, scalars, VectorType((width,), type.element))

    def _reduce_row(self, op: tile.ReduceOp, row: Position, scope: Scope) -> Value:
        source = op.source.type
        assert isinstance(source, VectorType)
        width = self._width(source)
        combiner = vector.combiner_of(op.kind, source.element)
        parts = [
            scope.value(self._piece(op.source, (*row, at)), width)
            for at in range(source.shape[-1] // width)
        ]
        while len(parts) > 1:
            parts = [*parts[2:], scope.emit(combiner(parts[0], parts[1]))]
        return scope.emit(vector.ReductionOp(op.kind, parts[0])) if width > 1 else parts[0]

    def _guard(self, op: flow.GuardOp, position: Position, scope: Scope) -> Piece:
        operands = [self.pieces[operand, position] for operand in op.operands]
        holds = scope.scalar(operands[0])
        if varies_by_lane(holds):
            holds = scope.emit(vector.ReductionOp("and", holds))
        failed = scope.emit(arith.XOrIOp(holds, scope.emit(arith.constant(True, I1))))
        scope.insert(tile.FailOp(failed, op.code))
        masking = op.operands[0].producer
        if isinstance(masking, arith.SelectOp) and isinstance(
            masking.operands[0].producer, tile.MaskOp
        ):
            # Without the mask, a position that all lanes share stays a scalar.
            operands[0] = self._piece(masking.operands[1], position)
        select = arith.SelectOp.create(result_types=[element_type(op.result.type)])
        return scope.apply(select, operands, self._width(op.result.type))
