"""Devices, buffers, command buffers and executables. docs/internals/hal.md describes them."""

from variform.dialects.hal import buffers, commands, devices, executables, types
from variform.ir.context import Dialect
from variform.ir.inlining import INLINE_ANYWHERE

HAL = Dialect.of_modules("hal", [types, buffers, commands, devices, executables], INLINE_ANYWHERE)
