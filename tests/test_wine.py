"""The Python package on Windows, as far as Wine shows it."""

import json
import signal
import sqlite3
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import variform
from tests.support import wine
from tests.support.modules import CPU_TARGET_NAMES, sample_inputs, sample_model, sample_module
from tests.support.onnx_models import assert_same_outputs, run_onnxruntime
from tests.support.oracles import find_program
from tests.support.seeds import slow
from tests.support.tuning import dense_layer, read_rows, write_schedule
from variform.compiler.cache import compiler_fingerprint
from variform.compiler.targets import host_target

ROOT = Path(__file__).parents[1]


@pytest.fixture
def folder(tmp_path):
    """No code page has all of its name."""
    (folder := tmp_path / "模型 é ж #%41").mkdir()
    return folder


def start(line, folder, **variables):
    defaults = {"VARIFORM_CACHE": folder / "caché", "VARIFORM_THREADS": 2}
    return wine.start_python("-m", "variform", *line.split(), cwd=folder, **defaults | variables)


def command(line, folder, **variables):
    result = wine.finish(start(line, folder, **variables))
    assert result.returncode == 0, result.stderr
    return result


def assert_right(outputs, **tolerances):
    expected = run_onnxruntime(sample_model(), sample_inputs())
    assert_same_outputs(list(outputs.values()), expected, **tolerances)


# With several targets, there are enough kernels for a worker to start.
@pytest.mark.parametrize("targets", [CPU_TARGET_NAMES, *slow("host,vulkan")])
def test_a_build_on_windows_is_the_build_on_linux(folder, targets):
    onnx.save(sample_model(), folder / "样.onnx", save_as_external_data=True, location="权重")
    assert "wrote 样.vfm" in command(f"compile 样.onnx --target {targets}", folder).stderr
    assert any((folder / "caché/kernels").iterdir())
    assert_right(variform.load(folder / "样.vfm").run(sample_inputs()))
    variform.compile(folder / "样.onnx", targets=targets).save(folder / "linux.vfm")
    assert (folder / "样.vfm").read_bytes() == (folder / "linux.vfm").read_bytes()


def test_a_module_from_linux_runs_on_windows(folder):
    sample_module().save(folder / "样.vfm")
    np.savez(folder / "入.npz", **sample_inputs())
    command("run 样.vfm -i 入.npz -o 出.npz", folder)
    assert_right(np.load(folder / "出.npz"))


def test_devices_are_listed_without_vulkan(folder):
    report = json.loads(
        command("devices --json", folder, WINEDLLOVERRIDES="ucrtbase=n,b;vulkan-1=").stdout
    )
    assert [device["name"] for device in report["devices"]] == ["cpu"]
    assert "vulkan-1.dll was not found" in str(report["unavailable"])


@pytest.mark.slow
def test_vulkan_runs_through_wine_s_loader(folder):
    sample_module("vulkan").save(folder / "样.vfm")
    np.savez(folder / "入.npz", **sample_inputs())
    # Wine has Vulkan only if its services were started with a display.
    prefix = wine.separate_prefix(folder.parent / "prefix")
    server = [find_program("Xvfb"), "-nolisten", "tcp", "-displayfd", "1"]
    with subprocess.Popen(server, stdout=subprocess.PIPE) as display:
        try:
            name = f":{int(display.stdout.readline())}"
            line = "run 样.vfm --device vulkan -i 入.npz -o 出.npz"
            command(line, folder, DISPLAY=name, WINEPREFIX=prefix)
        finally:
            display.terminate()
    assert_right(np.load(folder / "出.npz"), rtol=1e-3)


def test_a_closed_pipe_ends_a_command_quietly(folder):
    with start("--version", folder) as process:
        process.stdout.close()
        assert process.stderr.read() == "" and process.wait() == 1


def count_trials(database):
    with suppress(sqlite3.Error):
        return len(read_rows(database, "SELECT * FROM trials")) if database.exists() else 0
    return 0


def test_tuning_on_windows_serves_a_build_on_linux(folder):
    onnx.save(dense_layer(), folder / "样.onnx")
    write_schedule(folder / "own.mlir", heights=[4])
    result = command("tune 样.onnx --schedule own.mlir", folder, VARIFORM_THREADS=1)
    assert "the tuned model runs at" in result.stdout and "×" in result.stdout
    verdicts = read_rows(folder / "样.db", "SELECT target, compiler, choices FROM verdicts")
    ((target, compiler, choices),) = verdicts
    assert (target, compiler) == (host_target().name, compiler_fingerprint())
    assert json.loads(choices)["height"] == 4


@pytest.mark.slow
def test_ctrl_c_stops_the_tuner(folder):
    onnx.save(dense_layer(), folder / "样.onnx")
    write_schedule(folder / "own.mlir", heights=[1, 2, 4], faults=range(1000))
    tuner = start("tune 样.onnx --schedule own.mlir --budget 10m", folder)
    while tuner.poll() is None and not count_trials(folder / "样.db"):
        time.sleep(0.2)
    tuner.send_signal(signal.SIGINT)
    result = wine.finish(tuner, 60)
    assert result.returncode == 130 and "the trials are in 样.db" in result.stderr, result.stderr


@pytest.mark.parametrize(
    "tests",
    [
        "tests/compiler/test_workers.py tests/test_files.py",
        *slow("tests/runtime", "tests/cli", "tests/tuning"),
    ],
)
def test_other_tests_pass_on_windows(tests, tmp_path):
    options = "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "base"
    result = wine.run_python("-m", "pytest", *options, *tests.split(), cwd=ROOT, timeout=3600)
    assert result.returncode == 0, result.stdout + result.stderr
