"""What a kernel does differently for WebAssembly, whose engines compile it once more."""

from collections.abc import Collection, Sequence

from variform.codegen.llvm.emit import PARAMETERS, Emitter, function_name
from variform.codegen.llvm.emit_wasm_arithmetic import WasmArithmetic
from variform.codegen.llvm.writer import Operand, Pointer, type_text
from variform.dialects import memref, vector
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import size_of
from variform.ir.core import Operation, Value
from variform.ir.expressions import terms_of
from variform.ir.types import byte_width

# No buffer lies lower, so an address that is up to this far before an element doesn't wrap.
_LOWEST_ADDRESS = 1 << 20
_HIDE = 'call ptr asm "", "=r,0"(ptr {}) nounwind willreturn memory(none)'
# An engine first compiles a function quickly and badly, and a call that has begun stays in that
# code. So the kernel is called anew for each workgroup.
_BY_WORKGROUP = """
define i32 @"{name}"({parameters}) nounwind {{
entry:
  br label %next
next:
  %at = phi i64 [%begin, %entry], [%at.next, %run]
  %status = phi i32 [0, %entry], [%code, %run]
  %more = icmp slt i64 %at, %end
  %sound = icmp eq i32 %status, 0
  %goes.on = and i1 %more, %sound
  br i1 %goes.on, label %run, label %exit
run:
  %at.next = add i64 %at, 1
  %code = call i32 @"{name}.one"(ptr %bindings, ptr %sizes, i64 %at, i64 %at.next, ptr %scratch)
  br label %next
exit:
  ret i32 %status
}}
"""


def emit_wasm(function: FuncOp, features: Collection[str]) -> str:
    """Like `emit_llvm`."""
    name = function_name(function)
    header = f'define internal i32 @"{name}.one"({PARAMETERS}) noinline nounwind {{'
    outer = _BY_WORKGROUP.format(name=name, parameters=PARAMETERS)
    return _WasmEmitter(WasmArithmetic(features)).run(function, header) + outer


class _WasmEmitter(Emitter):
    def _inside(self, buffer: Value, indices: Sequence[Value]) -> Pointer:
        """An access takes a constant offset for nothing, but only if the sum can't wrap.

        LLVM forgets that when it rewrites a loop, unless the rest of the address is hidden from it.
        """
        writer, width = self.writer, byte_width(shaped_type(buffer).element)
        steps = max(terms_of(size_of(indices[0])).get((), 0), 0) % (_LOWEST_ADDRESS // width)
        rest = writer.binary("sub", self.values[indices[0]], steps)
        start = self.buffers[buffer]
        base = writer.define(f"getelementptr i{8 * width}, ptr {start}, {rest}")
        hidden = writer.define(_HIDE.format(base))
        name = writer.define(f"getelementptr nuw i8, ptr {hidden}, i32 {steps * width}")
        return Pointer("ptr", name, width)

    def _emit_memory(self, op: Operation) -> Operand | None:
        if isinstance(op, memref.PrefetchOp):
            return None
        if not isinstance(op, vector.MaskedLoadOp):
            return super()._emit_memory(op)
        # There is no such instruction. But all of memory can be read, and it has a margin.
        writer, mask, at = self.writer, self.values[op.mask], self._masked_address(op)
        other, is_used = self._to_memory(op.pass_through), writer.reduce("or", mask)
        safe = writer.define(f"select {is_used}, ptr {at.name}, ptr %bindings")
        load = f"load {type_text(other.type)}, ptr {safe}, align 1"
        loaded = writer.select(mask, writer.compute(other.type, load), other)
        return self._from_memory(loaded, op.result.type)
