"""One kernel in place of many that differ only in where they read and write."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import gcd

from variform.dialects import linalg, tensor
from variform.dialects.func import FuncOp
from variform.dialects.mixed import split_mixed
from variform.dialects.sizes import SizeEmitter, loop_sizes, shape_of
from variform.ir.affine import AffineMap, MapArgument, dim_position
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, terms_of
from variform.ir.passes import Pass
from variform.ir.types import TensorType
from variform.transforms.graph.parameters import Calls, add_parameter, likeness

# Fewer kernels cost little to compile, and keep the cheaper addresses that constants give.
_LEAST_KERNELS = 4

# Gives what takes the place of a constant offset, for each in turn.
_Replace = Callable[[int], Size]


@dataclass(frozen=True)
class PassOffsets(Pass):
    """Merges kernels that differ only in constant offsets, which their dispatches then pass in.

    The steps of an unrolled loop, and the pieces of a long concatenation, are such kernels.
    """

    name = "pass-offsets"

    def run(self, root: Operation) -> None:
        for module in root.find_all(ModuleOp):
            alike: dict[Hashable, dict[FuncOp, list[int]]] = {}
            for kernel in (calls := Calls(module)).kernels:
                key, offsets = _without_offsets(kernel)
                alike.setdefault(key, {})[kernel] = offsets
            for kernels in alike.values():
                if len(kernels) >= _LEAST_KERNELS:
                    _merge(kernels, calls)


def _without_offsets(kernel: FuncOp) -> tuple[Hashable, list[int]]:
    """A key that is the same whatever the kernel's offsets are, and those offsets."""
    copy, offsets = kernel.clone(), []

    def note(offset: int) -> Size:
        offsets.append(offset)
        return 0

    _replace_offsets(copy, note)
    return likeness(copy), offsets


def _merge(kernels: dict[FuncOp, list[int]], calls: Calls) -> None:
    first = next(iter(kernels))
    # An offset is passed in units of what divides all its values, so its alignment stays known.
    columns = list(zip(*kernels.values(), strict=True))
    units = [gcd(*column) if len(set(column)) > 1 else None for column in columns]
    remaining = iter(units)

    def parameter(offset: int) -> Size:
        if (unit := next(remaining)) is None:
            return offset
        return add_parameter(first) * unit

    _replace_offsets(first, parameter)
    for kernel, offsets in kernels.items():
        pairs = zip(offsets, units, strict=True)
        calls.redirect(kernel, first, [n // unit for n, unit in pairs if unit])


def _replace_offsets(kernel: FuncOp, replace: _Replace) -> None:
    for op in list(kernel.entry):
        emitter = SizeEmitter(Builder.before(op))
        if isinstance(op, tensor.ExtractSliceOp | tensor.InsertSliceOp):
            offsets = [
                emitter.mixed([replace(each)])[0] if isinstance(each, int) else each
                for each in op.offsets
            ]
            op.dynamic_offsets, op.static_offsets = split_mixed(offsets)
        elif isinstance(op, linalg.GenericOp):
            for position, source in enumerate(op.inputs):
                if isinstance(source.type, TensorType) and not _is_fused(source):
                    _slice_input(op, position, replace, emitter)


def _is_fused(source: Value) -> bool:
    return isinstance(source.producer, linalg.GenericOp)


def _slice_input(
    op: linalg.GenericOp, position: int, replace: _Replace, emitter: SizeEmitter
) -> None:
    """Moves the offsets in an input's indexing map, which holds only constants, into a slice."""
    source, maps = op.inputs[position], list(op.indexing_maps)
    indices, sizes = list(maps[position].results), list(shape_of(source))
    offsets: list[Size] = [0] * len(sizes)
    for axis, offset in _offsets_in(indices):
        new = replace(offset)
        indices[axis] -= offset
        if isinstance(new, int):
            indices[axis] += new
        elif (loop := dim_position(indices[axis])) is not None:
            offsets[axis], sizes[axis] = new, loop_sizes(op)[loop]
        else:
            offsets[axis], sizes[axis] = new, sizes[axis] - new if indices[axis] else 1
    if any(offsets):
        part = tensor.ExtractSliceOp.build(source, emitter.mixed(offsets), emitter.mixed(sizes))
        op.set_operand(position, emitter.builder.emit(part))
    maps[position] = AffineMap(op.loop_count, tuple(indices))
    op.indexing_maps = maps


def _offsets_in(indices: Sequence[Size]) -> list[tuple[int, int]]:
    """The axis and the constant term of each index that otherwise only steps forward."""
    found = []
    for axis, index in enumerate(indices):
        steps = dict(terms_of(index))
        offset = steps.pop((), 0)
        if all(isinstance(m[0], MapArgument) and step > 0 for m, step in steps.items()):
            found.append((axis, offset))
    return found
