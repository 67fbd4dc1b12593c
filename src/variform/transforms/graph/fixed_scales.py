"""Rounding the inputs of convolutions to bytes, with scales that samples have fixed."""

from functools import partial

import numpy as np

from variform.builder import TensorBuilder
from variform.builder.codes import dequantized, quantized
from variform.builder.dtypes import FLOAT32, UINT8
from variform.dialects import flow
from variform.dialects.arith import Array
from variform.dialects.func import FuncOp
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.transforms.graph.decisions import observed
from variform.transforms.graph.layers import Layer
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.requantization import Grid, picks_behind


def entry_point(root: Operation) -> FuncOp | None:
    """The function that samples are for."""
    return next((each for each in root.find_all(FuncOp) if each.is_public), None)


def is_sampled(layer: Layer, function: FuncOp | None) -> bool:
    """Samples show nothing of what lies in a branch or a loop."""
    return layer.nest.op.parent is function


def grid_for(ends: Array) -> Grid | None:
    """256 steps over a range, of which one is zero. None if the range is of no use."""
    low, high = min(float(ends[0]), 0.0), max(float(ends[1]), 0.0)
    scale = (high - low) / 255
    if not np.isfinite(ends).all() or not Grid.is_usual(scale):
        return None
    return Grid(float(np.float32(scale)), round(-low / scale), unsigned=True)


class FixedScales:
    """Convolutions that read one tensor share its codes."""

    def __init__(self, root: Operation) -> None:
        ranges = observed(root, flow.RANGES).items()
        grids = {label: grid_for(ends) for label, ends in ranges if ends.shape == (2,)}
        self._grids = {label: grid for label, grid in grids.items() if grid}
        self._function = entry_point(root) if self._grids else None
        self._rounded: dict[tuple[Value, Grid], Value] = {}

    def has(self, layer: Layer) -> bool:
        is_possible = layer.is_convolution and is_sampled(layer, self._function)
        return is_possible and layer.label in self._grids

    def rounded(self, layer: Layer) -> Value:
        key = layer.image, self._grids[layer.label]
        if key not in self._rounded:
            self._rounded[key] = _round(*key, layer.nest.op)
        return self._rounded[key]

    def spread(self) -> None:
        """Lets an image exist only as bytes: a residual sum reads them, and a max pool picks them.

        What else reads the image keeps its floats.
        """
        for (image, grid), rounded in self._rounded.items():
            first = _quantizer(rounded)
            others = [user for user in image.users if user is not first]
            if image.producer is None or not all(_combines(op, image) for op in others):
                continue
            image.replace_uses(rounded, others.__contains__)
            chain, start = picks_behind(image)
            if any(nest.reductions for _, nest in chain):
                reader = chain[-1][1].op
                start.replace_uses(_round(start, grid, reader), reader.contains)


def _round(image: Value, grid: Grid, reader: Operation) -> Value:
    producer = image.producer
    at = Builder.after(producer) if producer else Builder.before(reader)
    at.location = reader.location
    builder = TensorBuilder(at)
    operands = builder.full([], grid.scale, FLOAT32), builder.full([], grid.zero, UINT8)
    codes = builder.adopt(image).map(partial(quantized, UINT8), *operands)
    return codes.map(dequantized, *operands).value


def _quantizer(rounded: Value) -> Operation | None:
    return rounded.producer.operands[0].producer if rounded.producer else None


def _combines(op: Operation, image: Value) -> bool:
    """Whether an op joins an image with another tensor, element by element."""
    nest = Nest.of(op)
    if nest is None or not nest.is_elementwise:
        return False
    reads = [read for read in nest.reads.values() if read.tensor is image]
    return len(reads) < len(nest.reads) and all(map(nest.is_one_to_one, reads))
