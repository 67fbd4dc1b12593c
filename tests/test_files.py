from functools import partial

import pytest

import variform
from tests.support.onnx_models import parse_model

MODEL = parse_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
compile = partial(variform.compile, targets="host")
USES = {
    "load": variform.load,
    "session": variform.InferenceSession,
    "model": compile,
    "mlir": lambda path: compile(f"{path}.mlir"),
    "save": lambda path: compile(MODEL).save(path),
    "tuning": lambda path: compile(MODEL, tuning=path),
    "schedule": lambda path: compile(MODEL, schedule=path),
    "dump_dir": lambda path: compile(MODEL, dump_dir=path),
    "db": lambda path: variform.tune(MODEL, db=path),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("path", ["a\0b", "\ud800", "x" * 5000], ids=["nul", "surrogate", "long"])
def test_a_name_that_no_file_can_have(use, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(variform.Error, match="not a path|too long|database"):
        USES[use](path)
