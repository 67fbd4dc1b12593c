"""Operators whose results lie in memory otherwise in PyTorch's tracer than in eager mode."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._prims_common import suggest_memory_format
from torch.nn import functional
from torch.overrides import TorchFunctionMode

aten = torch.ops.aten


class IdleDropout(TorchFunctionMode):
    """Dropout that is off gives its very input, where the tracer would give a copy."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is functional.dropout and (not kwargs["training"] or kwargs["p"] == 0):
            return args[0]
        return function(*args, **kwargs)


def _unique_slices(x: Tensor, dim: int, *wanted: bool) -> Any:
    """The slices lie one after another."""
    if not x.dim() or dim == 0:
        return NotImplemented
    values, *others = aten.unique_dim(x.movedim(dim, 0), 0, *wanted)
    return values.movedim(0, dim), *others


def _unique_runs(x: Tensor, inverse: bool = False, counts: bool = False, dim: Any = None) -> Any:
    if dim is None or not x.dim() or dim == 0:
        return NotImplemented
    values, *others = aten.unique_consecutive(x.movedim(dim, 0), inverse, counts, 0)
    return values.movedim(0, dim), *others


def _in_format_of_input(op: Any, x: Tensor, *args: Any) -> Tensor:
    return decomposition_table[op](x, *args).contiguous(memory_format=suggest_memory_format(x))


RULES = {
    aten.max_unpool2d.default: partial(_in_format_of_input, aten.max_unpool2d.default),
    aten.unique_consecutive.default: _unique_runs,
    aten.unique_dim.default: _unique_slices,
}
