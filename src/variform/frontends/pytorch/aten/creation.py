"""New tensors, conversions, sizes and checks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from variform.builder import Tensor, arrays
from variform.builder.dtypes import FLOAT64, INT64, is_float, widened
from variform.errors import CompileError
from variform.frontends.onnx.ops.creation import real_to_size
from variform.frontends.onnx.ops.random import uniform
from variform.frontends.pytorch.aten.calls import AtenTable, Call, Operand, paired
from variform.ir.expressions import Size, product

ATEN = AtenTable()


@ATEN.define("_to_copy", "prims.convert_element_type", "scalar_tensor", "sym_float")
def convert(call: Call, x: Operand) -> Tensor:
    if not isinstance(x, Tensor):
        return call.cast(x)
    code = onnx.helper.np_dtype_to_tensor_dtype(call.dtype)
    return x if x.dtype == call.dtype else call.standard("Cast", x, to=code, saturate=0)


@ATEN.define("_local_scalar_dense")
def item(call: Call, x: Tensor) -> Tensor:
    return arrays.reshape(convert(call, x), [])


@ATEN.define("view.dtype")
def reinterpret(call: Call, x: Tensor) -> Tensor:
    if x.dtype.itemsize != call.dtype.itemsize:
        raise CompileError(f"can't view {x.dtype.name} as {call.dtype.name}, of another width")
    return call.standard("BitCast", x, to=onnx.helper.np_dtype_to_tensor_dtype(call.dtype))


@ATEN.define("copy")
def copy(call: Call, x: Tensor, source: Operand) -> Tensor:
    return arrays.reshape(arrays.expand(convert(call, source), x.shape), x.shape)


@ATEN.define("full")
def full(call: Call, shape: Sequence[Size], value: Operand) -> Tensor:
    return arrays.expand(convert(call, value), shape)


@ATEN.define("full_like")
def full_like(call: Call, x: Tensor, value: Operand) -> Tensor:
    return full(call, x.shape, value)


@ATEN.define("empty.memory_format", "empty_strided", "empty_permuted", linear=True)
def empty(call: Call, shape: Sequence[Size], *layout: Any) -> Tensor:
    return full(call, shape, 0)


@ATEN.define("arange.start_step")
def arange(call: Call, start: Operand, end: Operand, step: Operand) -> Tensor:
    bounds = (start, end, step)
    are_whole = [not is_float(x.dtype) if isinstance(x, Tensor) else x % 1 == 0 for x in bounds]
    if all(are_whole) or call.dtype == INT64:
        return call.standard("Range", *(call.cast(x, INT64) for x in bounds)).astype(call.dtype)
    start, end, step = (call.cast(x, FLOAT64) for x in bounds)
    (count,) = real_to_size(((end - start) / step).ceil().maximum(0))
    # Only the count needs 64 bits.
    wide = widened(call.dtype)
    positions = call.builder.generate([count], lambda i: i.astype(wide))
    return (positions * step.astype(wide) + start.astype(wide)).astype(call.dtype)


@ATEN.define("prims.iota")
def iota(call: Call, length: Size, start: Size, step: Size) -> Tensor:
    return call.builder.generate([length], lambda i: i.astype(call.dtype) * step + start)


@ATEN.define("rand")
def rand(call: Call, shape: Sequence[Size]) -> Tensor:
    draws = uniform(call.node, shape)
    if call.dtype.itemsize == 2:
        # Rounding to the nearest would give 1 now and then.
        steps = 2 ** (11 if call.dtype == np.float16 else 8)
        draws = (draws * steps).floor() / steps
    return draws.astype(call.dtype)


@ATEN.define("randn")
def randn(call: Call, shape: Sequence[Size]) -> Tensor:
    return call.standard("RandomNormalLike", full(call, shape, 0))


@ATEN.define("randint.low")
def randint(call: Call, low: Size, high: Size, shape: Sequence[Size]) -> Tensor:
    # One draw has too few bits for a wide range.
    parts = [(uniform(call.node, shape, n) * 2**21).astype(INT64) << 21 * n for n in range(3)]
    bits = parts[0] | parts[1] | parts[2]
    return (call.standard("Mod", bits, call.scalar(high - low)) + low).astype(call.dtype)


@ATEN.define("view_as_complex", "view_as_real")
def change_view(call: Call, x: Tensor) -> Tensor:
    return x


@ATEN.define("complex")
def from_parts(call: Call, real: Tensor, imaginary: Tensor) -> Tensor:
    return paired(real, imaginary)


@ATEN.define("sym_size.int")
def size(call: Call, x: Tensor, axis: int) -> Tensor:
    return call.scalar(call.host.simplified(x.shape[axis]))


@ATEN.define("sym_numel")
def count(call: Call, x: Tensor) -> Tensor:
    return call.scalar(product(x.shape))


@ATEN.define("_assert_scalar")
def require(call: Call, condition: Tensor | bool, message: str) -> list[Tensor]:
    holds = condition.holds() if isinstance(condition, Tensor) else bool(condition)
    call.host.require(holds, message)
    return []
