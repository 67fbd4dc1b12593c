"""Loading and storing a piece by the cheapest means that its addresses allow.

A gather is the last resort: on most CPUs it takes several cycles for each lane.
"""

from collections.abc import Sequence
from functools import lru_cache

from variform.dialects import arith, memref, vector
from variform.dialects.interfaces import shaped_type
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Call, Size, minimum
from variform.ir.types import VectorType
from variform.transforms.kernel.pieces import (
    LANE,
    Lanes,
    Piece,
    Scope,
    as_piece,
    at_lane,
    uniform_part,
    varies_by_lane,
)

# A strided read takes whole vectors and picks lanes from them, if it needs no more than these.
_MOST_VECTORS = 4


def stride_of(address: Piece, width: int) -> tuple[Size, int | None]:
    """The first lane's address, and the step from lane to lane if that is a constant."""
    if isinstance(address, Value):
        return 0, None
    uniform = uniform_part(address)
    varying = address - uniform
    if varying == LANE:
        return uniform, 1
    first, stride = _varying_stride(varying, width)
    return uniform + first, stride


@lru_cache(64)
def _varying_stride(varying: Size, width: int) -> tuple[Size, int | None]:
    """The rows of a tile, and the steps of an unrolled loop, ask the same."""
    first = at_lane(varying, 0)
    stride = at_lane(varying, 1) - first
    steady = all(at_lane(varying, lane) - first == stride * lane for lane in range(2, width))
    return first, stride if steady and isinstance(stride, int) else None


def store(scope: Scope, buffer: Value, address: Size, lanes: Lanes, piece: Piece) -> None:
    value = scope.value(piece, lanes.width)
    first, stride = stride_of(address, lanes.width)
    if lanes.width == 1:
        scope.insert(memref.StoreOp(value, buffer, [scope.scalar(address)]))
    elif stride != 1:
        base, offsets = _base_and_offsets(scope, address, lanes.width)
        scope.insert(vector.ScatterOp(buffer, [base], offsets, scope.mask(lanes), value))
    elif lanes.used is None:
        scope.insert(vector.StoreOp(value, buffer, [scope.scalar(first)]))
    else:
        scope.insert(vector.MaskedStoreOp(buffer, [scope.scalar(first)], scope.mask(lanes), value))


def _base_and_offsets(scope: Scope, address: Piece, width: int) -> tuple[Value, Value]:
    if isinstance(address, Value):
        return scope.scalar(0), address
    uniform = uniform_part(address)
    return scope.scalar(uniform), scope.value(address - uniform, width)


class Loader:
    """Reads one buffer. If that never changes, it is `reusable`: an earlier load will do."""

    def __init__(self, scope: Scope, buffer: Value, lanes: Lanes, reusable: bool) -> None:
        self.scope, self.buffer, self.lanes, self.reusable = scope, buffer, lanes, reusable
        self.type = VectorType((lanes.width,), shaped_type(buffer).element)

    def load(self, address: Piece) -> Piece:
        if not varies_by_lane(address):
            return as_piece(self._scalar(address))
        scope, (width, used) = self.scope, self.lanes
        first, stride = stride_of(address, width)
        count = width if used is None else used
        if stride == 1:
            return (
                self._vector(first) if used is None else self._masked(first, scope.mask(self.lanes))
            )
        if stride is not None and isinstance(count, int) and count > 0:
            return self._strided(first, stride, count)
        if not isinstance(address, Value) and (clamped := self._clamped(address)) is not None:
            return clamped
        base, offsets = _base_and_offsets(scope, address, width)
        mask = scope.mask(self.lanes)
        return self._emit(vector.GatherOp(self.buffer, [base], offsets, mask, self._zeros()))

    def transposed(self, corner: Size) -> list[Value]:
        """A square of pieces, each one element on from the last in every lane."""
        width = self.lanes.width
        rows = [self._vector(at_lane(corner, lane)) for lane in range(width)]
        half = width // 2
        zips = [[start + i // 2 + i % 2 * width for i in range(width)] for start in (0, half)]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [
                self.scope.emit(vector.ShuffleOp(a, b, mask)) for a, b in pairs for mask in zips
            ]
        return rows

    def _emit(self, load: Operation) -> Value:
        return self.scope.emit(load) if self.reusable else Builder.emit(self.scope, load)

    def _zeros(self) -> Value:
        zero = self.scope.emit(arith.constant(0, self.type.element))
        return self.scope.value(zero, self.lanes.width)

    def _scalar(self, address: Piece) -> Value:
        return self._emit(memref.LoadOp(self.buffer, [self.scope.scalar(address)]))

    def _vector(self, first: Size) -> Value:
        return self._emit(vector.LoadOp(self.buffer, [self.scope.scalar(first)], type=self.type))

    def _masked(self, first: Size, mask: Value) -> Value:
        start = [self.scope.scalar(first)]
        return self._emit(vector.MaskedLoadOp(self.buffer, start, mask, self._zeros()))

    def _strided(self, first: Size, stride: int, count: int) -> Piece:
        """Touches nothing outside the span of the `count` lanes in use."""
        width = self.lanes.width
        offsets = [min(lane, count - 1) * stride for lane in range(width)]
        low, span = min(offsets), max(offsets) - min(offsets) + 1
        if span == 1:
            return as_piece(self._scalar(first))
        if not width <= span <= _MOST_VECTORS * width:
            scalars = [self._scalar(first + offset) for offset in offsets]
            return self.scope.make(vector.FromElementsOp, scalars, self.type)
        picked = self._zeros()
        for start in (low + min(at, span - width) for at in range(0, span, width)):
            lanes = [
                width + offset - start if 0 <= offset - start < width else lane
                for lane, offset in enumerate(offsets)
            ]
            picked = self.scope.emit(vector.ShuffleOp(picked, self._vector(first + start), lanes))
        return picked

    def _clamped(self, address: Size) -> Value | None:
        """Consecutive positions held within bounds, as in a pad. Those that are held all read
        what the first lane does, or the last."""
        scope, (width, used), base = self.scope, self.lanes, uniform_part(address)
        position, bounds = _without_clamps(address - base)
        first, stride = stride_of(position, width)
        if not bounds or stride != 1:
            return None
        # With no lane in use this is negative: the tile's last position, which is safe to read.
        last = width - 1 if used is None else minimum(used, width) - 1
        mask, edges = scope.mask(self.lanes), []
        for function, bound in bounds:
            predicate, lane = ("sge", minimum(0, last)) if function == "max" else ("sle", last)
            sides = scope.value(position, width), scope.value(bound, width)
            inside = scope.emit(arith.CmpIOp(predicate, *sides))
            mask = scope.emit(arith.AndIOp(mask, inside))
            edges.append((inside, self._scalar(at_lane(address, lane))))
        result = self._masked(base + first, mask)
        for inside, edge in edges:
            result = scope.emit(arith.SelectOp(inside, result, scope.value(edge, width)))
        return result


def _without_clamps(size: Size) -> tuple[Size, Sequence[tuple[str, Size]]]:
    """What is inside nested minimums and maximums, and their bounds, which all lanes share."""
    bounds: list[tuple[str, Size]] = []
    while not isinstance(size, int) and isinstance(call := size.atom, Call):
        size, bound = (call.lhs, call.rhs) if varies_by_lane(call.lhs) else (call.rhs, call.lhs)
        if call.function not in ("min", "max") or varies_by_lane(bound):
            return size, ()
        bounds.append((call.function, bound))
    return size, bounds
