"""State between calls."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import variform
from tests.support import decoders
from tests.support.onnx_models import parse_model
from tests.support.vulkan import device_name
from variform import CompileError, InputError
from variform.frontends.state import named_pairs
from variform.runtime.stopping import stop_check

ROWS = np.arange(900, dtype=np.float32).reshape(300, 3)


@cache
def history(device="cpu"):
    return load_on_device(device, decoders.history())


@cache
def recurrent(device="cpu"):
    return load_on_device(device, parse_model(decoders.RECURRENT))


def load_on_device(device, model):
    targets = "host" if device == "cpu" else "vulkan"
    module = variform.compile(model, targets=targets, state="auto")
    return variform.load(module, device=device_name(device))


def total(stream, start, stop):
    return stream.run({"x": ROWS[start:stop]})["y"][0].tolist()


@pytest.mark.parametrize("device", ["cpu", "lavapipe"])
def test_a_cache_keeps_every_entry_as_it_grows(device):
    stream = history(device).stream()
    for start, stop in (0, 0), (0, 1), (1, 64), (64, 65), (65, 65), (65, 300):
        assert total(stream, start, stop) == ROWS[:stop].sum(0).tolist()
        assert stream.length == stop


@pytest.mark.parametrize("device", ["cpu", "lavapipe"])
def test_recurrent_state_starts_as_zeros_with_the_first_inputs_batch(device):
    steps = [{"x": np.full((3, 4), n, np.float32), "pick": np.array(1)} for n in (0.5, -1, 0.25)]
    model = parse_model(decoders.RECURRENT)
    expected = decoders.fed_back(model, {"state": np.zeros((2, 3, 4), np.float32)}, steps)
    stream = recurrent(device).stream()
    for inputs, wanted in zip(steps, expected, strict=True):
        np.testing.assert_allclose(stream.run(inputs)["y"], wanted, rtol=1e-5)


def test_recurrent_state_takes_a_batch_that_is_fixed():
    text = """g (float[3, 4] x, float[n, 4] h) => (float[3, 4] y, float[3, 4] hn) {
        hn = Add(h, x)
        y = Neg(hn)
    }"""
    stream = load_on_device("cpu", parse_model(text)).stream()
    assert [stream.run({"x": np.ones((3, 4))})["y"].sum() for _ in range(2)] == [-12, -24]


def test_state_is_no_part_of_the_signature_and_a_plain_call_keeps_none():
    model = history()
    assert [[spec.name for spec in side] for side in (model.inputs, model.outputs)] == [
        ["x"],
        ["y"],
    ]
    for _ in range(2):
        assert model.run({"x": ROWS[:2]}).keys() == {"y"}
        assert model(ROWS[:2]).tolist() == [ROWS[:2].sum(0).tolist()]


def test_an_append_copies_nothing_until_the_storage_is_full():
    stream = history().stream()
    total(stream, 0, 130)
    assert len(stream.profile({"x": ROWS[:1]})) == 2
    assert len(stream.profile({"x": ROWS[:100]})) == 3


def test_a_stream_is_cut_back_copied_and_reset():
    stream = history().stream()
    total(stream, 0, 100)
    twins = stream.copy(), copy.copy(stream), copy.deepcopy(stream)
    stream.truncate(10)
    assert total(stream, 200, 201) == (ROWS[:10].sum(0) + ROWS[200]).tolist()
    for twin in twins:
        assert total(twin, 100, 101) == ROWS[:101].sum(0).tolist()
    stream.reset()
    assert (stream.length, total(stream, 5, 6)) == (0, ROWS[5].tolist())


@pytest.mark.parametrize("length", [-1, 6, 2.0])
def test_a_length_that_the_stream_never_had_is_refused(length):
    stream = history().stream()
    total(stream, 0, 5)
    with pytest.raises(InputError, match="can't cut a stream of length 5|a whole number"):
        stream.truncate(length)


def test_a_cut_stops_where_another_cache_last_changed():
    text = """g (float[n] x, float[m] w, float[a] past_x, float[b] past_w)
        => (float[1] y, float[] present_x, float[] present_w) {
        present_x = Concat<axis = 0>(past_x, x)
        present_w = Concat<axis = 0>(past_w, w)
        sum_x = ReduceSum(present_x)
        sum_w = ReduceSum(present_w)
        y = Add(sum_x, sum_w)
    }"""
    stream = load_on_device("cpu", parse_model(text)).stream()
    stream.run({"x": [1, 2], "w": [100, 200, 300]})
    stream.run({"x": [4, 8], "w": []})
    with pytest.raises(InputError, match="changed up to length 2"):
        stream.truncate(1)
    stream.truncate(3)
    assert stream.run({"x": [16], "w": []})["y"] == 623


def test_a_failed_call_leaves_the_state_as_it_was():
    stream, x = recurrent().stream(), np.ones((3, 4), np.float32)
    stream.run({"x": x, "pick": 0})
    twin = stream.copy()
    for bad in {"x": x, "pick": 2}, {"x": x[:2], "pick": 0}:
        with pytest.raises(InputError):
            stream.run(bad)
    assert (stream.run({"x": x, "pick": 0})["y"] == twin.run({"x": x, "pick": 0})["y"]).all()


def test_a_cancelled_call_leaves_the_state_as_it_was():
    def cancel():
        raise KeyboardInterrupt

    stream = history().stream()
    total(stream, 0, 5)
    token = stop_check.set(cancel)
    with pytest.raises(KeyboardInterrupt):
        stream.profile({"x": ROWS})
    stop_check.reset(token)
    assert total(stream, 5, 6) == ROWS[:6].sum(0).tolist()


def test_streams_of_one_model_run_on_many_threads():
    def last_total(first):
        stream = history().stream()
        return [total(stream, at, at + 1) for at in range(first, 300)][-1]

    history()
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(last_total, range(12))) == [
            ROWS[n:].sum(0).tolist() for n in range(12)
        ]


def test_a_window_that_slides_starts_empty():
    text = """g (float[batch, n] x, float[batch, kept] cache_in)
        => (float[batch, 1] y, float[] cache_out) {
        both = Concat<axis = 1>(cache_in, x)
        cache_out = Slice(both, start, end, one)
        y = ReduceSum(both, one)
    }"""
    stream = load_on_device("cpu", parse_model(text, start=[-2], end=[2**31], one=[1])).stream()
    assert [stream.run({"x": [[n]]})["y"].item() for n in (1, 2, 4, 8)] == [1, 3, 7, 14]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"x": "nothing"}, "there is no output 'nothing'; the outputs are y, present"),
        ({"nothing": "y"}, "there is no input 'nothing'; the inputs are x, past"),
        ({"x": "y", "past": "y"}, "output 'y' is fed back to several inputs"),
        ("yes", 'state must be "auto" or'),
    ],
)
def test_pairs_that_make_no_sense_are_refused(state, message):
    with pytest.raises(CompileError, match=message):
        variform.compile(decoders.history(), state=state)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("auto", r"found no state among the inputs \(audio_in\)"),
        ({"audio_in": "audio_out"}, r"audio_out: int64\[2\] doesn't fit input audio_in"),
    ],
)
def test_a_model_without_state_says_so(state, message):
    text = "g (float[2] audio_in) => (int64[2] audio_out) { audio_out = Cast<to = 7>(audio_in) }"
    with pytest.raises(CompileError, match=message):
        variform.compile(parse_model(text), state=state)


@pytest.mark.parametrize(
    ("given", "result"),
    [
        ("past_key_values.0.key", "present.0.key"),
        ("past_key_values.3.decoder.value", "present.3.decoder.value"),
        ("past_key_self_1", "present_key_self_1"),
        ("past_0", "present_0"),
        ("h", "hn"),
        ("c0", "c_n"),
        ("state", "new_state"),
        ("in_cache", "out_cache"),
    ],
)
def test_the_usual_names_are_paired(given, result):
    assert named_pairs("auto", ["input", given], ["output", result]) == {given: result}
