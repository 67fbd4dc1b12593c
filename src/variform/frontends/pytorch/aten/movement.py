"""Operators that rearrange, cut, join and pad."""

from collections.abc import Sequence
from typing import Any

from variform.builder import Scalar, Tensor, arrays
from variform.builder.host import LARGEST_SIZE
from variform.frontends.pytorch.aten.calls import AtenTable, Call, Operand
from variform.ir.expressions import Size, product, total

ATEN = AtenTable()


@ATEN.define("alias", "clone", "lift_fresh_copy", "prims.view_of", "prims.device_put", linear=True)
def identity(call: Call, x: Tensor, *placement: Any) -> Tensor:
    return x


@ATEN.define("view.default", "prims.reshape", linear=True)
def view(call: Call, x: Tensor, shape: Sequence[Size]) -> Tensor:
    return arrays.reshape(x, [None if size == -1 else size for size in shape])


@ATEN.define("permute", "prims.transpose", linear=True)
def permute(call: Call, x: Tensor, order: Sequence[int]) -> Tensor:
    return arrays.transpose(x, list(map(x.axis, order)))


@ATEN.define("unsqueeze", linear=True)
def unsqueeze(call: Call, x: Tensor, axis: int) -> Tensor:
    return arrays.unsqueeze(x, axis)


@ATEN.define("prims.squeeze", linear=True)
def squeeze(call: Call, x: Tensor, axes: Sequence[int]) -> Tensor:
    return arrays.squeeze(x, *axes)


@ATEN.define("expand", linear=True)
def expand(call: Call, x: Tensor, shape: Sequence[Size], implicit: bool) -> Tensor:
    return arrays.expand(x, [1 if size == -1 else size for size in shape])


@ATEN.define("prims.broadcast_in_dim", linear=True)
def broadcast(call: Call, x: Tensor, shape: Sequence[Size], axes: Sequence[int]) -> Tensor:
    new = [axis for axis in range(len(shape)) if axis not in axes]
    return arrays.expand(arrays.unsqueeze(x, *new), shape)


@ATEN.define("repeat", linear=True)
def repeat(call: Call, x: Tensor, counts: Sequence[Size]) -> Tensor:
    x = arrays.unsqueeze(x, *range(len(counts) - x.rank))
    return call.standard("Tile", x, call.vector(counts))


@ATEN.define("select.int", linear=True)
def select(call: Call, x: Tensor, axis: int, position: Size) -> Tensor:
    return arrays.take(x, call.scalar(position), axis)


@ATEN.define("slice.Tensor", linear=True)
def cut(
    call: Call, x: Tensor, axis: int, start: Size | None, end: Size | None, step: Size
) -> Tensor:
    bounds = (0 if start is None else start, LARGEST_SIZE if end is None else end, axis, step)
    return call.standard("Slice", x, *(call.vector([each]) for each in bounds))


@ATEN.define("slice_scatter", linear=True)
def replace_slice(
    call: Call, x: Tensor, part: Tensor, axis: int, start: Size | None, end: Size | None, step: Size
) -> Tensor:
    host, axis, part = call.host, x.axis(axis), call.cast(part)
    first = host.clamp(0 if start is None else start, -LARGEST_SIZE, LARGEST_SIZE)
    first = host.select(host.less(first, 0), first + x.shape[axis], first)
    first, count = host.clamp(first, 0, x.shape[axis]), part.shape[axis]
    if step == 1:
        return arrays.insert(part, x, arrays.replaced([0] * x.rank, axis, first))
    # A part that may be empty has no element to clamp a position to.
    if host.lowest(count) < 1:
        spare = call.builder.full(arrays.replaced(part.shape, axis, 1), 0, x.dtype)
        part = arrays.concatenate([part, spare], axis)

    def element(old: Scalar) -> Scalar:
        index = call.builder.index(x.rank)
        offset = index[axis] - first
        number = offset.maximum(0) / step
        new = part[arrays.replaced(index, axis, number.minimum(part.shape[axis] - 1))]
        return ((number * step).equals(offset) & (number < count)).select(new, old)

    return x.map(element)


@ATEN.define("select_scatter", linear=True)
def replace_row(call: Call, x: Tensor, row: Tensor, axis: int, position: Size) -> Tensor:
    return replace_slice(call, x, arrays.unsqueeze(row, axis), axis, position, None, 1)


@ATEN.define("split_with_sizes", linear=True)
def split(call: Call, x: Tensor, sizes: Sequence[Size], axis: int) -> list[Tensor]:
    return arrays.split(x, axis, sizes)


@ATEN.define("cat", "prims.cat", linear=True)
def concatenate(call: Call, parts: Sequence[Tensor], axis: int) -> Tensor:
    # An empty vector joins anything.
    parts = [part for part in parts if part.shape != (0,)] or parts
    return arrays.concatenate(list(map(call.cast, parts)), axis)


@ATEN.define("flip", "prims.rev", linear=True)
def flip(call: Call, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes if x.rank else ():
        x = arrays.flip(x, axis)
    return x


@ATEN.define("unfold", linear=True)
def unfold(call: Call, x: Tensor, axis: int, width: int, step: int) -> Tensor:
    if not x.rank:
        return arrays.expand(x, [width])
    axis = x.axis(axis)
    call.host.require_at_least(x.shape[axis], width, "the window is longer than the axis")
    shape = [*arrays.replaced(x.shape, axis, (x.shape[axis] - width) // step + 1), width]
    return call.builder.generate(
        shape, lambda *i: x[arrays.replaced(i[:-1], axis, i[axis] * step + i[-1])]
    )


@ATEN.define("diagonal", linear=True)
def diagonal(call: Call, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    starts = {x.axis(first): max(-offset, 0), x.axis(second): max(offset, 0)}
    lengths = (x.shape[axis] - start for axis, start in starts.items())
    length = call.host.maximum(call.host.minimum(*lengths), 0)

    def element(*index: Scalar) -> Scalar:
        others = iter(index)
        return x[[index[-1] + starts[a] if a in starts else next(others) for a in range(x.rank)]]

    shape = [size for axis, size in enumerate(x.shape) if axis not in starts]
    return call.builder.generate([*shape, length], element)


@ATEN.define("as_strided", linear=True)
def as_strided(
    call: Call,
    x: Tensor,
    shape: Sequence[Size],
    strides: Sequence[Size],
    offset: Size,
    order: Sequence[int],
    start: Size,
) -> Tensor:
    """`x` fills its storage from `start` on, with its axes in some `order`."""
    x, offset = arrays.flatten(arrays.transpose(x, order)), offset - start
    last = offset + total(
        [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    )
    host, message = call.host, "the view reaches outside the tensor that it is taken from"
    is_empty = host.equal(product(shape), 0)
    host.require(host.either(is_empty, host.less(-1, offset)), message)
    host.require(host.either(is_empty, host.less(last, x.shape[0])), message)

    def element(*index: Scalar) -> Scalar:
        steps = (i * stride for i, stride in zip(index, strides, strict=True))
        return x[sum(steps, call.builder.body.index(offset))]

    return call.builder.generate(shape, element)


def _pad(call: Call, x: Tensor, pads: Sequence[Size], fill: Tensor | None, mode: str) -> Tensor:
    """PyTorch lists the two ends of the last axis first."""
    axes = [-1 - number for number in range(len(pads) // 2)]
    amounts = call.vector([*pads[::2], *pads[1::2]])
    return call.standard("Pad", x, amounts, fill, call.vector(axes), mode=mode)


@ATEN.define("constant_pad_nd")
def pad_with_number(call: Call, x: Tensor, pads: Sequence[Size], value: Operand) -> Tensor:
    return _pad(call, x, pads, call.cast(value), "constant")


@ATEN.define(*(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3)))
def pad_with_elements(call: Call, x: Tensor, pads: Sequence[Size]) -> Tensor:
    """Negative amounts crop after the others have padded, where ONNX crops first."""
    mode = "reflect" if call.name.startswith("reflection") else "edge"
    x = _pad(call, x, [call.host.maximum(amount, 0) for amount in pads], None, mode)
    return _pad(call, x, [call.host.minimum(amount, 0) for amount in pads], None, "constant")
