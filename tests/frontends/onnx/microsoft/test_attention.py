"""Attention and rotary embedding against ONNX Runtime, on every output."""

import itertools

import numpy as np
import pytest

import variform
from tests.support.microsoft_cases import case, integers, normal, slow
from tests.support.onnx_models import (
    Constant,
    assert_same_outputs,
    run_compiled,
    run_onnxruntime,
    run_reference,
)

pytestmark = pytest.mark.usefixtures("checking_mode")

LOWEST = float(np.finfo(np.float32).min)
ANGLES = normal(24, 8)
TABLES = {"cos_cache": Constant(np.cos(ANGLES)), "sin_cache": Constant(np.sin(ANGLES))}

# The number of queries and of new keys, the past's size, and where each sequence ends.
CALLS = {
    "first prompt": (4, 4, 0, [4, 1]),
    "first prompt in a buffer": (4, 4, 9, [2, 4]),
    "first token": (1, 1, 0, [1, 1]),
    "later prompt": (3, 3, 4, [7]),
    "later prompt in a buffer": (3, 3, 9, [7]),
    "decode": (1, 1, 5, [6, 3]),
    "decode in a buffer": (1, 1, 9, [3, 6]),
    "shared first prompt": (4, 0, 4, [4, 2]),
    "shared later prompt": (3, 0, 9, [7]),
    "shared decode": (1, 0, 6, [6, 3]),
}


def grouped(call, *features, **more):
    length, new, past, ends = CALLS[call]
    batch, total = len(ends), max(ends)
    bias = normal(batch, 1, length, total)
    is_padding = np.arange(total) < min(2, total - 1)
    options = {
        "packed": {"query": normal(batch, length, 128), "key": None, "value": None},
        "rotary": {**TABLES, "do_rotary": 1},
        "interleaved": {**TABLES, "do_rotary": 1, "rotary_interleaved": 1},
        "ids": {
            **TABLES,
            "do_rotary": 1,
            "position_ids": integers(0, 20, batch, length, dtype=int),
        },
        "bias": {"attention_bias": normal(1, 4, length, total)},
        "left padding": {"attention_bias": np.where(is_padding, np.float32(LOWEST), bias)},
        "sinks": {"head_sink": normal(4)},
        "smooth": {"smooth_softmax": 1},
        "softcap": {"softcap": 1.5, "scale": 0.4},
        "window": {"local_window_size": 2},
        "no window": {"local_window_size": 0},
        "both ways": {"causal": 0},
        "scores": {"qk_output": 1, "outputs": 4},
        "weights": {"qk_output": 2, "outputs": 4},
    }
    given = {
        "outputs": 3,
        "num_heads": 4,
        "kv_num_heads": 2,
        "query": normal(batch, length, 64),
        **{name: normal(batch, new, 32) for name in ("key", "value")},
        **{name: normal(batch, 2, past, 16) for name in ("past_key", "past_value")},
        "seqlens_k": np.int32(ends) - 1,
        "total_sequence_length": np.int32(total),
    }
    for feature in features:
        given |= options[feature]
    return case("GroupQueryAttention", **given | more)


def grouped_sweep():
    choices = [
        ["packed", "rotary", "interleaved", "ids"],
        ["bias", "left padding"],
        ["sinks", "smooth", "softcap"],
        ["window", "no window", "both ways"],
        ["scores", "weights"],
    ]
    for call, (first, second) in itertools.product(CALLS, itertools.combinations(choices, 2)):
        for pair in itertools.product(first, second):
            if "packed" not in pair or not call.startswith("shared"):
                name = "-".join([call, *pair]).replace(" ", "_")
                yield pytest.param(grouped(call, *pair), id=name, marks=pytest.mark.slow)


def masks(batch, length, total):
    ends = np.int32([total, total - 1])
    return {
        "none": None,
        "ends": ends,
        "starts": np.int32([*ends, 0, 1]),
        "long": np.int32([*ends, 0, length, 2 * length, 0, total, 2 * total]),
        "keys": np.int32([np.arange(total) > 0, np.arange(total) < total - 1]),
        "pairs": np.maximum(
            integers(-1, 3, batch, length, total), np.eye(1, total, dtype=np.int32)
        ),
    }


def multi_head(length, new, past=None, mask="none", buffer=None, **more):
    total = new + (past or 0)
    given = {"num_heads": 2, "query": normal(2, length, 16)}
    given |= {name: normal(2, new, 16) for name in ("key", "value")}
    if past is not None:
        given |= {name: normal(2, 2, buffer or past, 8) for name in ("past_key", "past_value")}
    if buffer:
        given["past_sequence_length"] = np.int32([past])
    given["key_padding_mask"] = masks(2, length, total)[mask]
    return case("MultiHeadAttention", **given | more)


def projected(length, past=None, mask="none", **more):
    given = {"input": normal(2, length, 6), "weights": normal(6, 48) / 2, "bias": normal(48)}
    given["past"] = None if past is None else normal(2, 2, 2, past, 8)
    given["mask_index"] = masks(2, length, length + (past or 0))[mask]
    return case("Attention", num_heads=2, **given | more)


def multi_head_sweep():
    # A filler that swamps the scores, so that rounding can't decide a row that is all hidden.
    for mask, causal, filler in itertools.product(masks(2, 1, 2), (0, 1), (-2.0, LOWEST)):
        more = {"mask": mask, "unidirectional": causal, "mask_filter_value": filler}
        for length, past in [(3, None), (3, 2), (1, 4)]:
            yield projected(length, past, **more)
        if mask == "starts":
            continue
        for sizes in [(3, 3), (1, 5), (3, 5), (5, 3), (3, 3, 2), (1, 1, 4), (2, 3, 2), (3, 3, 0)]:
            bias = normal(2, 1, sizes[0], sum(sizes[1:]))
            yield multi_head(*sizes, **more)
            yield multi_head(*sizes, **more, attention_bias=bias, bias=normal(48))
        for sizes in [(3, 3, 2), (1, 1, 4)]:
            yield multi_head(*sizes, **more, buffer=8)


def rotary(shape, ids, width, **more):
    tables = {name: normal(9, width) for name in TABLES}
    return case("RotaryEmbedding", input=normal(*shape), position_ids=ids, **tables, **more)


IDS = np.array([[0, 1, 2], [8, 3, 5]])
QUICK = [
    grouped("first prompt", "ids", "window"),
    grouped("first prompt", "left padding"),
    grouped("first prompt in a buffer", "bias", "scores", "window"),
    grouped("first prompt in a buffer", "both ways", "smooth"),
    grouped("first token", "ids", "packed"),
    grouped("later prompt", "no window"),
    grouped("later prompt in a buffer", "ids", "weights", "softcap"),
    grouped("decode", "sinks", "interleaved"),
    grouped("decode", do_rotary=2, smooth_softmax=2, softcap=-1.0, qk_norm_epsilon=0.5),
    grouped("decode in a buffer", "bias", k_quant_type="NONE", sliding_window_cache=0),
    grouped("decode in a buffer", total_sequence_length=np.int32(1)),
    grouped("shared first prompt", "rotary"),
    grouped("shared later prompt", "ids", "window"),
    grouped("shared decode", "sinks"),
    multi_head(1, 5, unidirectional=1),
    multi_head(3, 5, mask="long", unidirectional=1, scale=0.3),
    multi_head(2, 3, 2, mask="pairs", unidirectional=1, bias=normal(48)),
    multi_head(3, 3, mask="keys", unidirectional=1, mask_filter_value=LOWEST),
    multi_head(2, 2, 3, buffer=8, attention_bias=normal(1, 2, 2, 5), unidirectional=1),
    multi_head(3, 5, key=normal(2, 2, 5, 8), value=normal(2, 2, 5, 8), bias=normal(48)),
    projected(3, mask="long", attention_bias=normal(2, 2, 3, 3), rotary_embedding_dim=32),
    projected(3, 2, mask="starts", unidirectional=1, mask_filter_value=-2.0, scale=0.2),
    projected(3, mask_index=np.int32([[0], [1]]), qkv_hidden_sizes=[12, 12, 24], outputs=1),
    rotary((2, 3, 32), IDS, 8, num_heads=2, rotary_embedding_dim=8),
    rotary((2, 3, 32), IDS, 4, num_heads=2, rotary_embedding_dim=8, interleaved=1),
    rotary((2, 2, 3, 16), np.array([4]), 8, rotary_embedding_dim=4, num_heads=2, interleaved=2),
    rotary((2, 3, 32), IDS, 8, scale=2.0, is_packed_batching=1),
]
# These are compiled by default, and the rest as slow tests.
COMPILED = [QUICK[0], QUICK[13]]


@pytest.mark.parametrize("node", [*QUICK, *grouped_sweep(), *slow(multi_head_sweep())], ids=str)
@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
def test_matches_onnx_runtime(node, dynamic):
    node.check(run_reference, dynamic)


@pytest.mark.parametrize(
    "node", [*COMPILED, *slow(x for x in QUICK if not any(x is y for y in COMPILED))], ids=str
)
def test_compiled_code_matches_too(node):
    node.check(run_compiled, dynamic=True)


@pytest.mark.parametrize(
    "node",
    [
        pytest.param(grouped("first prompt", "ids"), id="position ids on a first prompt"),
        pytest.param(grouped("decode", "no window"), id="a window of 0"),
        pytest.param(grouped("later prompt in a buffer", "bias"), id="a bias and a longer cache"),
        pytest.param(multi_head(3, 5, mask="long"), id="a mask of 3 * batch + 2"),
    ],
)
def test_a_rare_option_on_its_own(node):
    node.check(run_reference)


@pytest.mark.parametrize("features", [("rotary", "window"), ("ids", "bias")])
def test_chunks_with_padding(features):
    """The rows of padding are unspecified."""
    counts = np.int32([2, 0, 3])
    node = grouped(
        "later prompt in a buffer",
        *features,
        query=normal(3, 3, 64),
        **{name: normal(3, 3, 32) for name in ("key", "value")},
        **{name: normal(3, 2, 9, 16) for name in ("past_key", "past_value")},
        seqlens_k=np.int32([6, 3, 2]),
        position_ids=integers(0, 20, 3, 3, dtype=int) if "ids" in features else None,
        query_seqlens=counts,
    )
    ours, theirs = (run(*node.model()) for run in (run_reference, run_onnxruntime))
    is_token = np.arange(3) < counts[:, None]
    assert_same_outputs([ours[0][is_token], *ours[1:]], [theirs[0][is_token], *theirs[1:]])


@pytest.mark.parametrize("node", [grouped("decode", "sinks"), multi_head(2, 2, 3)], ids=str)
def test_the_past_counts_even_if_no_present_is_asked_for(node):
    """ONNX Runtime reads past the end of the new keys then, so it is asked for all outputs."""
    ours = run_reference(*node._replace(outputs=1).model())
    assert_same_outputs(ours, run_onnxruntime(*node.model())[:1])


def test_a_row_that_sees_nothing_is_zero():
    hidden = np.full((1, 1, 3, 7), -np.inf, np.float32)
    for features in [(), ("softcap",)]:
        node = grouped("later prompt", *features, attention_bias=hidden)
        assert not run_reference(*node.model())[0].any()


@pytest.mark.parametrize(
    ("node", "pattern"),
    [
        (grouped("later prompt", seqlens_k=np.int32([1])), "seqlens_k doesn't fit"),
        (grouped("decode in a buffer", seqlens_k=np.int32([9, 2])), "seqlens_k doesn't fit"),
        (grouped("decode", query_seqlens=np.int32([2, 1])), "query_seqlens and seqlens_k"),
        (grouped("decode", "ids", position_ids=np.array([[-1], [0]])), "out of range"),
        (grouped("decode", key=normal(2, 2, 32), value=normal(2, 2, 32)), "as long as the query"),
        (grouped("decode", value=None), "both key and value"),
        (grouped("decode", past_value=None), "both past_key and past_value"),
        (grouped("decode", "window", "both ways"), "needs causal"),
        (multi_head(2, 2, key_padding_mask=np.int32([2, 2, 2])), "a mask of rank 1"),
        (multi_head(2, 2, 7, buffer=8), "no room"),
        (rotary((2, 3, 16), np.array([0, 1, 2]), 8), "position_ids"),
        (rotary((2, 3, 16), -IDS, 8), "out of range"),
        (rotary((2, 3, 16), IDS, 8, rotary_embedding_dim=5, num_heads=1), "must be even"),
    ],
    ids=str,
)
def test_inputs_that_do_not_fit(node, pattern):
    with pytest.raises((variform.CompileError, variform.InputError), match=pattern):
        run_reference(*node.model())
