"""Tensors become buffer views, and dispatches become commands.

Every result gets a buffer of its own here. Later passes add barriers and share memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from variform.builder.views import storage_of
from variform.dialects import arith, cf, flow, tensor, util
from variform.dialects.func import FuncOp
from variform.dialects.hal import buffers, commands, executables
from variform.dialects.hal.flags import MemoryType, Usage
from variform.dialects.hal.types import BUFFER_VIEW
from variform.dialects.interfaces import shaped_type
from variform.dialects.mixed import Mixed
from variform.ir.attributes import UNIT, ElementsAttr, IntegerAttr, StringAttr
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.conversion import (
    SIGNATURE_CONVERSION,
    ConversionPattern,
    ConversionRewriter,
    ConversionTarget,
    TypeConverter,
    apply_conversion,
    convert_types,
)
from variform.ir.core import Operation, Value
from variform.ir.diagnostics import IRError
from variform.ir.interning import Type
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import DYNAMIC, I1, I32, INDEX, TensorType, byte_width
from variform.transforms.hal.barriers import INSTEAD
from variform.transforms.hal.executables import (
    EXECUTABLE_NAME,
    VariantDescription,
    declare_executable,
)
from variform.transforms.hal.ownership import insert_copies
from variform.transforms.hal.segments import (
    Handles,
    Segment,
    fill_pattern,
    open_segments,
)

_CONVERTER = TypeConverter(lambda type: BUFFER_VIEW if isinstance(type, TensorType) else None)
_TOO_LARGE = "these inputs lead to a size or position that doesn't fit in 32 bits"


def family_modules(root: Operation) -> dict[str, ModuleOp]:
    return {
        family.value: module
        for module in root.regions[0].blocks[0]
        if isinstance(module, ModuleOp)
        and isinstance(family := module.attributes.get(flow.FAMILY), StringAttr)
    }


@dataclass(frozen=True)
class ConvertFlowToHal(Pass):
    """Give each device family an executable with these variants, and a host program."""

    name = "convert-flow-to-hal"
    variants: tuple[VariantDescription, ...]

    def run(self, root: Operation) -> None:
        for family, module in family_modules(root).items():
            convert_module(module, [item for item in self.variants if item.family == family])


def convert_module(module: ModuleOp, variants: Sequence[VariantDescription]) -> None:
    declare_executable(module, variants)
    for op in module.body:
        if isinstance(op, FuncOp) and flow.KERNEL in op.attributes:
            op.erase()
    insert_copies(module)
    conversion = _Conversion(module)
    host = ("arith", "math", "cf", "scf", "func", "util")
    target = ConversionTarget(
        legal=["hal"],
        legal_if={
            **dict.fromkeys(host, _CONVERTER.is_legal),
            util.GlobalOp: lambda op: not isinstance(op.value_type, TensorType),
        },
    )
    # Kernels keep their tensors, so they are out of the way meanwhile.
    executable = module.symbols()[EXECUTABLE_NAME]
    following = executable.next
    executable.detach()
    apply_conversion(module, target, conversion.patterns(), _CONVERTER)
    module.body.insert(executable, before=following)


@dataclass(frozen=True)
class _Tensor:
    """A tensor as the pieces that commands need."""

    buffer: Value
    shape: Sequence[Mixed]
    element: Type
    length: Value


class _Conversion:
    def __init__(self, module: ModuleOp) -> None:
        # Asked before the tensors are gone.
        self._origins = {op: storage_of(op.source).producer for op in module.find_all(util.CloneOp)}
        self._handles: dict[Operation, Handles] = {}
        self._segments: dict[Operation, Segment] = {}
        for function in module.body:
            if isinstance(function, FuncOp | util.InitializerOp):
                self._prepare(function)

    def _prepare(self, function: Operation) -> None:
        if len(function.regions[0].blocks) != 1:
            function.fail("needs structured control flow to run on the host")
        entry = function.regions[0].blocks[0]
        handles = Handles.emit(Builder(entry, function.location, entry.first))
        self._handles[function] = handles
        self._segments.update(open_segments(entry, handles, after=handles.any_queue.producer))

    def patterns(self) -> list[ConversionPattern[Any]]:
        return [
            ConversionPattern(arith.ConstantOp, self._constant),
            ConversionPattern(tensor.EmptyOp, self._empty),
            ConversionPattern(tensor.DimOp, _dim),
            ConversionPattern(tensor.ExtractOp, _extract),
            ConversionPattern(flow.ViewOp, _view),
            ConversionPattern(flow.EntropyOp, _entropy),
            ConversionPattern(flow.DispatchOp, self._dispatch),
            ConversionPattern(util.CloneOp, self._clone),
            ConversionPattern(util.GlobalOp, _global),
            SIGNATURE_CONVERSION,
            ConversionPattern(Operation, _keep),
        ]

    def _handles_of(self, op: Operation) -> Handles:
        return next(self._handles[outer] for outer in op.ancestors() if outer in self._handles)

    def _allocate(
        self, op: Operation, shape: Sequence[Mixed], element: Type, at: Builder
    ) -> _Tensor:
        handles, length = self._handles_of(op), _length(at, shape, element)
        memory = at.emit(buffers.MemoryTypeOp(MemoryType.HostVisible | MemoryType.DeviceLocal))
        usage = at.emit(buffers.UsageOp(Usage.Transfer | Usage.Mapping | Usage.Dispatch))
        allocate = buffers.AllocateOp(handles.allocator, handles.any_queue, memory, usage, length)
        return _Tensor(at.emit(allocate), shape, element, length)

    def _fill(self, op: Operation, target: _Tensor, pattern: int, at: Builder) -> None:
        recorded, word = self._segments[op].commands, at.emit(arith.constant(pattern, I32))
        at.insert(commands.FillOp(recorded, target.buffer, _index(at, 0), target.length, word))

    def _constant(self, op: arith.ConstantOp, adaptor: Operation, at: ConversionRewriter) -> bool:
        if not isinstance(op.value, ElementsAttr):
            return False
        shape, element = op.value.type.shape, op.value.type.element
        if op in self._segments:
            result = self._allocate(op, shape, element, at)
            self._fill(op, result, fill_pattern(op) or 0, at)
        else:
            buffer = at.emit(buffers.ConstantOp(self._handles_of(op).allocator, op.value))
            result = _Tensor(buffer, shape, element, _length(at, shape, element))
        at.replace(op, [_make_view(at, result)])
        return True

    def _empty(self, op: tensor.EmptyOp, adaptor: Operation, at: ConversionRewriter) -> bool:
        result = self._allocate(op, op.result_shape(0), shaped_type(op.result).element, at)
        at.replace(op, [_make_view(at, result)])
        return True

    def _dispatch(
        self, op: flow.DispatchOp, adaptor: flow.DispatchOp, at: ConversionRewriter
    ) -> bool:
        bound = [_open_view(at, *pair) for pair in zip(adaptor.tensors, op.tensors, strict=True)]
        results = []
        for result, position in zip(op.results, op.tied, strict=True):
            shape, element = op.result_shape(result.index), shaped_type(result).element
            if position < 0:
                bound.append(self._allocate(op, shape, element, at))
            results.append(_Tensor(bound[position].buffer, shape, element, bound[position].length))

        handles, segment = self._handles_of(op), self._segments[op]
        is_small = _is_small(at, op) if op.small_kernel else None
        for name in op.kernels:
            export = EXECUTABLE_NAME, name
            counts = executables.CalculateWorkgroupsOp(handles.device, export, op.workload)
            function = at.emit(executables.LookupFunctionOp(handles.executable, export))
            grid: list[Value] = [*at.insert(counts).results]
            if is_small is not None:
                # The one that isn't chosen gets no workgroups, so the segment stays whole.
                x, none = grid[0], _index(at, 0)
                sides = (x, none) if name == op.small_kernel else (none, x)
                grid[0] = at.emit(arith.SelectOp(is_small, *sides))
            command = commands.DispatchOp(
                segment.commands,
                handles.executable,
                function,
                grid,
                [_narrow(at, segment, value) for value in op.workload],
                [item.buffer for item in bound],
                [_index(at, 0)] * len(bound),
                [item.length for item in bound],
                op.messages or None,
            )
            if name == op.small_kernel:
                command.attributes[INSTEAD] = UNIT
            at.insert(command)
        at.replace(op, [_make_view(at, result) for result in results])
        return True

    def _clone(self, op: util.CloneOp, adaptor: util.CloneOp, at: ConversionRewriter) -> bool:
        source, origin = _open_view(at, adaptor.source, op.source), self._origins[op]
        copy = self._allocate(op, source.shape, source.element, at)
        if (pattern := fill_pattern(origin)) is not None:
            self._fill(op, copy, pattern, at)
        elif not isinstance(origin, tensor.EmptyOp):
            recorded, zero = self._segments[op].commands, _index(at, 0)
            at.insert(
                commands.CopyOp(recorded, source.buffer, zero, copy.buffer, zero, copy.length)
            )
        at.replace(op, [_make_view(at, copy)])
        return True


def _index(at: Builder, value: Mixed) -> Value:
    return at.emit(arith.constant(value, INDEX)) if isinstance(value, int) else value


def _is_small(at: Builder, op: flow.DispatchOp) -> Value:
    holds = at.emit(arith.constant(True, I1))
    for size, most in zip(op.workload, op.small_limits or (), strict=True):
        if most >= 0:
            fits = at.emit(arith.CmpIOp("sle", size, _index(at, most)))
            holds = at.emit(arith.AndIOp(holds, fits))
    return holds


def _length(at: Builder, shape: Sequence[Mixed], element: Type) -> Value:
    factor, product = byte_width(element), None
    for size in shape:
        if isinstance(size, int):
            factor *= size
        else:
            product = size if product is None else at.emit(arith.MulIOp(product, size))
    if factor >= 1 << 63:
        raise IRError(at.location, "this tensor has more bytes than 64 bits can count")
    length = _index(at, factor)
    return length if product is None else at.emit(arith.MulIOp(product, length))


def _narrow(at: Builder, segment: Segment, value: Value) -> Value:
    if value not in segment.constants:
        shifted = at.emit(arith.AddIOp(value, _index(at, 1 << 31)))
        fits = at.emit(arith.CmpIOp("ult", shifted, _index(at, 1 << 32)))
        at.insert(cf.AssertOp(fits, _TOO_LARGE))
        segment.constants[value] = at.emit(arith.IndexCastOp(value, type=I32))
    return segment.constants[value]


def _make_view(at: Builder, source: _Tensor) -> Value:
    element = at.emit(buffers.ElementTypeOp(source.element))
    encoding = at.emit(buffers.EncodingOp())
    zero, shape = _index(at, 0), [_index(at, size) for size in source.shape]
    return at.emit(
        buffers.ViewCreateOp(source.buffer, zero, source.length, element, encoding, shape)
    )


def _open_view(at: Builder, view: Value, original: Value) -> _Tensor:
    type, create = shaped_type(original), view.producer
    if isinstance(create, buffers.ViewCreateOp):
        return _Tensor(create.buffer, create.shape, type.element, create.length)
    shape: list[Mixed] = [
        at.emit(buffers.ViewDimOp(view, axis)) if size == DYNAMIC else size
        for axis, size in enumerate(type.shape)
    ]
    buffer = at.emit(buffers.ViewBufferOp(view))
    return _Tensor(buffer, shape, type.element, _length(at, shape, type.element))


def _view(op: flow.ViewOp, adaptor: flow.ViewOp, at: ConversionRewriter) -> bool:
    source, shape = _open_view(at, adaptor.source, op.source), op.result_shape(0)
    at.replace(op, [_make_view(at, _Tensor(source.buffer, shape, source.element, source.length))])
    return True


def _entropy(op: flow.EntropyOp, adaptor: Operation, at: ConversionRewriter) -> bool:
    at.replace(op, [at.emit(buffers.ViewEntropyOp())])
    return True


def _dim(op: tensor.DimOp, adaptor: tensor.DimOp, at: ConversionRewriter) -> bool:
    axis = constant_of(op.axis)
    if not isinstance(axis, IntegerAttr):
        return False
    at.replace(op, [_index(at, _open_view(at, adaptor.source, op.source).shape[axis.value])])
    return True


def _extract(op: tensor.ExtractOp, adaptor: tensor.ExtractOp, at: ConversionRewriter) -> bool:
    source, position = _open_view(at, adaptor.tensor, op.tensor), _index(at, 0)
    for size, index in zip(source.shape, op.indices, strict=True):
        position = at.emit(arith.AddIOp(at.emit(arith.MulIOp(position, _index(at, size))), index))
    offset = at.emit(arith.MulIOp(position, _index(at, byte_width(source.element))))
    at.replace(op, [at.emit(buffers.LoadOp(source.buffer, offset, type=source.element))])
    return True


def _global(op: util.GlobalOp, adaptor: Operation, at: ConversionRewriter) -> bool:
    op.value_type = BUFFER_VIEW
    return True


def _keep(op: Operation, adaptor: Operation, at: ConversionRewriter) -> bool:
    """Control flow and globals pass views on as they passed tensors."""
    return op.name.partition(".")[0] in ("scf", "func", "util") and convert_types(op, adaptor, at)
