"""The cases of `interpolate` in which ONNX's `Resize` would pick or weigh other pixels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decompositions as theirs

aten = torch.ops.aten


def _are_whole(scales: Sequence[Any]) -> bool:
    return all(
        scale is None or (isinstance(scale, int | float) and not scale % 1) for scale in scales
    )


def _nearest(x: Tensor, shape: Any, scales: Any) -> Any:
    """PyTorch finds each pixel in `float32`, which can miss the exact one."""
    pairs = zip(shape or (), x.shape[2:], strict=False)
    repeats = all(isinstance(n, int) and isinstance(m, int) and not n % m for n, m in pairs)
    is_plain = repeats and _are_whole(scales or ())
    return NotImplemented if is_plain else theirs._upsample_nearest_vec(x, shape, scales)


def _smooth(
    general: Callable[..., Tensor], x: Tensor, shape: Any, aligned: bool, scales: Any
) -> Any:
    is_plain = x.is_floating_point() and _are_whole(scales or ())
    return NotImplemented if is_plain else general(x, shape, aligned, scales)


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _keys_cubic(distance: Tensor) -> Tensor:
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


def _antialiased(
    kernel: Callable[[Tensor], Tensor],
    x: Tensor,
    shape: Sequence[int],
    aligned: bool,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Any:
    if not aligned and _are_whole([scales_h, scales_w]):
        return NotImplemented
    result = x.to(torch.promote_types(x.dtype, torch.float32))
    for old, new, scale in zip(x.shape[2:], shape, (scales_h, scales_w), strict=True):
        step = theirs._compute_scale(old, new, aligned, scale)
        sources, targets = (torch.arange(n, dtype=result.dtype)[:, None] + 0.5 for n in (old, new))
        weights = kernel((sources - targets.T * step).abs() / torch.sym_max(step, 1.0))
        result = result.mT @ (weights / weights.sum(0))
    return (result if x.is_floating_point() else result.round().clamp(0, 255)).to(x.dtype)


RULES = {
    aten._upsample_bicubic2d_aa.default: partial(_antialiased, _keys_cubic),
    aten._upsample_bilinear2d_aa.default: partial(_antialiased, _triangle),
    aten.upsample_bicubic2d.vec: partial(_smooth, theirs.upsample_bicubic2d_vec),
    aten.upsample_bilinear2d.vec: partial(_smooth, theirs._upsample_linear_vec),
    aten.upsample_linear1d.vec: partial(_smooth, theirs._upsample_linear_vec),
    aten.upsample_nearest1d.vec: _nearest,
    aten.upsample_nearest2d.vec: _nearest,
    aten.upsample_nearest3d.vec: _nearest,
    aten.upsample_trilinear3d.vec: partial(_smooth, theirs._upsample_linear_vec),
}
