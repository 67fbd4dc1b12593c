"""Reading and printing MLIR text in tests, and asking mlir-opt about it."""

import contextlib
import io
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import variform
from tests.support.oracles import find_program
from variform.cli.opt import run_opt
from variform.frontends.extension import context_with
from variform.ir.parser import parse_module


def parse(text, allow_unregistered=False, **options):
    return parse_module(text, context_with((), allow_unregistered), **options)


def mlir_opt(text, *flags):
    """What mlir-opt 22 prints. The test fails if it refuses the text."""
    program = find_program("mlir-opt-22")
    done = subprocess.run([program, *flags], input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str


def opt(*arguments):
    """Runs `variform opt` in this process."""
    output, errors = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        status = run_opt([str(argument) for argument in arguments])
    return Outcome(status, output.buffer.getvalue().decode(), errors.getvalue())


def compiled(text, **options):
    """MLIR text as a loaded model."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.mlir"
        path.write_text(text)
        return variform.load(variform.compile(path, targets="host", **options), threads=1)
