"""The scalar arithmetic in the bodies that named ops imply."""

from collections.abc import Sequence

from variform.dialects import arith, math
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.diagnostics import IRError
from variform.ir.interning import Type
from variform.ir.types import I1, FloatType, IndexType, IntegerType, bit_width

_Op = type[Operation] | None

# The op for floats, for integers and for `i1`.
_FUNCTIONS: dict[str, tuple[_Op, _Op, _Op]] = {
    "add": (arith.AddFOp, arith.AddIOp, arith.OrIOp),
    "sub": (arith.SubFOp, arith.SubIOp, None),
    "mul": (arith.MulFOp, arith.MulIOp, arith.AndIOp),
    "div": (arith.DivFOp, arith.DivSIOp, None),
    "div_unsigned": (None, arith.DivUIOp, None),
    "max_signed": (arith.MaximumFOp, arith.MaxSIOp, arith.MaxSIOp),
    "min_signed": (arith.MinimumFOp, arith.MinSIOp, arith.MinSIOp),
    "max_unsigned": (arith.MaximumFOp, arith.MaxUIOp, arith.MaxUIOp),
    "min_unsigned": (arith.MinimumFOp, arith.MinUIOp, arith.MinUIOp),
    "powf": (math.PowFOp, None, None),
    "select": (arith.SelectOp, arith.SelectOp, arith.SelectOp),
    "abs": (math.AbsFOp, None, None),
    "ceil": (math.CeilOp, None, None),
    "erf": (math.ErfOp, None, None),
    "exp": (math.ExpOp, None, None),
    "floor": (math.FloorOp, None, None),
    "log": (math.LogOp, None, None),
    "negf": (arith.NegFOp, None, None),
    "reciprocal": (arith.DivFOp, None, None),
    "round": (math.RoundOp, None, None),
    "rsqrt": (math.RsqrtOp, None, None),
    "sqrt": (math.SqrtOp, None, None),
    "square": (arith.MulFOp, None, None),
    "tanh": (math.TanhOp, None, None),
}
FUNCTION_NAMES = tuple(_FUNCTIONS)
_NUMBERS = (FloatType, IntegerType, IndexType)


def operand_count(function: str) -> int:
    op_class = _FUNCTIONS[function][0] or arith.BinaryOp
    return (
        1 if function in ("reciprocal", "square") else len(op_class.declaration.by_kind["operand"])
    )


def apply(builder: Builder, function: str, *operands: Value) -> Value:
    type = operands[-1].type
    op_class = _FUNCTIONS[function][0 if isinstance(type, FloatType) else 1 + (type is I1)]
    expected: Sequence[Type] = (I1, type, type) if function == "select" else [type] * len(operands)
    if not op_class or not isinstance(type, _NUMBERS) or [v.type for v in operands] != [*expected]:
        types = ", ".join(str(operand.type) for operand in operands)
        raise IRError(builder.location, f"'{function}' is not defined on ({types})")
    if function == "reciprocal":
        operands = (builder.emit(arith.constant(1, type)), *operands)
    return builder.emit(op_class(*operands * (2 if function == "square" else 1)))


def convert(builder: Builder, value: Value, type: Type, signed: bool = True) -> Value:
    source = value.type
    if source is type:
        return value
    op_class: _Op = None
    match source, type:
        case FloatType(), FloatType() if bit_width(source) != bit_width(type):
            op_class = arith.ExtFOp if bit_width(source) < bit_width(type) else arith.TruncFOp
        case FloatType(), IntegerType():
            op_class = arith.FPToSIOp if signed else arith.FPToUIOp
        case IntegerType(), FloatType():
            op_class = arith.SIToFPOp if signed else arith.UIToFPOp
        case IntegerType(), IntegerType() if bit_width(source) < bit_width(type):
            op_class = arith.ExtSIOp if signed else arith.ExtUIOp
        case IntegerType(), IntegerType():
            op_class = arith.TruncIOp
        case IndexType(), IntegerType():
            op_class = arith.IndexCastOp
    if op_class is None:
        raise IRError(builder.location, f"could not cast operand of type '{source}' to '{type}'")
    return builder.emit(op_class(value, type=type))
