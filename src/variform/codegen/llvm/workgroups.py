"""Making a kernel's outermost parallel loop the workgroups that threads share out."""

from variform.codegen.backend import launch_function
from variform.dialects import arith, memref, scf
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, size_of
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, ceildiv, product, total, unknowns
from variform.ir.traits import ReadOnly, is_pure
from variform.ir.types import INDEX, FunctionType, byte_width

SCRATCH_ALIGNMENT = 64


def assign_workgroups(function: FuncOp) -> FuncOp:
    """Adds the arguments `begin` and `end`, the workgroups to run, and gives the launch function.

    That maps the kernel's sizes to the workgroup counts and the bytes of scratch memory. A kernel
    that is more than one parallel loop is a single workgroup.
    """
    entry = function.entry
    sizes = [argument for argument in entry.arguments if argument.type is INDEX]
    effects = [op for op in entry if not _may_repeat(op)]
    count: Size = 1
    begin, end = entry.add_argument(INDEX), entry.add_argument(INDEX)
    function.function_type = FunctionType(tuple(argument.type for argument in entry.arguments), ())
    if len(effects) == 1 and isinstance(effects[0], scf.ForallOp):
        trips = _trip_count(effects[0])
        if all(atom in sizes for atom in unknowns(trips)):
            count = trips
            _run_in_turn(effects[0], begin, end)
    for loop in function.find_all(scf.ForallOp):
        emitter = SizeEmitter(Builder.before(loop))
        _run_in_turn(loop, emitter.value(0), emitter.value(_trip_count(loop)))
    scratch = total(map(_scratch_bytes, function.find_all(memref.AllocaOp)))
    return launch_function(function, sizes, [count, 1, 1, scratch])


def _may_repeat(op: Operation) -> bool:
    """Whether every thread may run an op that comes before the workgroups."""
    if isinstance(op, memref.LoadOp):
        return all(isinstance(user, ReadOnly | memref.PrefetchOp) for user in op.buffer.users)
    return is_pure(op) or isinstance(op, memref.AllocaOp)


def _scratch_bytes(alloca: memref.AllocaOp) -> Size:
    type = shaped_type(alloca.result)
    elements = size_of(alloca.sizes[0]) if alloca.sizes else type.element_count
    return ceildiv(elements * byte_width(type.element), SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT


def _trip_count(loop: scf.ForallOp) -> Size:
    return product(map(size_of, loop.upper_bounds))


def _run_in_turn(loop: scf.ForallOp, begin: Value, end: Value) -> None:
    """Replaces a parallel loop with a plain one over its iterations in row-major order."""
    emitter = SizeEmitter(Builder.before(loop))
    counts = [emitter.value(size_of(count)) for count in loop.upper_bounds]
    plain = emitter.builder.insert(scf.ForOp.build(begin, end, emitter.value(1)))
    builder = Builder(plain.body, loop.location)
    number: Value = plain.induction_variable
    for variable, count in reversed(list(zip(loop.induction_variables, counts, strict=True))[1:]):
        variable.replace_uses(builder.emit(arith.RemUIOp(number, count)))
        number = builder.emit(arith.DivUIOp(number, count))
    loop.induction_variables[0].replace_uses(number)
    plain.body.extend(loop.body.without_terminator())
    builder.insert(scf.YieldOp())
    loop.erase()
