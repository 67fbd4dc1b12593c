"""Computing a row's elements again where they are used, so that no row is kept in memory."""

from variform.dialects import linalg
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import SizeEmitter, shape_of
from variform.ir.affine import AffineMap
from variform.ir.builder import Builder
from variform.ir.core import Value
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.kernel.structure import emit_in_body, read_inputs, root_of
from variform.transforms.kernel.tiling import fusable_loops


def recompute_producers(kernel: FuncOp) -> None:
    """Copies each elementwise op that makes more than one value a row into the ops that read it."""
    root = root_of(kernel)
    if root is None:
        return
    row_loops = len(fusable_loops(root))
    for consumer in [op for op in kernel.entry if isinstance(op, GenericOp)]:
        for position, operand in enumerate(consumer.inputs):
            if _is_elementwise(operand) and shaped_type(operand).rank > row_loops:
                _inline_producer(consumer, position)
    eliminate_dead_code(kernel)


def _is_elementwise(value: Value) -> bool:
    op = value.producer
    if not isinstance(op, GenericOp) or op.reduction_loops:
        return False
    reads_output = any(argument.users for argument in op.body.arguments[len(op.inputs) :])
    return not reads_output and op.output_maps[value.index].is_permutation


def _inline_producer(consumer: GenericOp, position: int) -> None:
    operand, maps = consumer.inputs[position], list(consumer.indexing_maps)
    producer = operand.producer
    assert isinstance(producer, GenericOp)
    to_producer: AffineMap = producer.output_maps[operand.index].inverse().after(maps[position])
    inputs = list(consumer.inputs)
    # The operand stays, unread, in case a loop takes its size from it.
    empty = SizeEmitter(Builder.before(consumer)).empty
    inputs[position] = empty(shape_of(operand), shaped_type(operand).element)
    copies: dict[Value, Value] = {}
    used = [argument for argument in producer.body.arguments if argument.users]
    for argument, (source, map) in zip(used, read_inputs(producer), strict=True):
        copies[argument] = consumer.body.add_argument(argument.type, len(inputs))
        maps.insert(len(inputs), map.after(to_producer))
        inputs.append(source)
    consumer.inputs, consumer.indexing_maps = inputs, maps

    builder = Builder(consumer.body, producer.location, consumer.body.first)
    for op in producer.body.without_terminator():
        for index in builder.insert(op.clone(copies)).find_all(linalg.IndexOp):
            position_in_loop = emit_in_body(to_producer.results[index.dim], Builder.before(index))
            index.result.replace_uses(position_in_loop)
            if isinstance(op, linalg.IndexOp):
                copies[op.result] = position_in_loop
    yielded = producer.body.terminator.operands[operand.index]
    consumer.body.arguments[position].replace_uses(copies.get(yielded, yielded))
