"""A kernel on buffers and hardware vectors, as LLVM IR.

The function is `i32 (ptr bindings, ptr sizes, i64 begin, i64 end, ptr scratch)`. It runs the
workgroups from `begin` to `end`, and returns 0 or the code of a guard that failed.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from variform.codegen.llvm.emit_arithmetic import Arithmetic
from variform.codegen.llvm.emit_gather import emit_gather
from variform.codegen.llvm.emit_spans import (
    KnownLanes,
    has_gaps,
    known_lanes,
    load_span,
    store_span,
)
from variform.codegen.llvm.workgroups import SCRATCH_ALIGNMENT
from variform.codegen.llvm.writer import (
    FunctionWriter,
    Operand,
    Pointer,
    literal,
    type_suffix,
    type_text,
)
from variform.dialects import arith, memref, scf, tile, vector
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.ir.attributes import ElementsAttr, FloatAttr, IntegerAttr
from variform.ir.core import Block, Operation, Value
from variform.ir.interning import Type
from variform.ir.traits import constant_of
from variform.ir.types import (
    F32,
    F64,
    I1,
    I8,
    I32,
    INDEX,
    FloatType,
    VectorType,
    byte_width,
    element_type,
    with_element,
)

PARAMETERS = "ptr %bindings, ptr %sizes, i64 %begin, i64 %end, ptr noalias %scratch"
_STORES = (memref.StoreOp, vector.StoreOp, vector.MaskedStoreOp, vector.ScatterOp)
_REDUCTIONS = {"maxsi": "smax", "minsi": "smin", "maxui": "umax", "minui": "umin"}
_FLOAT_REDUCTIONS = {"add": "fadd", "mul": "fmul", "maximumf": "fmaximum", "minimumf": "fminimum"}
_REDUCTION_STARTS = {"fadd": -0.0, "fmul": 1.0}


def emit_llvm(function: FuncOp, features: Collection[str], steps_multiples: bool = False) -> str:
    """`function` takes sizes and buffers in any order, then `begin` and `end`.

    If it `steps_multiples`, an innermost loop adds up the multiples of its variable as it goes.
    """
    header = f'define i32 @"{function_name(function)}"({PARAMETERS}) nounwind {{'
    return Emitter(Arithmetic(FunctionWriter(), features), steps_multiples).run(function, header)


def function_name(function: FuncOp) -> str:
    if function.sym_name.isascii() and function.sym_name.isidentifier():
        return function.sym_name
    return "".join(f"\\{byte:02x}" for byte in function.sym_name.encode())


def _stored(type: Type) -> Type:
    return with_element(type, I8) if element_type(type) is I1 else type


class Emitter:
    def __init__(self, arithmetic: Arithmetic, steps_multiples: bool = False) -> None:
        self.writer = arithmetic.writer
        self.arithmetic = arithmetic
        self.values: dict[Value, Operand] = {}
        self.buffers: dict[Value, str] = {}
        # Where each index and scratch buffer is defined, and the pointers made of them.
        self.lines: dict[Value, int] = {}
        self.pointers: dict[tuple[Value, Value], str] = {}
        self.unwritten: set[Value] = set()
        self.scratch = "%scratch"
        self.narrows_in_stores = "avx512f" in arithmetic.features
        self.steps_multiples = steps_multiples

    def run(self, function: FuncOp, header: str) -> str:
        writer = self.writer
        writer.start_block("entry")
        writer.statement("%status = alloca i32")
        writer.statement("store i32 0, ptr %status")
        *arguments, begin, end = function.entry.arguments
        self.values[begin], self.values[end] = Operand(INDEX, "%begin"), Operand(INDEX, "%end")
        for slot, size in enumerate(a for a in arguments if a.type is INDEX):
            address = writer.define(f"getelementptr i32, ptr %sizes, i64 {slot}")
            self.values[size] = writer.cast(
                "sext", writer.compute(I32, f"load i32, ptr {address}"), INDEX
            )
        for slot, buffer in enumerate(a for a in arguments if a.type is not INDEX):
            address = writer.define(f"getelementptr ptr, ptr %bindings, i64 {slot}")
            self.buffers[buffer] = writer.define(f"load ptr, ptr {address}")
            if not any(isinstance(user, _STORES) for user in buffer.users):
                self.unwritten.add(buffer)
        self._emit_block(function.entry)
        writer.statement(f"ret i32 {writer.define('load i32, ptr %status')}")
        return "\n".join([header, *writer.lines, "}", *writer.declarations, ""])

    def _emit_block(self, block: Block) -> list[Operand]:
        """Gives the operands of the terminator."""
        for op in block.without_terminator():
            if isinstance(op, arith.Elementwise):
                if op.result not in self.values:  # Or else its loop steps it.
                    self.values[op.result] = self.arithmetic.emit(op, self._operands(op.operands))
                if op.result.type is INDEX and not isinstance(op, arith.IndexCastOp):
                    self.lines[op.result] = len(self.writer.lines) - 1
            elif op.regions:
                self.values.update(zip(op.results, self._emit_control_flow(op), strict=True))
            elif (result := self._emit(op)) is not None:
                self.values[op.results[0]] = result
        return self._operands(block.terminator.operands)

    def _operands(self, values: Sequence[Value]) -> list[Operand]:
        return [self.values[value] for value in values]

    def _emit(self, op: Operation) -> Operand | None:
        writer, values = self.writer, self.values
        match op:
            case arith.ConstantOp(value=IntegerAttr() | FloatAttr() as number):
                return literal(number.value, number.type)
            case arith.ConstantOp(value=ElementsAttr() as elements):
                return literal(elements.array, elements.type)
            case vector.StepOp():
                return literal(range(shaped_type(op.result).shape[0]), op.result.type)
            case vector.BroadcastOp() if constant_of(op.source) is not None:
                return Operand(op.result.type, f"splat ({values[op.source]})")
            case vector.BroadcastOp():
                return writer.splat(values[op.source], shaped_type(op.result).shape[0])
            case vector.FromElementsOp():
                return self._from_elements(self._operands(op.elements), op.result.type)
            case vector.ShuffleOp():
                return self._shuffle(values[op.first], values[op.second], op.mask)
            case vector.ExtractOp():
                lane = literal(op.lane, INDEX) if isinstance(op.lane, int) else values[op.lane]
                return writer.compute(op.result.type, f"extractelement {values[op.source]}, {lane}")
            case vector.ReductionOp():
                return self._reduce(op.kind, values[op.source])
            case tile.FailOp():
                old = writer.compute(I32, "load i32, ptr %status")
                writer.statement(
                    f"store {writer.select(values[op.condition], op.code, old)}, ptr %status"
                )
                return None
        return self._emit_memory(op)

    def _from_elements(self, elements: Sequence[Operand], type: Type) -> Operand:
        result = Operand(type, "poison")
        for lane, element in enumerate(elements):
            result = self.writer.compute(type, f"insertelement {result}, {element}, i32 {lane}")
        return result

    def _shuffle(self, first: Operand, second: Operand, lanes: Sequence[int]) -> Operand:
        mask = literal(lanes, VectorType((len(lanes),), I32))
        type = VectorType((len(lanes),), element_type(first.type))
        return self.writer.compute(type, f"shufflevector {first}, {second}, {mask}")

    def _reduce(self, kind: str, source: Operand) -> Operand:
        element = element_type(source.type)
        is_float = isinstance(element, FloatType)
        name = _FLOAT_REDUCTIONS[kind] if is_float else _REDUCTIONS.get(kind, kind)
        start = [literal(_REDUCTION_STARTS[name], element)] if name in _REDUCTION_STARTS else []
        intrinsic = f"llvm.vector.reduce.{name}.{type_suffix(source.type)}"
        flags = "reassoc nsz" if is_float else ""
        if name in ("fmaximum", "fminimum") and "sse4.2" in self.arithmetic.features:
            # x86 would look for NaN at each step.
            writer = self.writer
            has_nan = writer.reduce("or", writer.compare("fcmp uno", source, source))
            plain = Operand(element, writer.call(intrinsic, element, [source], "nnan nsz"))
            return writer.select(has_nan, literal(math.nan, element), plain)
        return Operand(element, self.writer.call(intrinsic, element, [*start, source], flags))

    # Memory.

    def _emit_memory(self, op: Operation) -> Operand | None:
        writer, values = self.writer, self.values
        match op:
            case memref.AllocaOp():
                self._take_scratch(op)
            case memref.PrefetchOp():
                at = self._address(op.buffer, op.indices)
                hints = [literal(hint, I32) for hint in (int(op.is_write), op.locality, 1)]
                writer.call("llvm.prefetch.p0", None, [at, *hints])
            case memref.LoadOp() | vector.LoadOp():
                at, type = self._inside(op.buffer, op.indices), _stored(op.result.type)
                load = f"load {type_text(type)}, ptr {at.name}, align {at.alignment}"
                # Scalars may leave their loops. Vectors would only be spilled.
                if isinstance(op, memref.LoadOp) and op.buffer in self.unwritten:
                    load += ", !invariant.load !{}"
                loaded = writer.compute(type, load)
                return self._from_memory(loaded, op.result.type)
            case memref.StoreOp() | vector.StoreOp():
                at, value = self._inside(op.buffer, op.indices), self._to_memory(op.value)
                writer.statement(f"store {value}, ptr {at.name}, align {at.alignment}")
            case vector.GatherOp():
                at, other = self._address(op.buffer, op.indices), self._to_memory(op.pass_through)
                lanes = values[op.indices[0]], values[op.offsets], values[op.mask], other
                loaded = emit_gather(writer, self.arithmetic.features, at, *lanes)
                return self._from_memory(loaded, op.result.type)
            case vector.MaskedLoadOp():
                at, other = self._masked_address(op), self._to_memory(op.pass_through)
                if (known := self._span_of(op)) is not None:
                    return self._from_memory(load_span(writer, at, known, other), op.result.type)
                intrinsic = _masked_intrinsic("load", other.type, at)
                result = writer.call(intrinsic, other.type, [at, values[op.mask], other])
                return self._from_memory(Operand(other.type, result), op.result.type)
            case vector.MaskedStoreOp() if (known := self._span_of(op)) is not None:
                store_span(writer, self._masked_address(op), known, self._to_memory(op.value))
            case vector.MaskedStoreOp() | vector.ScatterOp():
                at, value = self._masked_address(op), self._to_memory(op.value)
                name = "store" if isinstance(op, vector.MaskedStoreOp) else "scatter"
                mask = values[op.mask]
                if self.narrows_in_stores and element_type(value.type) not in (F32, F64):
                    mask = self._opaque(mask, shaped_type(op.mask).element_count)
                writer.call(_masked_intrinsic(name, value.type, at), None, [value, at, mask])
            case _:
                op.fail("has no CPU instruction")
        return None

    def _span_of(self, op: vector.MaskedLoadOp | vector.MaskedStoreOp) -> KnownLanes | None:
        """The lanes of an access that is better done without its mask."""
        lanes = None if "avx512f" in self.arithmetic.features else known_lanes(op.mask)
        is_store = isinstance(op, vector.MaskedStoreOp)
        return None if lanes is None or (is_store and has_gaps(lanes)) else lanes

    def _opaque(self, mask: Operand, lanes: int) -> Operand:
        """A mask whose value LLVM can't see.

        Where it sees just one lane set, LLVM 22 turns a narrowing masked store into a scalar store
        of the wide value, which writes past the element.
        """
        writer = self.writer
        bits = writer.define(f"bitcast {mask} to i{lanes}")
        if lanes < 64:
            bits = writer.define(f"zext i{lanes} {bits} to i64")
        bits = writer.define(f'call i64 asm "", "=r,0"(i64 {bits}) nounwind memory(none)')
        if lanes < 64:
            bits = writer.define(f"trunc i64 {bits} to i{lanes}")
        return writer.compute(mask.type, f"bitcast i{lanes} {bits} to {type_text(mask.type)}")

    def _take_scratch(self, op: memref.AllocaOp) -> None:
        writer, type = self.writer, shaped_type(op.result)
        count = self.values[op.sizes[0]] if op.sizes else literal(type.element_count, INDEX)
        size = writer.binary("mul", count, byte_width(type.element))
        padded = writer.binary("add", size, SCRATCH_ALIGNMENT - 1)
        aligned = writer.binary("and", padded, -SCRATCH_ALIGNMENT)
        self.buffers[op.result] = self.scratch
        self.scratch = writer.define(f"getelementptr i8, ptr {self.scratch}, {aligned}")
        self.lines[op.result] = len(writer.lines) - 1

    def _address(self, buffer: Value, indices: Sequence[Value]) -> Pointer:
        element = _stored(shaped_type(buffer).element)
        return Pointer("ptr", self._pointer(buffer, indices[0]), byte_width(element))

    def _pointer(self, buffer: Value, index: Value) -> str:
        """Each sum on the way to an index moves the pointer, just where that sum is worked out.

        LLVM would rewrite the sums so too, but at the access, inside the loops.
        """
        if (buffer, index) in self.pointers:
            return self.pointers[buffer, index]
        start, step = self.buffers[buffer], index
        if isinstance(total := index.producer, arith.AddIOp) and total.lhs in self.lines:
            start, step = self._pointer(buffer, total.lhs), total.rhs
        element = type_text(_stored(shaped_type(buffer).element))
        text = f"getelementptr {element}, ptr {start}, {self.values[step]}"
        if index not in self.lines:
            return self.writer.define(text)
        line = max(self.lines[index], self.lines.get(buffer, 0))
        self.pointers[buffer, index] = self.writer.define_after(line, text)
        return self.pointers[buffer, index]

    def _inside(self, buffer: Value, indices: Sequence[Value]) -> Pointer:
        """An address that is surely in the buffer."""
        return self._address(buffer, indices)

    def _masked_address(self, op: vector.MaskedOp) -> Pointer:
        first = self._address(op.buffer, op.indices)
        if not isinstance(op, vector.ScatterOp):
            return first
        element = type_text(_stored(shaped_type(op.buffer).element))
        name = self.writer.define(
            f"getelementptr {element}, ptr {first.name}, {self.values[op.offsets]}"
        )
        return Pointer(f"<{shaped_type(op.offsets).shape[0]} x ptr>", name, first.alignment)

    def _to_memory(self, value: Value) -> Operand:
        return self.writer.cast("zext", self.values[value], element_type(_stored(value.type)))

    def _from_memory(self, loaded: Operand, type: Type) -> Operand:
        return self.writer.compare("icmp ne", loaded, 0) if element_type(type) is I1 else loaded

    # Control flow.

    def _emit_control_flow(self, op: Operation) -> list[Operand]:
        match op:
            case scf.ForOp():
                return self._emit_for(op)
            case scf.IfOp():
                return self._emit_if(op)
            case scf.WhileOp():
                return self._emit_while(op)
        op.fail("has no CPU instruction")

    def _start_loop(
        self, arguments: Sequence[Value], inits: Sequence[Operand]
    ) -> tuple[str, list[int]]:
        """Opens a block of phis. Gives its label and the phis' lines, for `_close_loop`."""
        writer, head, before = self.writer, self.writer.fresh("loop"), self.writer.label
        writer.statement(f"br label %{head}")
        writer.start_block(head)
        for argument, init in zip(arguments, inits, strict=True):
            phi = f"phi {type_text(init.type)} [{init.name}, %{before}]"
            self.values[argument] = writer.compute(init.type, phi)
        return head, list(range(len(writer.lines) - len(inits), len(writer.lines)))

    def _close_loop(self, head: str, phis: Sequence[int], updated: Sequence[Operand]) -> None:
        for line, value in zip(phis, updated, strict=True):
            self.writer.lines[line] += f", [{value.name}, %{self.writer.label}]"
        self.writer.statement(f"br label %{head}")

    def _continue_if(self, condition: Operand) -> str:
        """Goes on in a new block. Gives the label that is jumped to otherwise."""
        yes, no = self.writer.fresh("then"), self.writer.fresh("else")
        self.writer.statement(f"br {condition}, label %{yes}, label %{no}")
        self.writer.start_block(yes)
        return no

    def _emit_for(self, op: scf.ForOp) -> list[Operand]:
        writer = self.writer
        lower, upper, step, *inits = self._operands(op.operands)
        starts: dict[Value, Operand] = {op.induction_variable: lower}
        steps = []
        for multiple, factor in _multiples_of_variable(op) if self.steps_multiples else ():
            starts[multiple] = writer.binary("mul", lower, self.values[factor])
            steps.append(writer.binary("mul", step, self.values[factor]))
        head, phis = self._start_loop([*starts, *op.carried], [*starts.values(), *inits])
        (variable, *multiples), carried = self._operands(list(starts)), self._operands(op.carried)
        done = self._continue_if(writer.compare("icmp slt", variable, upper))
        updated = self._emit_block(op.body)
        stepped = map(partial(writer.binary, "add"), multiples, steps)
        self._close_loop(head, phis, [writer.binary("add nsw", variable, step), *stepped, *updated])
        writer.start_block(done)
        return carried

    def _emit_while(self, op: scf.WhileOp) -> list[Operand]:
        head, phis = self._start_loop(op.before.arguments, self._operands(op.inits))
        condition, *passed = self._emit_block(op.before)
        done = self._continue_if(condition)
        self.values.update(zip(op.after.arguments, passed, strict=True))
        self._close_loop(head, phis, self._emit_block(op.after))
        self.writer.start_block(done)
        return passed

    def _emit_if(self, op: scf.IfOp) -> list[Operand]:
        writer, end = self.writer, self.writer.fresh("end")
        otherwise = self._continue_if(self.values[op.condition])
        incoming = []
        for block, following in ((op.then_block, otherwise), (op.else_block, end)):
            yielded = [] if block is None else self._emit_block(block)
            incoming.append([f"[{value.name}, %{writer.label}]" for value in yielded])
            writer.statement(f"br label %{end}")
            writer.start_block(following)
        return [
            writer.compute(result.type, f"phi {type_text(result.type)} {yes}, {no}")
            for result, yes, no in zip(op.results, *incoming, strict=True)
        ]


def _multiples_of_variable(loop: scf.ForOp) -> Iterator[tuple[Value, Value]]:
    """In an innermost loop, each product of its variable with a factor from outside, and that."""
    variable = loop.induction_variable
    if any(op.regions and not isinstance(op, scf.IfOp) for op in loop.walk()[1:]):
        return
    for op in variable.users:
        if isinstance(op, arith.MulIOp) and not loop.defines(op.rhs):
            yield op.result, op.rhs


def _masked_intrinsic(name: str, type: Type, at: Pointer) -> str:
    assert isinstance(type, VectorType)
    pointer = "p0" if at.type == "ptr" else f"v{type.shape[0]}p0"
    return f"llvm.masked.{name}.{type_suffix(type)}.{pointer}"
