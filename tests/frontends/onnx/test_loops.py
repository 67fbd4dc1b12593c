"""Loops do no more work than their trips need."""

import numpy as np
import pytest

import variform
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime

STACKING = """g (float[n] x, int64 trips, bool starts) => (last, y, other) {
    last, y, other = Loop("", starts, x) <body = step (int64 i, bool c, float[n] h)
            => (bool more, float[n] next, float[n] row, int64 number) {
        next = Add(h, x)
        row = Identity(h)
        number = Add(i, one)
        more = Less(number, trips)
    }>
}"""
CARRYING = """g (float[64, 256] x, float[256, 256] w, int64 trips) => (y, kept) {
    y, kept = Loop("", yes, x, w)
        <body = step (int64 i, bool c, float[64, 256] h, float[256, 256] m)
            => (bool more, float[64, 256] next, float[256, 256] same) {
        halved = Mul(m, half)
        mixed = MatMul(h, halved)
        next = Tanh(mixed)
        same = Identity(m)
        done = Add(i, one)
        more = Less(done, trips)
    }>
}"""


def loaded(model):
    return variform.load(variform.compile(model, targets="host"))


@pytest.mark.usefixtures("checking_mode")
def test_a_stack_has_exactly_the_rows_of_the_trips():
    run = loaded(parse_model(STACKING, one=np.int64(1)))
    for width, trips in (3, 1), (3, 4), (3, 5), (0, 6), (1, 13), (3, 29):
        x = np.arange(width, dtype=np.float32)
        last, y, numbers = run(x, trips, True)
        np.testing.assert_array_equal(y, np.outer(np.arange(1, trips + 1), x))
        assert (last == x * (trips + 1)).all() and numbers.tolist() == list(range(1, trips + 1))
    assert [each.shape for each in run(x, 5, False)] == [(3,), (0, 3), (0,)]


def test_stacking_moves_each_row_a_few_times():
    run, x = loaded(parse_model(STACKING, one=np.int64(1))), np.ones(256, np.float32)
    timings = run.profile({"x": x, "trips": 300, "starts": True})
    assert not [each for each in timings if each.name == "copy" and each.bytes > x.nbytes]


def test_work_on_a_tensor_that_is_carried_unchanged_is_done_once():
    model = parse_model(CARRYING, one=np.int64(1), yes=np.True_, half=np.float32(0.5))
    random, run = np.random.default_rng(0), loaded(model)
    inputs = {
        "x": random.standard_normal((64, 256), np.float32),
        "w": random.standard_normal((256, 256), np.float32) / 16,
        "trips": np.array(5),
    }
    assert_same_outputs(list(run.run(inputs).values()), run_onnxruntime(model, inputs))
    assert sum("halved" in timing.source for timing in run.profile(inputs)) == 1


GROWING = """g (float[2, k] x, int64 trips) => (y, totals, list) {
    none = SequenceEmpty()
    y, sequence, totals = Loop(trips, "", x, none)
        <body = step (int64 i, bool c, float[2, n] old, seq(float[2, k]) before)
            => (bool more, float[2, m] new, seq(float[2, k]) after, float total) {
        more = Identity(c)
        total = ReduceSum<keepdims = 0>(old)
        number = Cast<to = 1>(i)
        part = Add(x, number)
        new = Concat<axis = 1>(old, part, x)
        after = SequenceInsert(before, part)
    }>
    closed = SequenceInsert(sequence, x)
    list = ConcatFromSequence<axis = 0>(closed)
}"""


@pytest.mark.usefixtures("checking_mode")
def test_a_tensor_or_a_sequence_that_grows_is_copied_a_few_times():
    run = loaded(parse_model(GROWING))
    for width, trips in (3, 0), (3, 1), (0, 4), (1, 7), (5, 100):
        x = np.arange(2 * width, dtype=np.float32).reshape(2, width)
        added = [x + i for i in range(trips)]
        parts = [x, *(each for part in added for each in (part, x))]
        y, totals, joined = run(x, trips)
        np.testing.assert_array_equal(y, np.hstack(parts))
        np.testing.assert_array_equal(joined, np.vstack([*added, x]))
        assert totals.tolist() == [np.hstack(parts[: 2 * i + 1]).sum() for i in range(trips)]
    large = [each for each in run.profile({"x": x, "trips": trips}) if each.bytes > 40 * x.nbytes]
    assert len([each for each in large if "total" not in each.source]) < 30
