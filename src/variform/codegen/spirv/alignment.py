"""Finding the memory accesses that can be whole, aligned vectors."""

import math
from collections import defaultdict

from variform.dialects import arith, memref, vector
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import size_of
from variform.ir.builder import Builder
from variform.ir.core import Block, Value
from variform.ir.expressions import Size, terms_of
from variform.ir.traits import ReadOnly
from variform.ir.types import F16, F32, I32, VectorType
from variform.transforms.gpu.dependence import written_buffers
from variform.transforms.gpu.staging import LANES


def _common_factor(size: Size) -> int:
    """A number that divides every value of an expression."""
    terms = terms_of(size).items()
    return math.gcd(*(c * math.prod(map(_atom_factor, atoms)) for atoms, c in terms))


def _atom_factor(atom: object) -> int:
    op = atom.producer if isinstance(atom, Value) else None
    if isinstance(op, arith.SelectOp):
        return math.gcd(*(_common_factor(size_of(value)) for value in op.operands[1:]))
    return 1


def is_aligned(op: vector.LoadOp | vector.StoreOp) -> bool:
    lanes = shaped_type(op.result if isinstance(op, vector.LoadOp) else op.value).element_count
    return lanes in (2, LANES) and _common_factor(size_of(op.indices[0])) % lanes == 0


def _changing_blocks(buffer: Value) -> set[Block | None]:
    stores = (user for user in buffer.users if not isinstance(user, ReadOnly))
    return {op.block for store in stores for op in (store, *store.ancestors())}


def merge_neighbouring_loads(function: FuncOp) -> None:
    """Makes one vector load of four aligned scalar loads from a buffer that their block leaves
    as it is."""
    groups: dict[tuple[Block | None, Value, Size], dict[int, memref.LoadOp]] = defaultdict(dict)
    constant = set(function.entry.arguments) - written_buffers(function)
    scratch = {op.result: _changing_blocks(op.result) for op in function.find_all(memref.AllocaOp)}
    for load in function.find_all(memref.LoadOp):
        is_steady = load.buffer in scratch and load.block not in scratch[load.buffer]
        if (load.buffer in constant or is_steady) and load.result.type in (F32, I32, F16):
            address = size_of(load.indices[0])
            lane = terms_of(address).get((), 0) % LANES
            groups[load.block, load.buffer, address - lane].setdefault(lane, load)
    for (_, buffer, start), loads in groups.items():
        if len(loads) < LANES or _common_factor(start) % LANES:
            continue
        # The first to be found is the first in its block.
        lane, first = next(iter(loads.items()))
        builder, index = Builder.before(first), first.indices[0]
        if lane:
            index = builder.emit(
                arith.SubIOp(index, builder.emit(arith.constant(lane, index.type)))
            )
        type = VectorType((LANES,), first.result.type)
        merged = builder.emit(vector.LoadOp(buffer, [index], type=type))
        parts = {lane: builder.emit(vector.ExtractOp.build(merged, lane)) for lane in loads}
        for lane, load in loads.items():
            load.replace_with(parts[lane])
