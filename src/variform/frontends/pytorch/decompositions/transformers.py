"""The fast paths of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten

_PADDING_MASK = 1


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    weight: Tensor,
    bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    projections = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    query, key, value = (
        functional.linear(*each).unflatten(2, (heads, -1)).transpose(1, 2) for each in projections
    )
    scores = query @ key.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    shares = scores.softmax(-1)
    result = functional.linear((shares @ value).transpose(1, 2).flatten(2), weight, bias)
    if not need_weights:
        return result, shares.new_empty(0)
    return result, shares.mean(1) if average_weights else shares


def _encoder_layer(x: Tensor, width: int, heads: int, *arguments: Any) -> Tensor:
    attention, (use_gelu, norm_first, epsilon) = arguments[:4], arguments[4:7]
    first_norm, second_norm, up, down = (arguments[at : at + 2] for at in range(7, 15, 2))
    mask, mask_type = (*arguments[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        options: dict[str, Any] = {"mask": mask, "need_weights": False, "mask_type": mask_type}
        return _attention(x, x, x, width, heads, *attention, **options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for step, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + step(functional.layer_norm(x, [width], *norm, epsilon))
        else:
            x = functional.layer_norm(x + step(x), [width], *norm, epsilon)
    return x


RULES = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
