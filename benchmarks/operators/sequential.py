"""Operators that select, store at computed places, or take one step after another."""

import numpy as np

from benchmarks.operators.models import (
    Case,
    Tensor,
    constant,
    flags,
    floats,
    given,
    integers,
    permutation,
    size,
    weights,
)


def _boxes(random, shape, sizes):
    """Clustered around a few objects, as a detector's are."""
    objects = random.uniform(0, 600, (40, 2))
    corners = objects[random.integers(0, 40, shape[1])] + random.normal(0, 8, (shape[1], 2))
    ends = corners + random.uniform(40, 80, corners.shape)
    return np.hstack([corners, ends]).astype("f4")[None]


def _suppression(name, classes, boxes, power):
    """A high power of uniform scores leaves few over the threshold."""
    return Case(
        f"select/{name}",
        "y = NonMaxSuppression(b, s, most, overlap, least)",
        b=Tensor((1, "n", 4), _boxes),
        s=Tensor((1, classes, "n"), lambda random, shape, _: random.random(shape, "f4") ** power),
        most=[100],
        overlap=[0.5],
        least=[0.25],
        n=boxes,
    )


def _top(name, rows, k, n):
    return Case(f"select/{name}", "y, y1 = TopK(x, k)", x=floats(rows, "n"), k=k, n=n)


def _recurrent(name, operator, gates, width, steps, batch=1):
    """Two bidirectional layers."""
    layer = f'{operator}<hidden_size={width}, direction="bidirectional">'
    return Case(
        f"recurrent/{name}",
        f"""first = {layer}(x, w1, r1, b)
            turned = Transpose<perm=[0, 2, 1, 3]>(first)
            joined = Reshape(turned, shape)
            y = {layer}(joined, w2, r2, b)""",
        x=floats("n", batch, width),
        w1=weights(2, gates * width, width),
        r1=weights(2, gates * width, width),
        w2=weights(2, gates * width, 2 * width),
        r2=weights(2, gates * width, width),
        b=weights(2, 2 * gates * width),
        shape=[0, 0, 2 * width],
        n=steps,
    )


_STACKING = """last, y = Loop("", yes, x) <body = step (int64 i, bool c, float[1024] h)
        => (bool more, float[1024] next, float[1024] stacked) {
    next = Add(h, x)
    stacked = Identity(next)
    done = Add(i, one)
    more = Less(done, trips)
}>"""
_CARRYING = """y, kept = Loop("", yes, x, w)
        <body = step (int64 i, bool c, float[1, 256] h, float[256, 256] m)
        => (bool more, float[1, 256] next, float[256, 256] same) {
    mixed = MatMul(h, m)
    moved = Add(mixed, x)
    next = Tanh(moved)
    same = Identity(m)
    done = Add(i, one)
    more = Less(done, trips)
}>"""
_SCANNING = """last, y = Scan(start, x) <num_scan_inputs = 1,
        body = step (float[256] h, float[256] row) => (float[256] next, float[256] stacked) {
    sum = Add(h, row)
    next = Tanh(sum)
    stacked = Identity(next)
}>"""
_WHILE = {"yes": np.True_, "one": np.int64(1), "trips": size("n")}

CASES = [
    _suppression("nms-one-class", 1, 1000, 1),
    _suppression("nms-80-classes", 80, 8400, 400),
    _top("top-5", 1, [5], 50000),
    _top("top-k-input", 1, given([5]), 50000),
    _top("top-1000", 1, [1000], 24000),
    Case("select/top-of-rows", "y, y1 = TopK(x, k)", x=floats("n", 64), k=[4], n=512),
    Case("select/sort", "k = Shape(x) y, y1 = TopK(x, k)", x=floats("n"), n=10000),
    Case("select/nonzero", "y = NonZero(x)", x=flags("n", 256), n=256),
    Case("select/compress", "y = Compress<axis=0>(x, c)", x=floats("n", 16), c=flags("n"), n=10000),
    Case(
        "select/mask",
        "c = Greater(x, z) i = NonZero(c) t = Transpose(i) y = GatherND(x, t)",
        x=floats("n", 256),
        z=0.0,
        n=256,
    ),
    Case("select/unique", "y, y1, y2, y3 = Unique(x)", x=integers("n", high=1000), n=10000),
    Case(
        "scatter/permutation",
        "y = ScatterElements<axis=1>(x, i, u)",
        x=floats(1, "n"),
        i=permutation(1, "n"),
        u=floats(1, "n"),
        n=32000,
    ),
    Case(
        "scatter/add-rows",
        'w = Shape(u) j = Expand(i, w) y = ScatterElements<reduction="add">(x, j, u)',
        x=floats(1000, 32),
        i=integers("n", 1, high=1000),
        u=floats("n", 32),
        n=5000,
    ),
    Case(
        "scatter/nd",
        "y = ScatterND(x, i, u)",
        x=floats("n", 32),
        i=permutation("n", 1),
        u=floats("n", 32),
        n=2000,
    ),
    Case("scan/long-row", "y = CumSum(x, a)", x=floats(1, "n"), a=np.int64(1), n=50000),
    Case("scan/rows", "y = CumSum(x, a)", x=floats("n", 512), a=np.int64(1), n=128),
    Case("scan/first-axis", "y = CumSum(x, a)", x=floats("n", 128), a=np.int64(0), n=512),
    # ONNX Runtime's own error at these lengths is near 1e-3.
    Case("signal/dft", "y = DFT(x)", x=floats(1, "n", 1), n=4096, tolerance=1e-2),
    Case("signal/dft-prime", "y = DFT(x)", x=floats(1, "n", 2), n=1009, tolerance=1e-2),
    Case("signal/dft-rows", "y = DFT<onesided=1>(x)", x=floats("n", 512, 1), n=32),
    Case(
        "signal/stft",
        "y = STFT(x, hop, w)",
        x=floats(1, "n", 1),
        hop=np.int64(160),
        w=weights(400),
        n=8000,
        tolerance=1e-3,
    ),
    _recurrent("lstm", "LSTM", 4, 256, 200),
    _recurrent("gru", "GRU", 3, 256, 200),
    _recurrent("rnn-batch", "RNN", 1, 64, 50, batch=16),
    Case(
        "recurrent/quantized",
        """y = com.microsoft.DynamicQuantizeLSTM<hidden_size=256, direction="bidirectional">
            (x, w, r, , , , , , s, z, s, z)""",
        x=floats("n", 1, 256),
        w=constant(integers(2, 256, 1024, low=-64, high=64, dtype="i1")),
        r=constant(integers(2, 256, 1024, low=-64, high=64, dtype="i1")),
        s=[0.001, 0.001],
        z=np.zeros(2, "i1"),
        n=200,
        tolerance=2e-2,
    ),
    Case("loop/stacking", _STACKING, x=floats(1024), n=500, **_WHILE),
    Case("loop/carried-weights", _CARRYING, x=floats(1, 256), w=weights(256, 256), n=200, **_WHILE),
    Case("loop/scan", _SCANNING, start=floats(256), x=floats("n", 256), n=200),
]
