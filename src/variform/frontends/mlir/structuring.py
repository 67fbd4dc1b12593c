"""Turning branches between blocks into scf ops.

Any graph of blocks, reducible or not, becomes a row of `scf.if`s, one for each block, that test a
variable which says which block is next. If some branch goes backwards, an `scf.while` repeats
the row until a block has returned.
"""

from collections.abc import Sequence

from variform.dialects import arith, cf, scf, tensor
from variform.ir.builder import Builder
from variform.ir.control_flow import Branch
from variform.ir.core import Block, Operation, Region, Value
from variform.ir.diagnostics import IRError
from variform.ir.dominance import reachable_blocks, successors_of
from variform.ir.interning import Type
from variform.ir.types import DYNAMIC, I1, INDEX, TensorType, has_dtype
from variform.transforms.dce import erase_unreachable_blocks

# For each value that passes between blocks, what holds it now.
_Variables = dict[Value, Value]


def structure_branches(root: Operation) -> None:
    for op in reversed(root.walk()):
        for region in op.regions:
            erase_unreachable_blocks(region)
            if len(region.blocks) > 1:
                _Structurer(region).run()


class _Structurer:
    def __init__(self, region: Region) -> None:
        self.region = region
        self.blocks = reachable_blocks(region)
        self.numbers = {block: number for number, block in enumerate(self.blocks)}
        exits = [block.terminator for block in self.blocks if not successors_of(block)]
        if not exits:
            raise IRError(self.blocks[0].terminator.location, "no path from here ever returns")
        self.exit = exits[0]
        self.next_block, *self.returned = Block(
            [INDEX, *(v.type for v in self.exit.operands)]
        ).arguments
        self.escaping = {block: _escaping_values(block) for block in self.blocks[1:]}

    def run(self) -> None:
        entry, *others = self.blocks
        builder = Builder(entry, entry.terminator.location)
        variables: _Variables = {}
        self._leave(entry.terminator, builder, variables)
        jumps = [(block, target) for block in others for target in successors_of(block)]
        if any(self.numbers[target] <= self.numbers[block] for block, target in jumps):
            variables = self._repeat(others, builder, variables)
        else:
            for block in others:
                self._guard(block, builder, variables)
        results = [variables[value] for value in self.returned]
        builder.insert(
            self.exit.create(results, (), self.exit.attributes, location=self.exit.location)
        )
        self.region.blocks = [entry]

    def _repeat(self, blocks: Sequence[Block], builder: Builder, start: _Variables) -> _Variables:
        names: list[Value] = [self.next_block, *self.returned]
        names += [value for block in blocks for value in (*block.arguments, *self.escaping[block])]
        types = [name.type for name in names]
        test, body = (Builder(Block(types), builder.location) for _ in range(2))
        end = test.emit(arith.constant(len(self.blocks), INDEX))
        goes_on = test.emit(arith.CmpIOp("ne", test.block.arguments[0], end))
        test.insert(scf.ConditionOp(goes_on, test.block.arguments))
        variables: _Variables = dict(zip(names, body.block.arguments, strict=True))
        for block in blocks:
            self._guard(block, body, variables)
        body.insert(scf.YieldOp([variables[name] for name in names]))
        inits = [start.get(name) or _placeholder(builder, name.type) for name in names]
        loop = builder.insert(scf.WhileOp(inits, test.block, body.block, type=types))
        return dict(zip(names, loop.results, strict=True))

    def _guard(self, block: Block, builder: Builder, variables: _Variables) -> None:
        """Moves a block's ops into an `scf.if` that runs them when it is their turn."""
        taken, skipped = (
            Builder(Block(), block.terminator.location),
            Builder(Block(), builder.location),
        )
        own = set(self.escaping[block])
        for op in (nested for top in block for nested in top.walk()):
            op.set_operands(v if v in own else variables.get(v, v) for v in op.operands)
        assert block.first is not None
        taken.block.take_ops(block.first)
        updated: _Variables = {value: value for value in self.escaping[block]}
        self._leave(taken.block.terminator, taken, updated, variables)
        taken.insert(scf.YieldOp(list(updated.values())))
        kept = [variables.get(name) or _placeholder(skipped, name.type) for name in updated]
        skipped.insert(scf.YieldOp(kept))
        number = builder.emit(arith.constant(self.numbers[block], INDEX))
        is_next = builder.emit(arith.CmpIOp("eq", variables[self.next_block], number))
        choice = scf.IfOp(is_next, taken.block, skipped.block, type=[name.type for name in updated])
        variables.update(zip(updated, builder.insert(choice).results, strict=True))

    def _leave(
        self, end: Operation, builder: Builder, updated: _Variables, old: _Variables | None = None
    ) -> None:
        """Replaces a terminator by the assignments that it makes."""
        if not isinstance(end, Branch):
            updated[self.next_block] = builder.emit(arith.constant(len(self.blocks), INDEX))
            updated.update(zip(self.returned, end.operands, strict=True))
        else:
            for position, condition in enumerate(_conditions(end, builder)):
                target = end.successors[position]
                number = builder.emit(arith.constant(self.numbers[target], INDEX))
                assigned = (self.next_block, *target.arguments), (number, *end.passed_to(position))
                for name, value in zip(*assigned, strict=True):
                    before = updated.get(name) or (old or {}).get(name)
                    if condition is not None and before is not None:
                        value = builder.emit(arith.SelectOp(condition, value, before))
                    updated[name] = value
        end.erase()


def _conditions(branch: Branch, builder: Builder) -> list[Value | None]:
    """For each successor, whether it is the one taken. None is always."""
    if isinstance(branch, cf.CondBranchOp):
        true = builder.emit(arith.constant(1, branch.condition.type))
        return [branch.condition, builder.emit(arith.XOrIOp(branch.condition, true))]
    if isinstance(branch, cf.SwitchOp):
        unmatched, matches = builder.emit(arith.constant(1, I1)), []
        for case in branch.cases:
            number = builder.emit(arith.constant(case, branch.flag.type))
            equal = builder.emit(arith.CmpIOp("eq", branch.flag, number))
            matches.append(builder.emit(arith.AndIOp(equal, unmatched)))
            unmatched = builder.emit(arith.XOrIOp(unmatched, matches[-1]))
        return [unmatched, *matches]
    return [None] if isinstance(branch, cf.BranchOp) else branch.fail("can't be compiled")


def _escaping_values(block: Block) -> list[Value]:
    """The results in a block that other blocks use."""
    inside = {nested for op in block for nested in op.walk()}
    return [result for op in block for result in op.results if not inside.issuperset(result.users)]


def _placeholder(builder: Builder, type: Type) -> Value:
    """Stands for a variable that nothing has set, and that nothing will read."""
    if isinstance(type, TensorType):
        zero = builder.emit(arith.constant(0, INDEX))
        return builder.emit(tensor.EmptyOp([zero] * type.shape.count(DYNAMIC), type=type))
    if not has_dtype(type):
        raise IRError(builder.location, f"a value of type '{type}' can't be compiled")
    return builder.emit(arith.constant(0, type))
