"""The C library's streams."""

import numpy as np

import variform
from tests.support import decoders
from tests.support.c_loader import CANCELLED, INPUT_ERROR, Script
from tests.support.onnx_models import parse_model


def saved(model, tmp_path):
    variform.compile(model, targets="host", state="auto").save(path := tmp_path / "model.vfm")
    return path


def test_a_stream_gives_what_pythons_does(tmp_path):
    path = saved(decoders.attention(), tmp_path)
    steps = list(decoders.attention_steps([3, 1, 70, 1, 200, 1]))
    script, stream = Script().load(path).stream(0), variform.load(path).stream()
    for inputs in steps:
        script.run(*inputs.values())
    *results, length = script.stream(0).outcomes()[2:]
    assert length == 276
    for inputs, (y,) in zip(steps, results, strict=True):
        np.testing.assert_array_equal(y, stream.run(inputs)["y"])


def test_it_is_copied_and_cut_back_and_outlives_failures(tmp_path):
    ones = np.ones((100, 3), np.float32)
    script = Script().load(saved(decoders.history(), tmp_path)).run(ones).run(ones)
    script.stream(0).run(ones).stream(1).truncate(101).truncate(10)
    script.run(ones, patience=1).run(ones[:, :2]).run(ones).stream(0).run(ones[:1])
    script.truncate(0).run(ones[:2])
    found = [n[0][0, 0] if isinstance(n, list) else n for n in script.outcomes()[1:]]
    assert found == [
        *(100, 100, 0, 100, 100),
        (INPUT_ERROR, "can't cut a stream of length 100 back to 101"),
        0,
        (CANCELLED, "the call was cancelled"),
        (INPUT_ERROR, "input 'x' must have the shape [n, 3], but has [100, 2]"),
        *(110, 100, 101, 0, 2),
    ]


def test_recurrent_state_takes_its_batch_from_the_first_call_that_succeeds(tmp_path):
    x, script = np.ones((3, 4), np.float32), Script()
    script.load(saved(parse_model(decoders.RECURRENT), tmp_path)).stream(0)
    script.run(x[:2], np.array(5)).run(x, np.array(0)).run(x, np.array(0))
    (status, _), (first,), (second,) = script.outcomes()[2:]
    assert status == INPUT_ERROR
    np.testing.assert_allclose([first, second], [np.tanh(x), np.tanh(np.tanh(x) + 1)], rtol=1e-6)
