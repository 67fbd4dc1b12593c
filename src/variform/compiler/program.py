"""Host IR as the data that the runtime interprets. docs/internals/format.md has the layout."""

from collections.abc import Callable
from typing import Any

import numpy as np

from variform.dialects import arith, cf, scf, util
from variform.dialects.hal import buffers, commands, devices, executables
from variform.dialects.hal.flags import to_words
from variform.dialects.sizes import size_of
from variform.format import Piece
from variform.ir.attributes import Blob, ElementsAttr, FloatAttr, IntegerAttr
from variform.ir.core import Block, Operation, Value
from variform.ir.locations import UNKNOWN
from variform.ir.types import INDEX, byte_width, dtype_of
from variform.runtime.hal import RULES

Json = Any

_WEIGHT_ALIGNMENT = 256
_REFUSED: dict[type[Operation], str] = {
    buffers.StoreOp: "only commands write buffers; record a fill or a copy",
    buffers.SubspanOp: "a buffer is passed whole; give the offset to the command or the load",
}


class Weights:
    """The contents of the weights file. Equal data is stored once, whichever family uses it."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self._size = 0
        self._ranges: dict[tuple[Blob, int], tuple[int, int]] = {}

    def add(self, value: ElementsAttr) -> tuple[int, int]:
        """The offset and the length."""
        key = value.blob, value.type.element_count
        if key not in self._ranges:
            data = np.ascontiguousarray(value.array).reshape(-1).view(np.uint8).data
            self._ranges[key] = self._size, len(data)
            padding = bytes(-len(data) % _WEIGHT_ALIGNMENT)
            self.pieces += [data, padding]
            self._size += len(data) + len(padding)
        return self._ranges[key]


def encode_block(block: Block, weights: Weights) -> Json:
    return _Encoder(weights).block(block)


class _Encoder:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._numbers: dict[Value, int] = {}

    def _number(self, values: Any) -> list[int]:
        return [self._numbers.setdefault(value, len(self._numbers)) for value in values]

    def block(self, block: Block) -> Json:
        arguments = self._number(block.arguments)
        ops = [self._op(op) for op in block.without_terminator()]
        return [arguments, [*ops, ["yield", [], self._number(block.terminator.operands), {}, []]]]

    def _op(self, op: Operation) -> Json:
        name = "constant" if type(op) in _CONSTANTS else op.name
        if isinstance(op, arith.CmpIOp | arith.CmpFOp):
            name += f" {op.predicate}"
        if reason := _REFUSED.get(type(op)):
            op.fail(f"can't run in a host program: {reason}")
        if name not in RULES:
            op.fail("can't run in a host program")
        if any(len(region.blocks) > 1 for region in op.regions):
            op.fail("needs structured control flow to run in a host program")
        if any(size_of(offset) != 0 for offset in _ignored_offsets(op)):
            op.fail("needs an offset of 0 to run in a host program")
        blocks = [self.block(block) for region in op.regions for block in region.blocks]
        operands = self._number(_operands(op))
        return [name, self._number(op.results), operands, self._attributes(op), blocks]

    def _attributes(self, op: Operation) -> Json:
        match op:
            case buffers.ConstantOp():
                return {"range": self._weights.add(op.value)}
            case devices.MemoizeOp():
                return {"captures": self._number(op.captured_values())}
            case arith.Elementwise():
                types = op.operands[-1].type, op.result.type
                return {} if types == (INDEX, INDEX) else {"types": list(map(str, types))}
        encode = _CONSTANTS.get(type(op)) or _ATTRIBUTES.get(type(op))
        return encode(op) if encode else {}


def _operands(op: Operation) -> list[Value]:
    if isinstance(op, commands.DispatchOp):
        ranges = [
            value for row in zip(op.buffers, op.offsets, op.lengths, strict=True) for value in row
        ]
        return [
            op.command_buffer,
            op.executable,
            op.function,
            *op.workgroups,
            *op.constants,
            *ranges,
        ]
    return list(op.operands)


def _ignored_offsets(op: Operation) -> tuple[Value, ...]:
    if isinstance(op, buffers.ViewCreateOp):
        return (op.offset,)
    return op.offsets if isinstance(op, devices.ExecuteIndirectOp) else ()


def _scalar(op: arith.ConstantOp) -> Json:
    if isinstance(op.value, IntegerAttr):
        return {"value": op.value.value}
    if not isinstance(op.value, FloatAttr):
        op.fail("must be a scalar in a host program")
    data = np.array(op.value.value, dtype_of(op.value.type)).tobytes()
    return {"value": data.hex(), "type": str(op.value.type)}


def _source(op: Operation) -> str:
    return "" if op.location is UNKNOWN else str(op.location)


def _dispatch(op: commands.DispatchOp) -> Json:
    export = op.export()
    assert export is not None
    note = [export.sym_name, _source(op), op.messages or ()]
    return {"constant_count": len(op.constants), "note": note}


def _query(op: devices.QueryOp) -> Json:
    return {"key": [op.category, op.key], "default": op.default.value if op.default else 0}


_CONSTANTS: dict[type[Operation], Callable[[Any], Json]] = {
    arith.ConstantOp: _scalar,
    buffers.MemoryTypeOp: lambda op: {"value": to_words(op.flags)},
    buffers.UsageOp: lambda op: {"value": to_words(op.flags)},
    buffers.ElementTypeOp: lambda op: {"value": str(op.element)},
    buffers.EncodingOp: lambda op: {"value": "dense_row_major"},
    util.NullOp: lambda op: {"value": None},
}
_ATTRIBUTES: dict[type[Operation], Callable[[Any], Json]] = {
    cf.AssertOp: lambda op: {"message": op.message},
    scf.IndexSwitchOp: lambda op: {"cases": op.cases},
    util.GlobalLoadOp: lambda op: {"global": op.symbol},
    util.GlobalStoreOp: lambda op: {"global": op.symbol},
    util.CheckOkOp: lambda op: {"message": op.message},
    devices.QueryOp: _query,
    buffers.LoadOp: lambda op: {"type": str(op.result.type)},
    buffers.ViewDimOp: lambda op: {"axis": op.axis},
    executables.CreateOp: lambda op: {"variant": op.target[-1]},
    executables.LookupFunctionOp: lambda op: {"export": op.function[-1]},
    executables.CalculateWorkgroupsOp: lambda op: {"export": op.target[-1]},
    commands.DispatchOp: _dispatch,
    commands.CopyOp: lambda op: {"source": _source(op)},
    commands.FillOp: lambda op: {
        "source": _source(op),
        "pattern_bytes": byte_width(op.pattern.type),
    },
}
