"""Interleaving four planes of bytes, as the first layer of a quantized CNN needs."""

from variform.builder.generics import BodyBuilder, generate
from variform.dialects import arith, linalg, tensor
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import size_of
from variform.ir.affine import dim, dims_in
from variform.ir.builder import Builder
from variform.ir.core import Value
from variform.ir.expressions import Size
from variform.ir.types import I8, I32, FunctionType, TensorType
from variform.transforms.dce import eliminate_dead_code

_WORD = 4


def interleave_in_words(kernel: FuncOp) -> None:
    """Has a kernel that gathers each four bytes from four planes write them as one word.

    Its lanes then run along the planes. A result is only an address, so its type may change.
    """
    ops = kernel.find_all(GenericOp)
    if len(ops) != 1 or not _interleaves(op := ops[0]):
        return
    if list(kernel.entry.terminator.operands) != list(op.results):
        return
    type = TensorType(shaped_type(op.results[0]).shape[:-1], I32)
    planes = type.rank

    def word(body: BodyBuilder, at: list[Size]) -> Value:
        total = body.number(0, I32)
        for byte in range(_WORD):
            values: dict[Value, Value] = {}
            for inner in op.body.without_terminator():
                if isinstance(inner, linalg.IndexOp):
                    values[inner.result] = body.index(
                        byte if inner.dim == planes else at[inner.dim]
                    )
                else:
                    body.insert(inner.clone(values))
            wide = body.emit(arith.ExtUIOp(values[op.body.terminator.operands[0]], type=I32))
            placed = body.emit(arith.ShLIOp(wide, body.number(8 * byte, I32)))
            total = body.emit(arith.OrIOp(total, placed))
        return total

    kernel.entry.terminator.set_operands([generate(Builder.before(op), type.shape, word)])
    kernel.function_type = FunctionType(kernel.function_type.inputs, (type,))
    eliminate_dead_code(kernel)


def _interleaves(op: GenericOp) -> bool:
    if len(op.operands) != 1 or not isinstance(op.outputs[0].producer, tensor.EmptyOp):
        return False
    type = shaped_type(op.results[0])
    if type.element is not I8 or not type.is_static or type.rank < 2 or type.shape[-1] != _WORD:
        return False
    if op.indexing_maps[0].positions != tuple(range(type.rank)) or op.body.arguments[0].users:
        return False
    known: dict[Value, Size] = {i.result: dim(i.dim) for i in op.find_all(linalg.IndexOp)}
    lines = [size_of(r.indices[-1], known) for r in op.find_all(tensor.ExtractOp) if r.indices]
    is_flat = not any(inner.regions for inner in op.body)
    is_computed = op.body.terminator.operands[0].block is op.body
    return is_flat and is_computed and [dims_in(line) for line in lines] == [{type.rank - 2}]
