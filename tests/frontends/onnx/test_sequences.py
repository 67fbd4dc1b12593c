"""Sequences whose lengths only a call decides, in one plain module."""

import numpy as np
import pytest

import variform
from tests.support.onnx_models import (
    assert_same_outputs,
    parse_model,
    run_module,
    run_onnxruntime,
)
from tests.support.vulkan import load_on
from variform.frontends.onnx import import_onnx
from variform.ir.verifier import verify

X = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32)
CONSTANTS = {"zero": [0], "one": [1], "first": np.int64(0), "last": np.int64(-1)}
# Pass i appends the first i + 1 columns of x.
APPENDING = """empty = SequenceEmpty()
    s = Loop(k, , empty) <body = b (int64 i, bool c, seq(float[]) old) => (d, seq(float[]) new) {
        d = Identity(c)  stop = Add(i, one)  part = Slice(x, zero, stop, one)
        new = SequenceInsert(old, part) }>"""

# name: (nodes, the values of k)
PROGRAMS = {
    "joined on the axis that varies": (f"{APPENDING} y = ConcatFromSequence<axis=1>(s)", [1, 3]),
    "read from the end": (f"{APPENDING} y = SequenceAt(s, last)", [1, 2]),
    "counted": (f"{APPENDING} y = SequenceLength(s)", [0, 2]),
    "erased and inserted anywhere": (
        """s = SplitToSequence(x)  fewer = SequenceErase(s, k)  more = SequenceInsert(fewer, x, k)
        y = ConcatFromSequence<axis=0>(more)""",
        [0, 1, -1],
    ),
    "stacked": (
        "s = SplitToSequence<keepdims=0>(x)  y = ConcatFromSequence<axis=-1, new_axis=1>(s)",
        [0],
    ),
    "split by a size from the call": (
        "s = SplitToSequence<axis=1>(x, k)  y = SequenceAt(s, last)",
        [1, 2, 7],
    ),
    "split by a list of any length": (
        """n = Shape<end=1>(x)  ones = Expand(one, n)  s = SplitToSequence(x, ones)
        y = SequenceAt(s, k)""",
        [0, -2],
    ),
    "out of a branch": (
        """c = Equal(k, first)
        s = If(c) <then_branch = t () => (seq(float[]) p) { p = SequenceConstruct(x) },
                   else_branch = e () => (seq(float[]) q) {
                       m = Neg(x)  q = SequenceConstruct(m, x) }>
        y = ConcatFromSequence<axis=1>(s)""",
        [0, 1],
    ),
    "a pass that reads the one before": (
        """empty = SequenceEmpty()
        s = Loop(k, , empty) <body = b (int64 i, bool c, seq(float[]) old)
                                       => (d, seq(float[]) new) {
            d = Identity(c)  is_first = Equal(i, first)
            v = If(is_first) <then_branch = t () => (p) { p = Identity(x) },
                              else_branch = e () => (q) {
                                  r = SequenceAt(old, last)  q = Add(r, x) }>
            new = SequenceInsert(old, v, first) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(s)""",
        [1, 3],
    ),
}


def program(nodes):
    return parse_model(f"g (float[n, 3] x, int64 k) => (y) {{ {nodes} }}", **CONSTANTS)


def check(name, run):
    for x in (X, X[:2]):
        for k in PROGRAMS[name][1]:
            inputs = {"x": x, "k": np.array(k)}
            assert_same_outputs(run(inputs), run_onnxruntime(program(PROGRAMS[name][0]), inputs))


@pytest.mark.parametrize("name", PROGRAMS)
def test_in_the_reference_interpreter(name):
    module = import_onnx(program(PROGRAMS[name][0]))
    verify(module)
    check(name, lambda inputs: run_module(module, inputs))


@pytest.mark.parametrize("device", ["cpu", pytest.param("lavapipe", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled(name, device, checking_mode):
    model = load_on(device, program(PROGRAMS[name][0]))
    check(name, lambda inputs: list(model.run(inputs).values()))


def test_calls_that_do_not_fit_the_sequence():
    model = load_on("cpu", program(f"{APPENDING} y = ConcatFromSequence<axis=0>(s)"))
    for k, pattern in [(0, "the sequence is empty"), (2, "the tensors' shapes differ")]:
        with pytest.raises(variform.InputError, match=pattern):
            model(X, k)
