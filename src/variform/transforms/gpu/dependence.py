"""What the values of a lowered kernel are computed from."""

from collections.abc import Mapping

from variform.dialects import memref
from variform.dialects.func import FuncOp
from variform.ir.core import Operation, Value
from variform.ir.traits import Pure, ReadOnly
from variform.ir.types import MemRefType

# A value that can't be computed again somewhere else: it comes from a loop, a branch or memory
# that changes.
OPAQUE = "opaque"
LOADED = "loaded"

Origins = frozenset[object]


def written_buffers(kernel: FuncOp) -> set[Value]:
    """The bindings that a kernel writes."""
    buffers = [value for value in kernel.entry.arguments if isinstance(value.type, MemRefType)]
    return {value for value in buffers if not all(isinstance(u, ReadOnly) for u in value.users)}


def has_effects(op: Operation, *ignored: type[Operation]) -> bool:
    harmless: tuple[type[Operation], ...] = (Pure, ReadOnly, *ignored)
    return any(not isinstance(inner, harmless) and not inner.regions for inner in op.walk())


def origins_of(kernel: FuncOp, marked: Mapping[Value, object]) -> dict[Value, Origins]:
    """For each value: the marks of the values that it follows from, `LOADED` and `OPAQUE`."""
    constant = set(kernel.entry.arguments) - written_buffers(kernel)
    found: dict[Value, Origins] = dict.fromkeys(kernel.entry.arguments, frozenset())
    found |= {value: frozenset([mark]) for value, mark in marked.items()}
    for op in kernel.walk()[1:]:
        origins = frozenset().union(*(found[operand] for operand in op.operands))
        if isinstance(op, ReadOnly) and not isinstance(op, memref.AllocaOp):
            origins |= {LOADED if op.operands[0] in constant else OPAQUE}
        elif not isinstance(op, Pure):
            origins |= {OPAQUE}
        for result in op.results:
            found.setdefault(result, origins)
        for block in (block for region in op.regions for block in region.blocks):
            for argument in block.arguments:
                found.setdefault(argument, frozenset([OPAQUE]))
    return found
