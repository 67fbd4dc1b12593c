"""Windows programs, through Wine."""

import os
import shutil
import subprocess
from pathlib import Path

import variform
from tests.support.oracles import TOOLS, find_program, missing

_TOOLS = TOOLS / "wine"
_WINE = Path("/usr/lib/wine")
_SOURCES = Path(variform.__file__).parents[1]


def c_compiler():
    """The path of the compiler that makes Windows programs."""
    return find_program("x86_64-w64-mingw32-gcc")


def windows_path(path):
    """What a Windows program calls one of this machine's files."""
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


def run_exe(program, *arguments, timeout=300, input="", **options):
    """Runs a Windows program to its end, and reads its output as UTF-8. The options are `cwd` and
    variables. An argument or a variable that is a `Path` arrives as a Windows path."""
    return finish(_start(program, *arguments, **options), timeout, input)


def run_python(*arguments, timeout=300, **options):
    """Runs Windows Python as `run_exe` does. It can import this tree's `variform` and `tests`."""
    return finish(start_python(*arguments, **options), timeout)


def finish(process, timeout=300, input=""):
    with process:
        try:
            output, errors = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def separate_prefix(folder):
    """A value for WINEPREFIX under which programs share no services with those of other tests."""
    _keep_wine_running()
    folder.mkdir()
    for entry in (_TOOLS / "prefix").iterdir():
        if entry.is_dir():
            (folder / entry.name).symlink_to(entry)
        else:
            shutil.copy(entry, folder)
    return str(folder)


def _start(program, *arguments, cwd=None, **environment):
    _keep_wine_running()
    return subprocess.Popen(
        [_WINE / "wine64", program, *map(_as_text, arguments)],
        env=_environment() | {name: _as_text(value) for name, value in environment.items()},
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="backslashreplace",
    )


def start_python(*arguments, **options):
    """A process to `finish`. Wine turns SIGINT into Ctrl-C."""
    python = _TOOLS / "python"
    imported = (_SOURCES, Path(__file__).parents[2], _TOOLS / "site")
    defaults = {
        # Wine's own C library lacks functions that NumPy calls. Its own programs have no other.
        "WINEDLLOVERRIDES": "ucrtbase=n,b",
        "WINEPATH": ";".join(map(windows_path, (python, python / "Library/bin"))),
        "PYTHONPATH": ";".join(map(windows_path, imported)),
        "OPENBLAS_NUM_THREADS": "1",
    }
    if cache := os.environ.get("VARIFORM_CACHE"):
        defaults["VARIFORM_CACHE"] = Path(cache) / "windows"
    return _start(python / "python.exe", *arguments, **defaults | options)


def _as_text(value):
    return windows_path(value) if isinstance(value, Path) else str(value)


def _environment():
    return {
        "WINEPREFIX": str(_TOOLS / "prefix"),
        "WINESERVER": str(_WINE / "wineserver64"),
        "WINEDEBUG": "-all",
        "HOME": str(Path.home()),
        # Wine takes the encoding of file names from the locale.
        "LC_ALL": "C.UTF-8",
    }


def _keep_wine_running():
    """The first program starts Wine's services, which would inherit its pipes and hold them open.
    They end by themselves, a few seconds after the last program."""
    if not (_WINE / "wine64").exists() or not (_TOOLS / "prefix/system.reg").exists():
        missing("Wine is not set up; see .ci/setup.d/wine.sh")
    nothing = subprocess.DEVNULL
    command = [_WINE / "wine64", "cmd", "/c", "exit"]
    subprocess.run(command, env=_environment(), stdin=nothing, stdout=nothing, stderr=nothing)
