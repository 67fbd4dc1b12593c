"""What ONNX Runtime's optimizer makes of quantized convolutions and pools: images in NHWC."""

from variform.builder import Tensor, arrays
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops import pooling, quantized
from variform.frontends.onnx.table import MICROSOFT, OperatorTable

OPERATORS = OperatorTable()


@OPERATORS.define("QLinearConv", domain=MICROSOFT)
def qlinear_conv(node: Node, x: Tensor, *inputs: Tensor) -> Tensor:
    if not node.flag("channels_last"):
        return quantized.qlinear_conv(node, x, *inputs)
    result = quantized.qlinear_conv(node, arrays.move_axis(x, -1, 1), *inputs)
    return arrays.move_axis(result, 1, -1)


@OPERATORS.define("NhwcMaxPool", domain=MICROSOFT)
def max_pool(node: Node, x: Tensor) -> Tensor:
    return arrays.move_axis(pooling.max_pool(node, arrays.move_axis(x, -1, 1))[0], 1, -1)
