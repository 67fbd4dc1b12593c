"""Several models in one module."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import variform
from tests.support import decoders
from tests.support.onnx_models import parse_model
from variform import CompileError

WEIGHTS = np.random.default_rng(0).standard_normal((256, 256), np.float32)


def product(activation):
    text = f"g (float[n, 256] x) => (float[n, 256] y) {{ p = MatMul(x, w) y = {activation}(p) }}"
    return parse_model(text, w=WEIGHTS.copy())


def test_entry_points_share_their_weights():
    models = {"second": product("Relu"), "first": product("Neg")}
    module = variform.compile(models, targets="host", shapes={"first": {"x": (2, 256)}})
    assert sum(map(len, module.entries["weights.bin"])) == WEIGHTS.nbytes
    model, x = variform.load(module), WEIGHTS[:2]
    assert model.entry_points == ["second", "first"] and model["first"].inputs[0].shape == (2, 256)
    np.testing.assert_allclose(model(x), np.maximum(x @ WEIGHTS, 0), atol=1e-3)
    np.testing.assert_allclose(model["first"](x), -x @ WEIGHTS, atol=1e-3)


@pytest.mark.parametrize(
    ("models", "shapes", "message"),
    [({}, None, "must come as a dict"), ({"a": product("Neg")}, {"x": (1, 256)}, "go by entry")],
)
def test_what_is_no_list_of_entry_points_is_refused(models, shapes, message):
    with pytest.raises(CompileError, match=message):
        variform.compile(models, shapes=shapes)


def test_the_commands_take_several_models_and_their_state(tmp_path):
    def run(line):
        command = [sys.executable, "-m", "variform", *line.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    onnx.save(product("Neg"), tmp_path / "encoder.onnx")
    onnx.save(decoders.history(), tmp_path / "decoder.onnx")
    both = "compile encoder.onnx decoder.onnx --target host"
    assert "as in encoder:x=SIZES" in run(f"{both} --shape x=1x256")
    assert "pairs as INPUT=OUTPUT" in run(f"{both} --state past")
    assert "wrote encoder.vfm" in run(f"{both} --shape encoder:x=1x256 --state past=present")
    assert "state   past, from present, appended in place" in run("inspect encoder.vfm")
    assert ": ok" in run("verify encoder.vfm --entry decoder --against decoder.onnx")
