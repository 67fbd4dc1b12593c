"""Reading and writing at positions that come from data."""

from collections.abc import Sequence
from typing import NamedTuple

from variform.builder import Scalar, Tensor, arrays
from variform.builder.dtypes import BOOL, INT32, INT64, UINT8, is_float
from variform.builder.reducing import MAXIMUM, MINIMUM, PRODUCT, SUM
from variform.frontends.pytorch.aten.calls import AtenTable, Call, Operand, like_rank, with_axis
from variform.frontends.pytorch.aten.elementwise import divide
from variform.ir.affine import dims
from variform.ir.expressions import Size, product

ATEN = AtenTable()


@ATEN.define("embedding")
def embedding(call: Call, table: Tensor, indices: Tensor, *for_gradients: int) -> Tensor:
    return arrays.take(table, indices, 0)


@ATEN.define("index_select", linear=True)
def index_select(call: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return like_rank(arrays.take(with_axis(x), with_axis(indices), axis), x)


@ATEN.define("gather", linear=True)
def gather(call: Call, x: Tensor, axis: int, indices: Tensor, sparse_grad: bool) -> Tensor:
    found = call.standard("GatherElements", with_axis(x), with_axis(indices), axis=axis)
    return like_rank(found, indices)


class _Selection(NamedTuple):
    """What `x[indices]` picks: positions for some axes, which broadcast to `shape`."""

    positions: dict[int, Tensor]
    shape: Sequence[Size]
    others: list[int]
    # How many of the other axes come first in the result.
    leading: int

    @staticmethod
    def of(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> "_Selection":
        spread: list[Tensor | None] = []
        for each in indices:
            if each is None or each.dtype not in (BOOL, UINT8):
                spread.append(each)
                continue
            arrays.require_shape(each, x.shape[len(spread) :][: each.rank], "the mask")
            found = call.standard("NonZero", each)
            spread += [arrays.row(found, axis) for axis in range(each.rank)]
        positions = {axis: each for axis, each in enumerate(spread) if each is not None}
        shape = call.builder.broadcast_shapes(*(each.shape for each in positions.values()))
        others = [axis for axis in range(x.rank) if axis not in positions]
        are_adjacent = max(positions) - min(positions) < len(positions)
        return _Selection(positions, shape, others, min(positions) if are_adjacent else 0)

    def result_shape(self, x: Tensor) -> list[Size]:
        sizes = [x.shape[axis] for axis in self.others]
        return [*sizes[: self.leading], *self.shape, *sizes[self.leading :]]


@ATEN.define("index.Tensor", linear=True)
def index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    builder, chosen = call.builder, _Selection.of(call, x, indices)
    shape, start = chosen.result_shape(x), chosen.leading
    stop = start + len(chosen.shape)
    arrays.require_readable(x, list(chosen.positions), product(chosen.shape))

    def element(*picks: Scalar) -> Scalar:
        loops = builder.index(len(shape))
        place = dict(zip(chosen.others, [*loops[:start], *loops[stop:]], strict=True))
        for axis, pick in zip(chosen.positions, picks, strict=True):
            place[axis] = arrays.checked_position(pick, x.shape[axis])
        return x[[place[axis] for axis in range(x.rank)]]

    reads = [
        builder.broadcast_access(each, chosen.shape, dims(stop)[start:])
        for each in chosen.positions.values()
    ]
    return builder.parallel(shape, reads, element)


@ATEN.define("masked_select", linear=True)
def masked_select(call: Call, x: Tensor, mask: Tensor) -> Tensor:
    return call.standard(
        "Compress", arrays.expand(x, mask.shape), arrays.flatten(arrays.expand(mask, x.shape))
    )


@ATEN.define("index_put", linear=True)
def index_put(
    call: Call, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    values = call.cast(values)
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    (axis, mask), is_one_value = given[0], product(values.shape) == 1
    if len(given) == 1 and mask.dtype == BOOL and is_one_value and not accumulate:
        mask = arrays.reshape(mask, [*mask.shape, *[1] * (x.rank - axis - mask.rank)])
        return mask.select(arrays.reshape(values, []), x)
    chosen = _Selection.of(call, x, indices)
    shape, start = chosen.result_shape(x), chosen.leading
    stop = start + len(chosen.shape)
    values = arrays.reshape(arrays.expand(values, shape), shape)
    values = arrays.transpose(
        values, [*range(start, stop), *range(start), *range(stop, len(shape))]
    )
    columns = [arrays.expand(x.astype(INT64), chosen.shape) for x in chosen.positions.values()]
    order = [*chosen.positions, *chosen.others]
    written = call.standard(
        "ScatterND",
        arrays.transpose(x, order),
        arrays.stack(columns, -1),
        values,
        reduction="add" if accumulate else "none",
    )
    return arrays.transpose(written, [order.index(axis) for axis in range(x.rank)])


_REDUCTIONS = {
    None: ("none", SUM),
    "add": ("add", SUM),
    "amax": ("max", MAXIMUM),
    "amin": ("min", MINIMUM),
    "multiply": ("mul", PRODUCT),
    "prod": ("mul", PRODUCT),
    "sum": ("add", SUM),
}


@ATEN.define("scatter", "scatter_reduce")
def scatter(
    call: Call,
    x: Tensor,
    axis: int,
    indices: Tensor,
    source: Operand,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if 0 in indices.shape:
        return x
    indices, source = with_axis(indices), call.cast(source)
    if source.rank:
        source = arrays.strided(source, [0] * source.rank, indices.shape, [1] * source.rank)

    def write(old: Tensor, new: Operand, reduction: str) -> Tensor:
        updates = arrays.expand(call.cast(new, old.dtype), indices.shape)
        return call.standard(
            "ScatterElements", old, indices, updates, axis=axis, reduction=reduction
        )

    def combine(old: Tensor, new: Operand, kind: str | None) -> Tensor:
        reduction, monoid = _REDUCTIONS[kind]
        if not include_self:
            old = write(old, monoid.identity(old.dtype), "none")
        return write(old, new, reduction)

    target = with_axis(x)
    if reduce != "mean":
        return like_rank(combine(target, source, reduce), x)
    counts = combine(call.builder.full(target.shape, 1, INT32), 1, "sum")
    rounding = None if is_float(x.dtype) else "floor"
    return like_rank(divide(call, combine(target, source, "sum"), counts, rounding), x)


@ATEN.define("scatter_add")
def scatter_add(call: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Tensor:
    return scatter(call, x, axis, indices, source, "sum")
