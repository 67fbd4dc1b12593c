"""Evaluating `linalg.generic` on whole arrays, one box of its loops at a time."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from variform.dialects import arith, linalg
from variform.dialects.arith import Array
from variform.ir.affine import AffineMap, MapArgument
from variform.ir.core import Operation, Value
from variform.ir.expressions import Call, Size, terms_of
from variform.ir.types import I1
from variform.reference.frame import Frame

# No array that a body makes is much larger than this.
_MAX_LANES = 1 << 21

_COMBINERS: dict[type[Operation], np.ufunc] = {
    arith.AddFOp: np.add,
    arith.AddIOp: np.add,
    arith.MulFOp: np.multiply,
    arith.MulIOp: np.multiply,
    arith.MaximumFOp: np.maximum,
    arith.MinimumFOp: np.minimum,
    arith.MaxSIOp: np.maximum,
    arith.MinSIOp: np.minimum,
    arith.AndIOp: np.bitwise_and,
    arith.OrIOp: np.bitwise_or,
    arith.XOrIOp: np.bitwise_xor,
}
_CALLS = {"floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum}

Box = tuple[range, ...]


def run_generic(op: linalg.GenericOp, frame: Frame) -> list[Array]:
    inputs = frame.read(op.inputs)
    results = [np.array(output) for output in frame.read(op.outputs)]
    space = tuple(map(range, _loop_sizes(op, [*inputs, *results])))
    if not all(space):
        return results
    combiner = _find_combiner(op)
    product = _find_product(op, combiner) if combiner else None
    skipped = (combiner, product, op.body.terminator)
    steps = [step for step in op.body if step not in skipped]
    footprints = [frozenset(range(op.loop_count))] if product is None else _footprints(op, steps)
    boxes = _split(space, footprints)
    if combiner is None:
        boxes = _one_step_each(boxes, _carrying_loops(op))

    for box in boxes:
        lanes = replace(frame, loop_indices=np.ix_(*box))
        for argument, array, indexing in zip(
            op.body.arguments, (*inputs, *results), op.indexing_maps, strict=True
        ):
            if argument.users:
                lanes.values[argument] = _read(op, array, indexing, box)
        for step in steps:
            lanes.execute(step)
        if combiner is None:
            yielded = lanes.read(op.body.terminator.operands)
            if len(results) > 1:  # Writing one might change what another is a view of.
                yielded = [np.array(array) for array in yielded]
        else:
            yielded = [_reduce(op, combiner, product, lanes, box)]
        for result, indexing, array in zip(results, op.output_maps, yielded, strict=True):
            _write(op, result, indexing, box, array)

    for value in (*op.body.arguments, *(result for step in steps for result in step.results)):
        frame.values.pop(value, None)
    return results


def _loop_sizes(op: linalg.GenericOp, operands: Sequence[Array]) -> list[int]:
    sizes: dict[int, int] = {}
    for array, indexing in zip(operands, op.indexing_maps, strict=True):
        for loop, size in zip(indexing.positions, array.shape, strict=True):
            if loop is not None and sizes.setdefault(loop, size) != size:
                op.fail(f"has operands that disagree on loop #{loop}: {sizes[loop]} and {size}")
    return [sizes[loop] for loop in range(op.loop_count)]


def _carrying_loops(op: linalg.GenericOp) -> list[int]:
    """The loops along which some output element is visited more than once."""
    return [
        loop
        for loop in range(op.loop_count)
        if any(loop not in indexing.positions for indexing in op.output_maps)
    ]


def _find_combiner(op: linalg.GenericOp) -> Operation | None:
    """The op in `accumulator = combiner(accumulator, term)`, if the body has that form."""
    if len(op.outputs) != 1 or not op.reduction_loops:
        return None
    accumulator, (yielded,) = op.body.arguments[-1], op.body.terminator.operands
    combiner = yielded.producer
    if combiner is None or type(combiner) not in _COMBINERS or len(yielded.users) > 1:
        return None
    is_bitwise = isinstance(combiner, arith.AndIOp | arith.OrIOp | arith.XOrIOp)
    if yielded.type is I1 and not is_bitwise:
        return None
    is_plain = accumulator.users == {combiner: 1} and op.output_maps[0].is_projected_permutation
    return combiner if is_plain else None


def _term(op: linalg.GenericOp, combiner: Operation) -> Value:
    return next(value for value in combiner.operands if value is not op.body.arguments[-1])


def _find_product(op: linalg.GenericOp, combiner: Operation) -> Operation | None:
    term = _term(op, combiner)
    is_sum = isinstance(combiner, arith.AddFOp | arith.AddIOp)
    is_product = isinstance(term.producer, arith.MulFOp | arith.MulIOp)
    is_private = term.block is op.body and len(term.users) == 1
    return term.producer if is_sum and is_product and is_private else None


def _footprints(op: linalg.GenericOp, steps: Sequence[Operation]) -> list[frozenset[int]]:
    """The sets of loops over which the body's values vary."""
    loops: dict[Value, frozenset[int]] = {
        argument: indexing.used_dims
        for argument, indexing in zip(op.body.arguments, op.indexing_maps, strict=True)
    }
    for step in steps:
        varying: set[int] = set()
        for nested in step.walk():
            varying.update(*(loops.get(value, ()) for value in nested.operands))
            if isinstance(nested, linalg.IndexOp):
                varying.add(nested.dim)
        loops.update(dict.fromkeys(step.results, frozenset(varying)))
    return sorted(set(loops.values()), key=sorted)


def _split(box: Box, footprints: Sequence[frozenset[int]]) -> Iterator[Box]:
    """Halves outer loops first, so that the boxes come in the order of the loops."""
    for footprint in footprints:
        if math.prod(len(box[loop]) for loop in footprint) > _MAX_LANES:
            loop = min(loop for loop in footprint if len(box[loop]) > 1)
            middle = len(box[loop]) // 2
            for half in (box[loop][:middle], box[loop][middle:]):
                yield from _split((*box[:loop], half, *box[loop + 1 :]), footprints)
            return
    yield box


def _one_step_each(boxes: Iterator[Box], loops: Sequence[int]) -> Iterator[Box]:
    for box in boxes:
        pieces = [
            [range(at, at + 1) for at in extent] if loop in loops else [extent]
            for loop, extent in enumerate(box)
        ]
        yield from itertools.product(*pieces)


def _positions(size: Size, indices: Sequence[Array]) -> Any:
    def atom_value(atom: Any) -> Any:
        if isinstance(atom, Call):
            sides = (_positions(side, indices) for side in (atom.lhs, atom.rhs))
            return _CALLS[atom.function](*sides)
        return indices[atom.position]

    return sum(c * math.prod(map(atom_value, m)) for m, c in terms_of(size).items())


def _checked_positions(op: Operation, array: Array, indexing: AffineMap, box: Box) -> list[Array]:
    indices = np.ix_(*box)
    positions = [np.asarray(_positions(result, indices)) for result in indexing.results]
    for position, size in zip(positions, array.shape, strict=True):
        if position.min() < 0 or position.max() >= size:
            op.fail(f"reaches outside an operand of shape {array.shape} through {indexing}")
    return positions


def _strided_view(op: Operation, array: Array, indexing: AffineMap, box: Box) -> Array | None:
    """The elements that a box reaches, without a copy; None if the map isn't linear."""
    strides = [0] * len(box)
    for result, stride in zip(indexing.results, array.strides, strict=True):
        for monomial, coefficient in terms_of(result).items():
            if len(monomial) == 1 and isinstance(monomial[0], MapArgument):
                strides[monomial[0].position] += coefficient * stride
            elif monomial:
                return None
    first = [int(position.flat[0]) for position in _checked_positions(op, array, indexing, box)]
    corner: tuple[Any, ...] = (*(slice(at, None) for at in first), ...)
    start = array[corner]
    shape = [len(extent) if loop in indexing.used_dims else 1 for loop, extent in enumerate(box)]
    # NumPy's stride trick doesn't know the narrow floats.
    return as_strided(start.view(f"u{array.itemsize}"), shape, strides).view(array.dtype)


def _read(op: Operation, array: Array, indexing: AffineMap, box: Box) -> Array:
    view = _strided_view(op, array, indexing, box)
    if view is None:
        return np.asarray(array[tuple(_checked_positions(op, array, indexing, box))])
    return view


def _write(op: Operation, array: Array, indexing: AffineMap, box: Box, values: Array) -> None:
    view = _strided_view(op, array, indexing, box)
    if view is None:
        array[tuple(_checked_positions(op, array, indexing, box))] = values
    else:
        view[...] = values


def _reduce(
    op: linalg.GenericOp, combiner: Operation, product: Operation | None, lanes: Frame, box: Box
) -> Array:
    accumulator = lanes[op.body.arguments[-1]]
    function = _COMBINERS[type(combiner)]
    axes = tuple(_carrying_loops(op))
    wide = np.float64 if isinstance(combiner, arith.FloatBinaryOp) else accumulator.dtype
    if product is None:
        terms = np.broadcast_to(lanes[_term(op, combiner)].astype(wide), tuple(map(len, box)))
        partial = function.reduce(terms, axes, dtype=wide, keepdims=True)
    else:
        partial = _contract(lanes.read(product.operands), axes, box, np.dtype(wide))
    return np.asarray(function(accumulator.astype(wide), partial)).astype(accumulator.dtype)


def _contract(factors: list[Array], axes: Sequence[int], box: Box, dtype: np.dtype[Any]) -> Array:
    """Sums a product over `axes` with a matrix multiplication, in doubles if they are exact."""
    working: Any = np.float64
    count = math.prod(len(box[axis]) for axis in axes)
    if dtype.kind == "i":
        bound = math.prod(max(int(factor.max()), -int(factor.min())) for factor in factors)
        working = np.float64 if bound * count < 2**53 else np.int64
    arguments: list[Any] = []
    varying: set[int] = set()
    for factor in factors:
        loops = [loop for loop, size in enumerate(factor.shape) if size > 1]
        arguments += [np.squeeze(factor).astype(working), loops]
        varying.update(loops)
    kept = sorted(varying - set(axes))
    repeats = math.prod(len(box[axis]) for axis in axes if axis not in varying)
    total = np.asarray(np.einsum(*arguments, kept, optimize=True) * repeats)
    shape = [len(extent) if loop in kept else 1 for loop, extent in enumerate(box)]
    if dtype.kind == "i":
        total = total.astype(np.int64)
    return total.astype(dtype).reshape(shape)
