"""Lowering the ops that move values between lanes."""

from functools import partial, reduce

from variform.codegen.spirv.conversion.arithmetic import combine
from variform.codegen.spirv.conversion.lowering import Rule, Site
from variform.codegen.spirv.conversion.terms import Term
from variform.dialects import vector
from variform.dialects.interfaces import shaped_type
from variform.dialects.spirv import ops
from variform.ir.core import Operation
from variform.ir.types import I1, I32, FloatType


def _broadcast(op: vector.BroadcastOp, site: Site) -> Term:
    (scalar,) = site.operands
    if isinstance(scalar.element, FloatType) or scalar.known is None:
        return site.code.vector([scalar] * shaped_type(op.result).element_count)
    return site.code.constant(scalar.known, site.kernel.converter.convert(op.result.type))


def _step(op: vector.StepOp, site: Site) -> Term:
    lanes = list(range(shaped_type(op.result).element_count))
    return site.code.constant(lanes, site.kernel.converter.convert(op.result.type))


def _extract(op: vector.ExtractOp, site: Site) -> Term:
    source, *position = site.operands
    if isinstance(op.lane, int):
        return source.lane(op.lane)
    return site.code.emit(ops.VectorExtractDynamicOp, source, position[0])


def _insert(op: vector.InsertOp, site: Site) -> Term:
    value, destination, *position = site.operands
    if isinstance(op.lane, int):
        return site.code.emit(ops.CompositeInsertOp, value, destination, [op.lane])
    return site.code.emit(ops.VectorInsertDynamicOp, destination, value, position[0])


def _shuffle(op: vector.ShuffleOp, site: Site) -> Term:
    first, second = site.operands
    count = shaped_type(op.first).element_count
    lanes = [first.lane(at) if at < count else second.lane(at - count) for at in op.mask]
    return site.code.vector(lanes)


def _reduction(op: vector.ReductionOp, site: Site) -> Term:
    numbers, type, (source,) = site.kernel.numbers, op.result.type, site.operands
    lanes = (source.as_number(I32, -1) if type is I1 else source).lanes()
    result = reduce(partial(combine, vector.combiner_of(op.kind, type)), lanes)
    return result if isinstance(type, FloatType) else numbers.wrapped(result, type)


VECTOR_RULES: dict[type[Operation], Rule] = {
    vector.BroadcastOp: _broadcast,
    vector.StepOp: _step,
    vector.FromElementsOp: lambda op, site: site.code.vector(site.operands),
    vector.ExtractOp: _extract,
    vector.InsertOp: _insert,
    vector.ShuffleOp: _shuffle,
    vector.ReductionOp: _reduction,
}
