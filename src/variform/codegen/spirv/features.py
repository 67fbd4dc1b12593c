"""Which of a target's features can make a difference to a kernel."""

from dataclasses import replace

from variform.codegen.spirv.targets import DOT_CAPABILITIES, SUBGROUP_ARITHMETIC, VulkanTarget
from variform.dialects import arith
from variform.dialects.func import FuncOp
from variform.dialects.linalg import GenericOp
from variform.dialects.spirv.types import scalar_capability
from variform.ir.core import Value
from variform.ir.interning import Type
from variform.ir.types import F16, F32, F64, I1, I8, I64, INDEX, TensorType, element_type
from variform.transforms.kernel.structure import accumulation_of, kind_of
from variform.transforms.kernel.word_products import has_byte_product


def scalar_types(kernel: FuncOp) -> set[Type]:
    results = [result for op in kernel.walk() for result in op.results]
    return {element_type(value.type) for value in (*kernel.entry.arguments, *results)}


def narrowed(target: VulkanTarget, kernel: FuncOp) -> VulkanTarget:
    """A target that gives the kernel the same code. Targets that narrow alike share one build."""
    types = scalar_types(kernel) - {INDEX}
    if F64 in types or target.index_bits == 64:
        # Math functions take f64 apart as i64.
        types.add(I64)
    tensors = [value.type for op in kernel.walk() for value in (*op.operands, *op.results)]
    stored = {I8 if t.element is I1 else t.element for t in tensors if isinstance(t, TensorType)}
    useful = {scalar_capability(type) for type in types | stored - {INDEX}}
    useful |= {scalar_capability(type, "StorageBuffer") for type in stored - {INDEX}}
    reducing = [op for op in kernel.find_all(GenericOp) if op.reduction_loops]
    factors = [_factors(op) for op in reducing]
    if not all(factors):
        useful.add(SUBGROUP_ARITHMETIC)
    if has_byte_product(kernel):
        useful.update(DOT_CAPABILITIES)
    may_round = target.precision == "f16" or all(map(_is_widened_half, sum(factors, ())))
    roles = kind_of(kernel).roles
    takes_bytes = "bytes" in roles and "codes" not in roles
    takes_halves = all(factors) and may_round and "bf16" not in roles
    units = [u for u in target.matrix_units if (takes_bytes if u.of_bytes else takes_halves)]
    units = units if len(reducing) == 1 and "few_rows" not in roles else []
    return replace(
        target,
        capabilities=tuple(name for name in target.capabilities if name in useful),
        is_wide=target.is_wide and bool(reducing),
        is_small=target.is_small and kind_of(kernel).family == "contraction",
        matrix_units=tuple(units),
        precision=target.precision if units else "f32",
    )


def _factors(op: GenericOp) -> tuple[Value, ...]:
    """The two f32 values whose product a reduction sums; nothing for any other reduction."""
    found = accumulation_of(op, 0) if len(op.outputs) == 1 else None
    if found is None or not isinstance(found.combiner, arith.AddFOp) or found.term.type is not F32:
        return ()
    product = found.term.producer
    is_product = isinstance(product, arith.MulFOp) and product.lhs is not product.rhs
    return product.operands if product is not None and is_product else ()


def _is_widened_half(value: Value) -> bool:
    return isinstance(op := value.producer, arith.ExtFOp) and op.operand.type is F16
