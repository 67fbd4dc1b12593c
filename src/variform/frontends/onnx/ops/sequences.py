"""Sequences and optionals. A sequence stays a list of tensors while its length is known."""

from collections.abc import Sequence
from typing import Any

from variform.builder import Scalar, Tensor, arrays, control, reducing
from variform.builder.control import Step
from variform.builder.dtypes import BOOL, FLOAT32, INT32, INT64
from variform.frontends.onnx import carrying
from variform.frontends.onnx.containers import (
    AnyValue,
    Contents,
    Listed,
    Maybe,
    Packed,
    TensorSequence,
)
from variform.frontends.onnx.files import dtype_of_code
from variform.frontends.onnx.metadata import unwrapped
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size, ceildiv, product
from variform.model_form import ROW_LENGTH, Dims

OPERATORS = OperatorTable()

_EMPTY = "the sequence is empty"


def _position(node: Node, length: Size, position: Tensor | None, spare: int = 0) -> Size:
    """By default the last; `spare` more are allowed past the end."""
    host = node.host
    found = length + spare - 1 if position is None else position.size()
    message = "the position is out of range for the sequence"
    if position is not None:
        found = host.select(host.less(found, 0), found + length, found)
    host.require_at_least(found, 0, message)
    host.require_at_least(length + spare, found + 1, message)
    return found


def _dims_at(node: Node, sequence: Packed, position: Size) -> Dims:
    node.host.require(bool(sequence.contents.shapes), _EMPTY)
    *lower, highest = sequence.contents.shapes
    for dims in lower:
        has_rank = node.host.less(sequence.size(position, len(dims)), 0)
        message = "a tensor in the sequence has a lower rank than the others"
        if node.guess(has_rank, False, message, label=len(dims)):
            return dims
    return highest


def _at(node: Node, sequence: TensorSequence, position: Size) -> Tensor:
    if isinstance(sequence, Listed) and isinstance(position, int):
        return sequence.tensors[position]
    packed = sequence.packed(node.builder)
    return packed.at(position, packed.shape_at(position, _dims_at(node, packed, position)))


@OPERATORS.define("SequenceEmpty")
def empty(node: Node) -> Listed:
    return Listed(node.dtype("dtype", FLOAT32))


@OPERATORS.define("SequenceConstruct")
def construct(node: Node, *tensors: Tensor) -> Listed:
    return Listed(tensors[0].dtype, tensors)


@OPERATORS.define("SequenceLength")
def length(node: Node, sequence: TensorSequence) -> Tensor:
    return arrays.reshape(node.builder.constant([sequence.length], INT64), [])


@OPERATORS.define("SequenceAt")
def at(node: Node, sequence: TensorSequence, position: Tensor) -> Tensor:
    return _at(node, sequence, _position(node, sequence.length, position))


@OPERATORS.define("SequenceInsert")
def insert(
    node: Node, sequence: TensorSequence, x: Tensor, position: Tensor | None = None
) -> TensorSequence:
    place, new = _position(node, sequence.length, position, spare=1), Listed(x.dtype, (x,))
    dtype = sequence.contents.joined(new.contents).dtype
    if isinstance(sequence, Listed) and isinstance(place, int):
        return Listed(dtype, (*sequence.tensors[:place], x, *sequence.tensors[place:]))
    packed, middle = sequence.packed(node.builder), new.packed(node.builder)
    if position is None or not packed.contents.shapes:
        return packed.followed_by(middle)
    return packed.before(place).followed_by(middle).followed_by(packed.after(place))


@OPERATORS.define("SequenceErase")
def erase(node: Node, sequence: TensorSequence, position: Tensor | None = None) -> TensorSequence:
    place = _position(node, sequence.length, position)
    if isinstance(sequence, Listed) and isinstance(place, int):
        return Listed(sequence.dtype, tuple(arrays.replaced(sequence.tensors, place)))
    packed = sequence.packed(node.builder)
    return packed.before(place).followed_by(packed.after(place + 1))


def _require_alike(node: Node, sequence: Packed, free_axis: int | None) -> None:
    """All tensors have the first one's shape, except on one axis."""
    rows, (dims, *others) = sequence.rows, sequence.contents.shapes
    if not others and all(n is not None or axis == free_axis for axis, n in enumerate(dims)):
        return

    def differs(i: Scalar, column: Scalar) -> Scalar:
        counts = (column > 0) & column.differs(0 if free_axis is None else 1 + free_axis)
        return (counts & rows[[i, column]].differs(rows[[0, column]])).astype(INT32)

    count = reducing.reduce(reducing.SUM, node.builder.generate(rows.shape, differs), [0, 1])
    node.host.require(node.host.equal(count.size(), 0), "the tensors' shapes differ")


@OPERATORS.define("ConcatFromSequence")
def concat(node: Node, sequence: TensorSequence) -> Tensor:
    axis, is_new, count = node.int("axis"), node.flag("new_axis"), sequence.length
    node.host.require_at_least(count, 1, _EMPTY)
    if isinstance(sequence, Listed):
        return (arrays.stack if is_new else arrays.concatenate)(sequence.tensors, axis)
    dims = _dims_at(node, sequence, 0)
    shape = node.builder.shape(sequence.shape_at(0, dims))
    (axis,) = arrays.distinct_axes([axis], len(dims) + is_new)
    _require_alike(node, sequence, None if is_new else axis)
    if is_new or dims[axis] is not None:
        x = arrays.move_axis(arrays.reshape(sequence.elements, [count, *shape]), 0, axis)
        return x if is_new else arrays.reshape(x, arrays.replaced(shape, axis, count * shape[axis]))
    whole = arrays.replaced(shape, axis, sequence.total(count, axis))
    if axis == 0:
        return arrays.reshape(sequence.elements, whole)

    def place(position: Size, result: Tensor) -> Step:
        part = sequence.at(position, arrays.replaced(shape, axis, sequence.size(position, axis)))
        starts = arrays.replaced([0] * len(dims), axis, sequence.total(position, axis))
        return Step([arrays.insert(part, result, starts)])

    return control.loop(node.builder, count, [node.builder.empty(whole, sequence.dtype)], place)[0][
        0
    ]


@OPERATORS.define("SplitToSequence")
def split(node: Node, x: Tensor, sizes: Tensor | None = None) -> TensorSequence:
    axis, host, builder = x.axis(node.int("axis")), node.host, node.builder
    whole, drops_axis = host.simplified(x.shape[axis]), sizes is None and not node.flag("keepdims")
    if sizes is not None and sizes.rank:
        if isinstance(sizes.shape[0], int):
            return Listed(x.dtype, tuple(arrays.split(x, axis, sizes.sizes())))
        lengths = sizes.astype(INT64)
        least, total = (
            reducing.reduce(monoid, lengths, [0]).size()
            for monoid in (reducing.MINIMUM, reducing.SUM)
        )
        host.require_at_least(least, 0, "a part's size is negative")
        host.require(host.equal(total, whole), f"the parts don't add up to axis {axis}")
        return _split_by(x, axis, lengths)
    each = 1 if sizes is None else sizes.size()
    host.require_at_least(each, 1, "split must be positive")
    if isinstance(whole, int) and isinstance(each, int):
        parts = arrays.split(x, axis, [min(each, whole - start) for start in range(0, whole, each)])
        return Listed(x.dtype, tuple(arrays.squeeze(p, axis) if drops_axis else p for p in parts))
    if each == 1:
        shape = arrays.replaced(x.shape, axis, *[1] * (not drops_axis))
        rows = _rows(builder.full([whole], 1, INT64), shape, None)
        elements = arrays.flatten(arrays.move_axis(x, axis, 0))
        return Packed(elements, rows, Contents.of(x.dtype, [shape]))
    count = ceildiv(whole, each)
    lengths = builder.generate([count], lambda i: (-i * each + whole).minimum(each).astype(INT64))
    return _split_by(x, axis, lengths)


def _rows(lengths: Tensor, shape: Sequence[Size], axis: int | None) -> Tensor:
    """For tensors of one shape, but with `lengths` on an axis, where the shape has 1."""
    builder = lengths.builder

    def entry(i: Scalar, column: Scalar) -> Scalar:
        sizes = [builder.body.number(size, INT64) for size in (product(shape), *shape, -1)]
        for place in () if axis is None else (0, 1 + axis):
            sizes[place] *= lengths[i]
        return arrays.choose(column.minimum(len(sizes) - 1), sizes)

    return builder.generate([lengths.shape[0], ROW_LENGTH], entry)


def _split_by(x: Tensor, axis: int, lengths: Tensor) -> Packed:
    builder, unit = x.builder, arrays.replaced(x.shape, axis, 1)
    open_shape: list[Size | None] = [None if i == axis else n for i, n in enumerate(x.shape)]
    rows, contents = _rows(lengths, unit, axis), Contents.of(x.dtype, [open_shape])
    parts = Packed(arrays.flatten(x), rows, contents)
    if axis == 0:
        return parts

    def place(position: Size, elements: Tensor) -> Step:
        start = parts.total(position, axis)
        part = arrays.flatten(arrays.narrow(x, axis, start, parts.size(position, axis)))
        return Step([arrays.insert(part, elements, [start * product(unit)])])

    room = builder.empty(parts.elements.shape, x.dtype)
    return Packed(control.loop(builder, parts.length, [room], place)[0][0], rows, contents)


@OPERATORS.define("SequenceMap")
def map_sequence(node: Node, first: TensorSequence, *others: Any) -> list[Any]:
    count: Size = first.length
    for other in others:
        if not isinstance(other, Tensor):
            count = node.host.require_equal(count, other.length, "the sequences differ in length")

    def step(position: Size, *results: TensorSequence) -> Any:
        inputs = [x if isinstance(x, Tensor) else _at(node, x, position) for x in (first, *others)]
        pairs = zip(results, node.run_graph("body", inputs), strict=True)
        return [insert(node, result, x) for result, x in pairs], [], True

    results: list[Any] = [Listed(first.dtype)] * node.output_count
    if not isinstance(count, int):
        return carrying.loop(node.builder, count, results, step)[0]
    for position in range(count):
        results = step(position, *results)[0]
    return results


@OPERATORS.define("Optional")
def optional(node: Node, value: Tensor | TensorSequence | None = None) -> Maybe:
    if value is not None:
        return Maybe.of(node.builder, value)
    tensor, wrappers = unwrapped(node.type("type"))
    return Maybe.empty(node.builder, dtype_of_code(tensor.elem_type), "seq" not in wrappers)


@OPERATORS.define("OptionalHasElement")
def has_element(node: Node, value: AnyValue | None = None) -> Tensor:
    if isinstance(value, Maybe):
        return value.is_present
    return node.builder.constant(value is not None, BOOL)


@OPERATORS.define("OptionalGetElement")
def element(node: Node, value: AnyValue) -> Tensor | TensorSequence:
    if not isinstance(value, Maybe):
        return value
    node.host.require(value.is_present.holds(), "the optional is empty")
    return _at(node, value.sequence, 0) if value.holds_tensor else value.sequence
