import gc
import os
import subprocess
import sys
import threading
import time

import numpy as np
import onnx
import pytest

import variform
from tests.support.modules import run_bare_python
from tests.support.onnx_models import parse_model
from tests.support.sessions import FEED, sample
from variform import compiler
from variform.adapters import digests
from variform.caches import cache_folder
from variform.compiler import progress
from variform.compiler.targets import default_targets
from variform.format import Archive
from variform.runtime.variants import variants_of

ONE = {"x": np.float32([1])}
RUN = """import sys, numpy, variform.onnxruntime as ort
print(ort.InferenceSession("m.onnx").run(None, {"x": numpy.float32([1])})[0][0])"""


def save_model(path, weight, count=2):
    model = parse_model("g (float[1] x) => (y) { y = Add(x, w) }", w=np.full(count, weight, "f"))
    onnx.save(model, path)


def test_the_cache_follows_the_content(tmp_path, monkeypatch):
    monkeypatch.setenv("VARIFORM_CACHE", str(tmp_path / "cache"))
    compiles, compile = [], compiler.compile
    monkeypatch.setattr(compiler, "compile", lambda *a, **k: compiles.append(a) or compile(*a, **k))
    path = tmp_path / "model.onnx"
    onnx.save(sample(), path, save_as_external_data=True, location="data", size_threshold=0)

    def check(scale, count):
        (y,) = variform.InferenceSession(path).run(["y"], FEED)
        assert (y.tolist(), len(compiles)) == ((FEED["x"] * scale).tolist(), count)

    check(2, 1)
    check(2, 1)
    np.full(3, 5, np.float32).tofile(tmp_path / "data")
    check(5, 2)
    (entry,) = (cache_folder() / "modules").iterdir()
    gc.collect()  # Windows can't cut a file that a dropped session still maps.
    entry.write_bytes(entry.read_bytes()[:100])
    check(5, 3)
    onnx.save(sample(7), path)
    check(7, 4)
    monkeypatch.setenv("VARIFORM_CACHE", str(path))  # Nothing can be written below a file.
    check(7, 5)


def test_a_large_model_is_hashed_again_only_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("VARIFORM_CACHE", str(tmp_path / "cache"))
    hashed, hash_file = [], digests._hash_file
    monkeypatch.setattr(digests, "_hash_file", lambda path: hashed.append(path) or hash_file(path))
    # A file that was written an instant ago is always hashed.
    monkeypatch.setattr(time, "time_ns", lambda: int(time.time() + 10) * 10**9)
    path = tmp_path / "m.onnx"

    def answer():
        return variform.InferenceSession(path).run(None, ONE)[0][0], len(hashed)

    save_model(path, 1, 2**18)
    assert answer() == answer() == (2, 1)
    before = path.stat()
    save_model(path, 5, 2**18)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer() == answer() == (6, 2)


def test_damaged_weights_are_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("VARIFORM_CACHE", str(tmp_path))
    weights = np.float32([1234.5, 6789.25] * 64)
    model = parse_model("g (float[1] x) => (y) { y = Add(x, w) }", w=weights).SerializeToString()
    variform.InferenceSession(model)
    (entry,) = (tmp_path / "modules").iterdir()
    content = entry.read_bytes()
    assert weights.tobytes() in content
    gc.collect()  # Windows can't cut a file that a dropped session still maps.
    entry.write_bytes(content.replace(weights.tobytes(), bytes(weights.nbytes)))
    assert variform.InferenceSession(model).run(None, ONE)[0][0] == 1235.5


def test_a_hit_imports_only_the_runtime(tmp_path):
    save_model(tmp_path / "m.onnx", 1)
    variform.InferenceSession(tmp_path / "m.onnx")
    script = f"{RUN}\nprint(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    answer, *modules = output.split()
    compiling = "onnx", "llvmlite", "rich", "variform.ir", "variform.compiler", "variform.frontends"
    assert answer == "2.0" and not set(compiling) & set(modules)


@pytest.mark.parametrize("program", [["m.onnx"], ["--target", "host", "-c", RUN]])
def test_a_shipped_cache_needs_no_compiler(tmp_path, program):
    built, moved = tmp_path / "built", tmp_path / "moved"
    built.mkdir()
    save_model(built / "m.onnx", 1)
    command = [sys.executable, "-m", "variform.onnxruntime", "--fill", "cache", *program]
    subprocess.run(command, cwd=built, check=True)
    built.rename(moved)
    (entry,) = (moved / "cache/shipped").iterdir()
    cpus = {target.name for target in default_targets() if target.name != "vulkan"}
    has_all = cpus <= {variant.name for variant in variants_of(Archive(entry))}
    assert has_all == ("--target" not in program)
    assert run_bare_python(RUN, moved, VARIFORM_CACHE="cache").stdout == "2.0\n"
    save_model(moved / "m.onnx", 2)
    assert "compiling needs" in run_bare_python(RUN, moved, VARIFORM_CACHE="cache").stderr


def test_a_shipped_cache_keeps_the_forms_that_were_used(tmp_path):
    onnx.save(parse_model("g (float[] x) => (y) { y = Add(x, x) }"), tmp_path / "m.onnx")
    fill = ["--fill", "cache", "--target", "host", "-c", RUN]
    subprocess.run([sys.executable, "-m", "variform.onnxruntime", *fill], cwd=tmp_path, check=True)
    assert run_bare_python(RUN, tmp_path, VARIFORM_CACHE="cache").stdout == "2.0\n"
    other_rank = run_bare_python(RUN.replace("[1]", "[[1]]"), tmp_path, VARIFORM_CACHE="cache")
    assert "compiling needs" in other_rank.stderr


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_slow_compile_shows_progress(monkeypatch, capsys, caplog, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_SLOW_SECONDS", 600)
    with progress.progress_if_slow("quick.onnx") as report:
        report("import", 0, 0)
    assert not capsys.readouterr().err and not caplog.messages
    monkeypatch.setattr(progress, "_SLOW_SECONDS", 0)
    with progress.progress_if_slow("[red].onnx") as report:
        report("codegen", 1, 2)
        while any(type(each) is progress.Timer for each in threading.enumerate()):
            time.sleep(0.01)
    assert ("[red].onnx: codegen: 1 of 2" in capsys.readouterr().err) == is_terminal
    assert len(caplog.messages) == (not is_terminal)
