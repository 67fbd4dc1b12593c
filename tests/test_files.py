import sys
import threading
from functools import partial

import pytest

import variform
from tests.support.modules import sample_module
from tests.support.onnx_models import parse_model
from variform.files import atomic_file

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
    reasons = "not a path|too long|database"
    if sys.platform == "win32":
        if path == "\ud800":
            pytest.skip("a name on Windows may have half of a surrogate pair")
        reasons += "|can't (be read|read|write|make)"
    monkeypatch.chdir(tmp_path)
    with pytest.raises(variform.Error, match=reasons):
        USES[use](path)


def test_a_file_is_replaced_once_its_reader_has_left(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    with path.open("rb") as reader, atomic_file(path) as file:
        file.write(b"new")
        threading.Timer(0.1, reader.close).start()
    assert path.read_bytes() == b"new"


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace a file that is in use")
def test_a_loaded_module_is_kept_with_a_reason(tmp_path):
    module, path = sample_module(), tmp_path / "model.vfm"
    module.save(path)
    with variform.load(path), pytest.raises(variform.Error, match="model.vfm: .* in use"):
        module.save(path)
    assert list(tmp_path.iterdir()) == [path]
    variform.InferenceSession(path)
    module.save(path)
