"""Running a model in f32 on samples, to see what its layers are given."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from variform.builder.blockwise import RUN
from variform.builder.views import consumers
from variform.compiler.samples import Call, calls_in, input_specs
from variform.dialects import flow, linalg
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.errors import InputError
from variform.format import Module
from variform.ir.attributes import ArrayAttr, DictionaryAttr, StringAttr
from variform.ir.builtin import ModuleOp
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.types import FunctionType
from variform.runtime import entropy
from variform.runtime.driver import Array
from variform.runtime.model import load
from variform.transforms.graph.decisions import observe, observed
from variform.transforms.graph.fixed_scales import entry_point, grid_for, is_sampled
from variform.transforms.graph.layers import Layer, layers_in
from variform.transforms.graph.precisions import FIXED, requested_precisions

# An input keeps a scale for each call if a fixed one would add more noise than this to it.
_MOST_NOISE = 0.05
# Inputs are compared with those in a span of at most so many, which bounds time and memory.
_WIDEST_SPAN = 2048
# Of the mean square. It is added to each, and more where the rows are too few to be trusted.
_DAMPING, _DAMPING_PER_LACK = 0.01, 0.2


@dataclass(frozen=True)
class ObserveSamples(Pass):
    """Notes the ranges of convolutions' inputs, and the moments of those of 4-bit products.

    `build` compiles a model as it is, for this machine.
    """

    name = "observe-samples"
    samples: Any
    precision: str
    build: Callable[[ModuleOp], Module]

    def run(self, root: Operation) -> None:
        assert isinstance(root, ModuleOp)
        calls = calls_in(self.samples, input_specs(root))
        ranges, moments = defaultdict[str, list[_Range]](list), defaultdict[str, _Moments](_Moments)
        probed = root.clone()
        probed.attributes.pop(flow.REQUESTED, None)
        function, requests = entry_point(probed), requested_precisions(root)
        known = observed(root, flow.RANGES)
        watchers: dict[Value, list[_Range | _Moments]] = defaultdict(list)
        for layer in layers_in(probed):
            # A layer that is requested by name is built as it was measured, whatever the samples.
            is_open = layer.label not in requests and self.precision in ("int8", "int4")
            if not is_sampled(layer, function) or layer.label in known:
                continue
            if is_open and self.precision == "int4" and layer.has_runs:
                watchers[layer.rows(layer.builder()).value].append(moments[layer.label])
            elif (is_open or requests.get(layer.label) == FIXED) and _suits_fixed_scale(layer):
                ranges[layer.label].append(own := _Range())
                watchers[layer.image].append(own)
        if function is None or not watchers:
            return
        _add_outputs(function, list(watchers))
        for arrays in _outputs(self.build(probed), calls, len(watchers)):
            for array, interested in zip(arrays, watchers.values(), strict=True):
                for watcher in interested if array.size else ():
                    watcher.add(array)
        observe(root, flow.RANGES, _found({label: _joined(uses) for label, uses in ranges.items()}))
        observe(root, flow.MOMENTS, _found({label: m.result() for label, m in moments.items()}))


def _suits_fixed_scale(layer: Layer) -> bool:
    """Of grouped convolutions, depthwise ones gain, and only by sparing a tensor of floats."""
    if not layer.is_convolution or len(layer.channels) == 1:
        return layer.is_convolution
    readers = [op for op in consumers(layer.image) if isinstance(op, linalg.GenericOp)]
    return layer.nest.sizes[layer.nest.rank] == 1 and len(readers) == 1


def port(name: str, dtype: str, rank: int) -> DictionaryAttr:
    """Describes a further input or output of an entry point."""
    sizes = ArrayAttr((StringAttr("?"),) * rank)
    described = {flow.NAME: StringAttr(name), flow.DTYPE: StringAttr(dtype), flow.DIMS: sizes}
    return DictionaryAttr.of(described)


def _add_outputs(function: FuncOp, values: Sequence[Value]) -> None:
    end = function.entry.terminator
    end.set_operands([*end.operands, *values])
    ranks = (len(shaped_type(value).shape) for value in values)
    ports = [port(f"variform.observed.{at}", "float32", rank) for at, rank in enumerate(ranks)]
    function.res_attrs = [*(function.res_attrs or ()), *ports]
    results = tuple(value.type for value in end.operands)
    function.function_type = FunctionType(function.function_type.inputs, results)


def _outputs(module: Module, calls: Sequence[Call], count: int) -> Iterator[list[Array]]:
    with load(module, verify=False) as model:
        for number, call in enumerate(calls, 1):
            try:
                with entropy.frozen():
                    outputs = model.run(call)
            except InputError as error:
                raise InputError(f"sample {number}: {error}") from None
            yield list(outputs.values())[-count:]


def _found(results: Mapping[str, Array | None]) -> dict[str, Array]:
    return {label: each for label, each in results.items() if each is not None}


class _Range:
    def __init__(self) -> None:
        self.ends, self._squares, self._count = np.zeros(2, np.float32), 0.0, 0

    def add(self, array: Array) -> None:
        low, high = self.ends
        self.ends = np.array([array.min(initial=low), array.max(initial=high)])
        self._squares += float(np.square(array, dtype=np.float64).sum())
        self._count += int(np.count_nonzero(array))

    def bears(self, step: float) -> bool:
        return self._count * step**2 / 12 <= _MOST_NOISE**2 * self._squares


def _joined(uses: Sequence[_Range]) -> Array | None:
    """Convolutions that share their weights share a scale, if it suits each of them."""
    every = np.array([use.ends for use in uses])
    grid = grid_for(ends := np.array([every.min(), every.max()]))
    return ends if grid and all(use.bears(grid.scale) for use in uses) else None


class _Moments:
    def __init__(self) -> None:
        self._sums: Array = np.zeros((), np.float32)
        self._rows = 0

    def add(self, array: Array) -> None:
        depth = array.shape[-1]
        span = max(n for n in range(RUN, _WIDEST_SPAN + 1, RUN) if depth % n == 0)
        spans = array.reshape(-1, depth // span, span).transpose(1, 0, 2)
        with np.errstate(all="ignore"):
            self._sums = self._sums + spans.transpose(0, 2, 1) @ spans
        self._rows += spans.shape[1]

    def result(self) -> Array | None:
        if not self._rows or not np.isfinite(self._sums).all():
            return None
        means = self._sums.diagonal(0, 1, 2).mean(1, dtype=np.float64)[:, None, None]
        span = self._sums.shape[-1]
        damping = _DAMPING + _DAMPING_PER_LACK * span / self._rows
        damped = self._sums / np.where(means > 0, means, 1) + damping * np.eye(span)
        return np.asarray(damped, np.float32)
