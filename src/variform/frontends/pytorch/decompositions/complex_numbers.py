"""Arithmetic on complex numbers, in terms of their parts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from variform.frontends.pytorch.encoding import is_complex

aten = torch.ops.aten


def _parts(x: Any) -> tuple[Any, Any]:
    if not isinstance(x, Tensor):
        return (x.real, x.imag) if isinstance(x, complex) else (x, 0)
    if not x.is_complex():
        return x, 0
    pairs = torch.view_as_real(x.resolve_conj())
    return pairs[..., 0], pairs[..., 1]


def _joined(real: Any, imaginary: Any, dtype: torch.dtype) -> Tensor:
    parts = (
        x.to(dtype.to_real()) if isinstance(x, Tensor) else torch.full((), x, dtype=dtype.to_real())
        for x in (real, imaginary)
    )
    return torch.complex(*parts)


def _add(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y if alpha == 1 else y * alpha)
    return _joined(a + c, b + d, torch.result_type(x, y))


def _multiply(x: Any, y: Any) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    if not is_complex(y):
        return _joined(a * c, b * c, torch.result_type(x, y))
    return _joined(a * c - b * d, a * d + b * c, torch.result_type(x, y))


def _divide(x: Any, y: Any) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    if not is_complex(y):
        return _joined(a / c, b / c, torch.result_type(x, y))
    size = abs(y)
    c, d = c / size, d / size
    return _joined((a * c + b * d) / size, (b * c - a * d) / size, torch.result_type(x, y))


def _matmul(x: Tensor, y: Tensor) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    return torch.complex(a @ c - b @ d, a @ d + b @ c)


def _conjugate(x: Tensor) -> Tensor:
    real, imaginary = _parts(x)
    return torch.complex(real, -imaginary)


def _polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())


def _angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.atan2(*_parts(x)[::-1])
    return torch.where(x.isnan(), x, (x < 0) * torch.full_like(x / 1, torch.pi))


def _convert(x: Tensor, dtype: torch.dtype | None = None, **placement: Any) -> Any:
    dtype = dtype or x.dtype
    if not x.is_complex() and not dtype.is_complex:
        return NotImplemented
    real, imaginary = _parts(x)
    if dtype.is_complex:
        return _joined(real, imaginary, dtype)
    return (real != 0) | (imaginary != 0) if dtype == torch.bool else real.to(dtype, copy=True)


def _full(shape: Any, value: Any, dtype: torch.dtype | None = None, **placement: Any) -> Any:
    if dtype is None or not dtype.is_complex:
        return NotImplemented
    return torch.complex(*(torch.full(shape, x, dtype=dtype.to_real()) for x in _parts(value)))


def _pad(x: Tensor, pads: Any, value: Any = 0) -> Tensor:
    pairs = zip(_parts(x), _parts(value), strict=True)
    return torch.complex(*(aten.constant_pad_nd(part, pads, fill) for part, fill in pairs))


def _where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    return _joined(
        torch.where(condition, a, c), torch.where(condition, b, d), torch.result_type(x, y)
    )


def _real_signal(x: Tensor, axes: list[int], normalization: int, length: int) -> Tensor:
    """The half of the spectrum that isn't given is the conjugate of the other, reversed."""
    *others, last = axes
    x = aten._fft_c2c(x, others, normalization, False) if others else x
    mirrored = _conjugate(x.narrow(last, 1, (length - 1) // 2)).flip(last)
    whole = torch.cat([x.narrow(last, 0, length // 2 + 1), mirrored], last)
    return _parts(aten._fft_c2c(whole, [last], normalization, False))[0].clone()


def _if_complex(rule: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda *args, **kwargs: rule(*args, **kwargs) if is_complex(args) else NotImplemented


_RULES_FOR_COMPLEX: dict[Callable[..., Any], list[Any]] = {
    _add: [aten.add.Tensor, aten.add.Scalar],
    (lambda x, y, alpha=1: _add(x, y, -alpha)): [aten.sub.Tensor, aten.sub.Scalar],
    _multiply: [aten.mul.Tensor, aten.mul.Scalar],
    _divide: [aten.div.Tensor, aten.div.Scalar],
    _matmul: [aten.mm.default, aten.bmm.default, aten.matmul.default],
    _conjugate: [aten._conj.default, aten._conj_physical.default, aten.conj_physical.default],
    _pad: [aten.constant_pad_nd.default],
    _where: [aten.where.self],
    (lambda x: x * -1): [aten.neg.default],
    (lambda x: torch.hypot(*_parts(x))): [aten.abs.default],
    (lambda x: _polar(_parts(x)[0].exp(), _parts(x)[1])): [aten.exp.default],
    (lambda x, y, *_: _convert(y, x.dtype).expand(x.shape).clone()): [aten.copy.default],
}
RULES = {
    **{op: _if_complex(rule) for rule, ops in _RULES_FOR_COMPLEX.items() for op in ops},
    aten._fft_c2r.default: _real_signal,
    aten._neg_view.default: torch.neg,
    aten._to_copy.default: _convert,
    aten.angle.default: _angle,
    aten.full.default: _full,
    aten.polar.default: _polar,
    torch.ops.prims.convert_element_type.default: _convert,
}
