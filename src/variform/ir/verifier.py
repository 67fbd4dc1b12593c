"""Checking that IR is well formed."""

from collections.abc import Hashable, Sequence

from variform.ir.attributes import DenseArrayAttr
from variform.ir.builtin import UnregisteredOp
from variform.ir.core import Block, Operation, Region, Value
from variform.ir.declaration import SEGMENT_SIZES, Kind, describe, satisfies
from variform.ir.diagnostics import IRError
from variform.ir.dominance import dominance_order
from variform.ir.fields import AnyRegion, OptionalBody
from variform.ir.symbols import SymbolCache, SymbolUser
from variform.ir.traits import IsolatedFromAbove, NoTerminator, Terminator


def verify(root: Operation) -> None:
    """Raises `IRError` at the first fault in an op or the ops inside it."""
    ops = root.walk()
    # An op's own checks may look at its neighbours, so every op's fields come first.
    passed: set[Hashable] = set()
    for op in ops:
        if op.regions or op.successors:
            _check_fields(op)
            _check_blocks(op)
            continue
        types = [value.type for value in op.operands + op.results]
        form = (type(op), len(op.operands), *types, *op.attributes.items())
        if form not in passed:
            _check_fields(op)
            passed.add(form)
    _VisibilityCheck(root).check_regions(root)
    for op in ops:
        for check in op.declaration.checks:
            check(op)
    symbols = SymbolCache()
    for op in ops:
        if isinstance(op, SymbolUser):
            op.check_references(symbols)


def _check_fields(op: Operation) -> None:
    if not isinstance(op, UnregisteredOp):
        check_inputs(op)
        _check_values(op, "result", op.results)


def check_inputs(op: Operation) -> None:
    """Checks every declared field but the results, so that the accessors are safe to use."""
    declaration = op.declaration
    for field in declaration.by_kind["attribute"]:
        attribute = op.attributes.get(field.key)
        if attribute is None:
            if field.arity == "one":
                op.fail(f"requires attribute '{field.key}'")
        elif not field.codec.accepts(attribute):
            constraint = field.codec.description
            op.fail(f"attribute '{field.key}' failed to satisfy constraint: {constraint}")
    if declaration.has_segments:
        _check_segments(op)
    _check_values(op, "operand", op.operands)
    if op.successors or declaration.by_kind["successor"]:
        _check_count(op, "successor", len(op.successors))
    if op.regions or declaration.by_kind["region"]:
        _check_count(op, "region", len(op.regions))
        for field in declaration.by_kind["region"]:
            allowed = (0, 1) if isinstance(field, OptionalBody) else (1,)
            for region in () if isinstance(field, AnyRegion) else declaration.parts(op, field):
                if len(region.blocks) not in allowed:
                    op.fail(f"region #{op.regions.index(region)} ('{field.name}') needs 1 block")


def _check_segments(op: Operation) -> None:
    sizes, fields = op.attributes.get(SEGMENT_SIZES), op.declaration.by_kind["operand"]
    if not isinstance(sizes, DenseArrayAttr) or len(sizes.values) != len(fields):
        op.fail(f"requires attribute '{SEGMENT_SIZES}' with {len(fields)} elements")
    for field, size in zip(fields, sizes.values, strict=True):
        if size < (field.arity == "one") or (size > 1 and field.arity != "many"):
            op.fail(f"can't have {size} operands for '{field.name}'")
    if sum(sizes.values) != len(op.operands):
        op.fail(f"operand count ({len(op.operands)}) does not match '{SEGMENT_SIZES}'")


def _check_count(op: Operation, kind: Kind, count: int) -> None:
    least, most = op.declaration.counts[kind]
    if not least <= count <= most:
        wanted = (
            least if least == most else f"at least {least}" if count < least else f"up to {most}"
        )
        op.fail(f"expected {wanted} {kind}s, but found {count}")


def _check_values(op: Operation, kind: Kind, values: Sequence[Value]) -> None:
    _check_count(op, kind, len(values))
    for field in op.declaration.constrained[kind]:
        for value in op.declaration.parts(op, field):
            if not satisfies(value.type, field.constraint):
                wanted = describe(field.constraint)
                op.fail(f"{kind} #{values.index(value)} must be {wanted}, but got '{value.type}'")


def _check_blocks(op: Operation) -> None:
    for successor in op.successors:
        if op.block is None or successor.region is not op.block.region:
            op.fail("branches to a block of another region")
        if successor.region is not None and successor is successor.region.blocks[0]:
            op.fail("branches to an entry block, which may not have predecessors")
        if op.next is not None:
            op.fail("has successors, so it must terminate its parent block")
    for region in op.regions:
        if isinstance(op, NoTerminator | UnregisteredOp) and len(region.blocks) == 1:
            continue
        for block in region.blocks:
            if block.last is None:
                raise IRError(op.location, "empty block: expect at least a terminator")
            if not isinstance(block.last, Terminator | UnregisteredOp):
                message = f"block with no terminator, has '{block.last.name}'"
                raise IRError(block.last.location, message)


class _VisibilityCheck:
    """Walks in the order of dominance, and keeps the set of values that may be used."""

    def __init__(self, root: Operation) -> None:
        self.root = root
        self.visible: set[Value] = set()

    def check_regions(self, op: Operation) -> None:
        outer = self.visible
        if isinstance(op, IsolatedFromAbove):
            self.visible = set()
        for region in op.regions:
            self._check_region(region)
        self.visible = outer

    def _check_region(self, region: Region) -> None:
        order = dominance_order(region)
        path: list[Block] = []
        for block, depth in order:
            while len(path) > depth:
                self.visible.difference_update(_defined_in(path.pop()))
            path.append(block)
            self._check_block(block)
        if len(order) < len(region.blocks):
            # Every block dominates one that can't be reached.
            path, reached = region.blocks, dict(order)
            self.visible.update(value for block in path for value in _defined_in(block))
            for block in path:
                if block not in reached:
                    self._check_block(block)
        for block in path:
            self.visible.difference_update(_defined_in(block))

    def _check_block(self, block: Block) -> None:
        visible = self.visible
        visible.update(block.arguments)
        for op in block:
            if not visible.issuperset(op.operands):
                self._explain(op)
            if op.regions:
                self.check_regions(op)
            visible.update(op.results)

    def _explain(self, op: Operation) -> None:
        """Fails, unless what `op` lacks is defined around the op that is being verified."""
        isolating = op.parent.enclosing(IsolatedFromAbove) if op.parent else None
        for position, value in enumerate(op.operands):
            if value in self.visible:
                continue
            if value.block is None:
                op.fail(f"operand #{position} is the result of an op that is in no block")
            if isolating is not None and not isolating.defines(value):
                op.fail("using value defined outside the region")
            if self.root.defines(value):
                notes = (
                    [(value.producer.location, "operand defined here")] if value.producer else []
                )
                message = f"operand #{position} does not dominate this use"
                raise IRError(op.location, message, notes)


def _defined_in(block: Block) -> list[Value]:
    return [*block.arguments, *(result for op in block for result in op.results)]
