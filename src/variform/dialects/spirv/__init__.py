"""SPIR-V, as far as compute kernels need it. Names and attributes follow MLIR's dialect."""

from variform.dialects.spirv import arithmetic, attributes, ops, types
from variform.ir.context import Dialect

SPIRV = Dialect.of_modules("spirv", [attributes, types, ops, arithmetic])
