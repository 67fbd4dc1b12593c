"""Models that need a form for what a call shows, against ONNX Runtime."""

import numpy as np
import pytest

import variform
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from variform import onnx_backend

X = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32)
CONSTANTS = {"zero": [0], "one": [1], "flat": [-1], "w": X[:1, None], "limit": np.float32(0)}
YES, NO = np.array(True), np.array(False)
SQUEEZE_IF = """If(c) <then_branch = t () => (p) { p = Squeeze(x, zero) },
                       else_branch = e () => (q) { q = Identity(x) }>"""

# name: (graph, calls, the modules that serve them)
MODELS = {
    "one name on sizes that differ": (
        "g (float[n, k] a, float[n, k] b) => (y) { y = Concat<axis=0>(a, b) }",
        [(X, X), (X, X[:2]), (X[:1], X), (X, X)],
        2,
    ),
    "one name on sizes that can't be equal": (
        """g (float[n] a, float[n] b) => (y) <int64[2] pads = {2, 0}> {
            p = Pad(a, pads)  both = Unsqueeze(p, zero)  c = Unsqueeze(b, zero)
            y = Concat<axis=0>(both, c) }""",
        [(X[0], X[:, 0])],
        1,
    ),
    "a rank that a size decides": (
        f"g (float[n, k] x) => (y) {{ n = Shape<end=1>(x)  c = Equal(n, one)  y = {SQUEEZE_IF} }}",
        [(X[:1],), (X,), (X[:2],), (X.T[:1],), (X,)],
        2,
    ),
    "a rank that data decides": (
        f"""g (float[1, 3] x) => (y) {{
            total = ReduceSum(x)  c = Less(total, limit)  y = {SQUEEZE_IF} }}""",
        [(abs(X[:1]),), (-abs(X[:1]),), (abs(X[1:2]),), (abs(X[2:3]),)],
        2,
    ),
    "a guess that what follows contradicts": (
        """g (float[n, 1, 3] x) => (y) { s = Squeeze(x)  y = Concat<axis=0>(s, s)
            unused = Transpose<perm=[0]>(y) }""",
        [(X[:1, None],)],
        1,
    ),
    "a squeeze of any axis": (
        "g (float[a, b] x) => (y) { y = Squeeze(x) }",
        [(X,), (X[:1],), (X[:2],), (X[:1, :2],)],
        2,
    ),
    "no rank": ("g (float[] x) => (y) { y = Relu(x) }", [(X,), (X[:2],), (X[0],)], 2),
    "axes from an input": (
        "g (float[n, 3] x, int64[k] axes) => (y) { y = ReduceSum<keepdims=0>(x, axes) }",
        [(X, np.int64([0])), (X, np.int64([1, 0])), (X[:1] + 1, np.int64([0]))],
        2,
    ),
    "a shape of any length": (
        "g (float[n, 3] x, int64[k] shape) => (y) { y = Reshape(x, shape) }",
        [(X, np.int64([3, 5])), (X[:2], np.int64([-1, 2])), (X, np.int64([15]))],
        2,
    ),
    "one element for a scalar": (
        "g (float s) => (y) { y = Mul(s, s) }",
        [(X[0, :1],), (np.array(X[0, 0]),)],
        2,
    ),
    "an overridden initializer": (
        "g (float[1, 1, 3] x, float[1, 1, 3] w) => (y) { y = Add(x, w) }",
        [(X[1:2, None], X[2:3, None]), (X[1:2, None],), (X[1:2, None], X[3:4, None])],
        2,
    ),
    "a padded convolution of an empty axis": (
        "g (float[1, 1, n] x) => (y) { b = Cast<to=1>(one)  y = Conv<pads=[2, 2]>(x, w, b) }",
        [(X[:1, None, :0],), (X[:1, None],)],
        2,
    ),
    "a sequence of any length": (
        """g (seq(float[]) s) => (seq(float[]) y) {
            y = SequenceMap<body = b (float[] x) => (float[] z) { z = Neg(x) }>(s) }""",
        [([X, X[:2]],), ([X[:0], X.T, X],), ([X[0], X],)],
        2,
    ),
    "an optional": (
        """g (optional(float[3]) x, bool c) => (optional(float[3]) y, has) {
            has = OptionalHasElement(x)
            y = If(c) <then_branch = t () => (optional(float[3]) p) { p = Identity(x) },
                       else_branch = e () => (optional(float[3]) q) {
                           q = Optional<type: type_proto = float[3]>() }> }""",
        [(X[0], YES), (X[1], NO), (None, YES)],
        2,
    ),
}


@pytest.fixture
def loaded(monkeypatch):
    """The forms that became modules."""
    forms, load = [], onnx_backend._load

    def recording(model, device, form):
        result = load(model, device, form)
        forms.append(form)
        return result

    monkeypatch.setattr(onnx_backend, "_load", recording)
    return forms


@pytest.mark.parametrize("name", MODELS)
def test_few_forms_serve_every_call(name, loaded):
    text, calls, count = MODELS[name]
    model = parse_model(text, **CONSTANTS)
    prepared = onnx_backend.prepare(model)
    for call in calls:
        inputs = {value.name: x for value, x in zip(model.graph.input, call, strict=False)}
        assert_same_outputs(prepared.run(inputs), run_onnxruntime(model, inputs))
    assert len(loaded) == count


def test_a_bad_call_compiles_nothing(loaded):
    prepared = onnx_backend.prepare(parse_model(MODELS["axes from an input"][0]))
    for inputs, pattern in [
        ({"x": X}, "'axes' is missing"),
        ({"x": X, "axes": [0], "z": X}, "no input 'z'"),
        ({"x": X.T, "axes": [0]}, r"must have the shape \[n, 3\]"),
        ({"x": X, "axes": [0.5]}, "must be int64"),
    ]:
        with pytest.raises(variform.InputError, match=pattern):
            prepared.run(inputs)
    assert not loaded


def test_a_rank_that_changes_within_one_call_is_refused():
    text = f"""g (float[1, 3] x, int64 trips) => (y) {{
        y = Loop(trips, "") <body = b (int64 i, bool on) => (go, rank) {{
            go = Identity(on)  c = Equal(i, zero)  z = {SQUEEZE_IF}
            shape = Shape(z)  rank = Size(shape) }}> }}"""
    prepared = onnx_backend.prepare(parse_model(text, **CONSTANTS))
    assert prepared.run([X[:1], 1]).y.tolist() == [1]
    with pytest.raises(variform.InputError, match=r"one call takes both \(x is"):
        prepared.run([X[:1], 2])


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("no rank", "'x' has no rank; give its shape with --shape"),
        ("axes from an input", "axes must be constant, but depends on input 'axes'"),
        ("a sequence of any length", "'s' is a sequence.*only an InferenceSession"),
    ],
)
def test_a_plain_module_says_what_to_fix(name, pattern):
    with pytest.raises(variform.CompileError, match=pattern):
        variform.compile(parse_model(MODELS[name][0], **CONSTANTS), targets="host")
