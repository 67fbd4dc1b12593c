"""Small ONNX models with state, and feeding it back by hand through ONNX Runtime."""

import numpy as np
import onnxruntime

from tests.support.onnx_models import parse_model

RECURRENT = """g (float[batch, 4] x, int64 pick, float[2, n, 4] state)
    => (float[batch, 4] y, float[2, n, 4] stateN) {
    sum = Add(state, x)
    stateN = Tanh(sum)
    y = Gather(stateN, pick)
}"""
# Its cache grows along the first axis, and is read by no attention.
HISTORY = """g (float[n, 3] x, float[seen, 3] past) => (float[1, 3] y, float[all, 3] present) {
    present = Concat<axis = 0>(past, x)
    y = ReduceSum(present, first)
}"""

_SCORES = {
    "none": "hidden = Identity(scaled)",
    "added": "hidden = Add(scaled, mask)",
    "selected": "seen = Greater(mask, low) hidden = Where(seen, scaled, minus_infinity)",
    "capped": "capped = Tanh(scaled) hidden = Add(capped, mask)",
    "centered": "mean = ReduceMean(scaled, third) off = Sub(scaled, mean) hidden = Add(off, mask)",
    "logarithm": "size = Abs(scaled) logs = Log(size) hidden = Add(logs, mask)",
}


def history():
    return parse_model(HISTORY, first=[0])


def attention(heads=2, repeats=3, depth=16, scores="added", zeroes_nan=False, total="total"):
    """As exporters spell it: the heads of keys are repeated, and all heads are one batch."""
    shared, all_heads = f"batch, {heads}", f"batch, {heads * repeats}"
    guard = "nan = IsNaN(shares) weights = Where(nan, zero, shares)"
    text = f"""g (float[{all_heads}, n, {depth}] q, float[{shared}, n, {depth}] k,
        float[{shared}, n, {depth}] v, float[batch, 1, n, {total}] mask,
        float[{shared}, seen, {depth}] past_key, float[{shared}, seen, {depth}] past_value)
        => (float[] y, float[] present_key, float[] present_value) {{
        present_key = Concat<axis = 2>(past_key, k)
        present_value = Concat<axis = 2>(past_value, v)
        k5 = Unsqueeze(present_key, third)
        v5 = Unsqueeze(present_value, third)
        many_k = Expand(k5, repeats)
        many_v = Expand(v5, repeats)
        batch = Shape<end = 1>(q)
        length = Shape<start = 2, end = 3>(present_key)
        whole = Concat<axis = 0>(batch, all_heads, length, depth)
        keys = Reshape(many_k, whole)
        values = Reshape(many_v, whole)
        turned = Transpose<perm = [0, 1, 3, 2]>(keys)
        small = Mul(turned, half)
        products = MatMul(q, small)
        scaled = Div(products, two)
        {_SCORES[scores]}
        shares = Softmax(hidden)
        {guard if zeroes_nan else "weights = Identity(shares)"}
        y = MatMul(weights, values)
    }}"""
    numbers = {"half": 0.5, "two": 2, "zero": 0, "low": -1, "minus_infinity": -np.inf}
    sizes = {"third": [2], "repeats": [repeats, 1, 1], "all_heads": [heads * repeats]}
    floats = {name: np.float32(number) for name, number in numbers.items()}
    return parse_model(text, **floats, **sizes, depth=[depth])


def attention_steps(counts, heads=2, repeats=3, depth=16, batch=2, window=None, blind=0):
    """The first `blind` positions are padding, which sees nothing and which nothing sees."""
    rng, seen = np.random.default_rng(0), 0
    for count in counts:
        row, column = np.ogrid[seen : seen + count, : seen + count]
        is_seen = (column <= row) & (column > row - (window or np.inf)) & (column >= blind)
        mask = np.where(is_seen, np.float32(0), np.finfo(np.float32).min)
        q, k, v = (
            rng.standard_normal((batch, heads * n, count, depth), np.float32)
            for n in (repeats, 1, 1)
        )
        yield {"q": q, "k": k, "v": v, "mask": np.tile(mask, (batch, 1, 1, 1))}
        seen += count


def empty_caches(batch=2, heads=2, depth=16):
    empty = np.zeros((batch, heads, 0, depth), np.float32)
    return {"past_key": empty, "past_value": empty}


def fed_back(model, state, steps):
    """Each step's first output. The others follow it in the order of `state`."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    source = model.SerializeToString() if hasattr(model, "graph") else str(model)
    session = onnxruntime.InferenceSession(source, options)
    for inputs in steps:
        first, *following = session.run(None, inputs | state)
        state = dict(zip(state, following, strict=True))
        yield first
