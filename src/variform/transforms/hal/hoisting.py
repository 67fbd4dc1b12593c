"""Work that is done once in place of often: at load, or before a loop."""

from variform.dialects import arith, cf, flow, scf, tensor, util
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.core import Block, Operation, Value
from variform.ir.diagnostics import IRError
from variform.ir.passes import Pass
from variform.ir.types import byte_width
from variform.transforms.hal.ownership import content_users

# Far above any real weight. A small file could otherwise ask every load for terabytes.
_MOST_BYTES = 1 << 35
_FREE = arith.ConstantOp, arith.Elementwise, flow.ViewOp, tensor.DimOp
_MAY_FAIL = arith.FPToSIOp, arith.FPToUIOp


class HoistConstantDispatches(Pass):
    """Run dispatches whose operands are all constant in an initializer."""

    name = "hal-hoist-constant-dispatches"

    def run(self, root: Operation) -> None:
        for function in root.find_all(FuncOp):
            if flow.KERNEL not in function.attributes and isinstance(function.parent, ModuleOp):
                _hoist(function)


class HoistLoopInvariants(Pass):
    """Run before a loop the dispatches that each of its trips would repeat, such as packing."""

    name = "hal-hoist-loop-invariants"

    def run(self, root: Operation) -> None:
        for loop in reversed(root.find_all(scf.LoopOp)):
            body = loop.regions[-1].blocks[0]
            if any(isinstance(op, flow.DispatchOp) for op in body):
                _hoist_from(loop, body)


def _hoist_from(loop: Operation, body: Block) -> None:
    for op in body.without_terminator():
        if op.regions or any(map(loop.defines, op.operands)):
            continue
        if isinstance(op, cf.AssertOp):
            return  # What follows may count on it, and a loop of no trips must not fail.
        if isinstance(op, flow.DispatchOp):
            if not op.messages and max(op.tied) < 0 and _is_only_read(op):
                op.move_before(loop)
        elif isinstance(op, _FREE) and not isinstance(op, _MAY_FAIL):
            op.move_before(loop)


def _is_only_read(dispatch: flow.DispatchOp) -> bool:
    users = [user for result in dispatch.results for user in content_users(result)]
    return all(isinstance(user, flow.DispatchOp) for user in users)


def _is_movable(op: Operation) -> bool:
    if isinstance(op, flow.DispatchOp):
        # What is kept between calls must never be handed to a caller, who may change it.
        return not op.messages and _is_only_read(op)
    return isinstance(op, arith.ConstantOp | flow.ViewOp | tensor.EmptyOp)


def _check_size(dispatch: flow.DispatchOp) -> None:
    for type in map(shaped_type, dispatch.results):
        size = type.element_count * byte_width(type.element) if type.is_static else 0
        if size > _MOST_BYTES:
            message = f"it makes a constant of {size:,} bytes, and the limit is {_MOST_BYTES:,}"
            raise IRError(dispatch.location, message)


def _hoist(function: FuncOp) -> None:
    constant: dict[Operation, None] = {}
    for op in function.walk():
        if all(value.producer in constant for value in op.operands) and _is_movable(op):
            constant[op] = None
    dispatches = [op for op in constant if isinstance(op, flow.DispatchOp)]
    if not dispatches:
        return
    for op in dispatches:
        _check_size(op)
    module, builder = Builder.before(function), Builder(Block(), function.location)
    copies: dict[Value, Value] = {}
    for op in constant:
        builder.insert(op.clone(copies))
    moved = set(dispatches)
    kept = [r for op in dispatches for r in op.results if not moved.issuperset(content_users(r))]
    for number, result in enumerate(kept):
        name = f"__{function.sym_name}_derived_{number}"
        module.insert(util.GlobalOp(name, result.type, sym_visibility="private"))
        builder.insert(util.GlobalStoreOp(copies[result], name))
        load = util.GlobalLoadOp(name, type=result.type)
        result.replace_uses(Builder.before(result.owner).emit(load))
    builder.insert(util.ReturnOp())
    module.insert(util.InitializerOp(builder.block))
    for op in [*reversed(constant), *reversed(builder.block.without_terminator())]:
        if op.results and op.is_unused:
            op.erase()
