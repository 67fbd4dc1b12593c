"""Running modules in Node, through the JavaScript loader."""

import atexit
import copy
import os
import tempfile
import weakref
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.web import engines
from tests.support.oracles import find_program, missing

ROOT = Path(__file__).parents[2]
VARIANTS = ["web+relaxed-simd+atomics", "web+relaxed-simd", "web+atomics", "web"]


@cache
def _shared_node(process_id):
    """A forked child starts one of its own."""
    find_program("node")
    atexit.register((stack := ExitStack()).close)
    folder = engines.prepare_folder(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    return stack.enter_context(engines.node(folder)), folder, []


def shared_node():
    return _shared_node(os.getpid())[0]


class WebModel(engines.Session):
    def run(self, inputs):
        return super().run({name: np.asarray(array) for name, array in inputs.items()})

    def stream(self):
        """Of a stream, this gives a copy."""
        twin = copy.copy(self)
        twin._id, twin._keeps = self._ask("stream", self._id), self
        return twin

    def truncate(self, length=None):
        """Gives the length."""
        return self._ask("truncate", self._id, length)

    def __call__(self, *inputs):
        """For a module whose inputs are x0, x1 and so on."""
        return tuple(self.run({f"x{at}": each for at, each in enumerate(inputs)}).values())


def load(module, **options):
    """It is released soon after nothing refers to it."""
    node, folder, dropped = _shared_node(os.getpid())
    while dropped:
        node.evaluate("(id) => client.answer('release', id)", dropped.pop())
    module.save(folder / "model.vfm")
    model = WebModel(node, "model.vfm", **options)
    weakref.finalize(model, dropped.append, model._id)
    return model


def npm_program(name):
    """One of the tools in the repository's `package.json`."""
    return find_program(name, ROOT / "node_modules" / ".bin")


def chromium():
    find_program("chromium")
    try:
        import playwright  # noqa: F401
    except ImportError:
        missing("playwright is not installed")
    return engines.chromium()
