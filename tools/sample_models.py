"""Small models that between them have every family of kernel."""

import numpy as np

from tests.fixtures.models import CASES, pattern
from tests.support.onnx_models import parse_model


def _weights(*shape, dtype=np.float32):
    return pattern(shape, 23, dtype) / dtype(16)


def transformer():
    text = """g (int64[b, n] ids, float[b, 1, 1, n] mask) => (y) {
        e = Gather(table, ids)
        x = LayerNormalization(e, gain)
        p = MatMul(x, square)
        h = Reshape(p, heads)
        q = Transpose<perm = [0, 2, 1, 3]>(h)
        k = Transpose<perm = [0, 2, 3, 1]>(h)
        s = MatMul(q, k)
        m = Add(s, mask)
        w = Softmax(m)
        a = MatMul(w, q)
        t = Transpose<perm = [0, 2, 1, 3]>(a)
        j = Reshape(t, joined)
        u = MatMul(j, wide)
        g = Gelu(u)
        y = LogSoftmax(g)
    }"""
    sizes = {"heads": [0, 0, 2, 32], "joined": [0, 0, 64]}
    weights = {"table": _weights(9, 64), "square": _weights(64, 64), "wide": _weights(64, 200)}
    return parse_model(text, gain=_weights(64), **weights, **sizes)


def convnet():
    text = """g (float[1, 3, 64, 64] x) => (y) {
        a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, stem)
        b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1]>(b, dense)
        d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
        e = Conv<pads = [1, 1, 1, 1], group = 64>(d, depthwise)
        f = Conv(e, pointwise)
        g = GlobalAveragePool(f)
        h = Flatten(g)
        y = Gemm<transB = 1>(h, classes)
    }"""
    filters = {"stem": _weights(64, 3, 3, 3), "dense": _weights(64, 64, 3, 3)}
    filters |= {"depthwise": _weights(64, 1, 3, 3), "pointwise": _weights(32, 64, 1, 1)}
    return parse_model(text, classes=_weights(10, 32), **filters)


def quantized():
    text = """g (float[n, 64] x, float[1, 16, 8, 8] image) => (y, z) {
        q, scale, zero = DynamicQuantizeLinear(x)
        i = MatMulInteger(q, bytes, zero)
        f = Cast<to = 1>(i)
        a = Mul(f, scale)
        y = com.microsoft.MatMulNBits<K = 64, N = 32, bits = 4, block_size = 32>(a, nibbles, scales)
        b = QuantizeLinear(image, step, middle)
        c = DequantizeLinear(b, step, middle)
        w = DequantizeLinear<axis = 0>(filters, steps)
        d = Conv<pads = [1, 1, 1, 1]>(c, w)
        z = QuantizeLinear(d, step, middle)
    }"""
    weights = {"bytes": pattern((64, 64), 251, np.int8), "scales": _weights(64)}
    weights["nibbles"] = pattern((32, 2, 16), 251, np.int8).view(np.uint8)
    weights |= {"filters": pattern((16, 16, 3, 3), 251, np.int8), "steps": _weights(16) + 2}
    return parse_model(text, step=np.float32(0.1), middle=np.uint8(120), **weights)


def halves():
    text = "g (float16[n, 64] x) => (y) { p = MatMul(x, w)  r = Tanh(p)  y = ReduceSum(r, first) }"
    return parse_model(text, w=_weights(64, 64, dtype=np.float16), first=[0])


def control():
    return CASES["control"].model


SAMPLES = {model.__name__: model for model in (transformer, convnet, quantized, halves, control)}
