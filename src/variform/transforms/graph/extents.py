"""One kernel in place of many that differ only in how far their loops run."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from math import gcd, prod

from variform.dialects import flow, linalg, tensor
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import SizedResult, dynamic_sizes, shaped_type
from variform.dialects.sizes import SizeEmitter, loop_sizes
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.core import Operation, Value
from variform.ir.expressions import estimate
from variform.ir.passes import Pass
from variform.ir.types import DYNAMIC, TensorType
from variform.transforms.graph.parameters import Calls, add_parameter, likeness
from variform.transforms.kernel.families import has_borders, lane_period, reads_transposed
from variform.transforms.kernel.structure import kind_of, root_of

# A size along the lanes is passed in such units, so that no tile is ever partial.
_TILE = 32
# The blocks that threads share are planned for one unit of a width, so none may have many more.
_MOST_UNITS = 4
# A smaller kernel is one workgroup, in which exact sizes do away with loops.
_LEAST_ELEMENTS = 8192
# Kernels take 32-bit parameters.
_LARGEST = 2**31 - 1
_RETYPED = (linalg.GenericOp, linalg.FillOp, tensor.EmptyOp, flow.TieShapeOp)


@dataclass(frozen=True)
class PassSizes(Pass):
    """Has dispatches pass in the sizes that a kernel gains nothing from, and merges equal kernels.

    A count of rows is always passed, so that the kernel is the same in other models too. The width
    of an elementwise kernel is passed where that merges it with another.
    """

    name = "pass-sizes"

    def run(self, root: Operation) -> None:
        for module in root.find_all(ModuleOp):
            calls = Calls(module)
            alike: dict[Hashable, dict[FuncOp, int]] = {}
            for kernel in calls.kernels:
                if (main := _streaming_op(kernel)) is None:
                    continue
                if rows := _rows(kernel, main):
                    unit = _TILE if main.loop_count == 1 else 1
                    _pass_size(kernel, rows, unit)
                    calls.redirect(kernel, kernel, [rows // unit])
                general = kernel
                if width := _width(kernel, main):
                    _pass_size(general := kernel.clone(), width, 1)
                alike.setdefault(likeness(general), {})[kernel] = width
            for widths in alike.values():
                for similar in _of_similar_width(widths):
                    _merge({kernel: widths[kernel] for kernel in similar}, calls)


def _streaming_op(kernel: FuncOp) -> linalg.GenericOp | None:
    """The last op of a kernel that takes its rows one by one, and keeps nothing in registers."""
    if kind_of(kernel).family not in ("elementwise", "reduction"):
        return None
    if not all(isinstance(v.producer, _RETYPED) for v in _tensors(kernel) if v.producer):
        return None
    main = root_of(kernel)
    return main if main and main.loop_count and not main.reduction_loops else None


def _tensors(kernel: FuncOp) -> list[Value]:
    values = [*kernel.entry.arguments, *(result for op in kernel.entry for result in op.results)]
    return [value for value in values if isinstance(value.type, TensorType)]


def _has_plain_lanes(op: linalg.GenericOp) -> bool:
    return not has_borders(op) and lane_period(op) == 1 and not reads_transposed(op)


def _rows(kernel: FuncOp, main: linalg.GenericOp) -> int:
    """The size of the outermost loop, if no stride and no tile depends on it; or else 0."""
    sizes = loop_sizes(main)
    rows = sizes[0]
    if not isinstance(rows, int) or rows > _LARGEST or prod(map(estimate, sizes)) < _LEAST_ELEMENTS:
        return 0
    if len(sizes) <= 2 and not _has_plain_lanes(main):
        return 0
    if len(sizes) == 1 and (rows % _TILE or kind_of(kernel).family != "elementwise"):
        return 0
    generics = (op for op in kernel.entry if isinstance(op, linalg.GenericOp))
    inner = [size for op in generics for size in loop_sizes(op)[1:]]
    inner += [size for value in _tensors(kernel) for size in shaped_type(value).shape[1:]]
    return 0 if rows in inner else rows


def _width(kernel: FuncOp, main: linalg.GenericOp) -> int:
    """The size along the lanes, if that is whole tiles; or else 0."""
    width = loop_sizes(main)[-1]
    if not isinstance(width, int) or width % _TILE or width > _LARGEST or main.loop_count == 1:
        return 0
    return width if kind_of(kernel).family == "elementwise" and _has_plain_lanes(main) else 0


def _of_similar_width(widths: dict[FuncOp, int]) -> Iterator[Sequence[FuncOp]]:
    left = sorted(widths, key=widths.__getitem__)
    while left:
        similar: list[FuncOp] = []
        for kernel in left:
            unit = gcd(*(widths[each] for each in (*similar, kernel)))
            if widths[kernel] <= _MOST_UNITS * unit:
                similar.append(kernel)
        left = [kernel for kernel in left if kernel not in similar]
        yield similar


def _merge(widths: dict[FuncOp, int], calls: Calls) -> None:
    first, unit = next(iter(widths)), gcd(*widths.values())
    if differ := len(set(widths.values())) > 1:
        _pass_size(first, widths[first], unit)
    for kernel, width in widths.items():
        calls.redirect(kernel, first, [width // unit] if differ else [])


def _pass_size(kernel: FuncOp, size: int, unit: int) -> None:
    """Makes every axis of this size as long as a new parameter says, in units."""
    start = Builder(kernel.entry, kernel.location, kernel.entry.first)
    passed = SizeEmitter(start).value(add_parameter(kernel) * unit)
    for argument in kernel.entry.arguments:
        if isinstance(type := argument.type, TensorType) and type.is_static and size in type.shape:
            users = set(argument.users)
            tied = start.emit(flow.TieShapeOp(argument, [], type=type))
            argument.replace_uses(tied, users.__contains__)
    for value in _tensors(kernel):
        shape, op = shaped_type(value).shape, value.producer
        if isinstance(op, SizedResult):
            op.sizes = dynamic_sizes([passed if n == size else n for n in op.result_shape(0)])
        dynamic = tuple(DYNAMIC if n == size else n for n in shape)
        value.type = TensorType(dynamic, shaped_type(value).element)
