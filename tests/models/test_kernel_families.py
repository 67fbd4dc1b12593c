"""The kernels that small architectures get. A lost fusion shows here as a longer list."""

import numpy as np
import pytest

from tests.support.graph_passes import floats, graph
from tools import sample_models
from variform import compiler
from variform.dialects import flow


def encoder_layer():
    body = """
        q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
        qb = Add(q, bias)  kb = Add(k, bias)  vb = Add(v, bias)
        q4 = Reshape(qb, heads)  k4 = Reshape(kb, heads)  v4 = Reshape(vb, heads)
        qh = Transpose<perm=[0,2,1,3]>(q4)  kh = Transpose<perm=[0,2,3,1]>(k4)
        vh = Transpose<perm=[0,2,1,3]>(v4)
        s = MatMul(qh, kh)  d = Div(s, root)  m = Add(d, mask)  p = Softmax(m)  o = MatMul(p, vh)
        t = Transpose<perm=[0,2,1,3]>(o)  j = Reshape(t, joined)
        a = MatMul(j, wo)  r = Add(a, x)  h = LayerNormalization(r, bias)
        u = MatMul(h, up)  g = Gelu(u)  f = MatMul(g, down)  e = Add(f, h)
        y = LayerNormalization(e, bias)
    """
    weights = {f"w{name}": floats(64, 64, seed=seed) for seed, name in enumerate("qkvo")}
    weights |= {"bias": floats(64), "up": floats(64, 96), "down": floats(96, 64)}
    sizes = {"heads": [0, 0, 2, 32], "joined": [0, 0, 64], "root": np.float32(32**0.5)}
    return graph("float[b, n, 64] x, float[b, 1, 1, n] mask", body, **weights, **sizes)


def decoder_step():
    """RMSNorm spelled out, attention over a growing cache, and a gated MLP."""
    body = """
        sq = Mul(x, x)  mean = ReduceMean(sq, last)  safe = Add(mean, epsilon)  root = Sqrt(safe)
        unit = Div(x, root)  h = Mul(unit, gain)
        q = MatMul(h, wq)  k = MatMul(h, wk)  keys = Concat<axis=0>(past, k)  kt = Transpose(keys)
        s = MatMul(q, kt)  p = Softmax(s)  o = MatMul(p, keys)
        g = MatMul(o, gate)  z = Sigmoid(g)  silu = Mul(g, z)  u = MatMul(o, up)  m = Mul(silu, u)
        f = MatMul(m, down)  y = Add(f, x)
    """
    names = ("wq", "wk", "gate", "up", "down")
    weights = {name: floats(32, 32, seed=seed) for seed, name in enumerate(names)}
    constants = {"gain": floats(32), "last": [-1], "epsilon": np.float32(1e-6)}
    return graph("float[n, 32] x, float[p, 32] past", body, "y keys", **weights, **constants)


def residual_block():
    body = """
        s = Conv(x, stem)  a = Conv<pads=[1,1,1,1]>(s, first)  r = Relu(a)
        b = Conv<pads=[1,1,1,1]>(r, second)
        n = BatchNormalization(b, shift, shift, shift, variance)
        t = Add(n, s)  u = Relu(t)  y = GlobalAveragePool(u)
    """
    weights = {"first": floats(64, 64, 3, 3), "second": floats(64, 64, 3, 3, seed=1)}
    weights |= {"stem": floats(64, 3, 1, 1), "shift": floats(64), "variance": floats(64) ** 2}
    return graph("float[1, 3, 24, 24] x", body, **weights)


def inverted_bottleneck():
    body = """
        a = Conv(x, expand)  b = Clip(a, low, high)
        c = Conv<group=48, pads=[1,1,1,1]>(b, depthwise)  d = Clip(c, low, high)
        e = Conv(d, project)  y = GlobalAveragePool(e)
    """
    weights = {"expand": floats(48, 16, 1, 1), "project": floats(16, 48, 1, 1)}
    limits = {"low": np.float32(0), "high": np.float32(6)}
    return graph("float[1, 16, 14, 14] x", body, depthwise=floats(48, 1, 3, 3), **weights, **limits)


def kernels(model, target):
    """The family and roles of each dispatch's kernel, in order."""
    root = compiler.compile_to(model, "dispatch", None, compiler.Options(target))
    (module,) = root.body
    words = []
    for dispatch in module.find_all(flow.DispatchOp):
        kind = module.symbol(dispatch.kernel).attributes[flow.KERNEL]
        assert dispatch.kernel.startswith(f"{kind.family}_")
        words.append(":".join((kind.family, *kind.roles)))
    return words


DENSE, WINDOW = "contraction:packed", "convolution:packed"
# The middle two derive the transformed weights at load, and multiply by them.
WINOGRAD = f"winograd contraction {DENSE} winograd"
ENCODER = (
    f"{DENSE} {DENSE} {DENSE} elementwise attention {DENSE} reduction {DENSE} {DENSE} reduction"
)
DECODER = f"reduction {DENSE} elementwise {DENSE} reduction reduction contraction" + f" {DENSE}" * 3
EXPECTED = {
    (encoder_layer, "x86-64-v3"): ENCODER,
    (encoder_layer, "vulkan"): ENCODER,
    (decoder_step, "x86-64-v3"): DECODER,
    (decoder_step, "vulkan"): DECODER,
    (residual_block, "x86-64-v3"): f"{DENSE} {WINOGRAD} {WINOGRAD} contraction",
    (residual_block, "vulkan"): f"{DENSE} elementwise {DENSE} elementwise {DENSE} contraction",
    (inverted_bottleneck, "x86-64-v3"): f"{DENSE} {WINDOW} {DENSE} contraction",
    (inverted_bottleneck, "vulkan"): f"{DENSE} elementwise {DENSE} {DENSE} contraction",
}


@pytest.mark.parametrize(("architecture", "target"), EXPECTED)
def test_an_architecture_gets_its_kernels(architecture, target):
    assert kernels(architecture(), target) == EXPECTED[architecture, target].split()


def test_quantized_products_say_what_they_read():
    products = [word for word in kernels(sample_models.quantized(), "x86-64-v3") if ":" in word]
    assert products == [f"{DENSE}:bytes", f"{DENSE}:codes", f"{WINDOW}:bytes"]
