"""Finding the outside tools that tests compare against."""

import os
import shutil
import sys
from pathlib import Path

import pytest

TOOLS = Path(os.environ.get("VARIFORM_TOOLS", Path.home() / ".cache" / "variform-tools"))


def missing(reason):
    """Skip on a user's machine; fail under .ci/run, which installs everything."""
    if os.environ.get("VARIFORM_REQUIRE_TOOLS"):
        pytest.fail(reason)
    pytest.skip(reason)


def find_program(name, *folders):
    """The path of a program in `folders`, this environment or PATH."""
    places = [*map(str, folders), str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    return shutil.which(name, path=os.pathsep.join(places)) or missing(f"{name} is not installed")
