"""How much work a kernel does, so that a profile can say how well it does it."""

from variform.dialects import arith, linalg, tensor
from variform.dialects.func import FuncOp
from variform.dialects.hal import executables
from variform.dialects.hal.buffers import WHOLE_BUFFER
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, loop_sizes, shape_of
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Expr, Size, product, substitute, total, unknowns
from variform.ir.types import INDEX, byte_width
from variform.transforms.hal.ownership import content_users


def describe_cost(kernel: FuncOp) -> executables.CostOp:
    workload = [argument for argument in kernel.entry.arguments if argument.type is INDEX]
    builder = Builder(Block([INDEX] * len(workload)), kernel.location)
    renamed = dict(zip(workload, map(Expr.of, builder.block.arguments), strict=True))
    emitter = SizeEmitter(builder)

    def emit(size: "Size | None", otherwise: int) -> Value:
        if size is None or not all(atom in renamed for atom in unknowns(size)):
            size = otherwise
        return emitter.value(substitute(size, renamed.get))

    contractions = [op for op in kernel.find_all(linalg.GenericOp) if _is_contraction(op)]
    operations = emit(total(2 * product(loop_sizes(op)) for op in contractions), 0)
    tensors = kernel.entry.arguments[len(workload) :]
    bounds = [emit(_bytes_touched(argument), WHOLE_BUFFER) for argument in tensors]
    builder.insert(executables.ReturnOp([operations, *bounds]))
    return executables.CostOp(kernel.sym_name, builder.block)


def _is_contraction(op: linalg.GenericOp) -> bool:
    last = op.body.terminator.operands[0].producer
    return (
        "reduction" in op.iterator_types
        and isinstance(last, arith.AddFOp | arith.AddIOp)
        and any(isinstance(value.producer, arith.MulFOp | arith.MulIOp) for value in last.operands)
    )


def _bytes_touched(argument: Value) -> "Size | None":
    counts = [_elements_touched(user) for user in content_users(argument)]
    known = [count for count in counts if count is not None]
    width = byte_width(shaped_type(argument).element)
    return total(known) * width if len(known) == len(counts) else None


def _elements_touched(user: Operation) -> "Size | None":
    if isinstance(user, tensor.ExtractOp) and isinstance(user.parent, linalg.GenericOp):
        return product(loop_sizes(user.parent))
    if isinstance(user, tensor.ExtractSliceOp):
        return product(shape_of(user.result))
    if isinstance(user, tensor.InsertSliceOp):
        return product(shape_of(user.source))
    return None
