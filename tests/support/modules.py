"""A small model with a bit of everything, and processes that have nothing but the runtime."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np

import variform
from tests.support.onnx_models import parse_model

CPU_TARGET_NAMES = "x86-64-v4,x86-64-v3,x86-64-v2,aarch64"
VOCABULARY = 50
# A module that puts the package of its name in its own place. A link would need a privilege on
# Windows.
_REDIRECT = """
import importlib.machinery, importlib.util, sys
spec = importlib.machinery.PathFinder.find_spec(__name__, [{home!r}])
sys.modules[__name__] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
"""


def sample_model():
    random = np.random.default_rng(0)

    def weights(*shape):
        return (random.standard_normal(shape) / 4).astype(np.float32)

    return parse_model(
        """
        sample (int64[batch, length] ids, float[batch, 3, 9, 9] image)
            => (float[batch, length, 40] text,
                float[batch, 20, 9, 9] map,
                float16[batch, 3, 9, 9] half) {
            embedded = Gather(table, ids)
            product = MatMul(embedded, first)
            hidden = Tanh(product)
            scores = MatMul(hidden, second)
            text = Softmax(scores)
            convolved = Conv<pads = [1, 1, 1, 1]>(image, filter)
            map = Relu(convolved)
            half = Cast<to = 10>(image)
        }
        """,
        table=weights(VOCABULARY, 24),
        first=weights(24, 72),
        second=weights(72, 40),
        filter=weights(20, 3, 3, 3),
    )


def sample_inputs(batch=2, length=37, seed=0):
    random = np.random.default_rng(seed)
    return {
        "ids": random.integers(0, VOCABULARY, (batch, length)),
        "image": random.standard_normal((batch, 3, 9, 9), np.float32),
    }


@cache
def sample_module(targets="host"):
    return variform.compile(sample_model(), targets=targets)


def run_bare_python(script, folder, *arguments, command=None, site=None, **environment):
    """Runs a script in `folder`, with an empty PATH and only NumPy and Variform to import."""
    packages = folder / "packages"
    if not packages.exists():
        packages.mkdir()
        for package, home in (variform, None), (np, site):
            text = _REDIRECT.format(home=str(home or Path(package.__file__).parents[1]))
            (packages / f"{package.__name__}.py").write_text(text, "utf-8")
    needed_on_windows = os.environ.keys() & {"SYSTEMROOT", "PROCESSOR_ARCHITECTURE"}
    environment |= {name: os.environ[name] for name in needed_on_windows}
    return subprocess.run(
        [*(command or [os.path.realpath(sys.executable)]), "-S", "-c", script, *arguments],
        env={"PATH": "", "PYTHONPATH": str(packages), "OPENBLAS_NUM_THREADS": "1", **environment},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
