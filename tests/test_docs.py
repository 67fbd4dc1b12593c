"""The tutorial runs, and the reference is current."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools import generate_reference

DOCS = generate_reference.DOCS


@pytest.mark.parametrize("name", generate_reference.PAGES)
def test_the_reference_is_current(name):
    is_current = (DOCS / name).read_text() == generate_reference.PAGES[name]()
    assert is_current, "run tools/generate_reference.py"


def test_the_extension_tutorial(tmp_path):
    blocks = re.findall(r"```\w+\n(.*?)```", (DOCS / "extending.md").read_text(), re.DOTALL)
    for name, text in zip(["demo.py", "length.mlir", "steps.sh", "use.py"], blocks, strict=True):
        (tmp_path / name).write_text(text)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env={**os.environ, "PATH": path}, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    lowered = run("sh", "-e", "steps.sh")
    assert lowered.count("math.sqrt") == 2
    assert "call" not in lowered
    assert (tmp_path / "length.vfm").exists()
    run(sys.executable, "use.py")
