"""Statistics, distances, windows and random numbers."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

aten = torch.ops.aten


def _ranked(x: Tensor, rank: Any, dim: int, keepdim: bool) -> tuple[Tensor, ...]:
    """The element that comes at some rank when an axis is sorted, and its position."""
    if not x.dim():
        return x.clone(), x.new_zeros((), dtype=torch.int64)
    found = [each.gather(dim, rank) for each in x.sort(dim=dim, stable=True)]
    return tuple(each if keepdim else each.squeeze(dim) for each in found)


def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    rank = torch.full_like(x.sum(dim, keepdim=True), k - 1, dtype=torch.int64)
    return _ranked(x, rank, dim, keepdim)


def _median(skips_nan: bool, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The lower of the middle two. NaNs are sorted to the end."""
    numbers = (x == x).sum(dim, keepdim=True)
    rank = (numbers - 1).clamp(min=0) // 2
    if not skips_nan:
        rank = torch.where(x.isnan().any(dim, keepdim=True), numbers, rank)
    return _ranked(x, rank, dim, keepdim)


def _median_of_all(skips_nan: bool, x: Tensor) -> Tensor:
    return _median(skips_nan, x.reshape(-1), 0)[0]


def _histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    x = x.reshape(-1)
    low, high = x.new_full((), min), x.new_full((), max)
    if min == max and x.numel():
        low, high = x.amin(), x.amax()
    low, high = torch.where(low == high, low - 1, low), torch.where(low == high, high + 1, high)
    is_inside = (x >= low) & (x <= high)
    places = torch.where(is_inside, (x - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
    return x.new_zeros(bins).scatter_add(0, places, is_inside.to(x.dtype))


def _distances(x: Tensor, y: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def _pair_distances(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


def _add_products(x: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


def _trilinear(*args: Any) -> Tensor:
    factors, new_axes, summed = list(args[:3]), args[3:6], args[6]
    for at, axes in enumerate(new_axes):
        for axis in sorted(axes):
            factors[at] = factors[at].unsqueeze(axis)
    letters = "".join(chr(ord("a") + axis) for axis in range(factors[0].dim()))
    staying = "".join(letter for axis, letter in enumerate(letters) if axis not in summed)
    return torch.einsum(f"{letters},{letters},{letters}->{staying}", *factors)


def _cosine_window(
    terms: tuple[float, ...], length: int, periodic: bool = True, **placement: Any
) -> Tensor:
    steps = torch.arange(length, dtype=placement.get("dtype") or torch.get_default_dtype())
    if length == 1:
        return torch.ones_like(steps)
    angles = steps * (2 * math.pi / (length - (not periodic)))
    return sum((angles * k).cos() * term for k, term in enumerate(terms))


def _hamming_window(
    length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **placement: Any
) -> Tensor:
    return _cosine_window((alpha, -beta), length, periodic, **placement)


def _whole_steps(start: Any, end: Any, steps: int) -> Tensor:
    """For integer results, eager PyTorch drops the ends' fractions, and steps in 64 bits."""
    start, end = (_as_double(each).trunc() for each in (start, end))
    counts = torch.arange(steps, dtype=torch.float64)
    step = (end - start) / max(steps - 1, 1)
    is_early = counts < max(steps // 2, 1)
    return torch.where(is_early, start + step * counts, end - step * (steps - 1 - counts))


def _as_double(x: Any) -> Tensor:
    return x.double() if isinstance(x, Tensor) else torch.full((), x, dtype=torch.float64)


def _spaced(op: Any, start: Any, end: Any, steps: int, *base: float, **options: Any) -> Any:
    dtype = options.get("dtype")
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return decomposition_table[op](start, end, steps, *base, **options)
    values = _whole_steps(start, end, steps)
    if op.overloadpacket is aten.logspace:
        values = torch.pow(base[0] if base else 10.0, values)
    return values.to(dtype)


def _like(op: Any, x: Tensor, *args: Any, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return op(*args, x.shape, dtype=dtype or x.dtype)


def _uniform(x: Tensor, low: float = 0, high: float = 1, **_: Any) -> Tensor:
    return torch.rand_like(x) * (high - low) + low


def _normal(mean: Any, std: Any = 1, size: Any = None, dtype: Any = None, **_: Any) -> Tensor:
    if size is None:
        total = mean + std
        size, dtype = total.shape, total.dtype
    return torch.randn(size, dtype=dtype) * std + mean


def _bernoulli(x: Tensor, p: Any = 0.5, **_: Any) -> Tensor:
    return (torch.rand(x.shape) < p).to(x.dtype)


def _multinomial(weights: Tensor, count: int, replacement: bool = False, **_: Any) -> Tensor:
    if replacement:
        running = weights.float().cumsum(-1)
        draws = torch.rand(*weights.shape[:-1], count) * running[..., -1:]
        return torch.searchsorted(running, draws, right=True)
    # A race: each entry arrives after an exponential time, at the rate of its weight.
    times = -torch.log1p(-torch.rand(weights.shape)) / weights
    return times.topk(count, largest=False).indices


_SPACINGS = [
    getattr(packet, overload)
    for packet in (aten.linspace, aten.logspace)
    for overload in ("default", "Scalar_Tensor", "Tensor_Scalar", "Tensor_Tensor")
]
RULES = {
    **{op: partial(_spaced, op) for op in _SPACINGS},
    aten._cdist_forward.default: _distances,
    aten._pdist_forward.default: _pair_distances,
    aten._trilinear.default: _trilinear,
    aten.addbmm.default: _add_products,
    aten.bernoulli.p: _bernoulli,
    aten.bernoulli.Tensor: _bernoulli,
    aten.blackman_window.default: partial(_cosine_window, (0.42, -0.5, 0.08)),
    aten.blackman_window.periodic: partial(_cosine_window, (0.42, -0.5, 0.08)),
    aten.hamming_window.default: _hamming_window,
    aten.hamming_window.periodic: _hamming_window,
    aten.hamming_window.periodic_alpha: _hamming_window,
    aten.hamming_window.periodic_alpha_beta: _hamming_window,
    aten.histc.default: _histogram,
    aten.kthvalue.default: _kth_value,
    aten.median.default: partial(_median_of_all, False),
    aten.median.dim: partial(_median, False),
    aten.multinomial.default: _multinomial,
    aten.nanmedian.default: partial(_median_of_all, True),
    aten.nanmedian.dim: partial(_median, True),
    aten.normal.float_float: _normal,
    aten.normal.float_Tensor: _normal,
    aten.normal.Tensor_float: _normal,
    aten.normal.Tensor_Tensor: _normal,
    aten.normal_functional.default: lambda x, mean=0, std=1, **_: _normal(
        mean, std, x.shape, x.dtype
    ),
    aten.rand_like.default: partial(_like, torch.rand),
    aten.randint.default: partial(torch.randint, 0),
    aten.randint_like.default: partial(_like, partial(torch.randint, 0)),
    aten.randint_like.low_dtype: partial(_like, torch.randint),
    aten.randn_like.default: partial(_like, torch.randn),
    aten.randperm.default: lambda n, dtype=None, **_: (
        torch.rand(n).argsort().to(dtype or torch.int64)
    ),
    aten.uniform.default: _uniform,
}
