"""Python on other CPUs, through qemu."""

import atexit
import os
import pickle
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import variform
from tests.support.oracles import TOOLS, find_program, missing

_SERVER = """
import pickle, sys, variform
while sys.stdin.buffer.peek():
    path, variant, inputs = pickle.load(sys.stdin.buffer)
    try:
        reply = variform.load(path, threads=2, variant=variant).run(inputs)
    except variform.Error as error:
        reply = error
    pickle.dump(reply, sys.stdout.buffer)
    sys.stdout.flush()
"""


def emulator(cpu):
    """The options of `run_bare_python` for one of qemu's CPUs, or for this machine's own."""
    if cpu is None:
        return {}
    if not cpu.startswith(("cortex", "arm ")):
        if platform.machine() != "x86_64":
            pytest.skip("the x86 CPUs are emulated around this machine's own Python")
        command = [find_program("qemu-x86_64"), "-cpu", cpu, os.path.realpath(sys.executable)]
        return {"command": command}
    python = TOOLS / "arm/python/bin/python3.11"
    if not python.exists():
        missing("the Arm Python of .ci/setup.d/emulators.sh is not installed")
    model = cpu.removeprefix("arm ")
    qemu = [find_program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", "-cpu", model]
    return {
        "command": [*qemu, python],
        "site": TOOLS / "arm/site",
        "LD_LIBRARY_PATH": str(TOOLS / "arm/python/lib"),
    }


class EmulatedArm:
    """Runs many modules in one emulated Python, which takes seconds to start."""

    def __init__(self):
        self._process = None

    def run(self, module, variant, inputs):
        if self._process is None or self._process.poll() is not None:
            self._process = self._start()
        with tempfile.TemporaryDirectory() as folder:
            module.save(path := os.path.join(folder, "model.vfm"))
            pickle.dump((path, variant, inputs), self._process.stdin)
            self._process.stdin.flush()
            try:
                reply = pickle.load(self._process.stdout)
            except EOFError:
                raise AssertionError(f"{variant} ended with {self._process.wait()}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _start(self):
        options = emulator("cortex-a76")
        environment = {
            "PYTHONPATH": f"{options['site']}:{Path(variform.__file__).parents[1]}",
            "LD_LIBRARY_PATH": options["LD_LIBRARY_PATH"],
            "OPENBLAS_NUM_THREADS": "1",
        }
        command = [*options["command"], "-S", "-c", _SERVER]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe)
        atexit.register(process.__exit__, None, None, None)
        return process
