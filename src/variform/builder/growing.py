"""Loops that lengthen a tensor at each pass, in linear time."""

from collections.abc import Callable, Sequence

from variform.builder import arrays, control
from variform.builder.control import Step
from variform.builder.core import Tensor, TensorBuilder
from variform.builder.dtypes import BOOL
from variform.builder.host import LARGEST_SIZE
from variform.ir.expressions import Size


class _GrowsError(Exception):
    """A pass lengthens one more tensor, so the loop must be built again."""


def loop(
    builder: TensorBuilder, most: Size, state: Sequence[Tensor], step: Callable[..., Step]
) -> tuple[list[Tensor], list[Tensor]]:
    """As `control.loop`. A tensor that a pass joins more onto is carried with room to spare."""
    # By its place in the state: the axis along which each such tensor grows.
    axes: dict[int, int] = {}

    def marker(length: Size) -> Tensor:
        """Loops carry only tensors. This one has no elements, and its shape holds a length."""
        return builder.empty([length, 0], BOOL)

    def in_use(carried: Sequence[Tensor]) -> list[Tensor]:
        values = list(carried[: len(state)])
        for (at, axis), length in zip(axes.items(), carried[len(state) :], strict=True):
            values[at] = arrays.narrow(values[at], axis, 0, length.shape[0])
        return values

    def one_pass(position: Size, *carried: Tensor) -> Step:
        given = in_use(carried)
        result = step(position, *given)
        if len(result.state) != len(state):
            return result._replace(state=())
        ends, known = list(result.state), len(axes)
        if any(ends[at].rank != given[at].rank for at in axes):
            return result._replace(state=[*ends, *carried[len(state) :]])  # The loop refuses it.
        lengths = [marker(ends[at].shape[axis]) for at, axis in axes.items()]
        for at, (old, new) in enumerate(zip(given, result.state, strict=True)):
            axis, parts = new.joined
            if parts and parts[0] is old and axes.setdefault(at, axis) == axis:
                ends[at] = _appended(carried[at], axis, parts)
        if len(axes) > known:
            raise _GrowsError
        return result._replace(state=[*ends, *lengths])

    while True:
        starts = [marker(state[at].shape[axis]) for at, axis in axes.items()]
        try:
            final, stacked = control.loop(builder, most, [*state, *starts], one_pass)
            return in_use(final), stacked
        except _GrowsError:
            continue


def _appended(storage: Tensor, axis: int, parts: Sequence[Tensor]) -> Tensor:
    """The first part is the start of `storage`, which doubles if the others don't fit after it."""
    builder, (old, *added) = storage.builder, parts
    needed = sum(part.shape[axis] for part in parts)
    starts: list[Size] = [0] * old.rank

    def grown() -> list[Tensor]:
        room = builder.host.maximum(builder.host.minimum(2 * needed, LARGEST_SIZE), needed)
        larger = builder.empty(arrays.replaced(old.shape, axis, room), old.dtype)
        return [arrays.insert(storage, larger, starts)]

    is_full = builder.host.less(storage.shape[axis], needed)
    (result,) = control.branch(builder, is_full, grown, lambda: [storage])
    starts[axis] = old.shape[axis]
    for part in added:
        result = arrays.insert(part, result, starts)
        starts[axis] += part.shape[axis]
    return result
