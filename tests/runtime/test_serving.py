"""The runtime inside a server: threads, forks, signals and long lives."""

import gc
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import variform
from tests.support.modules import run_bare_python, sample_inputs, sample_module
from tests.support.onnx_models import parse_model
from tests.support.systems import on_linux

PRELUDE = """
import os, signal, threading, time
import numpy as np, variform

model = variform.load("model.vfm", threads=3)
inputs = dict(np.load("inputs.npz"))
expected = model.run(inputs)["text"]

def check():
    assert (model.run(inputs)["text"] == expected).all()

def keep_calling():
    while True:
        check()
"""


@pytest.fixture
def folder(tmp_path):
    sample_module().save(tmp_path / "model.vfm")
    np.savez(tmp_path / "inputs.npz", **sample_inputs(8, 300))
    return tmp_path


def test_many_threads_call_one_model_with_different_shapes():
    model = variform.load(sample_module(), threads=2)
    # More shapes than recordings are kept for.
    cases = [sample_inputs(1 + seed % 3, 1 + seed * 3, seed) for seed in range(150)]
    expected = [model.run(inputs) for inputs in cases]
    with ThreadPoolExecutor(8) as callers:
        results = list(callers.map(model.run, cases * 4))
    np.testing.assert_equal(results, expected * 4)


def test_outputs_belong_to_the_caller():
    text = """g (float[3] x) => (float[3] same, float[3] fixed, float[3] sum, float[1, 3] row) {
        same = Identity(x)
        fixed = Identity(weights)
        sum = Add(x, weights)
        row = Unsqueeze(sum, axis)
    }"""
    weights, x = np.float32([1, 2, 3]), np.float32([4, 5, 6])
    model = variform.load(
        variform.compile(parse_model(text, weights=weights, axis=[0]), targets="host")
    )
    for _ in range(2):
        for output, expected in zip(
            model(x), [x, weights, x + weights, [x + weights]], strict=True
        ):
            np.testing.assert_array_equal(output, expected)
            output[...] = -1
    np.testing.assert_array_equal(x, [4, 5, 6])


@on_linux("it reads /proc")
def test_a_model_works_on_both_sides_of_a_fork_in_the_middle_of_calls(folder):
    script = """
threading.Thread(target=keep_calling, daemon=True).start()
for _ in range(10):
    time.sleep(0.005)
    if (child := os.fork()) == 0:
        check()
        assert len(os.listdir("/proc/self/task")) == 3
        raise SystemExit(0)
    assert os.waitpid(child, 0)[1] == 0
    check()
print("done")
"""
    result = run_bare_python(PRELUDE + script, folder)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr


def test_ctrl_c_interrupts_and_leaves_the_model_usable(folder):
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in range(10):
    try:
        threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
        keep_calling()
    except KeyboardInterrupt:
        check()
print("done")
"""
    result = run_bare_python(PRELUDE + script, folder)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr


@on_linux("it reads /proc")
def test_idle_workers_sleep(folder):
    script = """
def states():
    tasks = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
    return [open(f"/proc/self/task/{task}/stat").read().split(") ")[1][0] for task in tasks]

deadline = time.monotonic() + 60
while states() != ["S", "S"] and time.monotonic() < deadline:
    time.sleep(0.01)
print(*states())
"""
    assert run_bare_python(PRELUDE + script, folder).stdout == "S S\n"


@on_linux("it reads /proc")
def test_closing_frees_everything_without_the_collector(folder):
    path, inputs = folder / "model.vfm", sample_inputs(8, 300)

    def mappings():
        return Path("/proc/self/maps").read_text()

    variform.load(path, threads=4).run(inputs)
    gc.collect()
    gc.disable()
    try:
        files, code = len(os.listdir("/proc/self/fd")), mappings().count("r-xp")
        with variform.load(path, threads=4) as model:
            outputs = model.run(inputs)
            assert str(path) in mappings() and mappings().count("r-xp") > code
        assert str(path) not in mappings()
        assert (len(os.listdir("/proc/self/fd")), mappings().count("r-xp")) == (files, code)
    finally:
        gc.enable()
    np.testing.assert_allclose(outputs["text"].sum(axis=-1), 1, rtol=1e-5)
    with pytest.raises(variform.Error, match="the model is closed"):
        model.run(inputs)


@on_linux("it reads /proc")
def test_ctrl_c_while_the_threads_start(folder):
    script = """
import signal, os
import numpy as np, variform
from variform.runtime.cpu.systems import system

signal.signal(signal.SIGINT, signal.default_int_handler)
model, inputs = variform.load("model.vfm", threads=4), dict(np.load("inputs.npz"))
libc = system.libc
create = libc.pthread_create

def interrupted(*arguments):
    libc.pthread_create = create
    create(*arguments)
    raise KeyboardInterrupt

libc.pthread_create = interrupted
try:
    model.run(inputs)
except KeyboardInterrupt:
    print("interrupted")
for _ in range(20):
    model.run(inputs)
print(len(os.listdir("/proc/self/task")))
"""
    result = run_bare_python(script, folder)
    assert (result.returncode, result.stdout) == (0, "interrupted\n4\n"), result.stderr


def test_a_model_cannot_be_sent_to_another_process():
    with pytest.raises(variform.Error, match="load the module in each process"):
        pickle.dumps(variform.load(sample_module()))


@on_linux("it reads /proc")
def test_processes_share_the_weights(folder):
    """They stay pages of the file, which no call makes private."""
    model = variform.load(folder / "model.vfm")
    model.run(sample_inputs())
    (mapping,) = re.findall(
        rf"^\S+ (\S+) .*{re.escape(str(folder))}/model.vfm$(?s:.*?)^Anonymous: +(\d+)",
        Path("/proc/self/smaps").read_text(),
        re.MULTILINE,
    )
    assert mapping == ("r--s", "0")
