"""A user's sample inputs, as the calls that they stand for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from variform.errors import InputError
from variform.ir.core import Operation
from variform.runtime.driver import Array
from variform.runtime.samples import UNNAMED, zipped
from variform.runtime.signature import TensorSpec, check_names, convert
from variform.transforms.graph.fixed_scales import entry_point
from variform.transforms.ports import port_row

Call = Mapping[str, Array]


def input_specs(root: Operation) -> list[TensorSpec]:
    function = entry_point(root)
    ports = (function.arg_attrs or ()) if function else ()
    return [TensorSpec.from_json(port_row(port)) for port in ports]


def named(sample: Any, specs: Sequence[TensorSpec]) -> dict[str, Any]:
    inputs = dict(sample) if isinstance(sample, Mapping) else {UNNAMED: sample}
    if UNNAMED in inputs and all(spec.name != UNNAMED for spec in specs):
        if len(specs) != 1:
            names = ", ".join(spec.name for spec in specs) or "none"
            raise InputError(f"say which input each array is for; the model's are: {names}")
        inputs[specs[0].name] = inputs.pop(UNNAMED)
    return inputs


def calls_in(samples: Any, specs: Sequence[TensorSpec]) -> list[Call]:
    """`samples` is one or many. Each is a dict, or an array for the only input.

    Arrays may stack several calls: on an axis of their own, or on a first axis of fixed size.
    """
    is_one = isinstance(samples, Mapping) or hasattr(samples, "shape")
    if not is_one and (isinstance(samples, str | bytes) or not isinstance(samples, Iterable)):
        raise InputError(f"samples are dicts of arrays, not a {type(samples).__name__}")
    calls: list[Call] = []
    for sample in [samples] if is_one else samples:
        check_names(list(inputs := named(sample, specs)), specs)
        calls += zipped({s.name: _unstacked(convert(inputs[s.name], s), s) for s in specs})
    if not calls:
        raise InputError("there are no samples")
    return calls


def halved(call: Call, specs: Sequence[TensorSpec]) -> list[Call]:
    """Two calls with half of a batch each; or the call alone, if it has no batch to split."""
    sizes = {array.shape[:1] for array in call.values()}
    is_free = all(spec.shape and isinstance(spec.shape[0], str) for spec in specs)
    if not is_free or len(sizes) != 1 or sizes.pop() < (2,):
        return [call]
    return list(zipped({name: np.array_split(array, 2) for name, array in call.items()}))


def _unstacked(array: Array, spec: TensorSpec) -> list[Array]:
    if array.ndim == len(spec.shape) + 1:
        return list(map(np.asarray, array))
    rows = spec.shape[0] if array.ndim and array.ndim == len(spec.shape) else None
    if isinstance(rows, int) and 0 < rows < len(array) and len(array) % rows == 0:
        return np.split(array, len(array) // rows)
    return [array]
