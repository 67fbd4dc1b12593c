"""Register tiles: vectors of any rank, and how they meet tensors and buffers.

A tile's `limits` say how far each dimension really reaches; each is at least 1. Positions past a
limit touch no memory and hold anything. A tile of rank 0 is a scalar.

These differ from MLIR's `vector.transfer_read` and `transfer_write` in taking any affine map, so
that windows and packed panels need no ops of their own.
"""

from collections.abc import Callable, Sequence

from variform.dialects.interfaces import DestinationStyle, shaped_type
from variform.dialects.vector import KIND
from variform.ir.affine import AffineMap, MapArgument, dims
from variform.ir.context import Dialect
from variform.ir.core import Operation, Value
from variform.ir.expressions import Expr, Size, substitute, unknowns
from variform.ir.fields import INT64, Attr, Operand, Operands, Result, instance_of
from variform.ir.traits import Pure, ReadOnly
from variform.ir.types import I1, INDEX, MemRefType, ShapedType, TensorType

_MAP = instance_of(AffineMap)
_ACCESS = " $map `[` $symbols `]` `limits` `(` $limits `)` attr-dict `:` "


def access_map(indices: Sequence[Size], rank: int) -> tuple[AffineMap, list[Value]]:
    """Expressions over a tile's dimensions and SSA values, as a map and its symbols."""
    found = {atom for index in indices for atom in unknowns(index) if isinstance(atom, Value)}
    symbols = sorted(found, key=lambda value: value.serial)
    names = {value: Expr.of(MapArgument("s", i)) for i, value in enumerate(symbols)}
    results = tuple(substitute(index, names.get) for index in indices)
    return AffineMap(rank, results, len(symbols)), symbols


class MappedOp(Operation):
    """`map` takes a position in the tile, then `symbols`, to indices."""

    symbols: Operands
    limits: Operands
    map: Attr[AffineMap]

    def indices(self, read: Callable[[Value], Size]) -> tuple[Size, ...]:
        """The map's results, over the tile's dimensions and whatever `read` makes of a symbol."""
        return self.map(*dims(self.map.dim_count), *map(read, self.symbols))

    def check(self) -> None:
        if (self.map.dim_count, self.map.symbol_count) != (len(self.limits), len(self.symbols)):
            self.fail("needs a limit for each dimension of its map, and a value for each symbol")


class ReadOp(MappedOp, ReadOnly):
    name = "tile.read"
    syntax = "$source" + _ACCESS + "type($source) `->` type($result)"
    source = Operand(ShapedType)
    symbols = Operands(INDEX)
    limits = Operands(INDEX)
    map = Attr(_MAP)
    result = Result()


class WriteOp(MappedOp, Pure, DestinationStyle):
    name = "tile.write"
    syntax = "$value `,` $destination" + _ACCESS + "type($value) `,` type($destination)"
    value = Operand()
    destination = Operand(TensorType)
    symbols = Operands(INDEX)
    limits = Operands(INDEX)
    map = Attr(_MAP)
    result = Result(TensorType, like="destination")

    @property
    def destinations(self) -> tuple[Value, ...]:
        return (self.destination,)


class StoreOp(MappedOp):
    """`tile.write` on a buffer."""

    name = "tile.store"
    syntax = "$value `,` $buffer" + _ACCESS + "type($value) `,` type($buffer)"
    value = Operand()
    buffer = Operand(MemRefType)
    symbols = Operands(INDEX)
    limits = Operands(INDEX)
    map = Attr(_MAP)


class IndexOp(MappedOp, Pure):
    """The map's one result at each position."""

    name = "tile.index"
    syntax = _ACCESS + "type($result)"
    symbols = Operands(INDEX)
    limits = Operands(INDEX)
    map = Attr(_MAP)
    result = Result()


class GatherOp(ReadOnly):
    """Reads at indices that are tiles themselves."""

    name = "tile.gather"
    syntax = "$source `[` $indices `]` `limits` `(` $limits `)` attr-dict `:` type($result)"
    source = Operand(ShapedType)
    indices = Operands()
    limits = Operands(INDEX)
    result = Result()

    def check(self) -> None:
        if len(self.indices) != shaped_type(self.source).rank:
            self.fail("needs one index for each dimension of its source")


class MaskOp(Pure):
    """True within the limits."""

    name = "tile.mask"
    syntax = "`limits` `(` $limits `)` attr-dict `:` type($result)"
    limits = Operands(INDEX)
    result = Result()


class ReduceOp(Pure):
    """Combines along the last dimension, in any order."""

    name = "tile.reduce"
    syntax = "stripped($kind) `,` $source attr-dict `:` type($source) `into` type($result)"
    kind = Attr(KIND)
    source = Operand()
    result = Result()


class PrefetchOp(Operation):
    """Hints that the memory `offset` elements after a tensor's first will soon be read."""

    name = "tile.prefetch"
    syntax = "$source `[` $offset `]` attr-dict `:` type($source)"
    source = Operand(TensorType)
    offset = Operand(INDEX)


class FailOp(Operation):
    """Makes the call fail with a guard's code if `condition` holds. The kernel runs on."""

    name = "tile.fail"
    syntax = "$condition `code` $code attr-dict"
    condition = Operand(I1)
    code = Attr(INT64)


TILE = Dialect.of_module("tile", globals())
