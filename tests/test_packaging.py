import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import variform
from tests.support.modules import run_bare_python, sample_inputs, sample_model, sample_module
from tests.support.onnx_models import assert_same_outputs, run_onnxruntime

ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return folder / f"variform-{variform.__version__}-py3-none-any.whl"


def test_the_wheel_is_pure_small_and_whole(wheel):
    with zipfile.ZipFile(wheel) as archive:
        sizes = {info.filename: info.file_size for info in archive.infolist()}
    sources = {
        path.relative_to(ROOT / "src").as_posix()
        for path in (ROOT / "src/variform").rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert {name for name in sizes if not name.startswith("variform-")} == sources
    assert {"variform/py.typed", "variform/codegen/schedules/cpu/plain.mlir"} <= sources
    assert sum(sizes.values()) < 5e6


@pytest.mark.parametrize("system", ["freebsd14", "cygwin"])
def test_loading_on_another_system_says_so(tmp_path, system):
    script = f"""import ctypes, mmap, os, sys, numpy, variform, variform.format
sys.platform = {system!r}
del ctypes.CDLL, mmap.MAP_PRIVATE, os.sched_getaffinity
for start in variform.load, variform.InferenceSession:
    try:
        start("model.vfm")
    except variform.DeviceError as error:
        print(error)"""
    sample_module().save(tmp_path / "model.vfm")
    result = run_bare_python(script, tmp_path)
    message = f"and on Windows on x86-64; this is {system}"
    assert result.stdout.count(message) == 2, result.stderr


def install(folder, *requirements):
    venv.create(folder / "venv")
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", *requirements, cwd=folder)
    return python


def assert_right(path):
    outputs = list(np.load(path).values())
    assert_same_outputs(outputs, run_onnxruntime(sample_model(), sample_inputs()))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_compiles_and_runs(tmp_path, wheel, source):
    requirement = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    command = install(tmp_path, "--no-compile", requirement).with_name("variform")
    onnx.save(sample_model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", **sample_inputs())
    run(command, "compile", "model.onnx", cwd=tmp_path)
    run(command, "run", "model.vfm", "-i", "in.npz", "-o", "out.npz", cwd=tmp_path)
    assert_right(tmp_path / "out.npz")


@pytest.mark.slow
def test_the_wheel_and_numpy_alone_run_a_module(tmp_path, wheel):
    python = install(tmp_path, "--no-deps", wheel, "numpy")
    sample_module().save(tmp_path / "model.vfm")
    np.savez(tmp_path / "in.npz", **sample_inputs())
    script = """import numpy as np, variform
np.savez("out.npz", **variform.load("model.vfm").run(np.load("in.npz")))"""
    run(python, "-c", script, cwd=tmp_path)
    assert_right(tmp_path / "out.npz")
