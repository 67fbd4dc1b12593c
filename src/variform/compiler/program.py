"""Writes host IR as the data that a module holds, following the table in `host_ops`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from variform.dialects import arith, scf, util
from variform.dialects.func import FuncOp
from variform.dialects.hal import buffers, commands, devices, executables, types
from variform.dialects.hal.flags import MemoryType
from variform.format import Piece
from variform.host_ops import ARITHMETIC, HOST_OPS, TYPE_SETS, Field
from variform.ir.attributes import Blob, ElementsAttr, FloatAttr, IntegerAttr
from variform.ir.core import Block, BlockArgument, Operation, Value
from variform.ir.locations import UNKNOWN
from variform.ir.traits import constant_of
from variform.ir.types import byte_width, dtype_of
from variform.transforms.ports import port_row

Json = Any

_WEIGHT_ALIGNMENT = 256
_TYPE_NAMES = {
    types.BufferType: "buffer",
    types.BufferViewType: "view",
    types.CommandBufferType: "commands",
}
# A program has one device and one executable, and waits for each submission. So values of these
# types say nothing, and are left out, as are the ops that only serve them or set flags.
_IMPLIED_TYPES = types.DeviceType, types.AllocatorType, types.ExecutableType, types.FenceType
_IMPLIED_OPS = (
    *(devices.GetOp, devices.AllocatorOp, devices.FenceCreateOp, devices.FenceJoinOp),
    *(buffers.MemoryTypeOp, buffers.UsageOp, buffers.ElementTypeOp, buffers.EncodingOp),
    *(executables.LookupFunctionOp, util.NullOp),
)
_RENAMED: dict[type[Operation], str] = {
    devices.ExecuteIndirectOp: devices.ExecuteOp.name,
    devices.FenceAwaitOp: arith.ConstantOp.name,
}
_ADVICE: dict[type[Operation], str] = {
    buffers.StoreOp: ": only commands write buffers; record a fill or a copy",
    buffers.SubspanOp: ": a buffer is passed whole; give the offset to the command or the load",
}


class Weights:
    """The contents of the weights file. Equal data is stored once, whichever family uses it."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self._size = 0
        self._ranges: dict[tuple[Blob, int], dict[str, int]] = {}

    def add(self, value: ElementsAttr) -> dict[str, int]:
        key = value.blob, value.type.element_count
        if key not in self._ranges:
            data = np.ascontiguousarray(value.array).reshape(-1).view(np.uint8).data
            self._ranges[key] = {"offset": self._size, "length": len(data)}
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

    def block(self, block: Block) -> Json:
        arguments = self._define(block.arguments)
        ops = [self._op(op) for op in block.without_terminator() if not _is_implied(op)]
        end = block.terminator
        return [arguments, ops, self._use(end, Field("values", "any", True), end.operands)]

    def _define(self, values: Iterable[Value]) -> list[int]:
        return [self._numbers.setdefault(value, len(self._numbers)) for value in _written(values)]

    def _use(self, op: Operation, field: Field, given: Any) -> Json:
        """The number of an operand, or the numbers of a list of them."""
        values = _written(given) if field.is_many else [given]
        for value in values:
            allowed = TYPE_SETS.get(field.type, [field.type])
            if value not in self._numbers or _type_name(value) not in allowed:
                op.fail(f"can't use this value of type {value.type} in a host program")
        return [self._numbers[v] for v in values] if field.is_many else self._numbers[given]

    def _op(self, op: Operation) -> Json:
        name = _RENAMED.get(type(op), op.name)
        if name not in HOST_OPS:
            op.fail(f"can't run in a host program{_ADVICE.get(type(op), '')}")
        if any(len(region.blocks) > 1 for region in op.regions):
            op.fail("needs structured control flow to run in a host program")
        row, special = HOST_OPS[name], self._special_fields(op)

        def value_of(field: Field) -> Any:
            return special[field.name] if field.name in special else getattr(op, field.name)

        attributes = {field.name: value_of(field) for field in row.attributes}
        if name in ARITHMETIC:
            special = {f.name: value for f, value in zip(row.operands, op.operands, strict=True)}
            attributes["types"] = [_type_name(op.operands[-1]), _type_name(op.results[0])]
        operands = [self._use(op, field, value_of(field)) for field in row.operands]
        blocks = [self.block(block) for region in op.regions for block in region.blocks]
        return [name, self._define(op.results), operands, attributes, blocks]

    def _special_fields(self, op: Any) -> dict[str, Any]:
        """The table's fields that aren't simply the op's own of the same name."""
        match op:
            case arith.ConstantOp(value=IntegerAttr() as number):
                return {"type": str(number.type), "value": number.value}
            case arith.ConstantOp(value=FloatAttr() as number):
                data = np.array(number.value, dtype_of(number.type)).tobytes()
                return {"type": str(number.type), "value": data.hex()}
            case arith.ConstantOp():
                op.fail("must be a scalar in a host program")
            case scf.ForOp(is_unsigned=True):
                op.fail("needs a signed count to run in a host program")
            case util.GlobalStoreOp() if not op.enclosing(util.InitializerOp):
                op.fail("must be in an initializer to run in a host program")
            case devices.FenceAwaitOp():
                return {"type": "i32", "value": 0}
            case devices.QueryOp():
                return {"default": op.default.value if op.default else 0}
            case devices.MemoizeOp():
                return {"captures": [v for v in op.captured_values() if v in self._numbers]}
            case devices.ExecuteOp():
                return {"buffers": ()}
            case devices.ExecuteIndirectOp() | buffers.ViewCreateOp():
                offsets = [op.offset] if isinstance(op, buffers.ViewCreateOp) else op.offsets
                if any(_constant(op, offset) for offset in offsets):
                    op.fail("needs an offset of 0 to run in a host program")
            case buffers.AllocateOp(memory_type=Value(producer=buffers.MemoryTypeOp() as memory)):
                return {"mappable": MemoryType.HostVisible in memory.flags}
            case buffers.AllocateOp():
                op.fail("needs a hal.memory_type to run in a host program")
            case buffers.ConstantOp():
                return self._weights.add(op.value)
            case buffers.LoadOp():
                return {"type": str(op.result.type)}
            case buffers.ViewAssertOp(view=view):
                if not isinstance(view, BlockArgument) or not isinstance(view.block.parent, FuncOp):
                    op.fail("can check only an entry point's argument in a host program")
                row = port_row(view.block.parent.argument_attributes(view.index))
                return {"sizes": op.shape, **row}
            case executables.CreateOp():
                return {"variant": op.target[-1]}
            case executables.CalculateWorkgroupsOp():
                return {"export": op.target[-1]}
            case commands.CreateOp(binding_capacity=slots):
                return {"slots": 0 if slots is None else _constant(op, slots)}
            case commands.DispatchOp():
                export = op.export() or op.fail("needs a known export to run in a host program")
                messages = op.messages or ()
                return {"export": export.sym_name, "origin": _origin(op), "messages": messages}
            case commands.CopyOp():
                return {"origin": _origin(op)}
            case commands.FillOp():
                pattern, width = _constant(op, op.pattern), byte_width(op.pattern.type)
                return {"pattern": pattern, "pattern_bytes": width, "origin": _origin(op)}
        return {}


def _written(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if not isinstance(value.type, _IMPLIED_TYPES)]


def _is_implied(op: Operation) -> bool:
    if isinstance(op, util.GlobalAccessOp):
        return not _written([*op.operands, *op.results])
    return isinstance(op, _IMPLIED_OPS)


def _type_name(value: Value) -> str:
    return _TYPE_NAMES.get(type(value.type)) or str(value.type)


def _constant(op: Operation, value: Value) -> int:
    if not isinstance(constant := constant_of(value), IntegerAttr):
        op.fail("needs its offsets, slots and patterns to be constant in a host program")
    return constant.value


def _origin(op: Operation) -> str:
    return "" if op.location is UNKNOWN else str(op.location)
