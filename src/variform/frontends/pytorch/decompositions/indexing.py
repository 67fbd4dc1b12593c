"""Operators that read or write some elements, in terms of plain indexing and scatters."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from variform.frontends.pytorch import views

aten = torch.ops.aten


def _write_through(x: Tensor, view: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """A copy of `x` whose `view` holds some values."""
    offsets = view(torch.arange(x.numel()).view(x.shape))
    return aten.index_put(x.reshape(-1), [offsets], values.to(x.dtype)).view(x.shape)


def _diagonal_scatter(x: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _write_through(x, lambda offsets: offsets.diagonal(*args, **kwargs), values)


def _as_strided_scatter(
    x: Tensor, values: Tensor, size: Any, stride: Any, storage_offset: int | None = None
) -> Any:
    if not views.is_dense(x):
        return NotImplemented
    order = views.memory_order(x)
    offset = 0 if storage_offset is None else storage_offset - x.storage_offset()
    written = _write_through(x.permute(order), lambda n: n.as_strided(size, stride, offset), values)
    return written.permute(views.inverted(order))


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = aten.index_put(x.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate)
    return flat.view(x.shape)


def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    shape = [-1 if axis == dim % source.dim() else 1 for axis in range(source.dim())]
    spread = index.long().reshape(shape).expand(source.shape)
    return x.scatter_reduce(dim, spread, source, reduce, include_self=include_self)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    # The first element is never chosen, but can be read where the source is empty.
    padded = torch.cat([source.new_zeros(1), source.reshape(-1)])
    return torch.where(mask, padded[mask.reshape(-1).cumsum(0)].view(x.shape), x)


def _bucketize(x: Any, boundaries: Tensor, **options: bool) -> Tensor:
    return torch.searchsorted(boundaries, x, **options)


def _search_for_number(ascending: Tensor, number: Any, **options: Any) -> Tensor:
    x = torch.full((), number, dtype=torch.result_type(ascending, number))
    return torch.searchsorted(ascending, x, **options)


def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor, ...]:
    """The other results serve gradients. Rows that don't count go to a spare bag."""
    count = offsets.shape[0] - include_last_offset
    bags = torch.searchsorted(offsets, torch.arange(indices.shape[0]), right=True) - 1
    bags = torch.where(indices == padding_idx, count, bags)
    rows = (
        table[indices]
        if per_sample_weights is None
        else table[indices] * per_sample_weights[:, None]
    )
    empty = table.new_zeros(count + 1, table.shape[1])
    result = _index_reduce(empty, 0, bags, rows, ("sum", "mean", "amax")[mode], include_self=False)
    return result[:count], *(offsets.new_zeros(0) for _ in range(3))


def _renormalize(table: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    rows = table[indices]
    norms = torch.linalg.vector_norm(rows, norm_type, -1, keepdim=True)
    scaled = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return aten.index_put(table, [indices], scaled)


RULES = {
    aten._embedding_bag.default: _embedding_bag,
    aten._embedding_bag_forward_only.default: _embedding_bag,
    aten.as_strided_scatter.default: _as_strided_scatter,
    aten.bucketize.Scalar: _bucketize,
    aten.bucketize.Tensor: _bucketize,
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten.embedding_renorm.default: _renormalize,
    aten.index_reduce.default: _index_reduce,
    aten.masked_scatter.default: _masked_scatter,
    aten.put.default: _put,
    aten.searchsorted.Scalar: _search_for_number,
    aten.take.default: lambda x, index: aten.index(x.reshape(-1), [index]),
}
