"""Building programs with the C library, and driving `tests/loaders/runner.c`."""

import json
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tests.support import wine
from tests.support.oracles import find_program
from variform.loaders import write_c_loader
from variform.runtime.scalars import dtype_named

SOURCES = Path(__file__).parents[1] / "loaders"
WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror"]
SANITIZERS = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_AS_MACOS = [
    *("-D__APPLE__", "-D_GNU_SOURCE", "-DCLOCK_UPTIME_RAW=CLOCK_MONOTONIC_RAW"),
    *("-I", SOURCES / "macos", SOURCES / "macos/system.c"),
]
_BUILDS = {
    "sanitized": ("gcc", SANITIZERS),
    "plain": ("gcc", ["-O2"]),
    "windows": ("x86_64-w64-mingw32-gcc", ["-O1", "-static"]),
    "arm": ("aarch64-linux-gnu-gcc", ["-O1", "-static"]),
    "arm as macos": ("aarch64-linux-gnu-gcc", ["-O1", "-static", *_AS_MACOS]),
}
LOAD_ERROR, INPUT_ERROR, DEVICE_ERROR, CANCELLED = range(1, 5)


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


@cache
def library():
    """The folder that `variform loader c` has written."""
    write_c_loader(folder := Path(_scratch().name))
    return folder


def run_tool(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@cache
def program(name, build):
    compiler, flags = _BUILDS[build]
    sources = [SOURCES / f"{name}.c", *([library() / "variform.c"] * (name == "runner"))]
    output = library() / f"{name} {build}.exe"
    options = "-std=c99", *WARNINGS, *flags, "-I", library()
    threads = [] if build == "windows" else ["-pthread"]
    run_tool(find_program(compiler), *options, *sources, *threads, "-o", output)
    return output


@cache
def dtype_numbers():
    names = re.findall(r"VF_(\w+)", (library() / "variform.h").read_text().split("enum")[2])
    return {name.lower(): number for number, name in enumerate(names, 1)}


def _hex(data):
    return "x" + (data.encode() if isinstance(data, str) else data).hex()


def _text(digits):
    return bytes.fromhex(digits).decode(errors="replace")


def _array(dtype, shape, digits):
    return np.frombuffer(bytes.fromhex(digits), dtype_named(dtype)).reshape(shape)


def _port(dtype, shape, entry, name, *symbols):
    sizes = [
        _text(symbol) if size < 0 else size for size, symbol in zip(shape, symbols, strict=True)
    ]
    return _text(entry), _text(name), dtype, sizes


class Script:
    """Commands for the runner. `outcomes` has one for each: a value, or a status and a message.

    `place` is a kind of build, or one of qemu's CPUs.
    """

    def __init__(self, place="sanitized"):
        self._place, self._words, self._readers = place, [], []

    def _add(self, reader, *words):
        self._words += words
        self._readers.append(reader)
        return self

    def load(self, path, variant="", threads=2, skips_checksum=False, misalignment=None):
        """With a `misalignment`, from memory."""
        size = 0 if misalignment is None else os.path.getsize(path)
        name = wine.windows_path(path) if self._place == "windows" else str(path)
        numbers = size, misalignment or 0, threads, int(skips_checksum)
        return self._add(_text, "load", _hex(name), _hex(variant), *numbers)

    def run(self, *inputs, outputs=1, entry="", patience=-1):
        """An input is an array, or its dtype's name and a shape. `patience` counts polls."""
        words = ["run", _hex(entry), patience, outputs, len(inputs)]
        for x in inputs:
            name, shape, data = (
                (*x, b"") if type(x) is tuple else (x.dtype.name, x.shape, x.tobytes())
            )
            words += [dtype_numbers()[name], len(shape), *shape, _hex(data)]
        return self._add(lambda *rows: [_array(*row) for row in rows], *words)

    def describe(self):
        return self._add(lambda *rows: [_port(*row) for row in rows], "describe")

    def stream(self, number):
        """Later runs go to this stream, which is opened or copied at need. Gives its length."""
        return self._add(int, "stream", number)

    def truncate(self, length):
        return self._add(int, "truncate", length)

    def soak(self, threads, calls):
        """Repeats earlier runs. Gives how many threads saw a change, and the resident bytes."""
        return self._add(lambda *numbers: numbers, "soak", threads, calls)

    def fork(self):
        return self._add(int, "fork")

    def release(self):
        self._words.append("release")
        return self

    def outcomes(self, **environment):
        script = " ".join(map(str, self._words)) + "\n"
        if self._place == "windows":
            result = wine.run_exe(program("runner", "windows"), input=script, **environment)
            assert result.returncode == 0, result.stderr
        else:
            result = run_tool(*self._command(), input=script, env=os.environ | environment)
        self.log = result.stderr
        rows = map(json.loads, result.stdout.splitlines())
        return [
            (status, _text(*rest)) if status else read(*rest)
            for read, (status, *rest) in zip(self._readers, rows, strict=True)
        ]

    def _command(self):
        if self._place in ("sanitized", "plain"):
            return [program("runner", self._place)]
        if self._place == "arm as macos":
            return [find_program("qemu-aarch64"), "-cpu", "max", program("runner", self._place)]
        if self._place.startswith("cortex"):
            return [find_program("qemu-aarch64"), "-cpu", self._place, program("runner", "arm")]
        return [find_program("qemu-x86_64"), "-cpu", self._place, program("runner", "plain")]
