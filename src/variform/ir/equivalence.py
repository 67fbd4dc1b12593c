"""Telling when ops or regions compute the same thing."""

from collections.abc import Hashable
from operator import attrgetter

from variform.ir.core import Operation, Region, Value
from variform.ir.traits import Commutative

_TYPE = attrgetter("type")


def structural_key(op: Operation, local: dict[Value, int] | None = None) -> Hashable:
    """Equal for ops that differ only in their locations, and in the values that they define."""
    operands: tuple[Value | int, ...] = op.operands
    if local is not None:
        operands = tuple(map(local.get, op.operands, op.operands))
    key = (
        type(op),
        frozenset(operands) if len(operands) == 2 and isinstance(op, Commutative) else operands,
        frozenset(op.attributes.items()) if op.attributes else None,
        tuple(map(_TYPE, op.results)),
    )
    return (*key, *[region_key(region, local) for region in op.regions]) if op.regions else key


def region_key(region: Region, local: dict[Value, int] | None = None) -> Hashable:
    """`local` numbers the values that are defined inside what is being compared."""
    local = {} if local is None else local
    labels = {block: position for position, block in enumerate(region.blocks)}
    parts: list[Hashable] = []
    for block in region.blocks:
        parts.append(tuple([argument.type for argument in block.arguments]))
        for argument in block.arguments:
            local[argument] = len(local)
        for op in block:
            parts.append(structural_key(op, local))
            parts += map(labels.__getitem__, op.successors)
            for result in op.results:
                local[result] = len(local)
    return tuple(parts)
