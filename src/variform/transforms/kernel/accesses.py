"""Loading and storing a piece by the cheapest means that its addresses allow.

A gather is the last resort: on most CPUs it takes several cycles for each lane.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce

from variform.dialects import arith, memref, scf, vector
from variform.dialects.interfaces import shaped_type
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Call, Size, ceildiv, exact_quotient, maximum, minimum, unknowns
from variform.ir.types import VectorType
from variform.transforms.kernel.lane_patterns import (
    Interior,
    Window,
    has_fixed_pattern,
    interior_of,
    windows_of,
)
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
# Only CPUs with vectors this wide have masked loads.
_MASKED_WIDTH = 8
# With narrower vectors, a masked load can take many times as long as a test and a plain one.
_CHEAP_MASKS = 16
_PREFETCHED_VECTORS = 8
# A lane that no tile has.
_NEVER = 1 << 20

_Bounds = Sequence[tuple[str, Size]]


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
        width = self.lanes.width
        first, stride = stride_of(address, width)
        if stride == 1:
            return self._consecutive(first, self.lanes)
        if isinstance(address, Value):
            return self._gather(address)
        if (clamped := self._clamped(address)) is not None:
            return clamped
        step = exact_quotient(address - first, LANE)
        if step is not None and not varies_by_lane(step) and _is_computed(step):
            # A step that is data, as a slice's can be, is most often 1.
            return self._either(Interior(first, minimum(step - 1, 1 - step)), address)
        if (picked := self._picked(address)) is not None:
            return picked
        interior = interior_of(address, width)
        return self._gather(address) if interior is None else self._either(interior, address)

    def transposed(self, corner: Size, count: "Size | None") -> list[Value]:
        """A square of pieces, each one element on from the last in every lane.

        Only `count` of them exist, if that is given.
        """
        width = self.lanes.width
        starts = (self._at_used_lane(corner, lane) for lane in range(width))
        rows = [self._consecutive(start, Lanes(width, count)) for start in starts]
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
        type, scope = shaped_type(self.buffer), self.scope
        exists = isinstance(address, int) and type.is_static and 0 <= address < type.element_count
        if self.reusable and exists:
            # It can't fault, so it may leave its loops, and what follows from it too.
            scope = scope.homes[0]
            return scope.emit(memref.LoadOp(self.buffer, [scope.scalar(address)]))
        return self._emit(memref.LoadOp(self.buffer, [scope.scalar(address)]))

    def _vector(self, first: Size) -> Value:
        return self._emit(vector.LoadOp(self.buffer, [self.scope.scalar(first)], type=self.type))

    def _masked(self, first: Size, mask: Value) -> Value:
        start = [self.scope.scalar(first)]
        return self._emit(vector.MaskedLoadOp(self.buffer, start, mask, self._zeros()))

    def _consecutive(self, first: Size, lanes: Lanes) -> Value:
        if lanes.used is None:
            return self._vector(first)
        return self._masked(first, self.scope.mask(lanes))

    def _gather(self, address: Piece) -> Value:
        base, offsets = _base_and_offsets(self.scope, address, self.lanes.width)
        mask = self.scope.mask(self.lanes)
        return self._emit(vector.GatherOp(self.buffer, [base], offsets, mask, self._zeros()))

    def _at_used_lane(self, address: Size, lane: int) -> Size:
        """With no lane in use, this gives the tile's last position, which is safe to read."""
        used = self.lanes.used
        return at_lane(address, lane if used is None else minimum(lane, used - 1))

    def _picked(self, address: Size) -> Value | None:
        """For lanes in a fixed pattern. Touches nothing outside the span of those in use."""
        (width, used), base = self.lanes, uniform_part(address)
        count = min(used, width) if isinstance(used, int) else width
        if count < 1 or not has_fixed_pattern(address - base):
            return None
        windows = windows_of(address - base, count, width)
        if len(windows) > _MOST_VECTORS or 2 * len(windows) > count:
            scalars = [self._scalar(self._at_used_lane(address, lane)) for lane in range(width)]
            return self.scope.make(vector.FromElementsOp, scalars, self.type)
        return self._from_windows(base, windows, None if isinstance(used, int) else used)

    def _from_windows(
        self, base: Size, windows: Sequence[Window], stop: "Size | None", start: Size = 0
    ) -> Value:
        """Reads for the lanes from `start` to `stop`, or for all that the windows serve."""
        scope, width, picked = self.scope, self.lanes.width, self._zeros()
        for first, places, is_inside in windows:
            if is_inside and stop is None:
                loaded = self._vector(base + first)
            else:
                # Each element is read if the first lane that wants it is.
                wanting = {place: lane for lane, place in sorted(places.items(), reverse=True)}
                firsts = [wanting.get(place, _NEVER) for place in range(width)]
                mask = scope.are_below(firsts, width if stop is None else stop)
                if start != 0:
                    is_reached = scope.negated(scope.are_below(firsts, start), width)
                    mask = scope.emit(arith.AndIOp(mask, is_reached))
                loaded = self._masked(base + first, mask)
            lanes = [width + places[lane] if lane in places else lane for lane in range(width)]
            picked = scope.emit(vector.ShuffleOp(picked, loaded, lanes))
        return picked

    def _either(self, interior: Interior, address: Size) -> Value:
        """A plain load where all lanes are in the interior, and a slower read elsewhere."""
        return self._branch(
            interior.margin,
            lambda inside: inside._consecutive(interior.first, self.lanes),
            lambda outside: outside._picked(address) or outside._gather(address),
        ).results[0]

    def _branch(self, margin: Size, *sides: Callable[["Loader"], Value]) -> Operation:
        """The first side's read, or the second's if the margin is negative."""
        scope = self.scope
        holds = scope.emit(arith.CmpIOp("sge", scope.scalar(margin), scope.scalar(0)))
        blocks = []
        for side in sides:
            inner = Loader(scope.nested(), self.buffer, self.lanes, False)
            inner.scope.insert(scf.YieldOp([side(inner)]))
            blocks.append(inner.scope.block)
        return scope.insert(scf.IfOp(holds, *blocks, type=[self.type]))

    def _clamped(self, address: Size) -> Value | None:
        """Rising positions held within bounds, as in a pad."""
        scope, (width, used), base = self.scope, self.lanes, uniform_part(address)
        position, bounds = _without_clamps(address - base)
        first, stride = stride_of(position, width)
        if not bounds or stride is None or stride not in (1, 2):
            return None
        last = first + stride * (width - 1)
        margin = reduce(minimum, (first - n if f == "max" else n - last for f, n in bounds))
        held = partial(Loader._held, address=address, first=first, stride=stride, bounds=bounds)
        windows = windows_of(LANE * stride, width, width)
        plain = partial(Loader._from_windows, base=base + first, windows=windows, stop=None)
        if used is not None or scope.facts is None:
            return held(self)
        least, greatest = scope.facts.interval(margin)
        if least >= 0:
            return plain(self)
        if greatest < 0 or width >= _CHEAP_MASKS:
            return held(self)
        # A window's taps ask again, and only pure ops are reused by themselves.
        key = self.buffer, address, width
        earlier = scope.known.get(key, ()) if self.reusable else ()
        if (op := next((op for op in earlier if op.block in scope.depths), None)) is None:
            op = self._branch(margin, plain, held)
            scope.known[key] = (*earlier, op)
        return op.results[0]

    def _held(self, address: Size, first: Size, stride: int, bounds: _Bounds) -> Value:
        """The lanes that are held all read what the first lane does, or the last."""
        scope, (width, used), base = self.scope, self.lanes, uniform_part(address)
        # With no lane in use this is negative: the tile's last position, which is safe to read.
        last = width - 1 if used is None else minimum(used, width) - 1
        mask, edges = scope.mask(self.lanes), []
        start: Size = 0
        stop: Size = width if used is None else minimum(used, width)
        for function, bound in bounds:
            if function == "max":
                count, lane = ceildiv(bound - first, stride), minimum(0, last)
                inside = scope.negated(scope.first_lanes(count, width), width)
                start = maximum(start, minimum(count, width))
            else:
                count, lane = ceildiv(bound + 1 - first, stride), last
                inside, stop = scope.first_lanes(count, width), minimum(stop, maximum(count, 0))
            mask = scope.emit(arith.AndIOp(mask, inside))
            edges.append((inside, self._scalar(at_lane(address, lane))))
        if width >= _MASKED_WIDTH and not isinstance(first, int):
            # Some CPUs don't prefetch for masked loads, and a pad may have no others.
            ahead = scope.scalar(base + first + _PREFETCHED_VECTORS * width)
            scope.insert(memref.PrefetchOp(self.buffer, [ahead], False, 3, True))
        if stride == 1:
            result = self._masked(base + first, mask)
        else:
            windows = windows_of(LANE * stride, width, width)
            result = self._from_windows(base + first, windows, stop, start)
        for inside, edge in edges:
            result = scope.emit(arith.SelectOp(inside, result, scope.value(edge, width)))
        return result


def _is_computed(size: Size) -> bool:
    """Whether more goes into it than the kernel's sizes and loops."""
    return any(isinstance(atom, Value) and atom.producer for atom in unknowns(size))


def _without_clamps(size: Size) -> tuple[Size, _Bounds]:
    """What is inside nested minimums and maximums, and their bounds, which all lanes share."""
    bounds: list[tuple[str, Size]] = []
    while not isinstance(size, int) and isinstance(call := size.atom, Call):
        size, bound = (call.lhs, call.rhs) if varies_by_lane(call.lhs) else (call.rhs, call.lhs)
        if call.function not in ("min", "max") or varies_by_lane(bound):
            return size, ()
        bounds.append((call.function, bound))
    return size, bounds
