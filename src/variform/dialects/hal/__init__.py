"""Devices, buffers, command buffers and executables. docs/hal.md describes them."""

from variform.dialects.hal import buffers, commands, devices, executables, types
from variform.ir.context import Dialect
from variform.ir.inlining import INLINE_ANYWHERE

_CLASSES = {
    f"{module.__name__}.{name}": member
    for module in (types, buffers, commands, devices, executables)
    for name, member in vars(module).items()
}
HAL = Dialect.of_module("hal", _CLASSES, INLINE_ANYWHERE)
