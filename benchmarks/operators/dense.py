"""Operators whose work doesn't depend on their data."""

import numpy as np

from benchmarks.operators.models import (
    Case,
    Tensor,
    constant,
    flags,
    floats,
    given,
    integers,
    weights,
)

# Rounding to integers turns the last bit of a float into a whole step.
_ROUNDED = 1e-2


def _rows(name, text, **values):
    return Case(name, text, **{"x": floats("n", 768), "n": 128} | values)


def _image(name, text, channels=64, side=56, **values):
    """The batch grows, and the height and the width are symbolic too."""
    image = {"x": floats("n", channels, "h", "v"), "n": 1, "h": side, "v": side}
    return Case(name, text, **image | values)


def _bytes(*shape, dtype="u1"):
    low = 0 if dtype == "u1" else -64
    return integers(*shape, low=low, high=low + 128, dtype=dtype)


def _regions(random, shape, sizes):
    corners = random.uniform(0, 30, (shape[0], 2))
    return np.hstack([corners, corners + random.uniform(2, 20, corners.shape)]).astype("f4")


def _roi_align(name, attributes):
    return Case(
        f"sampling/{name}",
        f"y = RoiAlign<output_height=7, output_width=7, {attributes}>(x, r, b)",
        x=floats(1, 256, "h", "h"),
        r=Tensor(("n", 4), _regions),
        b=integers("n", high=1),
        n=30,
        h=50,
    )


def _convolution(name, shape, attributes, side=56, groups=1, operator="Conv"):
    transposed = operator == "ConvTranspose"
    channels, outputs = shape[:2] if transposed else (shape[1] * groups, shape[0])
    text = f"y = {operator}<group={groups}, {attributes}>(x, w, b)"
    return _image(f"conv/{name}", text, channels, side, w=weights(*shape), b=weights(outputs))


def _product(name, left, right, **sizes):
    return Case(f"product/{name}", "y = MatMul(a, b)", a=left, b=right, **sizes)


_POSITIVE = floats("n", 768, low=0.1, high=4)
_SAME = "pads=[1, 1, 1, 1]"
_SAME_7 = "pads=[3, 3, 3, 3]"
_HALVING = "kernel_shape=[2, 2], strides=[2, 2]"
_DOUBLE = [1.0, 1.0, 2.0, 2.0]
_FRAME = [0, 0, 3, 3, 0, 0, 3, 3]
_SCALES = {"s": 0.05, "z": np.uint8(64), "t": 0.01, "u": np.int8(0), "o": 2.0}

CASES = [
    _rows("elementwise/add", "y = Add(x, b)", b=floats("n", 768)),
    _rows("elementwise/divide-rows", "y = Div(x, b)", b=floats("n", 1, low=1, high=2)),
    _rows("elementwise/narrow", "y = Mul(x, b)", x=floats("n", 3), b=weights(3), n=30000),
    _rows("elementwise/where", "c = Less(x, b) y = Where(c, x, b)", b=floats(768)),
    _rows("elementwise/power", "y = Pow(x, e)", x=_POSITIVE, e=1.7),
    _rows("elementwise/log", "y = Log(x)", x=_POSITIVE),
    _rows("elementwise/sine", "y = Sin(x)"),
    _rows("elementwise/modulo", "y = Mod(x, m)", x=integers("n", 768, high=10**6), m=given(97)),
    _rows("elementwise/logic", "y = Xor(x, b)", x=flags("n", 768), b=flags("n", 768)),
    _rows("activation/sigmoid", "y = Sigmoid(x)"),
    _rows("activation/tanh", "y = Tanh(x)"),
    _rows("activation/gelu", "y = Gelu(x)"),
    _rows("activation/softplus", "y = Softplus(x)"),
    _image("activation/prelu", "y = PRelu(x, s)", s=weights(64, 1, 1)),
    _rows("cast/half", "y = Cast<to=10>(x)"),
    _rows("cast/integer", "y = Cast<to=7>(x)"),
    _rows("cast/bytes", "y = Cast<to=1>(x)", x=_bytes("n", 768)),
    _rows("reduce/rows", "y = ReduceSum(x, a)", a=[1]),
    _rows("reduce/columns", "y = ReduceSum(x, a)", a=[0]),
    _rows("reduce/wide-columns", "y = ReduceSum(x, a)", x=floats("n", 4096), a=[0], n=512),
    _rows("reduce/all", "y = ReduceMax(x)"),
    _rows("reduce/short-rows", "y = ReduceL2(x, a)", x=floats("n", 4), a=[1], n=25000),
    _rows("reduce/few-columns", "y = ReduceMean(x, a)", x=floats("n", 3), a=[0], n=30000),
    _image("reduce/channels", "y = ReduceMax(x, a)", a=[1]),
    _rows("reduce/log-sum-exp", "y = ReduceLogSumExp(x, a)", a=[1]),
    _rows("argmax/rows", "y = ArgMax<axis=1>(x)"),
    _rows("argmax/long-row", "y = ArgMax<axis=1>(x)", x=floats(1, "n"), n=50000),
    _image("argmax/channels", "y = ArgMax<axis=1>(x)", 21, 64),
    _rows("norm/layer", "y = LayerNormalization(x, s, b)", s=weights(768), b=weights(768)),
    _rows("norm/rms", "y = RMSNormalization(x, s)", s=weights(768), opset=23),
    _rows("norm/lp", "y = LpNormalization(x)"),
    _image(
        "norm/batch",
        "y = BatchNormalization(x, s, s, s, d)",
        s=weights(64),
        d=constant(floats(64, low=1, high=2)),
    ),
    _image("norm/instance", "y = InstanceNormalization(x, s, s)", s=weights(64)),
    _image("norm/group", "y = GroupNormalization<num_groups=8>(x, s, s)", s=weights(64)),
    _image("norm/lrn", "y = LRN<size=5>(x)", side=28),
    _rows("softmax/rows", "y = Softmax(x)"),
    _rows("softmax/long-row", "y = Softmax(x)", x=floats(1, "n"), n=50000),
    _rows("softmax/short-rows", "y = Softmax(x)", x=floats("n", 10), n=8400),
    _rows("softmax/log", "y = LogSoftmax(x)", x=floats("n", 32000), n=4),
    _image("softmax/channels", "y = Softmax<axis=1>(x)", 21, 64),
    _product("weights", floats("n", 768), weights(768, 768), n=64),
    _product("vector-weights", floats(1, 1024), weights(1024, "n"), n=512),
    _product("computed", floats("n", "k"), floats("k", "m"), n=128, k=256, m=256),
    _product("vector-computed", floats(1, "k"), floats("k", "n"), k=1024, n=512),
    _product("few-rows-computed", floats("m", 1024), floats(1024, "n"), m=4, n=512),
    _product("matrix-vector", floats("n", "k"), floats("k"), n=512, k=1024),
    _product("one-column", floats("n", 512), weights(512, 1), n=512),
    _product("small-batches", floats("n", 4, 4), floats("n", 4, 4), n=2000),
    _product("double", floats("n", 256, dtype="f8"), floats(256, 256, dtype="f8"), n=64),
    _rows("product/transposed", "y = Gemm<transB=1>(x, b)", b=floats("m", 768), n=32, m=500),
    _rows("product/gram", "y = Gemm<transA=1>(x, x)", x=floats("n", 128), n=500),
    Case(
        "product/einsum",
        'y = Einsum<equation="bhwc,hkc->bhwk">(a, b)',
        a=floats("n", 14, 14, 64),
        b=floats(14, 14, 64),
        n=12,
    ),
    _convolution("3x3", (64, 64, 3, 3), _SAME, 28),
    _convolution("1x1", (128, 64, 1, 1), "strides=[1, 1]", 28),
    _convolution("stem", (32, 3, 7, 7), "pads=[3, 3, 3, 3], strides=[2, 2]", 112),
    _convolution("to-3-channels", (3, 64, 3, 3), _SAME, 64),
    _convolution("one-channel", (1, 1, 5, 5), "pads=[2, 2, 2, 2]", 256),
    _convolution("depthwise", (96, 1, 3, 3), _SAME, groups=96),
    _convolution("depthwise-7x7", (96, 1, 7, 7), _SAME_7, 28, groups=96),
    _convolution("grouped", (128, 4, 3, 3), _SAME, 28, groups=32),
    _convolution("dilated", (32, 32, 3, 3), "pads=[2, 2, 2, 2], dilations=[2, 2]", 28),
    _convolution("transposed", (64, 32, 4, 4), f"{_SAME}, strides=[2, 2]", 28, 1, "ConvTranspose"),
    Case(
        "conv/1d", "y = Conv<pads=[3, 3]>(x, w)", x=floats(1, 64, "n"), w=weights(64, 64, 7), n=500
    ),
    Case(
        "conv/3d",
        "y = Conv<pads=[1, 1, 1, 1, 1, 1]>(x, w)",
        x=floats(1, 16, "n", 16, 16),
        w=weights(16, 16, 3, 3, 3),
        n=8,
    ),
    _image("pool/max", f"y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], {_SAME}>(x)"),
    _image("pool/max-indices", f"y, y1 = MaxPool<{_HALVING}>(x)"),
    _image("pool/average", f"y = AveragePool<kernel_shape=[3, 3], {_SAME}>(x)", side=28),
    _image("pool/max-7x7", f"y = MaxPool<kernel_shape=[7, 7], {_SAME_7}>(x)", side=28),
    _image("pool/average-7x7", f"y = AveragePool<kernel_shape=[7, 7], {_SAME_7}>(x)", side=28),
    _image("pool/halving", f"y = AveragePool<{_HALVING}>(x)"),
    _image("pool/global", "y = GlobalAveragePool(x)", 1024, 7),
    _image("resize/nearest", 'y = Resize<mode="nearest">(x, , s)', side=28, s=_DOUBLE),
    _image("resize/linear", 'y = Resize<mode="linear">(x, , s)', side=28, s=_DOUBLE),
    _image("resize/cubic", 'y = Resize<mode="cubic">(x, , s)', 3, 64, s=_DOUBLE),
    _image(
        "resize/shrink",
        'y = Resize<mode="linear", antialias=1, axes=[2, 3]>(x, , , s)',
        3,
        256,
        s=[100, 100],
    ),
    _image(
        "sampling/grid",
        "y = GridSample(x, g)",
        32,
        40,
        g=floats("n", "h", "v", 2, low=-1.1, high=1.1),
    ),
    _rows(
        "sampling/overlap-add",
        "y = Col2Im<strides=[1, 256]>(x, s, b)",
        x=floats("n", 1024, 50),
        s=[1, 13568],
        b=[1, 1024],
        n=1,
    ),
    _roi_align("roi-align", "sampling_ratio=2"),
    _roi_align("roi-align-adaptive", "sampling_ratio=0"),
    *(
        _image(f"pad/{mode}", f'y = Pad<mode="{mode}">(x, p)', p=_FRAME)
        for mode in ("constant", "reflect", "edge", "wrap")
    ),
    *(
        _image(f"pad/{mode}-given", f'y = Pad<mode="{mode}">(x, p)', p=given(_FRAME))
        for mode in ("constant", "reflect")
    ),
    _rows("transpose/matrix", "y = Transpose(x)"),
    _image("transpose/chw-to-hwc", "y = Transpose<perm=[0, 2, 3, 1]>(x)", 3, 224),
    Case(
        "transpose/hwc-to-chw",
        "y = Transpose<perm=[0, 3, 1, 2]>(x)",
        x=floats("n", "h", "h", 3),
        n=1,
        h=224,
    ),
    *(
        Case(
            f"transpose/{name}",
            f"y = Transpose<perm={order}>(x)",
            x=floats("n", *axes),
            n=1,
            h=224,
            c=3,
        )
        for name, order, axes in [
            ("any-channels-last", [0, 2, 3, 1], "chh"),
            ("any-channels-first", [0, 3, 1, 2], "hhc"),
        ]
    ),
    _rows("transpose/heads", "y = Transpose<perm=[1, 0, 2]>(x)", x=floats("n", 12, 64)),
    _rows("transpose/bytes", "y = Transpose(x)", x=_bytes("n", 768)),
    _image("transpose/depth-to-space", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    _image("transpose/space-to-depth", "y = SpaceToDepth<blocksize=2>(x)"),
    _rows("slice/columns", "y = Slice(x, b, e, a)", b=[100], e=[600], a=[1]),
    _image("slice/strided", "y = Slice(x, b, e, a, s)", b=[0, 1], e=[999] * 2, a=[2, 3], s=[2, 2]),
    *(
        _rows(
            f"slice/given-step-{step}",
            "y = Slice(x, b, e, a, s)",
            b=given([0, 1]),
            e=given([9999, 700]),
            a=[0, 1],
            s=given([1, step]),
        )
        for step in (1, 2)
    ),
    _rows("slice/reversed", "y = Slice(x, b, e, b, b)", b=[-1], e=[-9999]),
    _rows("slice/split", "y, y1, y2 = Split<axis=1, num_outputs=3>(x)"),
    _rows("slice/triangle", "y = Trilu(x)"),
    _image("join/channels", "y = Concat<axis=1>(x, b)", b=floats("n", 32, "h", "v")),
    _rows("join/columns", "y = Concat<axis=1>(x, b)", x=floats("n", 4), b=floats("n", 1), n=20000),
    _rows("join/tile", "y = Tile(x, r)", x=floats("n", 100), r=[2, 4]),
    _rows("join/expand", "y = Expand(x, s)", x=floats("n", 1), s=[1, 768]),
    Case(
        "gather/rows", "y = Gather(w, i)", w=weights(8000, 384), i=integers("n", high=8000), n=256
    ),
    _rows("gather/columns", "y = Gather<axis=1>(x, i)", i=integers(300, high=768)),
    _rows("gather/elements", "y = GatherElements<axis=1>(x, i)", i=integers("n", 300, high=768)),
    Case(
        "gather/nd",
        "y = GatherND(x, i)",
        x=floats(100, 100, 32),
        i=integers("n", 2, high=100),
        n=2000,
    ),
    Case(
        "gather/one-hot",
        "y = OneHot(i, d, v)",
        i=integers("n", high=100),
        d=[100],
        v=[0.0, 1.0],
        n=1000,
    ),
    _rows("quantized/quantize", "y = QuantizeLinear(x, s, z)", tolerance=_ROUNDED, **_SCALES),
    _rows("quantized/dequantize", "y = DequantizeLinear(x, s, z)", x=_bytes("n", 768), **_SCALES),
    _rows("quantized/dynamic", "y, y1, y2 = DynamicQuantizeLinear(x)", tolerance=_ROUNDED),
    _rows(
        "quantized/product",
        "y = MatMulInteger(x, w, z)",
        x=_bytes("n", 768),
        w=constant(_bytes(768, 768, dtype="i1")),
        **_SCALES,
    ),
    _image(
        "quantized/conv",
        f"y = QLinearConv<{_SAME}>(x, s, z, w, t, u, o, z)",
        side=28,
        x=_bytes("n", 64, "h", "v"),
        w=constant(_bytes(64, 64, 3, 3, dtype="i1")),
        tolerance=_ROUNDED,
        **_SCALES,
    ),
    _rows(
        "quantized/4-bit",
        "y = com.microsoft.MatMulNBits<K=768, N=768, bits=4, block_size=32>(x, w, s)",
        w=constant(integers(768, 24, 16, high=256, dtype="u1")),
        s=weights(768, 24),
        n=4,
    ),
    *(
        Case(
            f"attention/{name}",
            f"y = Attention<is_causal={causal}>(q, k, v)",
            q=floats(1, 8, queries, 64),
            k=floats(1, 8, "n", 64),
            v=floats(1, 8, "n", 64),
            n=length,
            opset=23,
        )
        for name, causal, queries, length in [("causal", 1, "n", 64), ("one-query", 0, 1, 256)]
    ),
    *(
        Case(
            f"attention/{name}",
            f"y = RotaryEmbedding<interleaved={interleaved}>(x, c, s, p)",
            x=floats(1, 8, "n", 64),
            c=weights(2048, 32),
            s=weights(2048, 32),
            p=integers(1, "n", high=2048),
            n=128,
            opset=23,
        )
        for interleaved, name in enumerate(["rotary", "rotary-interleaved"])
    ),
]
