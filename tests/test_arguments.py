"""Arguments of the wrong Python type get an error that says what was expected."""

import io

import numpy as np
import pytest

import variform
from tests.support.onnx_models import parse_model

MODEL = parse_model("g (float[n,m] x) => (float[n,m] y) { y = Neg(x) }")


@pytest.mark.parametrize(
    "shapes",
    [{"x": np.array([2, 3])}, {"x": [np.int64(2), 3]}, {"n": np.int32(2), "m": np.array(3)}],
)
def test_sizes_may_come_from_numpy(shapes):
    model = variform.load(variform.compile(MODEL, targets="host", shapes=shapes))
    assert model.inputs[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"shapes": (2, 3)}, "shapes takes a dict"),
        ({"shapes": {"x": (1.5, 3)}}, "'x' must be whole numbers"),
        ({"shapes": {"x": (None, 3)}}, "'x' must be whole numbers"),
        ({"shapes": {"x": "2x3"}}, "'x' must be whole numbers"),
        ({"targets": 3}, "a target is a name"),
    ],
)
def test_compile_and_tune(arguments, pattern, tmp_path):
    with pytest.raises(variform.CompileError, match=pattern):
        variform.compile(MODEL, **arguments)
    with pytest.raises(variform.Error, match=pattern):
        variform.tune(MODEL, db=tmp_path / "tuning.db", **arguments)


def test_a_budget_in_words(tmp_path):
    with pytest.raises(variform.Error, match="number of seconds, not '2m'"):
        variform.tune(MODEL, db=tmp_path / "tuning.db", budget="2m")


def test_saving_to_a_stream():
    with pytest.raises(variform.Error, match="expected a path, not BytesIO"):
        variform.compile(MODEL, targets="host").save(io.BytesIO())


def test_one_output_name_outside_a_list():
    session = variform.InferenceSession(MODEL.SerializeToString())
    with pytest.raises(variform.InputError, match=r"such as \['y'\]"):
        session.run("y", {"x": np.ones((1, 1), np.float32)})
