"""Turning groups of ops into kernel functions, and dispatches of them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from variform.builder.generics import copy, filled
from variform.builder.views import (
    reshape_like,
    splat_of,
    storage_of,
)
from variform.dialects import arith, flow, func, linalg, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import INDEX_ARITHMETIC, SizeEmitter, shape_of, size_of
from variform.ir.attributes import IntegerAttr
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.core import Block, Operation, Value
from variform.ir.equivalence import structural_key
from variform.ir.expressions import Size, known_factor, product
from variform.ir.locations import Location, fuse_locations
from variform.ir.passes import Pass
from variform.ir.traits import ConstantLike, constant_of
from variform.ir.types import DYNAMIC, I1, I64, INDEX, IntegerType, TensorType
from variform.transforms.cse import eliminate_common_subexpressions
from variform.transforms.graph.classifying import classify
from variform.transforms.graph.collapse import insertion_of
from variform.transforms.graph.groups import (
    kernels_in,
    ungroup,
)
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.word_order import useful_order
from variform.transforms.kernel.word_products import byte_weights, has_small_pairs

# A constant of one repeated number is stored if it has at most this many elements.
_SMALL_SPLAT = 1024
# Sums and products survive an operand that has wrapped around at 32 bits. These ops don't.
_ORDERING = (arith.CmpIOp, arith.FloorDivSIOp, arith.MinSIOp, arith.MaxSIOp)
_LARGE_FACTOR = 2**24


@dataclass(frozen=True)
class OutlineKernels(Pass):
    """Replaces each group of ops by a dispatch. Groups that are alike share one kernel.

    Each kernel gets its family and roles here. Those differ a little `for_gpu`.
    """

    name = "outline-kernels"
    for_gpu: bool = False

    def run(self, root: Operation) -> None:
        for module in root.find_all(ModuleOp):
            kernels = _Kernels(module, self.for_gpu)
            for function in [op for op in module.body if isinstance(op, func.FuncOp)]:
                if flow.KERNEL not in function.attributes:
                    _outline_function(function, kernels)


def _outline_function(function: func.FuncOp, kernels: "_Kernels") -> None:
    _compute_splats(function)
    groups: dict[Operation, Sequence[Operation]] = {}
    origins: dict[Operation, Operation] = {}
    for kernel in kernels_in(function):
        if ops := ungroup(kernel):
            groups[ops[-1]], origins[ops[-1]] = ops, kernel
    for insertion in function.find_all(tensor.InsertSliceOp):
        source = insertion.source.producer
        if not isinstance(source, linalg.GenericOp) or not _writes_in_place(groups.get(source)):
            builder = Builder.before(insertion)
            insertion.source = reshape_like(
                builder, copy(builder, insertion.source), insertion.source
            )
            source = insertion.source.producer
            assert isinstance(source, linalg.GenericOp)
            groups[source] = [source]
        groups[source] = [*groups[source], insertion]
    groups.update({op: [op] for op in function.find_all(flow.ProcedureOp)})
    for last, group in groups.items():
        _Outliner(group).outline(kernels, origins.get(last))
    eliminate_common_subexpressions(function)
    # Each user gets its own empty tensor, or one that two kernels overwrite would be copied first.
    for empty in function.find_all(tensor.EmptyOp):
        for user in list(empty.result.users)[1:]:
            empty.result.replace_uses(Builder.before(user).emit(empty.clone()), {user}.__contains__)


def _compute_splats(function: func.FuncOp) -> None:
    """Gives a kernel to each fill that isn't just the start of a reduction."""
    for op in function.walk():
        if not isinstance(op, linalg.FillOp | arith.ConstantOp):
            continue
        value = op.results[0]
        if not isinstance(value.type, TensorType) or (splat := splat_of(value)) is None:
            continue
        if isinstance(op, arith.ConstantOp) and value.type.element_count <= _SMALL_SPLAT:
            continue
        users = {user for user in value.users if not _only_overwrites(user, value)}
        if users:
            builder = Builder.before(op)
            flat = filled(builder, [product(shape_of(value))], splat)
            value.replace_uses(reshape_like(builder, flat, value), users.__contains__)


def _only_overwrites(user: Operation, value: Value) -> bool:
    if isinstance(user, linalg.GenericOp):
        return value not in user.inputs
    return isinstance(user, linalg.FillOp)


def _writes_in_place(group: Sequence[Operation] | None) -> bool:
    """Whether a group can write its result straight into the slice that it is meant for."""
    if group is None or Nest.of(group[-1]) is None:
        return False
    insertion = insertion_of(group[-1])
    if insertion is None:
        return False
    read = (value for op in group for value in (*op.operands, *op.captured_values()))
    overwritten = storage_of(insertion.destination)
    if isinstance(overwritten.producer, tensor.EmptyOp):
        return True
    return all(storage_of(value) is not overwritten for value in read)


class _Kernels:
    """The kernels of one module, each once."""

    def __init__(self, module: ModuleOp, for_gpu: bool) -> None:
        self.module, self.for_gpu = module, for_gpu
        self.taken = set(module.symbols())
        self.names: dict[Hashable, str] = {}

    def add(
        self,
        body: Block,
        origin: Operation | None,
        location: Location,
        proved: tuple[flow.Role, ...],
    ) -> str:
        """`origin` is the group that the kernel was, if it was one."""
        kernel = func.FuncOp.from_block("kernel", body, private=True)
        group = origin if isinstance(origin, flow.GroupOp) else None
        family: Any = group and group.family
        packed = bool(group and group.packed)
        key = structural_key(kernel), family, packed, proved
        if key not in self.names:
            kind = classify(kernel, self.for_gpu, family, packed, proved)
            name = f"{kind.family}_{len(self.names)}"
            while name in self.taken:
                name += "_"
            kernel.sym_name = self.names[key] = name
            kernel.attributes[flow.KERNEL], kernel.location = kind, location
            self.module.body.insert(kernel)
        return self.names[key]


def _is_empty(value: Value) -> bool:
    return isinstance(storage_of(value).producer, tensor.EmptyOp)


def _is_matrix_product(group: Sequence[Operation]) -> bool:
    reducing = [nest for op in group if (nest := Nest.of(op)) and nest.reductions]
    return len(reducing) == 1 and reducing[0].contraction is not None and not reducing[0].has_window


class _Outliner:
    def __init__(self, group: Sequence[Operation]) -> None:
        self.group, self.root = group, group[-1]
        self.keeps_factors = _is_matrix_product(group)
        location = fuse_locations(op.location for op in group)
        assert self.root.block is not None
        self.host = SizeEmitter(Builder(self.root.block, location, self.root))
        self.builder = Builder(Block(), location)
        self.workload: list[Value] = []
        self.tensors: list[Value] = []
        self.tied = [-1] * len(self.root.results)
        self.sizes: dict[Size, Value] = {}
        self.inside: dict[Value, Value] = {}
        self.scalars: dict[tuple[Value, Builder | None], Value] = {}
        self.wide: dict[tuple[Value, Builder | None], Value] = {}

    def outline(self, kernels: _Kernels, origin: Operation | None) -> None:
        for op in self.group:
            if isinstance(op, linalg.GenericOp):
                results = self._copy_generic(op)
            elif isinstance(op, flow.ProcedureOp):
                results = self._copy_procedure(op)
            else:
                assert isinstance(op, tensor.InsertSliceOp)
                operands = [self._tensor(op.source), self._overwritten(op.destination, 0)]
                results = self._copy(op, [*operands, *map(self._number, op.operands[2:])])
            self.inside.update(zip(op.results, results, strict=True))
        self.builder.insert(func.ReturnOp(results))
        messages = self._number_guards()
        sizes = [
            self.host.value(size)
            for result in self.root.results
            for size, static in zip(shape_of(result), shaped_type(result).shape, strict=True)
            if static == DYNAMIC
        ]
        proved = () if kernels.for_gpu else self._study_weights()
        name = kernels.add(self.builder.block, origin, self.builder.location, proved)
        types = [result.type for result in self.root.results]
        dispatch = flow.DispatchOp(
            name, self.workload, self.tensors, sizes, self.tied, messages or None, type=types
        )
        self.host.builder.insert(dispatch)
        for old, new in zip(self.root.results, dispatch.results, strict=True):
            old.replace_uses(new)
        for op in reversed(self.group):
            for part in [user for result in op.results for user in result.users]:
                part.erase()  # A slice that only the next op read.
            op.erase()

    def _study_weights(self) -> tuple[flow.Role, ...]:
        """What a product's bytes prove. Their table, if one pays, becomes the last argument."""
        sums = [op for op in self.group if isinstance(op, linalg.GenericOp) and op.reduction_loops]
        if len(sums) != 1 or (weights := byte_weights(sums[0])) is None:
            return ()
        proved: tuple[flow.Role, ...] = ("small_pairs",) if has_small_pairs(weights) else ()
        if (order := useful_order(sums[0], weights)) is None:
            return proved
        type = TensorType(order.shape, IntegerType(8 * order.itemsize))
        self._argument(self.host.builder.emit(arith.constant(order, type)))
        return (*proved, "ordered")

    def _number_guards(self) -> list[str]:
        messages: list[str] = []
        for guard in (g for op in self.builder.block for g in op.find_all(flow.GuardOp)):
            message = guard.message or "a check on the data failed"
            if message not in messages:
                messages.append(message)
            guard.message, guard.code = None, messages.index(message) + 1
        return messages

    def _copy(self, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        types = [result.type for result in op.results]
        return self.builder.insert(op.create(operands, types, op.attributes)).results

    def _copy_generic(self, op: linalg.GenericOp) -> Sequence[Value]:
        inputs = [
            self._tensor(value) if isinstance(value.type, TensorType) else self._scalar(value, None)
            for value in op.inputs
        ]
        outputs = [self._output(value, position) for position, value in enumerate(op.outputs)]
        return self._copy_with_body(op, [*inputs, *outputs])

    def _copy_procedure(self, op: flow.ProcedureOp) -> Sequence[Value]:
        outputs = [
            self._empty(value) if _is_empty(value) else self._overwritten(value, position)
            for position, value in enumerate(op.outputs)
        ]
        scratch = map(self._empty, op.scratch)
        return self._copy_with_body(op, [self._number(op.rows), *scratch, *outputs])

    def _copy_with_body(
        self, op: linalg.GenericOp | flow.ProcedureOp, operands: Sequence[Value]
    ) -> Sequence[Value]:
        new = op.clone()
        new.set_operands(operands)
        body = Builder(new.body, op.location, new.body.first)
        inside = set(new.walk())
        for value in new.captured_values():
            is_tensor = isinstance(value.type, TensorType)
            inner = self._tensor(value) if is_tensor else self._scalar(value, body)
            value.replace_uses(inner, inside.__contains__)
        return self.builder.insert(new).results

    def _output(self, value: Value, position: int) -> Value:
        splat = splat_of(value)
        if splat is None:
            return self._overwritten(value, position)
        empty = self._empty(value)
        if _is_empty(value):
            return empty
        return self.builder.emit(linalg.FillOp(self.builder.emit(arith.ConstantOp(splat)), empty))

    def _empty(self, model: Value) -> Value:
        return self.builder.emit(tensor.EmptyOp(self._dynamic_sizes(model), type=model.type))

    def _overwritten(self, value: Value, result: int) -> Value:
        self.tied[result] = len(self.tensors)
        return self._argument(value)

    def _tensor(self, value: Value) -> Value:
        if value not in self.inside:
            op = value.producer
            if isinstance(op, tensor.EmptyOp):
                return self._empty(value)
            if isinstance(op, tensor.ExtractSliceOp):
                operands = [self._tensor(op.source), *map(self._number, op.operands[1:])]
                self.inside[value] = self._copy(op, operands)[0]
            else:
                self.inside[value] = self._argument(value)
        return self.inside[value]

    def _argument(self, value: Value) -> Value:
        self.tensors.append(value)
        argument = self.builder.block.add_argument(value.type)
        sizes = self._dynamic_sizes(value)
        if not sizes:
            return argument
        return self.builder.emit(flow.TieShapeOp(argument, sizes, type=value.type))

    def _dynamic_sizes(self, value: Value) -> list[Value]:
        sizes = zip(shape_of(value), shaped_type(value).shape, strict=True)
        return [self._size(size) for size, static in sizes if static == DYNAMIC]

    def _size(self, size: Size) -> Value:
        if size not in self.sizes:
            if isinstance(size, int):
                self.sizes[size] = self.builder.emit(arith.constant(size, INDEX))
            elif self.keeps_factors and (factor := known_factor(size)) > 1:
                # Knowing a factor of the size, the schedule omits remainders that never occur.
                parts = self._size(size // factor), self._size(factor)
                self.sizes[size] = self.builder.emit(arith.MulIOp(*parts))
            else:
                self.sizes[size] = self.builder.block.add_argument(INDEX, len(self.workload))
                self.workload.append(self.host.value(size))
        return self.sizes[size]

    def _number(self, value: Value) -> Value:
        return self._size(size_of(value))

    def _scalar(self, value: Value, body: Builder | None) -> Value:
        if (value, body) not in self.scalars:
            self.scalars[value, body] = self._recompute(value, body)
        return self.scalars[value, body]

    def _recompute(self, value: Value, body: Builder | None) -> Value:
        """A host scalar, inside the kernel. Only sizes are passed in; others are computed again."""
        builder, op = body or self.builder, value.producer
        if value.type is INDEX and constant_of(value) is None and size_of(value) in self.sizes:
            return self._number(value)
        if value.type is INDEX and isinstance(op, arith.IndexCastOp) and _needs_host(op.operand):
            return self._number(value)
        if isinstance(op, _ORDERING) and any(map(_may_be_huge, op.operands)):
            if value.type is INDEX:
                return builder.emit(arith.IndexCastOp(self._in_64_bits(value, body), type=INDEX))
            wide = [self._in_64_bits(each, body) for each in op.operands]
            return builder.emit(op.create(wide, [value.type], op.attributes))
        if isinstance(op, ConstantLike | arith.Elementwise | tensor.ExtractOp):
            operands = [
                self._tensor(each)
                if isinstance(each.type, TensorType)
                else self._scalar(each, body)
                for each in op.operands
            ]
            return builder.emit(op.create(operands, [value.type], op.attributes))
        if value.type is INDEX:
            return self._number(value)
        if not isinstance(value.type, IntegerType):
            self.root.fail(f"uses a scalar {value.type} of the host; make it a tensor of rank 0")
        number: Operation
        if value.type is I1:
            number = arith.SelectOp(value, self.host.value(1), self.host.value(0))
        else:
            number = arith.IndexCastOp(value, type=INDEX)
        passed = self._number(self.host.builder.emit(number))
        return builder.emit(arith.IndexCastOp(passed, type=value.type))

    def _in_64_bits(self, value: Value, body: Builder | None) -> Value:
        builder, op = body or self.builder, value.producer
        if (value, body) not in self.wide:
            if isinstance(constant := constant_of(value), IntegerAttr):
                op = arith.constant(constant.value, I64)
            elif op is not None and type(op) in INDEX_ARITHMETIC:
                op = type(op)(*(self._in_64_bits(each, body) for each in op.operands))
            else:
                op = arith.IndexCastOp(self._scalar(value, body), type=I64)
            self.wide[value, body] = builder.emit(op)
        return self.wide[value, body]


def _may_be_huge(value: Value) -> bool:
    """Whether an `index` may not fit in the 32 bits that it has on some devices."""
    seen, pending = {value}, [value] if value.type is INDEX else []
    while pending:
        op = pending.pop().producer
        if isinstance(op, arith.ConstantOp):
            if isinstance(op.value, IntegerAttr) and abs(op.value.value) > _LARGE_FACTOR:
                return True
        elif op is not None and type(op) in INDEX_ARITHMETIC:
            if isinstance(op, arith.MulIOp) and not any(map(constant_of, op.operands)):
                return True
            pending += set(op.operands) - seen
            seen.update(op.operands)
    return False


def _needs_host(scalar: Value) -> bool:
    """Whether a scalar follows from one that only the host has, such as a loop's result."""
    seen, pending = {scalar}, [scalar]
    while pending:
        value = pending.pop()
        if value.type is INDEX or isinstance(value.producer, ConstantLike | tensor.ExtractOp):
            continue
        if not isinstance(value.producer, arith.Elementwise):
            return True
        pending += set(value.producer.operands) - seen
        seen.update(value.producer.operands)
    return False
