"""Writing a nest back as a `linalg.generic`."""

from collections.abc import Mapping, Sequence
from typing import Any

from variform.builder.generics import BodyBuilder
from variform.builder.views import replace_op
from variform.dialects import linalg, tensor
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Expr, Size, substitute
from variform.ir.locations import fuse_locations
from variform.ir.traits import constant_of, is_pure
from variform.transforms.graph.groups import before_kernel
from variform.transforms.graph.nests import Nest


def emit(
    builder: Builder, nest: Nest, producers: Mapping[Value, Nest] | None = None
) -> Sequence[Value]:
    """Inserts a nest as a new op, no earlier than its kernel.

    `producers` are computed inside it, in place of some reads.
    """
    sources = [*(producers or {}).values(), nest]
    location = fuse_locations(source.op.location for source in sources)
    body = BodyBuilder(Builder(builder.block, location, builder.anchor), nest.sizes, nest.rank)
    body.host.reuse_sizes(nest.op.operands[-1])
    return body.finish(compute(body, nest, producers))


def rewrite(nest: Nest, producers: Mapping[Value, Nest] | None = None) -> Operation:
    """Replaces a nest's op by the nest, whose results may be a reshape of the op's."""
    results = emit(before_kernel(nest.op), nest, producers)
    new = results[0].producer
    assert new is not None
    # Of the new ops, only this one joins the old one's group.
    new.move_before(nest.op)
    replace_op(nest.op, results)
    return new


def compute(
    body: BodyBuilder, nest: Nest, producers: Mapping[Value, Nest] | None = None
) -> list[Value]:
    """A nest's body, in the loops of `body`. A read with a producer is computed in place."""
    op = nest.op
    values: dict[Value, Value] = {}

    def lookup(value: Value) -> Value:
        if value not in values and (constant := constant_of(value)) is not None:
            return body.constant(constant)
        return values.get(value, value)

    def read(key: Value) -> Value:
        source, indices = nest.reads[key]
        here = [substitute(i, lambda a: _atom_of(values.get(a))) for i in indices]
        if not producers or key not in producers:
            return body.read(source, here)
        return compute(body, producers[key].reindexed(body.sizes, body.rank, here))[0]

    for operand, argument in zip(op.operands, op.body.arguments, strict=True):
        if argument in nest.reads:
            values[argument] = read(argument)
        elif operand.type is argument.type:
            values[argument] = lookup(operand)
    for argument, fill in zip(op.body.arguments[len(op.inputs) :], nest.fills, strict=False):
        values[argument] = body.accumulator(fill, argument.type)
    for inner in op.body.without_terminator():
        if isinstance(inner, linalg.IndexOp):
            values[inner.result] = body.index(nest.positions[inner.dim])
        elif isinstance(inner, tensor.ExtractOp):
            values[inner.result] = read(inner.result)
        elif inner.regions or len(inner.results) != 1 or not is_pure(inner):
            _copy_whole(body, inner, nest, values)
        else:
            operands, types = map(lookup, inner.operands), [inner.results[0].type]
            copy = inner.create(operands, types, inner.attributes, location=inner.location)
            values[inner.results[0]] = body.emit(copy)
    return [lookup(value) for value in op.body.terminator.operands]


def _copy_whole(body: BodyBuilder, op: Operation, nest: Nest, values: dict[Value, Value]) -> None:
    loops = {i.dim: body.index(nest.positions[i.dim]) for i in op.find_all(linalg.IndexOp)}
    for index in body.insert(op.clone(values)).find_all(linalg.IndexOp):
        index.replace_with(loops[index.dim])


def _atom_of(value: Any) -> "Size | None":
    return None if value is None else Expr.of(value)
