"""Attention over a cache that is appended in place, against ONNX Runtime fed back by hand."""

import numpy as np
import pytest

import variform
from tests.support import decoders
from tests.support.onnx_models import parse_model
from variform import InputError, compiler
from variform.dialects import flow

pytestmark = pytest.mark.usefixtures("checking_mode")

COUNTS = 1, 4, 1, 0, 70, 1, 2, 330, 1, 7


def procedures(model, **options):
    settings = compiler.Options("host", state="auto", **options)
    return len(compiler.compile_to(model, "optimize", None, settings).find_all(flow.ProcedureOp))


def assert_streams_like_onnxruntime(model, steps, state, atol=2e-5, **options):
    module = variform.compile(model, targets="host", state="auto", **options)
    stream, steps = variform.load(module).stream(), list(steps)
    for inputs, expected in zip(steps, decoders.fed_back(model, state, steps), strict=True):
        np.testing.assert_allclose(stream.run(inputs)["y"], expected, rtol=1e-4, atol=atol)


def check(model=None, counts=COUNTS, sizes=None, masks=None, **options):
    sizes = sizes or {}
    model = decoders.attention(**sizes, **model or {})
    assert procedures(model) == 3
    steps = decoders.attention_steps(counts, **sizes, **masks or {})
    state = decoders.empty_caches(2, sizes.get("heads", 2), sizes.get("depth", 16))
    assert_streams_like_onnxruntime(model, steps, state, **options)


@pytest.mark.parametrize(
    ("heads", "repeats", "depth"), [(2, 3, 64), (1, 1, 20), (3, 1, 32), (1, 7, 8), (1, 9, 16)]
)
def test_heads_of_any_number_and_depth(heads, repeats, depth):
    check(sizes={"heads": heads, "repeats": repeats, "depth": depth})


@pytest.mark.parametrize("scores", ["none", "selected", "capped", "logarithm"])
def test_whatever_happens_to_the_scores(scores):
    check({"scores": scores}, atol=1e-4)


@pytest.mark.parametrize("masks", [{"window": 5}, {"window": 100}, {"blind": 3}, {"blind": 200}])
def test_skipping_hidden_entries_changes_nothing(masks):
    check(masks=masks)


@pytest.mark.parametrize("zeroes_nan", [False, True])
def test_rows_that_see_nothing_give_what_the_model_does(zeroes_nan):
    check({"scores": "selected", "zeroes_nan": zeroes_nan}, masks={"blind": 3})


@pytest.mark.parametrize(("precision", "atol"), [("int8", 4e-3), ("bf16", 4e-2)])
def test_a_low_precision_narrows_the_cache(precision, atol):
    check(precision=precision, atol=atol)
    with pytest.raises(AssertionError):
        check(precision=precision)


def test_attention_that_is_not_understood_still_gets_its_cache_in_place():
    model = decoders.attention(scores="centered")
    assert procedures(model) == 0
    steps = decoders.attention_steps([1, 4, 70, 1])
    assert_streams_like_onnxruntime(model, steps, decoders.empty_caches(), atol=1e-4)


def test_a_mask_of_another_length_is_refused():
    module = variform.compile(decoders.attention(), targets="host", state="auto")
    stream, (first, second) = variform.load(module).stream(), decoders.attention_steps([3, 3])
    with pytest.raises(InputError, match="don't broadcast"):
        stream.run(second)
    stream.run(first)
    assert stream.length == 3


GROUPED = """g (float[batch, n, 64] q, float[batch, n, 32] k, float[batch, n, 32] v,
    int32[batch] last, int32 total, float[batch, 2, seen, depth] past_key,
    float[batch, 2, seen, depth] past_value)
    => (float[] y, float[] present_key, float[] present_value) {
    y, present_key, present_value = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1, local_window_size = %d>
        (q, k, v, past_key, past_value, last, total, cosines, sines)
}"""


def grouped(window):
    angles = np.random.default_rng(1).standard_normal((500, 8), np.float32)
    return parse_model(GROUPED % window, cosines=np.cos(angles), sines=np.sin(angles))


def grouped_steps(counts):
    rng = np.random.default_rng(0)
    for count, total in zip(counts, np.cumsum(counts, dtype=np.int32), strict=True):
        q, k, v = (rng.standard_normal((1, count, n), np.float32) for n in (64, 32, 32))
        yield {"q": q, "k": k, "v": v, "last": np.array([total - 1]), "total": np.array(total)}


@pytest.mark.parametrize("window", [-1, 9])
def test_onnx_runtimes_grouped_attention(window):
    assert procedures(grouped(window)) == 3
    steps = grouped_steps([5, 1, 70, 1, 330, 1])
    assert_streams_like_onnxruntime(grouped(window), steps, decoders.empty_caches(batch=1))


@pytest.mark.parametrize("wrong", [{"total": 5}, {"last": [4]}])
def test_grouped_attention_must_agree_with_the_stream_on_its_length(wrong):
    stream = variform.load(variform.compile(grouped(-1), targets="host", state="auto")).stream()
    first, second = grouped_steps([5, 1])
    stream.run(first)
    with pytest.raises(InputError, match="must cover the stream's tokens"):
        stream.run(second | wrong)
