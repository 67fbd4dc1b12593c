"""Long runs. With `-s`, each prints the figure that docs/guide/reliability.md gives."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import variform
from benchmarks.cases import CASES, TOLERANCE, relative_error
from benchmarks.models import model_path
from tests.support.modules import sample_inputs, sample_model, sample_module
from tests.support.onnx_models import assert_same_outputs, run_onnxruntime

pytestmark = pytest.mark.slow


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def assert_flat(label, warm_up, work):
    warm_up()
    before = resident_megabytes()
    work()
    growth = resident_megabytes() - before
    print(f"\n{label}: resident memory changed by {growth:+.1f} MB")
    assert growth < 5


def test_a_hundred_thousand_calls_from_eight_threads():
    model = variform.load(sample_module())
    cases = [sample_inputs(1 + seed % 3, 1 + seed, seed) for seed in range(300)]
    expected = [list(model.run(inputs).values()) for inputs in cases]
    for inputs, outputs in zip(cases, expected, strict=True):
        assert_same_outputs(outputs, run_onnxruntime(sample_model(), inputs))

    def call(seed, count):
        for at in np.random.default_rng(seed).integers(len(cases), size=count):
            assert all(map(np.array_equal, model.run(cases[at]).values(), expected[at]))

    with ThreadPoolExecutor(8) as callers:
        assert_flat(
            "100,000 calls",
            lambda: list(callers.map(call, range(8), [500] * 8)),
            lambda: list(callers.map(call, range(8), [12_500] * 8)),
        )


def test_a_thousand_loads(tmp_path):
    sample_module().save(tmp_path / "model.vfm")
    inputs = sample_inputs(8, 300)
    expected = variform.load(sample_module()).run(inputs)

    def cycle(count):
        for _ in range(count):
            with variform.load(tmp_path / "model.vfm") as model:
                np.testing.assert_equal(model.run(inputs), expected)

    assert_flat("1,000 loads", lambda: cycle(20), lambda: cycle(1000))


def test_an_idle_model_uses_no_processor():
    model = variform.load(sample_module(), threads=4)
    model.run(sample_inputs(8, 300))
    start = time.process_time()
    time.sleep(5)
    share = (time.process_time() - start) / 5
    print(f"\nidle: {share:.2%} of a core")
    assert share < 0.01


APPLICATION = """
import json, os
import variform

model = variform.load("model.vfm")
model.run({spec.name: [[1] * 64] for spec in model.inputs})  # Its threads run before the fork.

def application(environ, start_response):
    (output,) = model.run(json.load(environ["wsgi.input"])).values()
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps([os.getpid(), output.tolist()]).encode()]
"""


def test_gunicorn_serves_minilm_from_a_preloaded_model(tmp_path):
    variform.compile(model_path("minilm"), targets="host").save(tmp_path / "model.vfm")
    (tmp_path / "service.py").write_text(APPLICATION)
    inputs = CASES["minilm-1x16"].inputs()
    (expected,) = run_onnxruntime(model_path("minilm"), inputs)
    body = json.dumps({name: array.tolist() for name, array in inputs.items()}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        options = ["--preload", "--workers", "2", "--bind", f"fd://{listener.fileno()}"]
        command = [sys.executable, "-m", "gunicorn", *options, "service:application"]
        environment = {**os.environ, "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
        server = subprocess.Popen(
            command, cwd=tmp_path, env=environment, pass_fds=[listener.fileno()]
        )
    try:
        with ThreadPoolExecutor(4) as clients:
            replies = list(clients.map(lambda _: json.load(direct.open(url, body, 60)), range(200)))
    finally:
        server.terminate()
    assert server.wait(60) == 0
    assert len({worker for worker, _ in replies}) == 2
    assert all(relative_error([np.array(output)], [expected]) < TOLERANCE for _, output in replies)
