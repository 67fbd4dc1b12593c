"""Masked loads and stores whose mask is a constant, as two plain ones that overlap.

Without AVX-512, a mask takes an access for each lane, or an instruction that is slow on AMD's CPUs.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from variform.codegen.llvm.writer import FunctionWriter, Operand, Pointer, literal, type_text
from variform.dialects import arith, vector
from variform.dialects.interfaces import shaped_type
from variform.ir.attributes import ElementsAttr, IntegerAttr
from variform.ir.core import Value
from variform.ir.traits import constant_of
from variform.ir.types import I1, I32, VectorType, element_type

KnownLanes = NDArray[np.bool_]


def known_lanes(mask: Value) -> KnownLanes | None:
    width, op = shaped_type(mask).element_count, mask.producer
    if isinstance(known := constant_of(mask), ElementsAttr):
        return np.broadcast_to(known.array, width).astype(bool)
    if isinstance(op, vector.BroadcastOp):
        known = constant_of(op.source)
        return np.full(width, bool(known.value)) if isinstance(known, IntegerAttr) else None
    if not isinstance(op, arith.AndIOp | arith.XOrIOp):
        return None
    lhs, rhs = map(known_lanes, op.operands)
    if lhs is None or rhs is None:
        return None
    return lhs & rhs if isinstance(op, arith.AndIOp) else lhs ^ rhs


def has_gaps(lanes: KnownLanes) -> bool:
    return bool((np.diff(np.flatnonzero(lanes)) > 1).any())


def load_span(writer: FunctionWriter, at: Pointer, lanes: KnownLanes, other: Operand) -> Operand:
    """Also reads any gaps between the lanes, which lie in the same buffer."""
    result, width = other, len(lanes)
    for start, type, address in _parts(writer, at, lanes, other):
        part = writer.compute(type, f"load {type_text(type)}, {address}")
        places = np.arange(width) - start
        is_taken = lanes & (places >= 0) & (places < type.element_count)
        moved = _picked(writer, part, np.where(is_taken, places, 0))
        result = writer.select(literal(is_taken, VectorType((width,), I1)), moved, result)
    return result


def store_span(writer: FunctionWriter, at: Pointer, lanes: KnownLanes, value: Operand) -> None:
    for start, type, address in _parts(writer, at, lanes, value):
        part = _picked(writer, value, start + np.arange(type.element_count))
        writer.statement(f"store {part}, {address}")


def _parts(
    writer: FunctionWriter, at: Pointer, lanes: KnownLanes, like: Operand
) -> Iterator[tuple[int, VectorType, str]]:
    """Each one's first lane, type and address. Its length is a power of two."""
    if not (used := np.flatnonzero(lanes).tolist()):
        return
    element, count = element_type(like.type), 1 << (used[-1] + 1 - used[0]).bit_length() - 1
    for start in dict.fromkeys([used[0], used[-1] + 1 - count]):
        address = writer.define(f"getelementptr {type_text(element)}, ptr {at.name}, i64 {start}")
        yield start, VectorType((count,), element), f"ptr {address}, align {at.alignment}"


def _picked(writer: FunctionWriter, source: Operand, places: NDArray[np.intp]) -> Operand:
    type, chosen = (
        VectorType(places.shape, element_type(source.type)),
        VectorType(places.shape, I32),
    )
    return writer.compute(type, f"shufflevector {source}, {source}, {literal(places, chosen)}")
