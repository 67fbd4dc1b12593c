"""Computing tensors at compile time."""

from dataclasses import dataclass

import numpy as np

from variform.builder.views import consumers, replace_op, splat_of, storage_of
from variform.dialects import arith, flow, linalg, tensor
from variform.dialects.arith import Array
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import loop_sizes
from variform.errors import Error
from variform.ir.attributes import ElementsAttr, FloatAttr, IntegerAttr, release_mapped_pages
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import product
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import TensorType, byte_width
from variform.reference import evaluate_op

# The interpreter takes about a second for this many iterations.
_MAX_ITERATIONS = 1 << 28
_MAX_SERIAL_ITERATIONS = 1 << 12


@dataclass(frozen=True)
class FoldConstants(Pass):
    """Evaluates ops on constants, unless that adds over `max_growth` bytes to the module.

    What is left is computed once, when the module is loaded.
    """

    name = "fold-constants"
    max_growth: int = 16 * 1024

    def run(self, root: Operation) -> None:
        for op in root.walk():
            if op.block is None or op.is_unused:
                continue
            if isinstance(op, flow.ReshapeOp) and constant_of(op.source) is not None:
                if shaped_type(op.result).is_static:
                    replace_op(op, [op.source])
            elif isinstance(op, linalg.GenericOp | tensor.InsertSliceOp) and self._pays(op):
                fold_to_constants(op)

    def _pays(self, op: Operation) -> bool:
        if not all(shaped_type(result).is_static for result in op.results):
            return False
        needed = {*op.operands, *op.captured_values()}
        if not all(map(_is_constant, needed)):
            return False
        if isinstance(op, linalg.GenericOp):
            iterations = product(loop_sizes(op))
            is_serial = any(inner.regions for inner in op.body) or len(op.results) > 1
            limit = _MAX_SERIAL_ITERATIONS if is_serial else _MAX_ITERATIONS
            if not isinstance(iterations, int) or iterations > limit:
                return False
        stored = {storage_of(value) for value in needed if isinstance(value.type, TensorType)}
        freed = [value for value in stored if splat_of(value) is None and consumers(value) == [op]]
        return sum(map(byte_size, op.results)) <= sum(map(byte_size, freed)) + self.max_growth


def byte_size(value: Value) -> int:
    type = shaped_type(value)
    return type.element_count * byte_width(type.element)


def _is_constant(value: Value) -> bool:
    op = value.producer
    if isinstance(op, tensor.EmptyOp | tensor.ExtractSliceOp | linalg.FillOp | flow.ViewOp):
        return all(map(_is_constant, op.operands))
    return isinstance(op, arith.ConstantOp)


def _contents(value: Value) -> "Array | float":
    constant = constant_of(value)
    if isinstance(constant, ElementsAttr):
        return constant.array
    if isinstance(constant, IntegerAttr | FloatAttr):
        return constant.value
    assert value.producer is not None
    return _evaluate(value.producer)[value.index]


def contents_of(value: Value) -> Array | None:
    """The elements of a tensor that is known at load; None if a check fails on the way."""
    try:
        return np.asarray(_contents(value))
    except Error:
        return None


def _evaluate(op: Operation) -> list[Array]:
    inputs = {value: _contents(value) for value in (*op.operands, *op.captured_values())}
    results = evaluate_op(op, inputs)
    for array in inputs.values():
        release_mapped_pages(array)
    return results


def fold_to_constants(op: Operation) -> list[Value]:
    """Replaces an op whose operands are constants, and gives what then stands for its results."""
    try:
        arrays = _evaluate(op)
    except Error:
        # A failed check is for the call to report, and the call may never get here.
        return list(op.results)
    builder = Builder.before(op)
    pairs = zip(arrays, op.results, strict=True)
    constants = [builder.emit(arith.constant(array, result.type)) for array, result in pairs]
    replace_op(op, constants)
    return constants
