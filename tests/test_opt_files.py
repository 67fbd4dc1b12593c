"""Runs each `.mlir` file under tests/ that has a RUN line, and matches its CHECK lines."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mlir import opt

ROOT = Path(__file__).parent
RUN = re.compile(r"^// RUN: variform opt (.*)$", re.MULTILINE)
FILES = [path for path in sorted(ROOT.rglob("*.mlir")) if RUN.search(path.read_text())]


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(ROOT)))
def test_file(path):
    text = path.read_text()
    status, output, errors = opt(path, *shlex.split(RUN.search(text)[1]))
    assert status == 0, errors
    if "// CHECK" in text:
        command = [sys.executable, "-m", "filecheck", path]
        done = subprocess.run(command, input=output, text=True, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
    else:
        assert "--verify-diagnostics" in text
