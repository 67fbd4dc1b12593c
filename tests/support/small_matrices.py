"""Running any maker's cooperative matrices on lavapipe, whose only shape is 8 by 8 by 8."""

import itertools

from variform.codegen.spirv import backend
from variform.dialects import gpu, scf
from variform.ir.core import Block
from variform.ir.expressions import Expr
from variform.ir.types import byte_width
from variform.transforms.gpu.emitter import Emitter
from variform.transforms.gpu.mapping import workgroup_loop

SIDE = 8


def pose_as_any_units(monkeypatch):
    """Each matrix becomes blocks, and several subgroups of 8 repeat the work of a larger one."""
    finish, generated = backend.finish_mapping, backend.GeneratedKernel

    def finish_and_split(kernel, target):
        finish(kernel, target)
        if kernel.find_all(gpu.MatrixProductOp):
            body = workgroup_loop(kernel).body
            ops, splitter = body.without_terminator(), _Splitter(target.matrix_unit.subgroup_size)
            splitter.copy(Emitter.before(body.terminator), ops)
            for op in reversed(ops):
                op.erase()

    def with_small_subgroups(*parts):
        *others, needs, export = parts
        needs = tuple(need for need in needs if "matrix_" not in need.key or "SPV" in need.key)
        return generated(*others, needs, export._replace(subgroup_size=0))

    monkeypatch.setattr(backend, "finish_mapping", finish_and_split)
    monkeypatch.setattr(backend, "GeneratedKernel", with_small_subgroups)


def _corners(type):
    return list(itertools.product(range(0, type.rows, SIDE), range(0, type.columns, SIDE)))


def _block(type):
    return gpu.MatrixType(SIDE, SIDE, type.element, type.use)


class _Splitter:
    def __init__(self, subgroup_size):
        self.subgroup_size, self.plain, self.blocks = subgroup_size, {}, {}

    def flat(self, values):
        parts = (self.blocks.get(v, {0: self.plain.get(v, v)}).values() for v in values)
        return list(itertools.chain(*parts))

    def bind(self, old, new):
        new = iter(new)
        for value in old:
            if isinstance(value.type, gpu.MatrixType):
                self.blocks[value] = {corner: next(new) for corner in _corners(value.type)}
            else:
                self.plain[value] = next(new)

    def copy(self, code, ops):
        for op in ops:
            self.bind(op.results, self.results_of(code, op))

    def results_of(self, code, op):
        operands = self.flat(op.operands)
        match op:
            case scf.ForOp():
                loop = code.insert(scf.ForOp.build(*operands[:3], operands[3:]))
                self.bind(op.body.arguments, loop.body.arguments)
                self.copy(code.inside(loop.body), op.body)
                return loop.results
            case scf.IfOp():
                branches = {old: Block() for old in (op.then_block, op.else_block) if old}
                for old, new in branches.items():
                    self.copy(code.inside(new), old)
                types = [value.type for value in branches[op.then_block].terminator.operands]
                return code.insert(scf.IfOp(*operands, *branches.values(), type=types)).results
            case scf.YieldOp():
                return code.insert(scf.YieldOp(operands)).results
            case gpu.SubgroupIdOp():
                return [code.index(Expr.of(code.emit(op.clone())) // (self.subgroup_size // SIDE))]
            case gpu.MatrixSplatOp():
                block = code.emit(gpu.MatrixSplatOp(*operands, type=_block(op.result.type)))
                return [block] * len(_corners(op.result.type))
            case gpu.MatrixDifferenceOp():
                pairs = zip(self.flat([op.lhs]), self.flat([op.rhs]), strict=True)
                return [code.emit(gpu.MatrixDifferenceOp(*pair)) for pair in pairs]
            case gpu.MatrixProductOp():
                a, b, sums = (dict(self.blocks[value]) for value in op.operands)
                for (i, j), k in itertools.product(sums, range(0, op.a.type.columns, SIDE)):
                    sums[i, j] = code.emit(gpu.MatrixProductOp(a[i, k], b[k, j], sums[i, j]))
                return sums.values()
            case gpu.MatrixLoadOp():
                places = self.places(code, op, op.result.type, op.transpose)
                facts = {"transpose": op.transpose, "type": _block(op.result.type)}
                return [code.emit(gpu.MatrixLoadOp(*place, **facts)) for place in places]
            case gpu.MatrixStoreOp():
                places = self.places(code, op, op.value.type, False)
                for block, place in zip(self.flat([op.value]), places, strict=True):
                    code.insert(gpu.MatrixStoreOp(block, *place))
                return []
        return code.insert(op.clone(self.plain)).results

    def places(self, code, op, type, is_transposed):
        (first,), piece = self.flat([op.index]), op.buffer.type.element
        terms = piece.element_count * byte_width(piece.element) // byte_width(type.element)
        for corner in _corners(type):
            line, along = reversed(corner) if is_transposed else corner
            yield (
                op.buffer,
                code.index(Expr.of(first) + line * op.stride + along // terms),
                op.stride,
            )
