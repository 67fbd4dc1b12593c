"""The products and tables whose weights may be narrowed, and the labels of their precisions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from variform.builder import Tensor, TensorBuilder, arrays
from variform.builder.blockwise import RUN
from variform.builder.generics import Access
from variform.builder.views import is_known_at_load, unreshaped
from variform.dialects import flow, linalg, nn, tensor
from variform.dialects.arith import Array
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.ir.affine import dim
from variform.ir.attributes import ElementsAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.traits import constant_of
from variform.ir.types import F32
from variform.transforms.graph import roles
from variform.transforms.graph.constants import contents_of
from variform.transforms.graph.integer_products import MOST_TERMS, multiplied, pads_with_zeros
from variform.transforms.graph.nests import Nest, at_loops, renumbered
from variform.transforms.graph.precisions import label_of

# With fewer weights, rounding the other factor would take longer than it saves.
FEWEST_WEIGHTS = 4096
# So it would for the few channels of an image.
_FEWEST_CHANNELS = 16
# A table of embeddings is this large, and this wide or long, unlike one of positions' angles.
_SMALLEST_TABLE, _WIDE_TABLE, _LONG_TABLE = 1 << 18, 128, (4096, 64)


def is_table(nest: Nest, read: Access) -> bool:
    """Whether an op looks up whole rows of embeddings."""
    type = shaped_type(read.tensor)
    if len(type.shape) != 2 or not type.is_static or type.element_count < _SMALLEST_TABLE:
        return False
    is_look_up = nest.whole_axes(read) == [False, True] and not nest.is_linear(read)
    is_long = all(size >= least for size, least in zip(type.shape, _LONG_TABLE, strict=True))
    return is_look_up and (is_long or type.shape[1] >= _WIDE_TABLE)


def tables_of(op: linalg.GenericOp) -> Iterator[tuple[tensor.ExtractOp, Array]]:
    nest = Nest.of(op) if not op.reduction_loops and op.find_all(tensor.ExtractOp) else None
    for key, read in nest.reads.items() if nest else ():
        is_wanted = nest and is_table(nest, read)
        table = _real_weights(read.tensor, FEWEST_WEIGHTS) if is_wanted else None
        if isinstance(key.producer, tensor.ExtractOp) and table is not None:
            yield key.producer, table


@dataclass(frozen=True)
class Layer:
    """A product with weights. `matrix` has a row for each step of the loops `channels`, and in it
    the loops of `summed`. Several `channels` are a convolution's groups and their features."""

    nest: Nest
    other: Access
    matrix: Array
    channels: Sequence[int]
    summed: Sequence[int]
    is_convolution: bool

    @staticmethod
    def of(op: linalg.GenericOp) -> "Layer | None":
        whole = Nest.of(op) if op.reduction_loops and op.block is not None else None
        if not whole or not multiplied(whole) or is_known_at_load(whole.result):
            return None
        nest = _without_units(whole)
        other, read = sorted(nest.reads.values(), key=lambda each: is_known_at_load(each.tensor))
        channels = sorted(loop for loop in read.loops if loop < nest.rank)
        summed = [loop for loop in nest.reductions if nest.sizes[loop] != 1]
        axes = list(zip(read.positions, nest.whole_axes(read), read.indices, strict=True))
        if not summed or not channels or channels[-1] in other.loops:
            return None
        if not read.loops & other.loops >= set(summed) or not nest.is_linear(other):
            return None
        own = [loop for loop, is_whole, _ in axes if is_whole]
        if len(own) != len(read.loops) or not all(w or isinstance(i, int) for _, w, i in axes):
            return None
        is_of_images = whole.has_window and len(whole.reductions) > 2
        array = _real_weights(read.tensor, 2 if is_of_images else FEWEST_WEIGHTS)
        if array is None:
            return None
        # Bytes are multiplied along the first of a window's loops, so their pairs lie along it.
        summed = [*summed[1:], summed[0]] if nest.has_window else summed
        place: list[Any] = [slice(None) if is_whole else index for _, is_whole, index in axes]
        array = array[tuple(place)].transpose([own.index(loop) for loop in (*channels, *summed)])
        matrix = np.ascontiguousarray(array).reshape(np.prod(array.shape[: len(channels)]), -1)
        layer = Layer(nest, other, matrix, channels, summed, whole.has_window)
        is_useful = is_of_images or not layer.needs_fixed_scale
        return layer if is_useful and matrix.shape[1] <= MOST_TERMS else None

    @cached_property
    def label(self) -> str:
        return label_of(self.matrix)

    @property
    def needs_fixed_scale(self) -> bool:
        """Whether it has too little work to pay for finding a scale at each call."""
        depth = self.nest.sizes[self.summed[-1]]
        is_shallow = not isinstance(depth, int) or depth < _FEWEST_CHANNELS
        return is_shallow or len(self.channels) > 1 or self.matrix.size < FEWEST_WEIGHTS

    @property
    def has_runs(self) -> bool:
        """Whether its weights can be taken in blocks."""
        return not (self.needs_fixed_scale or self.nest.has_window or self.matrix.shape[1] % RUN)

    @property
    def takes_steps(self) -> bool:
        """Whether it serves a stream. A step waits for memory, so finer scales cost little."""
        return self.has_runs and not self.is_convolution and _is_in_stream(self.nest.op)

    @property
    def padding(self) -> Nest | None:
        """The op that puts zeros around a convolution's input."""
        nest = Nest.of(unreshaped(self.other.tensor).producer)
        return nest if nest and pads_with_zeros(nest) else None

    @property
    def image(self) -> Value:
        """A convolution's input, before it is padded and put in groups."""
        if padding := self.padding:
            return padding.op.find_all(tensor.ExtractOp)[0].tensor
        operand = self.other.tensor
        is_regrouped = len(self.channels) > 1 and operand is not unreshaped(operand)
        return unreshaped(operand) if is_regrouped else operand

    def builder(self) -> TensorBuilder:
        builder = TensorBuilder(Builder.before(self.nest.op))
        for value in self.nest.op.operands:
            builder.adopt(value)
        return builder

    def rows(self, builder: TensorBuilder) -> Tensor:
        """The other factor, with the terms of each sum along its last axis."""
        nest = self.nest
        rows = [loop for loop in range(nest.rank) if loop not in self.channels]
        order = [*rows, *self.summed]
        places = renumbered(order, len(nest.sizes))
        source = builder.adopt(self.other.tensor)
        read = source.at(*(at_loops(index, places) for index in self.other.indices))
        a = builder.parallel([nest.sizes[loop] for loop in order], [read], lambda x: x)
        return arrays.reshape(a, [*a.shape[: len(rows)], self.matrix.shape[1]])


def layers_in(root: Operation) -> Iterator[Layer]:
    """Each is found when it is due, as rewriting one changes the operands of the next."""
    return filter(None, map(Layer.of, root.find_all(linalg.GenericOp)))


def _is_in_stream(op: Operation) -> bool:
    function = op.enclosing(FuncOp)
    return function is not None and flow.FED_BACK in function.attributes


def shared_heads(root: Operation) -> set[Operation]:
    """A stream's products that are at most half as wide as another of the same rows.

    They give the keys and values that several heads share: few weights, whose errors count often.
    """
    widths: dict[Value, dict[Operation, int]] = {}
    for op in filter(_is_in_stream, root.find_all(linalg.GenericOp)):
        nest = Nest.of(op) if op.reduction_loops else None
        if nest and (factors := roles.weights_of(nest)):
            weights, rows = (nest.reads[key].tensor for key in factors)
            widths.setdefault(unreshaped(rows), {})[op] = shaped_type(weights).element_count
    return {op for own in widths.values() for op in own if 2 * own[op] <= max(own.values())}


def table_labels(root: Operation) -> set[str]:
    return {label_of(table) for op in root.find_all(linalg.GenericOp) for _, table in tables_of(op)}


def labelled_ops(root: Operation) -> Iterator[tuple[str, Operation]]:
    """Every product and look-up that has a precision, in the order of the program."""
    for op in root.find_all(linalg.GenericOp):
        yield from ((label_of(table), op) for _, table in tables_of(op))
        if layer := Layer.of(op):
            yield layer.label, op


def _real_weights(value: Value, fewest: int) -> Array | None:
    """The elements of f32 weights, if they are finite."""
    type = shaped_type(value)
    if type.element is not F32 or not type.is_static or not is_known_at_load(value):
        return None
    if type.element_count < fewest or not _is_learned(value):
        return None
    array = contents_of(value)
    return array if array is not None and np.abs(array).max() < 1e37 else None


def _is_learned(value: Value) -> bool:
    """Whether weights come from stored floats, unlike quantized ones or a Fourier matrix."""
    pending, seen = [value], {value}
    fewest = min(shaped_type(value).element_count, FEWEST_WEIGHTS)
    while pending and (op := pending.pop().producer):
        if op.find_all(nn.DequantizeOp):
            continue
        stored = constant_of(op.results[0])
        if isinstance(stored, ElementsAttr) and stored.blob.array.size >= fewest:
            return stored.blob.array.dtype.kind not in "iu"
        pending += [each for each in (*op.operands, *op.captured_values()) if each not in seen]
        seen.update(pending)
    return False


def _without_units(nest: Nest) -> Nest:
    """A sum of one term is in no index, so that a window of one tap is no window."""
    places = [0 if n >= nest.rank and size == 1 else dim(n) for n, size in enumerate(nest.sizes)]
    return nest.reindexed(nest.sizes, nest.rank, places)
