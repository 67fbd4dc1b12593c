"""Reshapes and slices, which name a tensor's elements without computing any."""

from collections.abc import Sequence
from typing import NamedTuple

from variform.dialects import arith, flow, linalg, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, shape_of, size_of
from variform.ir.attributes import ElementsAttr, scalar_attr
from variform.ir.builder import Builder
from variform.ir.core import Operation, OpResult, Value
from variform.ir.expressions import Size, exact_quotient
from variform.ir.interning import Attribute, Type
from variform.ir.traits import constant_of, erase_if_dead
from variform.ir.types import DYNAMIC, TensorType

Shape = tuple[Size, ...]

# Weights are derived in a few steps, so a longer search would only walk the whole model.
_MAX_LOAD_STEPS = 8


def unreshaped(value: Value) -> Value:
    while isinstance(value.producer, flow.ReshapeOp):
        value = value.producer.source
    return value


def storage_of(value: Value) -> Value:
    """The tensor that holds the elements of a view."""
    while isinstance(value.producer, flow.ViewOp | tensor.ExtractSliceOp):
        value = value.producer.operands[0]
    return value


def reshape(builder: Builder, value: Value, shape: Sequence[Size]) -> Value:
    """A tensor in another shape. Reshapes don't pile up: one that undoes another vanishes."""
    static = [size if isinstance(size, int) else DYNAMIC for size in shape]
    return _view(builder, value, tuple(shape), TensorType(tuple(static), _element(value)))


def reshape_like(builder: Builder, value: Value, model: Value) -> Value:
    """A tensor with the shape and the very type of another, so that it can stand in for it."""
    assert isinstance(model.type, TensorType)
    return _view(builder, value, shape_of(model), model.type)


def squeezed(shape: Sequence[Size]) -> Shape:
    return tuple(size for size in shape if size != 1)


def _element(value: Value) -> Type:
    return shaped_type(value).element


def _view(builder: Builder, value: Value, shape: Shape, type: TensorType) -> Value:
    source = unreshaped(value)
    for candidate in (source, value):
        if candidate.type is type and shape_of(candidate) == shape:
            return candidate
    if isinstance(constant := constant_of(source), ElementsAttr) and type.is_static:
        return builder.emit(arith.ConstantOp(ElementsAttr(type, constant.blob)))
    emitter = SizeEmitter(builder)
    emitter.reuse_sizes(value)
    sizes = [emitter.value(size) for size, n in zip(shape, type.shape, strict=True) if n == DYNAMIC]
    if isinstance(source.producer, tensor.EmptyOp):
        return builder.emit(tensor.EmptyOp(sizes, type=type))
    return builder.emit(flow.ReshapeOp(source, sizes, type=type))


def splat_of(value: Value) -> Attribute | None:
    """The one constant that a tensor holds everywhere. Undefined elements may be taken as 0."""
    producer = storage_of(value).producer
    if isinstance(producer, tensor.EmptyOp):
        return scalar_attr(0, _element(value))
    if isinstance(producer, linalg.FillOp):
        return constant_of(producer.value)
    if isinstance(producer, linalg.GenericOp) and len(producer.operands) == 1:
        is_whole = producer.indexing_maps[0].is_permutation
        return constant_of(producer.body.terminator.operands[0]) if is_whole else None
    if isinstance(producer, arith.ConstantOp):
        constant = producer.value
        if isinstance(constant, ElementsAttr) and constant.is_splat:
            return scalar_attr(constant.blob.array[0], _element(value))
    return None


def is_known_at_load(value: Value) -> bool:
    """Whether a tensor is a constant, or is computed from constants alone."""
    pending, seen, steps = [value], {value}, 0
    while pending:
        producer = pending.pop().producer
        ops = producer.body if isinstance(producer, flow.GroupOp) else [producer]
        steps += sum(isinstance(op, linalg.GenericOp) for op in ops)
        if producer is None or isinstance(producer, tensor.DimOp) or steps > _MAX_LOAD_STEPS:
            return False
        needed = [*producer.operands, *(producer.captured_values() if producer.regions else ())]
        pending += [each for each in needed if each not in seen]
        seen.update(needed)
    return True


def consumers(value: Value) -> list[Operation]:
    """The ops that read a tensor or a view of it. A gather counts as the structured op it is in."""
    found: dict[Operation, None] = {}
    for user in value.users:
        if isinstance(user, flow.ReshapeOp | tensor.ExtractSliceOp):
            found.update(dict.fromkeys(consumers(user.results[0])))
        elif isinstance(user, tensor.ExtractOp) and isinstance(user.parent, linalg.GenericOp):
            found[user.parent] = None
        else:
            found[user] = None
    return list(found)


def element_users(value: Value) -> list[Operation]:
    """The ops that use more of a tensor than its sizes, directly or through views."""
    found: list[Operation] = []
    for user in value.users:
        if isinstance(user, flow.ViewOp):
            found += element_users(user.result)
        elif not isinstance(user, tensor.DimOp):
            found.append(user)
    return found


class Append(NamedTuple):
    """`result` is `past` and then `new`, along an axis."""

    past: Value
    new: Value
    result: OpResult
    axis: int

    @property
    def added(self) -> Size:
        return shape_of(self.new)[self.axis]


def _untied(value: Value) -> Value:
    while isinstance(value.producer, flow.TieShapeOp):
        value = value.producer.source
    return value


def appended_to(value: Value) -> Append | None:
    """How a tensor is two others, joined."""
    last = _untied(value).producer
    first = last.destination.producer if isinstance(last, tensor.InsertSliceOp) else None
    if not isinstance(last, tensor.InsertSliceOp) or not isinstance(first, tensor.InsertSliceOp):
        return None
    if not isinstance(first.destination.producer, tensor.EmptyOp) or len(first.result.users) > 1:
        return None
    whole, past, new = map(shape_of, (last.result, first.source, last.source))
    moved = [axis for axis, offset in enumerate(last.offsets) if size_of(offset) != 0]
    steps = {size_of(step) for op in (first, last) for step in op.strides}
    if len(moved) != 1 or steps != {1} or any(size_of(at) != 0 for at in first.offsets):
        return None
    (axis,) = moved
    if not len(whole) == len(past) == len(new) or whole[axis] != past[axis] + new[axis]:
        return None
    is_joined = size_of(last.offsets[axis]) == past[axis]
    return Append(_untied(first.source), last.source, last.result, axis) if is_joined else None


def replace_op(op: Operation, values: Sequence[Value]) -> None:
    """Replaces an op's results by tensors that hold the same elements, in whatever shape."""
    for result, value in zip(op.results, values, strict=True):
        for view in [user for user in result.users if isinstance(user, flow.ReshapeOp)]:
            view.replace_with(reshape_like(Builder.before(view), value, view.result))
        if result.users:
            result.replace_uses(reshape_like(Builder.before(op), value, result))
    erase_if_dead(op)


class Refinement(NamedTuple):
    """The factors that two shapes are both made of, as each of them groups those into axes."""

    source: list[Shape]
    result: list[Shape]


def refine(source: Sequence[Size], result: Sequence[Size]) -> Refinement | None:
    """`(6, 4)` and `(2, 12)` share the factors `(2, 3, 4)`; `(6, 4)` and `(4, 6)` share none."""
    groups: list[list[Shape]] = [[()] * len(source), [()] * len(result)]
    pending = [[(a, n) for a, n in enumerate(shape) if n != 1][::-1] for shape in (source, result)]
    while all(pending):
        first, second = (side[-1][1] for side in pending)
        factor = second if exact_quotient(first, second) is not None else first
        for side, grouped in zip(pending, groups, strict=True):
            axis, size = side.pop()
            rest = exact_quotient(size, factor)
            if rest is None or rest == 0:
                return None
            grouped[axis] += (factor,)
            if rest != 1:
                side.append((axis, rest))
    return None if any(pending) else Refinement(*groups)
