"""The dialects that ship with Variform."""

from variform.ir.context import LazyDialect

STANDARD_DIALECTS = (
    LazyDialect("arith", "variform.dialects.arith:ARITH"),
    LazyDialect("cf", "variform.dialects.cf:CF"),
    LazyDialect("flow", "variform.dialects.flow:FLOW"),
    LazyDialect("func", "variform.dialects.func:FUNC"),
    LazyDialect("gpu", "variform.dialects.gpu:GPU"),
    LazyDialect("hal", "variform.dialects.hal:HAL"),
    LazyDialect("linalg", "variform.dialects.linalg:LINALG"),
    LazyDialect("math", "variform.dialects.math:MATH"),
    LazyDialect("memref", "variform.dialects.memref:MEMREF"),
    LazyDialect("nn", "variform.dialects.nn:NN"),
    LazyDialect("scf", "variform.dialects.scf:SCF"),
    LazyDialect("spirv", "variform.dialects.spirv:SPIRV"),
    LazyDialect("tensor", "variform.dialects.tensor:TENSOR"),
    LazyDialect("tile", "variform.dialects.tile:TILE"),
    LazyDialect("transform", "variform.dialects.transform:TRANSFORM"),
    LazyDialect("util", "variform.dialects.util:UTIL"),
    LazyDialect("vector", "variform.dialects.vector:VECTOR"),
)
