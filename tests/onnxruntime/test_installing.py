import os
import subprocess
import sys
from pathlib import Path

import pytest

import variform
from tests.support.modules import run_bare_python

APPLICATION = """
import importlib.metadata, multiprocessing, subprocess, sys
import neighbour

def report(place):
    version = importlib.metadata.version("onnxruntime")
    import onnxruntime
    from onnxruntime.capi._pybind_state import SessionOptions
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail
    from onnxruntime.transformers.io_binding_helper import TypeHelper
    import variform

    assert SessionOptions is variform.SessionOptions and issubclass(Fail, variform.Error)
    assert version == onnxruntime.__version__
    print(place, onnxruntime.__name__, flush=True)

if __name__ == "__main__":
    report(sys.argv[1])
    if sys.argv[1] == "--parent":
        subprocess.run([sys.executable, *["-S"] * sys.flags.no_site, __file__, "child"], check=True)
        spawned = multiprocessing.get_context("spawn").Process(target=report, args=["spawned"])
        spawned.start()
        spawned.join()
        sys.exit(3)
"""


def stand_in(*arguments, cwd=None):
    command = [sys.executable, "-m", "variform.onnxruntime", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("has_onnx_runtime", [True, False])
def test_a_program_and_its_children_get_the_stand_in(tmp_path, has_onnx_runtime):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(APPLICATION)
    (tmp_path / "app/neighbour.py").touch()
    if has_onnx_runtime:
        result = stand_in("app/main.py", "--parent", cwd=tmp_path)
    else:
        script = "import runpy; runpy.run_module('variform.onnxruntime', run_name='__main__')"
        result = run_bare_python(script, tmp_path, "app/main.py", "--parent")
    lines = [f"{place} variform.onnxruntime" for place in ("--parent", "child", "spawned")]
    assert (result.stdout.splitlines(), result.returncode) == (lines, 3), result.stderr


def test_onnx_runtimes_python_tools_come_without_its_engine():
    result = stand_in(
        "-c",
        "import onnxruntime.quantization, onnxruntime.transformers.fusion_options\n"
        "print('onnxruntime_pybind11_state' in open('/proc/self/maps').read())",
    )
    assert result.stdout == "False\n", result.stderr


def test_a_module_as_the_program():
    assert "2001" in stand_in("-m", "calendar", "2001", "1").stdout


def test_a_child_without_variform_keeps_its_own_onnx_runtime(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("OWN = 7")
    entry = Path(variform.__file__).parent / "onnxruntime/path_entry"
    script = "import onnxruntime; print(onnxruntime.OWN)"
    environment = {"PYTHONPATH": os.pathsep.join([str(entry), str(tmp_path)])}
    assert int(subprocess.check_output([sys.executable, "-Sc", script], env=environment)) == 7
