"""Activation functions, in forms that neither overflow nor cancel."""

from collections.abc import Callable

from variform.builder import Scalar, Tensor, arrays, reducing
from variform.dialects import math, nn
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.reductions import position_of_extreme
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import product

OPERATORS = OperatorTable()


def sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + (-x).exp())


def softplus(x: Scalar) -> Scalar:
    return x.maximum(0) + (-abs(x)).exp().call(math.Log1pOp)


def elu(x: Scalar, alpha: float) -> Scalar:
    return (x < 0).select(x.call(math.ExpM1Op) * alpha, x)


def hard_sigmoid(x: Scalar, alpha: float, beta: float) -> Scalar:
    return (x * alpha + beta).clamp(0, 1)


def gelu(x: Tensor, tanh: bool = False) -> Tensor:
    return x.call(lambda value: nn.GeluOp(value, tanh=tanh))


def _shrink(x: Scalar, threshold: float, bias: float) -> Scalar:
    return (x < -threshold).select(x + bias, (x > threshold).select(x - bias, 0))


# For each function, the attributes that are its further arguments.
FUNCTIONS: dict[str, tuple[Callable[..., Scalar], tuple[str, ...]]] = {
    "Celu": (
        lambda x, alpha: (x < 0).select((x / alpha).call(math.ExpM1Op) * alpha, x),
        ("alpha",),
    ),
    "Elu": (elu, ("alpha",)),
    "HardSigmoid": (hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (lambda x: x * hard_sigmoid(x, 1 / 6, 0.5), ()),
    "LeakyRelu": (lambda x, alpha: (x < 0).select(x * alpha, x), ("alpha",)),
    "Mish": (lambda x: x * softplus(x).tanh(), ()),
    "Relu": (lambda x: x.maximum(0), ()),
    "Selu": (lambda x, alpha, gamma: elu(x, alpha) * gamma, ("alpha", "gamma")),
    "Shrink": (_shrink, ("lambd", "bias")),
    "Sigmoid": (sigmoid, ()),
    "Softplus": (softplus, ()),
    "Softsign": (lambda x: x / (1 + abs(x)), ()),
    "Swish": (lambda x, alpha: x * sigmoid(x * alpha), ("alpha",)),
    "ThresholdedRelu": (lambda x, alpha: (x > alpha).select(x, 0), ("alpha",)),
}


@OPERATORS.define(*FUNCTIONS, widen=True)
def activation(node: Node, x: Tensor) -> Tensor:
    function, attributes = FUNCTIONS[node.op_type]
    return x.map(lambda element: function(element, *map(node.float, attributes)))


@OPERATORS.define("Gelu", since=20, widen=True)
def gelu_operator(node: Node, x: Tensor) -> Tensor:
    return gelu(x, tanh=node.choice("approximate", "none", "tanh") == "tanh")


@OPERATORS.define("PRelu", widen=True)
def prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return x.map(lambda x, slope: (x < 0).select(x * slope, x), slope)


def _softmax(x: Tensor, axis: int) -> Tensor:
    return reducing.softmax(x.widened(), axis).astype(x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    wide = x.widened()
    shifted = wide - reducing.reduce(reducing.MAXIMUM, wide, [axis])
    # The greatest term is 1. Summed apart, it doesn't swallow the small ones.
    peaks = shifted.map(lambda x: x.equals(0).astype(x.dtype))
    others = shifted.map(lambda x: x.equals(0).select(0, x.exp()))
    count, rest = (reducing.reduce(reducing.SUM, each, [axis]) for each in (peaks, others))
    return (shifted - (count - 1 + rest).call(math.Log1pOp)).astype(x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    best = position_of_extreme(reducing.MAXIMUM, x.widened(), axis)
    positions = x.builder.generate([x.shape[axis]], lambda i: i.astype(best.dtype))
    return best.equals(arrays.along(positions, axis, x.rank)).astype(x.dtype)


_ALONG_AN_AXIS = {"Softmax": _softmax, "LogSoftmax": log_softmax, "Hardmax": _hardmax}


@OPERATORS.define(*_ALONG_AN_AXIS)
def over_trailing_axes(node: Node, x: Tensor) -> Tensor:
    axis = x.axis(node.int("axis"))
    rows = arrays.reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
    return arrays.reshape(_ALONG_AN_AXIS[node.op_type](rows, axis), x.shape)


@OPERATORS.define(*_ALONG_AN_AXIS, since=13)
def over_one_axis(node: Node, x: Tensor) -> Tensor:
    return _ALONG_AN_AXIS[node.op_type](x, node.int("axis"))
