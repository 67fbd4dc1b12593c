"""Normalizations. A variance is always taken about the mean, so a large mean costs no precision."""

from collections.abc import Sequence

from variform.builder import Tensor, arrays, reducing
from variform.builder.dtypes import FLOAT32
from variform.builder.reducing import SUM
from variform.dialects import math
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.pooling import pool
from variform.frontends.onnx.ops.windows import Window
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import product

OPERATORS = OperatorTable()


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    mean = reducing.mean(x, axes)
    centered = x - mean
    return mean, reducing.mean(centered * centered, axes)


def _per_channel(parameter: Tensor, x: Tensor) -> Tensor:
    arrays.require_shape(parameter, x.shape[1:2], "each parameter")
    return arrays.along(parameter.astype(x.dtype), 1, x.rank)


def _not_grown(result: Tensor, x: Tensor) -> Tensor:
    """Parameters broadcast to the input, and never the input to them."""
    arrays.require_shape(result, x.shape, "the input, broadcast with its scale and bias,")
    return result


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None, axis: int, epsilon: float) -> Tensor:
    scaled = reducing.standardize(x.widened(), axis, epsilon) * scale.widened()
    return _not_grown(scaled if bias is None else scaled + bias.widened(), x).astype(x.dtype)


def rms_norm(x: Tensor, scale: Tensor, axis: int, epsilon: float) -> Tensor:
    wide = x.widened()
    power = reducing.mean(wide * wide, range(x.axis(axis), x.rank))
    normal = (wide / (power + epsilon).sqrt()).astype(scale.dtype)
    return _not_grown(normal.widened() * scale.widened(), x).astype(scale.dtype)


@OPERATORS.define("LayerNormalization")
def layer_normalization(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None
) -> list[Tensor]:
    axis, epsilon = x.axis(node.int("axis", -1)), node.float("epsilon", 1e-5)
    outputs = [layer_norm(x, scale, bias, axis, epsilon)]
    if node.output_count > 1:
        mean, variance = moments(x.widened(), range(axis, x.rank))
        stash = node.dtype("stash_type", mean.dtype)
        outputs += [mean.astype(stash), (1 / (variance + epsilon).sqrt()).astype(stash)]
    return outputs


def inverse_rms(x: Tensor, axis: int, epsilon: float) -> Tensor:
    wide = x.widened()
    power = reducing.mean(wide * wide, range(x.axis(axis), x.rank))
    return (1 / (power + epsilon).sqrt()).astype(FLOAT32)


@OPERATORS.define("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: Node, x: Tensor, scale: Tensor) -> list[Tensor | None]:
    axis, epsilon = node.int("axis", -1), node.float("epsilon", 1e-5)
    inverse = inverse_rms(x, axis, epsilon) if node.wants(1) else None
    return [rms_norm(x, scale, axis, epsilon), inverse]


@OPERATORS.define("BatchNormalization")
def batch_normalization(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> list[Tensor]:
    wide = x.widened() if x.rank > 1 else arrays.unsqueeze(x.widened(), 1)
    parameters = [scale, bias, mean, variance]
    if node.flag("spatial", True):
        factor, offset, center, spread = (_per_channel(each, wide) for each in parameters)
    else:
        factor, offset, center, spread = (each.astype(wide.dtype) for each in parameters)
    running = []
    if node.flag("training_mode"):
        momentum = node.float("momentum")
        seen = moments(wide, [0, *range(2, wide.rank)])
        for old, new, given in zip((center, spread), seen, (mean, variance), strict=True):
            running.append(
                arrays.flatten(old * momentum + new * (1 - momentum)).astype(given.dtype)
            )
        center, spread = seen
    result = (wide - center) * (factor / (spread + node.float("epsilon")).sqrt()) + offset
    return [arrays.reshape(result.astype(x.dtype), x.shape), *running]


@OPERATORS.define("InstanceNormalization", widen=True)
def instance_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return layer_norm(x, _per_channel(scale, x), _per_channel(bias, x), 2, node.float("epsilon"))


@OPERATORS.define("GroupNormalization", widen=True)
def group_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups = node.int("num_groups")
    grouped = arrays.reshape(x, [x.shape[0], groups, x.shape[1] // groups * product(x.shape[2:])])
    normal = reducing.standardize(grouped, 2, node.float("epsilon"))
    if node.opset >= 21:
        normal = arrays.reshape(normal, x.shape)
    return arrays.reshape(
        normal * _per_channel(scale, normal) + _per_channel(bias, normal), x.shape
    )


@OPERATORS.define("MeanVarianceNormalization", widen=True)
def early_mean_variance_normalization(node: Node, x: Tensor) -> Tensor:
    """As ONNX Runtime has it, before ONNX did."""
    mean, variance = moments(x, [0, 1, 2, 3] if node.flag("across_channels") else [0, 2, 3])
    return (x - mean) / variance.sqrt() if node.flag("normalize_variance", True) else x - mean


@OPERATORS.define("MeanVarianceNormalization", since=9, widen=True)
def mean_variance_normalization(node: Node, x: Tensor) -> Tensor:
    mean, variance = moments(x, node.ints("axes") or range(x.rank))
    return (x - mean) / (variance.sqrt() + node.float("epsilon", 1e-9))


@OPERATORS.define("LpNormalization", widen=True)
def lp_normalization(node: Node, x: Tensor) -> Tensor:
    order, axes = node.int("p"), [node.int("axis")]
    if order not in (1, 2):
        raise CompileError(f"p {order} is not one of 1, 2")
    total = reducing.reduce(SUM, abs(x) if order == 1 else x * x, axes)
    norm = total if order == 1 else total.sqrt()
    return x.map(lambda x, norm: norm.equals(0).select(0, x / norm), norm)


@OPERATORS.define("LRN", widen=True)
def local_response_normalization(node: Node, x: Tensor) -> Tensor:
    size, channels = node.int("size"), x.shape[x.axis(1)]
    node.host.require_at_least(min(size, 1) * channels, 1, "size and channels must be positive")
    window = Window(channels, size, 1, 1, (size - 1) // 2, size // 2, channels)
    power = arrays.move_axis(pool(SUM, arrays.move_axis(x * x, 1, -1), [window]), -1, 1)
    base = power * (node.float("alpha") / size) + node.float("bias")
    return x / base.call(math.PowFOp, node.float("beta"))
