"""Models whose kernels take almost no time, so that the host program's cost shows."""

import itertools
import statistics

import numpy as np
from onnx import numpy_helper, parser

import variform
from benchmarks import contenders
from benchmarks.costs import duel
from benchmarks.timing import interleave, median_ratio

_HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
_ADD = "add (float[4] x, float[4] y) => (float[4] z) { z = Add(x, y) }"
_STEPS = 5000
# The condition comes from a tensor, so the host reads it back on each trip.
_LOOP = """steps (float[1, 16] x, float limit) => (float[1, 16] y, float trips) {
    yes = Constant<value = bool {1}>()
    zero = Constant<value = float {0}>()
    y, trips = Loop("", yes, x, zero) <body = step (int64 i, bool c, float[1, 16] h, float n)
            => (bool more, float[1, 16] next, float counted) {
        mixed = MatMul(h, w)
        moved = Add(mixed, x)
        next = Tanh(moved)
        one = Constant<value = float {1}>()
        counted = Add(n, one)
        more = Less(counted, limit)
    }>
}"""
_SIZED = """sized (float[n, m] x) => (float[n, m] y) {
    scores = Softmax(x)
    turned = Transpose(scores)
    others = Softmax(turned)
    y = Transpose(others)
}"""


def _row(name, model, inputs, threads, rounds):
    runners = {
        "variform": contenders.load_variform(variform.compile(model, targets=["host"]), threads),
        "onnxruntime": contenders.load_onnxruntime(model.SerializeToString(), threads),
    }
    seconds, ratio = duel(inputs, runners, rounds)
    times = {f"{name} µs": 1e6 * value for name, value in seconds.items()}
    return {"case": name, **times, "/ onnxruntime": ratio}


def tiny_call(threads, rounds):
    inputs = {name: np.arange(4, dtype=np.float32) for name in "xy"}
    return _row("4-element Add", parser.parse_model(_HEADER + _ADD), inputs, threads, rounds)


def long_loop(threads, rounds):
    model, random = parser.parse_model(_HEADER + _LOOP), np.random.default_rng(0)
    weights = random.standard_normal((16, 16), np.float32) / 8
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    inputs = {"x": random.standard_normal((1, 16), np.float32), "limit": np.array(_STEPS, "f4")}
    row = _row(f"loop of {_STEPS} steps", model, inputs, threads, rounds)
    return row | {"µs a trip": row["variform µs"] / _STEPS}


def new_sizes(threads, rounds):
    """400 shapes in turn, against the same calls with the equal shapes side by side."""
    model = parser.parse_model(_HEADER + _SIZED)
    run = contenders.load_variform(variform.compile(model, targets=["host"]), threads)
    shapes = itertools.product(range(1, 21), repeat=2)
    inputs = [{"x": np.ones(shape, np.float32)} for shape in shapes]
    orders = {"changing": inputs * 8, "repeated": [each for each in inputs for _ in range(8)]}

    def calls(order):
        def call_each():
            for each in order:
                run(each)

        return call_each

    times = interleave({name: calls(order) for name, order in orders.items()}, rounds)
    return {
        "case": "a new shape at each call",
        "variform µs": 1e6 * statistics.median(times["changing"]) / (8 * len(inputs)),
        "/ repeated shapes": median_ratio(*times.values()),
    }
