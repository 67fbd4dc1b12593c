"""Copying a region or a callee's body to where it is used, as far as the dialects allow."""

from collections.abc import Sequence

from variform.ir.attributes import DictionaryAttr
from variform.ir.builder import Builder
from variform.ir.context import BUILTIN, Context, DialectInterface
from variform.ir.core import Block, Operation, Region, Value
from variform.ir.fields import AnyRegion
from variform.ir.functions import CallLike, FunctionLike
from variform.ir.interning import Type
from variform.ir.locations import UNKNOWN, Location, called_from


class InlinerInterface(DialectInterface):
    """A dialect's part in inlining. By default it allows nothing.

    `cloned` is False when the source is moved, because nothing else needs it.
    """

    def can_inline_call(self, call: CallLike, callee: FunctionLike, cloned: bool) -> bool:
        """Asked of the call's dialect."""
        return False

    def can_inline_region(self, destination: Region, source: Region, cloned: bool) -> bool:
        """Asked of the dialect of the op that owns `destination`."""
        return False

    def can_inline_op(self, op: Operation, destination: Region, cloned: bool) -> bool:
        """Asked of each op in the source."""
        return False

    def should_analyze_recursively(self, op: Operation) -> bool:
        """Whether the ops inside `op` are asked too."""
        return True

    def returned_values(self, terminator: Operation) -> Sequence[Value]:
        """What the terminator of a one-block source gives back."""
        return terminator.operands

    def branch_to(self, terminator: Operation, continuation: Block) -> Operation | None:
        """In a source of several blocks: the jump that replaces a terminator that leaves it."""
        return None

    def cast_for_call(self, value: Value, type: Type) -> Operation | None:
        """An op that casts between a call's type and its callee's. Without one, the call stays."""
        return None

    def handle_argument(self, builder: Builder, value: Value, attributes: DictionaryAttr) -> Value:
        """Asked of the callee's dialect: adjusts an argument, keeping its type."""
        return value

    def handle_result(self, builder: Builder, value: Value, attributes: DictionaryAttr) -> Value:
        return value

    def process_inlined_blocks(self, call: CallLike, blocks: Sequence[Block]) -> None:
        """Asked of the call's dialect: sees the new blocks before their terminators are handled."""

    def allows_single_block_optimization(self, source: Region) -> bool:
        """Asked of the destination's dialect: may one block be merged in, with no branch?"""
        return True


class InlineAnywhere(InlinerInterface):
    """For a dialect whose ops mean the same wherever they are, and whose regions take any op."""

    def can_inline_region(self, destination: Region, source: Region, cloned: bool) -> bool:
        return True

    def can_inline_op(self, op: Operation, destination: Region, cloned: bool) -> bool:
        return True


INLINE_ANYWHERE = InlineAnywhere()
_REFUSING = InlinerInterface()


def _interface(context: Context, op: Operation | None) -> InlinerInterface:
    dialect = context.dialect(op.name) if op else None
    inliner = INLINE_ANYWHERE if dialect is BUILTIN else dialect and dialect.inliner
    return inliner if isinstance(inliner, InlinerInterface) else _REFUSING


def can_inline(context: Context, source: Region, anchor: Operation, cloned: bool = True) -> bool:
    """Whether a region's ops may go before `anchor`."""
    assert anchor.block is not None and anchor.block.region is not None
    destination = anchor.block.region
    owner = _interface(context, destination.owner)
    if not source.blocks or not owner.can_inline_region(destination, source, cloned):
        return False
    if not _can_merge(context, source, destination) and not _takes_blocks(destination):
        return False
    pending = [op for block in source.blocks for op in block]
    while pending:
        op = pending.pop()
        interface = _interface(context, op)
        if not interface.can_inline_op(op, destination, cloned):
            return False
        if op.regions and interface.should_analyze_recursively(op):
            pending += [inner for r in op.regions for block in r.blocks for inner in block]
    return True


def _can_merge(context: Context, source: Region, destination: Region) -> bool:
    owner = _interface(context, destination.owner)
    return len(source.blocks) == 1 and owner.allows_single_block_optimization(source)


def _takes_blocks(region: Region) -> bool:
    owner = region.owner
    assert owner is not None
    fields = [
        field for field in owner.declaration.by_kind["region"] if isinstance(field, AnyRegion)
    ]
    return any(region in owner.declaration.parts(owner, field) for field in fields)


def inline_region(
    context: Context,
    source: Region,
    anchor: Operation,
    arguments: Sequence[Value],
    result_types: Sequence[Type],
    call_site: Location = UNKNOWN,
) -> Sequence[Value] | None:
    """Copies a region's ops to just before `anchor`, and gives the values that it returns.

    None means that a dialect refused, and nothing has changed.
    """
    if not can_inline(context, source, anchor):
        return None
    return _splice(
        context, _relocated(source.clone({}), call_site), anchor, arguments, result_types
    )


def inline_call(
    context: Context, call: CallLike, callee: FunctionLike, cloned: bool = True
) -> bool:
    """Replaces a call by its callee's body, and says whether it could.

    Unless `cloned`, the body is moved, and the callee is left for the caller to erase.
    """
    calling, called = _interface(context, call), _interface(context, callee)
    signature = callee.function_type
    counts = len(call.arguments), len(call.results)
    if counts != (len(signature.inputs), len(signature.results)):
        return False
    if not calling.can_inline_call(call, callee, cloned):
        return False
    if not can_inline(context, callee.body, call, cloned):
        return False
    # Stand-ins let the result casts be asked for before anything changes.
    returned = Block(signature.results).arguments
    wanted = zip(
        (*call.arguments, *returned),
        (*signature.inputs, *(result.type for result in call.results)),
        strict=True,
    )
    casts = {
        (v, t): calling.cast_for_call(v, t) for v, t in dict.fromkeys(wanted) if v.type is not t
    }
    if None in casts.values():
        for cast in filter(None, casts.values()):
            cast.erase()
        return False

    def converted(value: Value, type: Type) -> Value:
        cast = casts.get((value, type))
        if cast is not None and cast.block is None:
            Builder.before(call).insert(cast)
        return value if cast is None else cast.results[0]

    arguments = [
        called.handle_argument(Builder.before(call), value, callee.argument_attributes(position))
        for position, value in enumerate(map(converted, call.arguments, signature.inputs))
    ]
    body = _relocated(callee.body.clone({}) if cloned else callee.body, call.location)
    calling.process_inlined_blocks(call, body.blocks)
    values = _splice(context, body, call, arguments, signature.results)
    for result, stand_in, value in zip(call.results, returned, values, strict=True):
        attributes = callee.result_attributes(result.index)
        value = called.handle_result(Builder.before(call), value, attributes)
        result.replace_uses(converted(stand_in, result.type))
        stand_in.replace_uses(value)
    call.erase()
    return True


def _relocated(region: Region, call_site: Location) -> Region:
    if call_site is not UNKNOWN:
        for block in region.blocks:
            for argument in block.arguments:
                argument.location = called_from(argument.location, call_site)
            for op in block:
                op.location = called_from(op.location, call_site)
                for nested in op.regions:
                    _relocated(nested, call_site)
    return region


def _splice(
    context: Context,
    source: Region,
    anchor: Operation,
    arguments: Sequence[Value],
    result_types: Sequence[Type],
) -> Sequence[Value]:
    """Moves a region's ops before `anchor`."""
    block, entry = anchor.block, source.blocks[0]
    assert block is not None and block.region is not None
    for argument, value in zip(entry.arguments, arguments, strict=True):
        argument.replace_uses(value)
    if _can_merge(context, source, block.region):
        values = _interface(context, entry.terminator).returned_values(entry.terminator)
        entry.terminator.erase()
        for op in entry:
            op.move_before(anchor)
        return values

    continuation = Block(result_types)
    for argument in continuation.arguments:
        argument.location = anchor.location
    for terminator in [inlined.terminator for inlined in source.blocks]:
        if jump := _interface(context, terminator).branch_to(terminator, continuation):
            Builder.before(terminator).insert(jump)
            terminator.erase()
    continuation.take_ops(anchor)
    if entry.first is not None:
        block.take_ops(entry.first)
    added, source.blocks = [*source.blocks[1:], continuation], []
    block.region.insert_blocks(added, after=block)
    return continuation.arguments
