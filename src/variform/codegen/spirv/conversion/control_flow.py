"""Lowering structured control flow to SPIR-V's selections and loops."""

from collections.abc import Sequence

from variform.codegen.spirv.conversion.lowering import Rule, Site
from variform.codegen.spirv.conversion.terms import Term
from variform.dialects import func, scf, tile
from variform.dialects.spirv import ops
from variform.ir.core import Block, Operation, Region, Value


def _adopt(site: Site, block: Block, arguments: Sequence[Value], *exits: Block) -> Block:
    """Readies a region's block for a place in a construct, where other values are its arguments."""
    for old, new in zip(block.arguments, arguments, strict=True):
        site.rewriter.replace_value(old, new)
    for index in reversed(range(len(block.arguments))):
        block.erase_argument(index)
    site.kernel.exits[block.terminator] = exits
    return block


def _block_taking(site: Site, values: Sequence[Value]) -> Block:
    return Block(site.kernel.converter.convert(value.type) for value in values)


def _construct(
    site: Site, kind: type[Operation], blocks: Sequence[Block], results: Sequence[Value]
) -> list[Term]:
    site.code.inside(blocks[-1]).insert(ops.MergeOp, results)
    op = site.code.insert(kind, "None", Region(*blocks), type=[value.type for value in results])
    return [site.code.term(result) for result in op.results]


def _if(op: scf.IfOp, site: Site) -> list[Term]:
    header, end = Block(), _block_taking(site, op.results)
    branches = [_adopt(site, block, (), end) for block in (op.then_block, op.else_block) if block]
    targets = [*branches, end][:2]
    site.code.inside(header).insert(ops.BranchConditionalOp, site.adaptor.condition, *targets)
    return _construct(site, ops.SelectionOp, [header, *branches, end], end.arguments)


def _for(op: scf.ForOp, site: Site) -> list[Term]:
    lower, upper, step, *inits = site.operands
    entry, header, end = Block(), _block_taking(site, op.body.arguments), Block()
    latch = _block_taking(site, op.results)
    body = _adopt(site, op.body, header.arguments, latch)
    counter, *carried = header.arguments
    site.code.inside(entry).insert(ops.BranchOp, [lower, *inits], header)
    test, advance = site.code.inside(header), site.code.inside(latch)
    in_range = type(lower)(test, counter).less(upper)
    test.insert(ops.BranchConditionalOp, in_range, body, end)
    advance.insert(ops.BranchOp, [type(lower)(advance, counter) + step, *latch.arguments], header)
    return _construct(site, ops.LoopOp, [entry, header, body, latch, end], carried)


def _while(op: scf.WhileOp, site: Site) -> list[Term]:
    entry, header, latch = Block(), _block_taking(site, op.inits), _block_taking(site, op.inits)
    passed, end = _block_taking(site, op.results), _block_taking(site, op.results)
    before = _adopt(site, op.before, header.arguments, passed, end)
    after = _adopt(site, op.after, passed.arguments, latch)
    site.code.inside(entry).insert(ops.BranchOp, site.operands, header)
    site.code.inside(header).insert(ops.BranchOp, (), before)
    site.code.inside(passed).insert(ops.BranchOp, (), after)
    site.code.inside(latch).insert(ops.BranchOp, latch.arguments, header)
    blocks = [entry, header, before, passed, after, latch, end]
    return _construct(site, ops.LoopOp, blocks, end.arguments)


def _yield(op: scf.YieldOp, site: Site) -> None:
    site.code.insert(ops.BranchOp, site.operands, *site.kernel.exits[op])


def _condition(op: scf.ConditionOp, site: Site) -> None:
    condition, *values = site.operands
    site.code.insert(ops.BranchConditionalOp, condition, *site.kernel.exits[op], values, values)


def _return(op: func.ReturnOp, site: Site) -> None:
    site.code.insert(ops.ReturnOp)


def _fail(op: tile.FailOp, site: Site) -> None:
    site.kernel.interface.report(site.code, site.operands[0], op.code)


CONTROL_FLOW_RULES: dict[type[Operation], Rule] = {
    scf.IfOp: _if,
    scf.ForOp: _for,
    scf.WhileOp: _while,
    scf.YieldOp: _yield,
    scf.ConditionOp: _condition,
    func.ReturnOp: _return,
    tile.FailOp: _fail,
}
