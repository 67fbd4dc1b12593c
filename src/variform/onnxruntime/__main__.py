"""`python -m variform.onnxruntime app.py`: runs a program with Variform as its `onnxruntime`."""

import argparse
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType

from variform.adapters.changes import Changes
from variform.adapters.module_cache import FILL_TARGETS_VARIABLE, FILL_VARIABLE, CachedModules
from variform.errors import Error
from variform.files import suffix_of
from variform.model_form import NeedsFormError
from variform.onnxruntime.installing import install


def main() -> None:
    parser = _parser()
    given = parser.parse_args()
    command = given.program
    if not command:
        parser.error("name a program")
    if given.target and not given.fill:
        parser.error("--target goes with --fill")
    targets = ",".join(given.target)
    if given.fill and all(suffix_of(each) == ".onnx" for each in command):
        try:
            for model in command:
                CachedModules(Path(model)).fill(Path(given.fill), targets or None, Changes())
        except NeedsFormError as error:
            sys.exit(f"error: {error}\nIts modules depend on its calls, so give --fill the program")
        except Error as error:
            sys.exit(f"error: {error}")
        return
    if given.fill:
        os.environ[FILL_VARIABLE] = os.path.abspath(given.fill)
        os.environ[FILL_TARGETS_VARIABLE] = targets
    install()
    sys.argv = list(command)
    if given.is_code:
        sys.argv[0] = "-c"
        sys.modules["__main__"] = module = ModuleType("__main__")
        exec(command[0], vars(module))
    elif given.is_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    elif not os.path.exists(command[0]):
        parser.error(f"there is no program {command[0]}")
    else:
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(command[0]))
        runpy.run_path(command[0], run_name="__main__")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m variform.onnxruntime",
        description="Run a Python program with Variform in place of ONNX Runtime.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--fill",
        metavar="FOLDER",
        help="compile the program's models for every target, into a cache to ship. "
        "ONNX files may stand in place of the program",
    )
    parser.add_argument(
        "--target", action="append", default=[], help="fill the cache for only these. Repeats"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("-c", dest="is_code", action="store_true", help="the program is code")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script, and its arguments")
    return parser


if __name__ == "__main__":
    main()
