"""Rewriting upstream's ops on tensors as the few that the compiler's passes work on."""

from collections.abc import Callable, Sequence
from typing import Any

from variform.dialects import arith, flow, linalg, scf, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, shape_of, size_of
from variform.frontends.mlir.checks import Checker, check_extract, check_generic, check_slice
from variform.ir.affine import AffineMap
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Expr, Size, maximum, minimum, product, total
from variform.ir.interning import Type
from variform.ir.traits import constant_of, is_pure
from variform.ir.types import DYNAMIC, I1, INDEX, TensorType, element_type

# Gives what replaces an op's results, or None to keep the op. The checker inserts before the op.
_Rule = Callable[[Any, Checker], Sequence[Value] | None]


def lower_tensor_ops(function: Operation) -> None:
    for loop in reversed(function.find_all(scf.ForallOp)):
        loop.replace_with(*_forall(loop, Builder.before(loop)))
    # Named ops come first, so that the rules find what is in their bodies in generics.
    for named in function.find_all(linalg.StructuredOp):
        if not isinstance(named, linalg.GenericOp | linalg.FillOp):
            named.replace_with(*Builder.before(named).insert(named.generalized()).results)
    for op in function.walk():
        rule = next((_RULES[kind] for kind in type(op).__mro__ if kind in _RULES), None)
        if rule is not None and (values := rule(op, Checker(op))) is not None:
            op.replace_with(*values)


def generate(
    host: SizeEmitter,
    shape: Sequence[Size],
    element: Type,
    compute: Callable[..., Value],
    inputs: Sequence[Value] = (),
) -> Value:
    """A tensor whose elements are `compute(builder, *input_elements)`."""
    rank = len(shape)
    maps = [AffineMap.identity(rank)] * (len(inputs) + 1)
    return host.builder.emit(
        linalg.GenericOp.build(
            inputs,
            [host.empty(shape, element)],
            maps,
            [linalg.PARALLEL] * rank,
            lambda body, arguments: [compute(body, *arguments[:-1])],
        )
    )


def view(host: SizeEmitter, source: Value, shape: Sequence[Size], type: Type) -> Value:
    """A tensor's elements in another shape, whose type may show fewer of the sizes."""
    assert isinstance(type, TensorType)
    if source.type is type and shape_of(source) == tuple(shape):
        return source
    sizes = [host.value(size) for size, n in zip(shape, type.shape, strict=True) if n == DYNAMIC]
    return host.builder.emit(flow.ReshapeOp(source, sizes, type=type))


def _as_result(op: Operation, at: Checker, source: Value, shape: Sequence[Size]) -> list[Value]:
    for size, stated in zip(shape, shaped_type(op.results[0]).shape, strict=True):
        at.equal(size, size if stated == DYNAMIC else stated)
    return [view(at.sizes, source, shape, op.results[0].type)]


def _positions(body: Builder, rank: int) -> list[Value]:
    return [body.emit(linalg.IndexOp(axis)) for axis in range(rank)]


def _move_into(body: Builder, block: Block, arguments: Sequence[Value]) -> Value:
    """Moves a block's ops, so that those still to be lowered stay the same objects."""
    for argument, value in zip(block.arguments, arguments, strict=True):
        argument.replace_uses(value)
    body.block.extend(block.without_terminator())
    return block.terminator.operands[0]


def _softmax(op: linalg.SoftmaxOp, at: Checker) -> None:
    at.same_shapes(shape_of(op.input), shape_of(op.output))
    op.input = view(at.sizes, op.input, shape_of(op.output), op.output.type)


def _elementwise(op: arith.Elementwise, at: Checker) -> list[Value] | None:
    if not isinstance(op.result.type, TensorType):
        return None
    if isinstance(op, arith.SelectOp) and op.condition.type is I1:
        blocks = Block(), Block()
        for block, value in zip(blocks, op.operands[1:], strict=True):
            block.insert(scf.YieldOp([value]))
        return [at.sizes.builder.emit(scf.IfOp(op.condition, *blocks, type=op.result.type))]
    shape, element = shape_of(op.operands[0]), op.result.type.element
    for operand in op.operands[1:]:
        at.same_shapes(shape_of(operand), shape)

    def compute(body: Builder, *elements: Value) -> Value:
        return body.emit(op.create(elements, [element], op.attributes))

    return _as_result(op, at, generate(at.sizes, shape, element, compute, op.operands), shape)


def _empty(op: tensor.EmptyOp | tensor.SplatOp | tensor.GenerateOp, at: Checker) -> None:
    for size in op.sizes:
        at.not_negative(size_of(size))


def _splat(op: tensor.SplatOp, at: Checker) -> list[Value]:
    _empty(op, at)
    empty = at.sizes.builder.emit(tensor.EmptyOp(op.sizes, type=op.result.type))
    return [at.sizes.builder.emit(linalg.FillOp(op.value, empty))]


def _generate(op: tensor.GenerateOp, at: Checker) -> list[Value]:
    _empty(op, at)
    shape = shape_of(op.result)

    def compute(body: Builder) -> Value:
        return _move_into(body, op.body, _positions(body, len(shape)))

    return _as_result(
        op, at, generate(at.sizes, shape, element_type(op.result.type), compute), shape
    )


def _choose(builder: Builder, position: Value, choices: Sequence[Value]) -> Value:
    chosen = choices[0]
    for number, choice in enumerate(choices[1:], start=1):
        here = builder.emit(
            arith.CmpIOp("eq", position, builder.emit(arith.constant(number, INDEX)))
        )
        chosen = builder.emit(arith.SelectOp(here, choice, chosen))
    return chosen


def _from_elements(op: tensor.FromElementsOp, at: Checker) -> list[Value]:
    def compute(body: Builder) -> Value:
        return _choose(body, body.emit(linalg.IndexOp(0)), op.elements)

    type = shaped_type(op.result)
    return _as_result(
        op, at, generate(at.sizes, [len(op.elements)], type.element, compute), type.shape
    )


def _dim(op: tensor.DimOp, at: Checker) -> list[Value] | None:
    shape, axis = shape_of(op.source), size_of(op.axis)
    if not shape or (isinstance(axis, int) and not 0 <= axis < len(shape)):
        op.fail("asks for an axis that the tensor doesn't have")
    kernel = op.enclosing(linalg.GenericOp)
    if kernel is None and constant_of(op.axis) is not None:
        return None
    host = SizeEmitter(Builder.before(kernel or op))
    if isinstance(axis, int):
        return [host.value(shape[axis])]
    return [_choose(at.sizes.builder, op.axis, [host.value(size) for size in shape])]


def _cast(op: tensor.CastOp, at: Checker) -> list[Value]:
    return _as_result(op, at, op.source, shape_of(op.source))


def _collapse(op: tensor.CollapseShapeOp, at: Checker) -> list[Value]:
    shape = shape_of(op.source)
    merged = [product(shape[axis] for axis in group) for group in op.reassociation]
    return _as_result(op, at, op.source, merged)


def _expand(op: tensor.ExpandShapeOp, at: Checker) -> list[Value]:
    shape = [size_of(size) for size in op.result_shape(0)]
    for size in shape:
        at.not_negative(size)
    for group, size in zip(op.reassociation, shape_of(op.source), strict=True):
        at.equal(product(shape[axis] for axis in group), size)
    return _as_result(op, at, op.source, shape)


def _reshape(op: tensor.ReshapeOp, at: Checker) -> list[Value]:
    builder = at.sizes.builder
    shape: list[Size] = []
    for axis, stated in enumerate(shaped_type(op.result).shape):
        size = builder.emit(tensor.ExtractOp(op.shape, [at.sizes.value(axis)]))
        size = size if size.type is INDEX else builder.emit(arith.IndexCastOp(size, type=INDEX))
        shape.append(Expr.of(size) if stated == DYNAMIC else stated)
        at.not_negative(shape[-1])
    at.equal(product(shape), product(shape_of(op.source)), "changes the number of elements")
    return _as_result(op, at, op.source, shape)


def _pad(op: tensor.PadOp, at: Checker) -> list[Value]:
    inner, lows = shape_of(op.source), [size_of(low) for low in op.low]
    shape = [low + n + size_of(high) for low, n, high in zip(lows, inner, op.high, strict=True)]
    for size in shape:
        at.not_negative(size)
    if not all(map(is_pure, op.body)):
        op.fail("has a body with effects, which can't be compiled")
    padded = [n for low, n, size in zip(lows, inner, shape, strict=True) if (low, size) != (0, n)]
    # An axis that may be empty has no element to clamp a position to.
    pad = _pad_by_clamping if all(isinstance(n, int) and n for n in padded) else _pad_by_inserting
    return _as_result(op, at, pad(op, at.sizes, lows, shape), shape)


def _pad_by_inserting(
    op: tensor.PadOp, host: SizeEmitter, lows: Sequence[Size], shape: Sequence[Size]
) -> Value:
    def compute(body: Builder) -> Value:
        return _move_into(body, op.body, _positions(body, len(shape)))

    background = generate(host, shape, element_type(op.result.type), compute)
    part, counts = op.source, list(shape_of(op.source))
    if not all(isinstance(amount, int) and amount >= 0 for amount in (*op.low, *op.high)):
        # A negative amount crops.
        skipped = [minimum(maximum(-low, 0), n) for low, n in zip(lows, counts, strict=True)]
        lows = [minimum(maximum(low, 0), n) for low, n in zip(lows, shape, strict=True)]
        ends = zip(counts, skipped, shape, lows, strict=True)
        counts = [minimum(n - skip, size - low) for n, skip, size, low in ends]
        kept = tensor.ExtractSliceOp.build(part, host.mixed(skipped), host.mixed(counts))
        part = host.builder.emit(kept)
    return _insert_box(host, part, background, lows, counts)


def _pad_by_clamping(
    op: tensor.PadOp, host: SizeEmitter, lows: Sequence[Size], shape: Sequence[Size]
) -> Value:
    inner = shape_of(op.source)
    # The body can use only index values that the host has computed.
    starts = [low if isinstance(low, int) else Expr.of(host.value(low)) for low in lows]

    def compute(body: Builder) -> Value:
        sizes, positions = SizeEmitter(body), _positions(body, len(shape))
        padding = _move_into(body, op.body, positions)
        is_inside, indices = body.emit(arith.constant(1, I1)), []
        for position, start, count, size in zip(positions, starts, inner, shape, strict=True):
            index = Expr.of(position) - start
            if (start, size) != (0, count):
                is_within = body.emit(arith.CmpIOp("ult", sizes.value(index), sizes.value(count)))
                is_inside = body.emit(arith.AndIOp(is_inside, is_within))
                index = maximum(minimum(index, count - 1), 0)
            indices.append(sizes.value(index))
        read = body.emit(tensor.ExtractOp(op.source, indices))
        return body.emit(arith.SelectOp(is_inside, read, padding))

    return generate(host, shape, element_type(op.result.type), compute)


def _concat(op: tensor.ConcatOp, at: Checker) -> list[Value]:
    shapes = [list(shape_of(value)) for value in op.inputs]
    shape = [*shapes[0]]
    shape[op.dim] = total(part[op.dim] for part in shapes)
    whole = at.sizes.empty(shape, element_type(op.result.type))
    offsets: list[Size] = [0] * len(shape)
    for value, part in zip(op.inputs, shapes, strict=True):
        sizes = [*shape[: op.dim], part[op.dim], *shape[op.dim + 1 :]]
        at.same_shapes(part, sizes)
        whole = _insert_box(at.sizes, value, whole, offsets, sizes)
        offsets[op.dim] += part[op.dim]
    return _as_result(op, at, whole, shape)


def _insert_box(
    host: SizeEmitter,
    part: Value,
    whole: Value,
    offsets: Sequence[Size],
    sizes: Sequence[Size],
    strides: Sequence[Size] = (),
) -> Value:
    shape = tuple(size if isinstance(size, int) else DYNAMIC for size in sizes)
    part = view(host, part, sizes, TensorType(shape, element_type(part.type)))
    box = map(host.mixed, (offsets, sizes, strides))
    return host.builder.emit(tensor.InsertSliceOp.build(part, whole, *box))


def _insert(op: tensor.InsertOp, at: Checker) -> list[Value]:
    offsets = [size_of(index) for index in op.indices]
    for offset, size in zip(offsets, shape_of(op.destination), strict=True):
        at.within(offset, offset, size)
    one = generate(at.sizes, (), op.value.type, lambda body: op.value)
    return [_insert_box(at.sizes, one, op.destination, offsets, [1] * len(offsets))]


def _insert_slice(op: tensor.InsertSliceOp, at: Checker) -> list[Value]:
    check_slice(op, op.destination, at)
    offsets, sizes, strides = (list(map(size_of, e)) for e in (op.offsets, op.sizes, op.strides))
    kept = op.kept_axes(shaped_type(op.source).shape) or ()
    at.same_shapes(shape_of(op.source), [sizes[axis] for axis in kept])
    return [_insert_box(at.sizes, op.source, op.destination, offsets, sizes, strides)]


def _extract_slice(op: tensor.ExtractSliceOp, at: Checker) -> list[Value] | None:
    check_slice(op, op.source, at)
    if shaped_type(op.result).rank == len(op.sizes):
        return None
    full = tensor.ExtractSliceOp.build(op.source, op.offsets, op.sizes, op.strides)
    return _as_result(op, at, at.sizes.builder.emit(full), shape_of(op.result))


def _forall(op: scf.ForallOp, builder: Builder) -> Sequence[Value]:
    """The iterations one after another. Each reads the shared tensors as they were at first."""
    host, carried = SizeEmitter(builder), op.inits
    ranges = [
        [host.value(size_of(entry)) for entry in entries]
        for entries in zip(op.lower_bounds, op.upper_bounds, op.steps, strict=True)
    ]
    outer_builders, loops = [], []
    for variable, (lower, upper, step) in zip(op.induction_variables, ranges, strict=True):
        loops.append(builder.insert(scf.ForOp.build(lower, upper, step, carried)))
        variable.replace_uses(loops[-1].induction_variable)
        outer_builders.append(builder)
        builder, carried = Builder(loops[-1].body, op.location), tuple(loops[-1].carried)
    builder.block.extend(op.body.without_terminator())
    updated: dict[Value, Value] = dict(zip(op.carried, carried, strict=True))
    for write in op.body.terminator.regions[0].blocks[0]:
        if not isinstance(write, tensor.ParallelInsertSliceOp) or write.destination not in updated:
            write.fail("must insert a slice into a shared output")
        box = write.offsets, write.sizes, write.strides
        insertion = tensor.InsertSliceOp.build(write.source, updated[write.destination], *box)
        updated[write.destination] = builder.emit(insertion)
    for shared, init in zip(op.carried, op.inits, strict=True):
        shared.replace_uses(init)
    results: Sequence[Value] = list(updated.values())
    for loop, outer in zip(reversed(loops), reversed(outer_builders), strict=True):
        builder.insert(scf.YieldOp(results))
        builder, results = outer, loop.results
    return results


_RULES: dict[type[Operation], _Rule] = {
    arith.Elementwise: _elementwise,
    linalg.GenericOp: check_generic,
    linalg.SoftmaxOp: _softmax,
    tensor.CastOp: _cast,
    tensor.CollapseShapeOp: _collapse,
    tensor.ConcatOp: _concat,
    tensor.DimOp: _dim,
    tensor.EmptyOp: _empty,
    tensor.ExpandShapeOp: _expand,
    tensor.ExtractOp: check_extract,
    tensor.ExtractSliceOp: _extract_slice,
    tensor.FromElementsOp: _from_elements,
    tensor.GenerateOp: _generate,
    tensor.InsertOp: _insert,
    tensor.InsertSliceOp: _insert_slice,
    tensor.PadOp: _pad,
    tensor.ReshapeOp: _reshape,
    tensor.SplatOp: _splat,
}
