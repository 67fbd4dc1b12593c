; Functions that LLVM calls by name where a CPU has no instruction for them.

define ptr @memcpy(ptr %target, ptr %source, i64 %length) nounwind {
  %result = call ptr @memmove(ptr %target, ptr %source, i64 %length) nobuiltin
  ret ptr %result
}

define ptr @memmove(ptr %target, ptr %source, i64 %length) nounwind {
  %to = ptrtoint ptr %target to i64
  %from = ptrtoint ptr %source to i64
  %address = call i64 @service(i64 $copy, i64 %to, i64 %from, i64 %length, i64 0)
  %result = inttoptr i64 %address to ptr
  ret ptr %result
}

define ptr @memset(ptr %target, i32 %byte, i64 %length) nounwind {
  %to = ptrtoint ptr %target to i64
  %word = zext i32 %byte to i64
  %address = call i64 @service(i64 $fill, i64 %to, i64 %word, i64 %length, i64 0)
  %result = inttoptr i64 %address to ptr
  ret ptr %result
}

; The conversions use integer arithmetic on the narrow side, so that none of them calls itself.

define float @__extendhfsf2(half %x) nounwind {
  %bits16 = bitcast half %x to i16
  %bits = zext i16 %bits16 to i32
  %magnitude = and i32 %bits, 32767
  %shifted = shl i32 %magnitude, 13
  %normal = add i32 %shifted, u0x38000000
  %special = or i32 %shifted, u0x7F800000
  %count = sitofp i32 %magnitude to float
  %tiny.value = fmul float %count, 0x3E70000000000000 ; 2^-24
  %tiny = bitcast float %tiny.value to i32
  %is.special = icmp uge i32 %magnitude, u0x7C00
  %is.tiny = icmp ult i32 %magnitude, u0x0400
  %large = select i1 %is.special, i32 %special, i32 %normal
  %unsigned = select i1 %is.tiny, i32 %tiny, i32 %large
  %sign16 = and i32 %bits, 32768
  %sign = shl i32 %sign16, 16
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define double @__extendhfdf2(half %x) nounwind {
  %single = call float @__extendhfsf2(half %x) noinline
  %result = fpext float %single to double
  ret double %result
}

define half @__truncsfhf2(float %x) nounwind {
  %bits = bitcast float %x to i32
  %magnitude = and i32 %bits, u0x7FFFFFFF
  %rebiased = sub i32 %magnitude, u0x38000000
  %normal = call i32 @shift_to_nearest_even(i32 %rebiased, i32 13)
  ; Adding 0.5 leaves the rounded multiple of 2^-24 in the low bits.
  %absolute = bitcast i32 %magnitude to float
  %sum = fadd float %absolute, 0.5
  %sum.bits = bitcast float %sum to i32
  %tiny = sub i32 %sum.bits, u0x3F000000
  %is.tiny = icmp ult i32 %magnitude, u0x38800000
  %is.nan = icmp ugt i32 %magnitude, u0x7F800000
  %saturated = call i32 @llvm.umin.i32(i32 %normal, i32 u0x7C00)
  %number = select i1 %is.tiny, i32 %tiny, i32 %saturated
  %unsigned = select i1 %is.nan, i32 u0x7E00, i32 %number
  %high = lshr i32 %bits, 16
  %sign = and i32 %high, 32768
  %signed = or i32 %unsigned, %sign
  %narrow = trunc i32 %signed to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}

; Generated code calls this one itself, since not every target has LLVM's type for bf16.
define i16 @nearest_bf16(double %wide) nounwind {
  %x = call float @narrow_to_odd(double %wide)
  %bits = bitcast float %x to i32
  %rounded = call i32 @shift_to_nearest_even(i32 %bits, i32 16)
  %is.nan = fcmp uno float %x, 0.0
  %chosen = select i1 %is.nan, i32 u0x7FC0, i32 %rounded
  %narrow = trunc i32 %chosen to i16
  ret i16 %narrow
}

define half @__truncdfhf2(double %x) nounwind {
  %single = call float @narrow_to_odd(double %x)
  %result = call half @__truncsfhf2(float %single)
  ret half %result
}

define internal i32 @shift_to_nearest_even(i32 %value, i32 %amount) nounwind {
  %kept = lshr i32 %value, %amount
  %odd = and i32 %kept, 1
  %unit = shl i32 1, %amount
  %half = lshr i32 %unit, 1
  %below.half = sub i32 %half, 1
  %bias = add i32 %below.half, %odd
  %biased = add i32 %value, %bias
  %result = lshr i32 %biased, %amount
  ret i32 %result
}

; Truncates, and sets the last bit if anything was lost: a second rounding is then correct.
define internal float @narrow_to_odd(double %x) nounwind {
  %nearest = fptrunc double %x to float
  %back = fpext float %nearest to double
  %inexact = fcmp one double %back, %x
  %back.size = call double @llvm.fabs.f64(double %back)
  %size = call double @llvm.fabs.f64(double %x)
  %grew = fcmp ogt double %back.size, %size
  %bits = bitcast float %nearest to i32
  %excess = zext i1 %grew to i32
  %truncated = sub i32 %bits, %excess
  %sticky = zext i1 %inexact to i32
  %odd = or i32 %truncated, %sticky
  %result = bitcast i32 %odd to float
  ret float %result
}

; Subtracts the divisor's multiples by powers of two, largest first. Each subtraction is exact.
define double @fmod(double %x, double %y) nounwind {
entry:
  %dividend = call double @llvm.fabs.f64(double %x)
  %divisor = call double @llvm.fabs.f64(double %y)
  %is.finite = fcmp olt double %dividend, 0x7FF0000000000000
  %divides = fcmp ogt double %divisor, 0.0
  %is.defined = and i1 %is.finite, %divides
  br i1 %is.defined, label %check, label %undefined
undefined:
  ret double 0x7FF8000000000000
check:
  %is.less = fcmp olt double %dividend, %divisor
  br i1 %is.less, label %exit, label %grow
grow:
  %multiple = phi double [%divisor, %check], [%doubled, %grow]
  %doubled = fmul double %multiple, 2.0
  %fits = fcmp ole double %doubled, %dividend
  br i1 %fits, label %grow, label %shrink
shrink:
  %part = phi double [%multiple, %grow], [%halved, %shrink]
  %rest = phi double [%dividend, %grow], [%rest.next, %shrink]
  %less = fsub double %rest, %part
  %takes = fcmp oge double %rest, %part
  %rest.next = select i1 %takes, double %less, double %rest
  %halved = fmul double %part, 0.5
  %more = fcmp ogt double %part, %divisor
  br i1 %more, label %shrink, label %exit
exit:
  %magnitude = phi double [%dividend, %check], [%rest.next, %shrink]
  %result = call double @llvm.copysign.f64(double %magnitude, double %x)
  ret double %result
}

; Long division, for the sizes of host programs that pass 64 bits on their way.
define i128 @__divti3(i128 %a, i128 %b) nounwind {
entry:
  %dividend = call i128 @llvm.abs.i128(i128 %a, i1 false)
  %divisor = call i128 @llvm.abs.i128(i128 %b, i1 false)
  %either = or i128 %dividend, %divisor
  %is.short = icmp ule i128 %either, u0xFFFFFFFFFFFFFFFF
  br i1 %is.short, label %short, label %long
short:
  %low = trunc i128 %dividend to i64
  %low.divisor = trunc i128 %divisor to i64
  %low.quotient = udiv i64 %low, %low.divisor
  %at.once = zext i64 %low.quotient to i128
  br label %exit
long:
  %steps = phi i32 [0, %entry], [%steps.next, %long]
  %rest = phi i128 [0, %entry], [%rest.next, %long]
  %bits = phi i128 [%dividend, %entry], [%bits.next, %long]
  %lowered = call i128 @llvm.fshl.i128(i128 %rest, i128 %bits, i128 1)
  %takes = icmp uge i128 %lowered, %divisor
  %less = sub i128 %lowered, %divisor
  %rest.next = select i1 %takes, i128 %less, i128 %lowered
  %shifted = shl i128 %bits, 1
  %digit = zext i1 %takes to i128
  %bits.next = or i128 %shifted, %digit
  %steps.next = add i32 %steps, 1
  %more = icmp ult i32 %steps.next, 128
  br i1 %more, label %long, label %exit
exit:
  %magnitude = phi i128 [%at.once, %short], [%bits.next, %long]
  %signs = xor i128 %a, %b
  %is.negative = icmp slt i128 %signs, 0
  %negated = sub i128 0, %magnitude
  %quotient = select i1 %is.negative, i128 %negated, i128 %magnitude
  ret i128 %quotient
}
