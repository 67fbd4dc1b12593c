"""A model in which an input narrows any one layer, so that one build shows every layer's error."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from variform.builder import Scalar
from variform.builder.views import replace_op
from variform.compiler.observing import port
from variform.compiler.samples import Call
from variform.format import Module
from variform.ir.builtin import ModuleOp
from variform.ir.types import I32, FunctionType, TensorType
from variform.runtime import entropy
from variform.runtime.driver import Array
from variform.runtime.model import load
from variform.transforms.graph.fixed_scales import FixedScales, entry_point
from variform.transforms.graph.layers import layers_in, table_labels
from variform.transforms.graph.narrowing import narrowed
from variform.tuning.checking import output_errors
from variform.tuning.harness import Place

_SWITCH = "variform.switch"
# A layer's label, and a precision of integers.
Option = tuple[str, str]


def add_switch(root: ModuleOp, options: Sequence[Option]) -> None:
    """Has layers compute their options too. The new input is the position of the one to use."""
    function, scales, tables = entry_point(root), FixedScales(root), table_labels(root)
    assert function is not None
    switch = function.entry.add_argument(TensorType((), I32))
    function.arg_attrs = [*(function.arg_attrs or ()), port(_SWITCH, "int32", 0)]
    inputs, results = function.function_type.inputs, function.function_type.results
    function.function_type = FunctionType((*inputs, switch.type), results)

    def pick(position: int, wide: Scalar, narrow: Scalar, chosen: Scalar) -> Scalar:
        return chosen.equals(position).select(narrow, wide)

    for layer in layers_in(function):
        op, builder = layer.nest.op, layer.builder()
        result = builder.adopt(builder.ops.emit(op.clone()))
        for position, (label, precision) in enumerate(options):
            if label == layer.label:
                narrow = builder.adopt(narrowed(layer, precision, scales, label in tables).value)
                result = result.map(partial(pick, position), narrow, builder.adopt(switch))
        replace_op(op, [result.value])


def squared_errors(
    place: Place, module: Module, count: int, calls: Sequence[Call], seconds: float
) -> list[float]:
    """For each option, the mean over as many calls as there is time for. Runs in a worker."""
    model = load(module, device=place.device, threads=place.threads, verify=False)
    start, rows = time.monotonic(), list[list[float]]()

    def run(call: Call, position: int) -> dict[str, Array]:
        with entropy.frozen():
            return model.run({**call, _SWITCH: np.array(position, np.int32)})

    for call in calls:
        exact = run(call, -1)
        rows.append([max(output_errors(run(call, at), exact).values()) for at in range(count)])
        if (time.monotonic() - start) / len(rows) * (len(rows) + 1) > seconds:
            break
    return list(map(float, np.square(rows).mean(0)))
