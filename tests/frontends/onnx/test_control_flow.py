"""Branches, loops, and sizes that come from data."""

import numpy as np
import pytest

import variform
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from tests.support.vulkan import load_on

X = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32)
CONSTANTS = {"zero": np.int64([0]), "one": np.int64([1]), "limit": np.float32(40)}

PROGRAMS = {
    "branches of different sizes": (
        """g (float[n, 3] x, bool c) => (y) {
            z = If(c) <then_branch = t () => (a) { a = Concat<axis=1>(x, x) },
                       else_branch = e () => (b) { b = Relu(x) }>
            y = Softmax(z)
        }""",
        [(X, True), (X[:1], False)],
    ),
    "a branch on a size": (
        """g (float[n, 3] x) => (y) {
            n = Shape<end=1>(x)  c = Greater(n, one)
            y = If(c) <then_branch = t () => (a) { a = Slice(x, one, n) },
                       else_branch = e () => (b) { b = Identity(x) }>
        }""",
        [(X,), (X[:1],), (X[:0],)],
    ),
    "a loop that ends on data": (
        """g (float[n, 3] x, bool go) => (y, totals) {
            y, totals = Loop(, go, x) <body = b (int64 i, bool c, float[n, 3] v) => (d, w, total) {
                w = Add(v, v)  total = ReduceL1<keepdims=0>(w)  d = Less(total, limit)
            }>
        }""",
        [(X, True), (X[:1] / 9, True), (X, False)],
    ),
    "a loop whose state grows": (
        """g (float[1, 3] x, int64 count) => (y) {
            y = Loop(count, , x) <body = b (int64 i, bool c, float[m, 3] v) => (d, w) {
                d = Identity(c)  total = ReduceSum(v, zero)  w = Concat<axis=0>(v, total)
            }>
        }""",
        [(X[:1], 0), (X[:1], 1), (X[:1], 6)],
    ),
    "a branch in a loop that swaps its state": (
        """g (float[n, 3] x, int64 count) => (y, z) {
            y, z = Loop(count, , x, x) <body = b (int64 i, bool c, float[n, 3] p, float[n, 3] q)
                                               => (d, r, s) {
                d = Identity(c)  s = Identity(p)  early = Less(i, one)
                r = If(early) <then_branch = t () => (u) { u = Exp(q) },
                               else_branch = e () => (v) { v = Add(p, q) }>
            }>
        }""",
        [(X, 0), (X, 1), (X[:2], 5)],
    ),
    "a scan backwards over columns": (
        """g (float[n] start, float[n, m] x) => (last, y) {
            last, y = Scan(start, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [1],
                body = b (float[n] old, float[n] column) => (new, out) {
                    new = Max(old, column)  out = Sub(new, old)
                }>
        }""",
        [(X[:, 0], X), (X[0], X.T)],
    ),
    "rows chosen by their values": (
        """g (float[n] x, float bound) => (y) {
            c = Greater(x, bound)  where = NonZero(c)  chosen = Gather(x, where)
            y = ReduceSum(chosen, one)
        }""",
        [(X.ravel(), np.float32(0)), (X.ravel(), np.float32(9)), (X.ravel()[:0], np.float32(0))],
    ),
    "a slice, pads and a range from inputs": (
        """g (float[n, 3] x, int64[1] start, int64[1] end, int64[1] step, int64[2] pads) => (y, r) {
            part = Slice(x, start, end, zero, step)  y = Pad(part, pads, , zero)
            a = Squeeze(start)  b = Squeeze(end)  c = Squeeze(step)  r = Range(a, b, c)
        }""",
        [(X, [1], [9], [2], [1, 0]), (X, [-1], [-5], [-1], [-1, 2]), (X, [3], [2], [1], [2, 1])],
    ),
    "a sequence": (
        """g (float[n, 3] x) => (y) {
            parts = SplitToSequence<axis=1, keepdims=0>(x)  i = Squeeze(one)
            middle = SequenceAt(parts, i)  fewer = SequenceErase(parts)
            more = SequenceInsert(fewer, middle)  y = ConcatFromSequence<axis=0, new_axis=1>(more)
        }""",
        [(X,)],
    ),
}


@pytest.mark.parametrize("device", ["cpu", "lavapipe"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_one_module_serves_every_call(name, device):
    text, calls = PROGRAMS[name]
    source = parse_model(text, **CONSTANTS)
    model = load_on(device, source)
    for call in calls:
        inputs = {port.name: np.array(x) for port, x in zip(model.inputs, call, strict=True)}
        assert_same_outputs(list(model.run(inputs).values()), run_onnxruntime(source, inputs))


def test_branches_of_different_ranks_need_fixed_shapes():
    text = """g (float[n, 3] x) => (y) {
        n = Shape<end=1>(x)  c = Equal(n, one)
        y = If(c) <then_branch = t () => (a) { a = Squeeze(x, zero) },
                   else_branch = e () => (b) { b = Identity(x) }>
    }"""
    source = parse_model(text, **CONSTANTS)
    with pytest.raises(variform.CompileError, match="rank 1 on one path.*--shape"):
        load_on("cpu", source)
    assert load_on("cpu", source, shapes={"x": (1, 3)})(X[:1]).shape == (3,)


@pytest.mark.parametrize(("condition", "trips"), [('""', 5), ("yes", 1)])
def test_only_a_loop_with_a_condition_input_heeds_its_body(condition, trips):
    text = f"""g (int64 count, float x) => (float y) <bool yes = {{1}}> {{
      y = Loop(count, {condition}, x) <body = b (int64 i, bool on, float v) => (bool go, float w) {{
        go = Not(on)  w = Add(v, x) }}> }}"""
    model = variform.load(variform.compile(parse_model(text), targets="host"))
    assert model(np.int64(5), np.float32(1)) == 1 + trips


def test_a_branch_that_cannot_be_built_fails_only_the_calls_that_take_it(capsys):
    text = """g (float[n, 3] x, bool c) => (y) {
        r = Relu(x)
        y = If(c) <then_branch = t () => (a) { m = Neg(r)  [odd] a = Transpose<perm=[2, 1, 0]>(m) },
                   else_branch = e () => (b) { b = Abs(x) }>
    }"""
    model = load_on("cpu", parse_model(text))
    assert "warning" in capsys.readouterr().err
    np.testing.assert_array_equal(model(X, False), abs(X))
    with pytest.raises(variform.InputError, match="branch can't run.*'odd'.*not a permutation"):
        model(X, True)
