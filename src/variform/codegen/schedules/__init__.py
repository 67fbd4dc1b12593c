"""The Transform scripts that turn kernels into loops.

Each device family has a folder. A script is named after the kernel families that it serves, joined
by "+".
"""

from functools import cache
from importlib import resources

from variform.dialects.registry import STANDARD_DIALECTS
from variform.ir.builtin import ModuleOp
from variform.ir.context import Context
from variform.ir.parser import parse_module


def default_schedule(device: str, family: str) -> ModuleOp:
    """A fresh copy of a script that ships with Variform. Its choices are open."""
    return _parsed(device, family).clone()


@cache
def _parsed(device: str, family: str) -> ModuleOp:
    files = resources.files(__name__).joinpath(device).iterdir()
    (file,) = (each for each in files if family in each.name.removesuffix(".mlir").split("+"))
    text = file.read_text(encoding="utf-8")
    return parse_module(text, Context(STANDARD_DIALECTS), f"schedules/{device}/{file.name}")
