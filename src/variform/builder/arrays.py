"""Moving elements about: reshapes, transposes, slices, joins and gathers."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from variform.builder.core import Tensor, normalize_axis
from variform.builder.host import shape_text
from variform.builder.scalars import Number, Scalar
from variform.dialects import flow, tensor
from variform.errors import CompileError
from variform.ir.affine import dims
from variform.ir.expressions import Size, product, total

_T = TypeVar("_T")
# Known tensors up to this many elements are rearranged while importing.
_SMALL = 1024


def replaced(items: Sequence[_T], position: int, *new: _T) -> list[_T]:
    """`items`, with any number of `new` ones in place of one."""
    return [*items[:position], *new, *items[position + 1 :]]


def _static(sizes: Sequence[Size]) -> list[int] | None:
    static = [size for size in sizes if isinstance(size, int)]
    return static if len(static) == len(sizes) else None


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    normalized = [normalize_axis(axis, rank) for axis in axes]
    if len(set(normalized)) < len(normalized):
        raise CompileError(f"axes {list(axes)} name an axis twice")
    return normalized


def require_rank(x: Tensor, role: str, *ranks: int) -> None:
    if x.rank not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise CompileError(f"{role} must have rank {wanted}, not shape {shape_text(x.shape)}")


def require_shape(x: Tensor, shape: Sequence[Size], role: str) -> None:
    message = f"{role} must have shape {shape_text(shape)}, not {shape_text(x.shape)}"
    x.builder.host.require(x.rank == len(shape), message)
    for own, wanted in zip(x.shape, shape, strict=True):
        x.builder.host.require_equal(own, wanted, message)


def reshape(x: Tensor, sizes: Sequence["Size | None"]) -> Tensor:
    """One size may be None: it is what the others leave."""
    builder = x.builder
    count = builder.host.simplified(product(x.shape))
    given = builder.shape([size for size in sizes if size is not None])
    wanted = shape_text([-1 if size is None else size for size in sizes])
    message = f"can't reshape {shape_text(x.shape)} to {wanted}"
    builder.host.require(len(sizes) - len(given) <= 1, message)
    if len(given) < len(sizes):
        builder.host.require(product(given) != 0, message)
        position = list(sizes).index(None)
        given = builder.shape([*given[:position], count // product(given), *given[position:]])
    builder.host.require_equal(product(given), count, message)
    shape = builder.shape(given)
    if shape == x.shape:
        return x
    if x.known is not None and (static := _static(shape)) is not None:
        return builder.constant(x.known.reshape(static), x.dtype)
    return builder.emit(flow.ReshapeOp.build(x.value, builder.host.mixed(shape)), x.dtype, shape)


def flatten(x: Tensor) -> Tensor:
    return reshape(x, [product(x.shape)])


def unsqueeze(x: Tensor, *axes: int) -> Tensor:
    rank = x.rank + len(axes)
    new, sizes = distinct_axes(axes, rank), iter(x.shape)
    return reshape(x, [1 if axis in new else next(sizes) for axis in range(rank)])


def squeeze(x: Tensor, *axes: int) -> Tensor:
    gone = distinct_axes(axes, x.rank)
    for axis in gone:
        message = f"can't squeeze axis {axis} of shape {shape_text(x.shape)}"
        x.builder.host.require_equal(x.shape[axis], 1, message)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor of some rank."""
    return reshape(x, [product(x.shape), *[1] * (rank - 1 - normalize_axis(axis, rank))])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise CompileError(f"{list(order)} is not a permutation of {x.rank} axes")
    if list(order) == sorted(order):
        return x
    loops = dims(x.rank)
    access = x.at(*(loops[list(order).index(axis)] for axis in range(x.rank)))
    return x.builder.parallel([x.shape[axis] for axis in order], [access], lambda element: element)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = replaced(range(x.rank), x.axis(source))
    order.insert(x.axis(destination), x.axis(source))
    return transpose(x, order)


def expand(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcasts a tensor and a shape together."""
    builder = x.builder
    shape = builder.broadcast_shapes(x.shape, builder.shape(shape))
    if shape == x.shape:
        return x
    if x.constant is not None and x.constant.size == 1:
        return builder.full(shape, x.constant.reshape(()), x.dtype)
    access = builder.broadcast_access(x, shape, dims(len(shape)))
    return builder.parallel(shape, [access], lambda element: element)


def strided(
    x: Tensor, starts: Sequence[Size], sizes: Sequence[Size], steps: Sequence[Size]
) -> Tensor:
    """The elements at `start + i * step` on each axis, which must be in bounds."""
    builder = x.builder
    shape = builder.shape(sizes)
    if shape == builder.shape(x.shape) and all(step == 1 for step in steps):
        return x
    box = list(zip(starts, steps, strict=True))
    is_forward = all(isinstance(step, int) and step > 0 for step in steps)
    if is_forward and _static(starts) is not None:
        loops = zip(dims(x.rank), box, strict=True)
        indices = [loop * step + start for loop, (start, step) in loops]
        if _is_affine_slice(x, shape, indices):
            return builder.parallel(shape, [x.at(*indices)], lambda element: element)
    is_foldable = x.known is not None and _static([*starts, *shape]) is not None
    if all(step == 1 for step in steps) and not is_foldable and 0 not in shape:
        mixed = builder.host.mixed
        return builder.emit(
            tensor.ExtractSliceOp.build(x.value, mixed(starts), mixed(shape)), x.dtype, shape
        )

    def element(*index: Scalar) -> Scalar:
        return x[[i * step + start for i, (start, step) in zip(index, box, strict=True)]]

    return builder.generate(shape, element)


def _is_affine_slice(x: Tensor, shape: Sequence[Size], indices: Sequence[Size]) -> bool:
    """A bare loop in an indexing map says that the loop covers the whole axis."""
    axes = zip(indices, dims(x.rank), shape, x.shape, strict=True)
    return all(
        index != loop or x.builder.host.same(part, whole) for index, loop, part, whole in axes
    )


def narrow(x: Tensor, axis: int, start: Size, size: Size) -> Tensor:
    """`size` elements of one axis, which must be in bounds."""
    axis = x.axis(axis)
    starts = replaced([0] * x.rank, axis, start)
    return strided(x, starts, replaced(x.shape, axis, size), [1] * x.rank)


def row(x: Tensor, position: Size, axis: int = 0) -> Tensor:
    """The elements at one position of an axis, without that axis."""
    return squeeze(narrow(x, axis, position, 1), axis)


def flip(x: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    starts = replaced([0] * x.rank, axis, x.shape[axis] - 1)
    return strided(x, starts, x.shape, replaced([1] * x.rank, axis, -1))


def split(x: Tensor, axis: int, sizes: Sequence[Size]) -> list[Tensor]:
    sizes = [x.builder.shape([size])[0] for size in sizes]
    message = f"parts {shape_text(sizes)} don't add up to axis {axis} of {shape_text(x.shape)}"
    x.builder.host.require_equal(total(sizes), x.shape[x.axis(axis)], message)
    return [narrow(x, axis, total(sizes[:part]), size) for part, size in enumerate(sizes)]


def insert(part: Tensor, whole: Tensor, starts: Sequence[Size]) -> Tensor:
    """`whole`, with `part` written over a box that lies inside it."""
    if 0 in part.shape:
        return whole
    mixed = whole.builder.host.mixed
    op = tensor.InsertSliceOp.build(part.value, whole.value, mixed(starts), mixed(part.shape))
    return whole.builder.emit(op, whole.dtype, whole.shape)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    builder, axis = first.builder, first.axis(axis)
    shapes = " and ".join(shape_text(part.shape) for part in parts[:8])
    message = f"can't join shapes {shapes} on axis {axis}"
    shape = list(first.shape)
    for part in parts[1:]:
        builder.host.require(part.rank == first.rank and part.dtype == first.dtype, message)
        for other in replaced(range(first.rank), axis):
            shape[other] = builder.host.require_equal(shape[other], part.shape[other], message)
        shape[axis] += part.shape[axis]
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    if len(parts) == 1:
        return parts[0]
    known = [part.known for part in parts if part.known is not None and part.known.size <= _SMALL]
    if len(known) == len(parts):
        return builder.constant(np.concatenate(known, axis), first.dtype)
    result = builder.empty(shape, first.dtype)
    starts: list[Size] = [0] * first.rank
    for part in parts:
        result = insert(part, result, starts)
        starts[axis] += part.shape[axis]
    result.joined = axis, parts
    return result


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concatenate([unsqueeze(part, axis) for part in parts], axis)


def pad(
    x: Tensor,
    before: Sequence[Size],
    after: Sequence[Size],
    fill: Tensor | Number,
    repeating: Sequence[int] = (),
) -> Tensor:
    """Surrounds a tensor with one value, or on the `repeating` axes with its own edge.

    Negative amounts crop. No padded axis may be empty.
    """
    if not any(amount != 0 for amount in (*before, *after)):
        return x
    host = x.builder.host

    def element(*index: Scalar) -> Scalar:
        place: list[Scalar] = []
        outside: list[Scalar] = []
        for axis, (size, low, high) in enumerate(zip(x.shape, before, after, strict=True)):
            position = index[axis] - low
            if host.highest(low) > 0:
                outside += [] if axis in repeating else [position < 0]
                position = position.maximum(0)
            if host.highest(high) > 0:
                outside += [] if axis in repeating else [position >= size]
                position = position.minimum(size - 1)
            place.append(position)
        found = x[place]
        if not outside:
            return found
        is_padding = outside[0]
        for condition in outside[1:]:
            is_padding |= condition
        return is_padding.select(fill[()] if isinstance(fill, Tensor) else fill, found)

    sizes = zip(before, x.shape, after, strict=True)
    return x.builder.generate([low + size + high for low, size, high in sizes], element)


def checked_position(index: Scalar, size: Size, wraps: bool = True) -> Scalar:
    """A position read from data, as an `index`. A negative one counts from the end, if it wraps."""
    if wraps and index.dtype.kind == "i":
        index = (index < 0).select(index + size, index)
    message = "an index is out of range"
    if isinstance(size, int):
        message += f" for an axis of size {size}"
    return index.checked((index >= 0) & (index < size), 0, message).as_index()


def require_readable(x: Tensor, axes: Sequence[int], count: Size) -> None:
    """An index that fails its check still reads position 0, so that must exist."""
    host = x.builder.host
    for axis in axes:
        if host.lowest(x.shape[axis]) < 1:
            exists = host.either(host.less(0, x.shape[axis]), host.equal(count, 0))
            host.require(exists, "an index is out of range for an empty axis")


def take(x: Tensor, indices: Tensor, axis: int, wraps: bool = True) -> Tensor:
    """NumPy's `take`, with each index checked. A negative one counts from the end, if it wraps."""
    axis = x.axis(axis)
    shape = replaced(x.shape, axis, *indices.shape)
    require_readable(x, [axis], product(indices.shape))
    size, stop = x.shape[axis], axis + indices.rank

    def element(chosen: Scalar) -> Scalar:
        index = x.builder.index(len(shape))
        return x[[*index[:axis], checked_position(chosen, size, wraps), *index[stop:]]]

    if wraps and indices.rank == 0 and indices.known is not None:
        host, position = x.builder.host, indices.size()
        message = f"index {shape_text([position])} is out of range for {shape_text(x.shape)}"
        position = host.select(host.less(position, 0), position + size, position)
        host.require_at_least(position, 0, message)
        host.require_at_least(size, position + 1, message)
        if isinstance(position, int):
            loops = dims(len(shape))
            return x.builder.parallel(
                shape, [x.at(*loops[:axis], position, *loops[axis:])], lambda e: e
            )
        return row(x, position, axis)
    return x.builder.parallel(shape, [indices.at(*dims(stop)[axis:])], element)


def offset_of(index: Sequence[Scalar], shape: Sequence[Size]) -> Scalar:
    """The row-major offset of a position that has at least one axis."""
    offset = index[0]
    for position, size in zip(index[1:], shape[1:], strict=True):
        offset = offset * size + position
    return offset


def position_of(offset: Scalar, shape: Sequence[Size]) -> list[Scalar]:
    """The position at a row-major offset."""
    index = []
    for size in reversed(shape[1:]):
        divisor = offset.body.sizes.maximum(size, 1)
        offset, within = offset / divisor, offset % divisor
        index.append(within)
    return [offset, *reversed(index)]


def choose(which: Scalar, options: Sequence[Scalar]) -> Scalar:
    chosen = options[0]
    for number, option in enumerate(options[1:], 1):
        chosen = which.equals(number).select(option, chosen)
    return chosen
