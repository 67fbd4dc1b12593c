; Functions that LLVM calls by name for 128-bit integers, where words have 32 bits.

define i128 @__multi3(i128 %a, i128 %b) nounwind {
  %a.low = trunc i128 %a to i64
  %b.low = trunc i128 %b to i64
  %a.high = call i64 @upper_word(i128 %a)
  %b.high = call i64 @upper_word(i128 %b)
  %a0 = and i64 %a.low, u0xFFFFFFFF
  %b0 = and i64 %b.low, u0xFFFFFFFF
  %a1 = lshr i64 %a.low, 32
  %b1 = lshr i64 %b.low, 32
  %overflow = call i64 @upper_product(i64 %a0, i64 %a1, i64 %b0, i64 %b1)
  %one.way = mul i64 %a.low, %b.high
  %other.way = mul i64 %a.high, %b.low
  %across = add i64 %one.way, %other.way
  %high = add i64 %overflow, %across
  %low = mul i64 %a.low, %b.low
  %product = call i128 @from_words(i64 %high, i64 %low)
  ret i128 %product
}

; Inlined, LLVM would see a wide product in it, and call the function above.
define internal i64 @upper_product(i64 %a0, i64 %a1, i64 %b0, i64 %b1) noinline nounwind {
  %p00 = mul i64 %a0, %b0
  %p01 = mul i64 %a0, %b1
  %p10 = mul i64 %a1, %b0
  %p11 = mul i64 %a1, %b1
  %first.carry = lshr i64 %p00, 32
  %first = add i64 %p10, %first.carry
  %first.low = and i64 %first, u0xFFFFFFFF
  %second = add i64 %p01, %first.low
  %first.high = lshr i64 %first, 32
  %second.high = lshr i64 %second, 32
  %carries = add i64 %first.high, %second.high
  %overflow = add i64 %p11, %carries
  ret i64 %overflow
}

define i128 @__ashlti3(i128 %a, i32 %amount) nounwind {
  %high = call i64 @upper_word(i128 %a)
  %low = trunc i128 %a to i64
  %is.far = icmp uge i32 %amount, 64
  %upper = select i1 %is.far, i64 %low, i64 %high
  %lower = select i1 %is.far, i64 0, i64 %low
  %count = zext i32 %amount to i64
  %new.high = call i64 @llvm.fshl.i64(i64 %upper, i64 %lower, i64 %count)
  %new.low = call i64 @llvm.fshl.i64(i64 %lower, i64 0, i64 %count)
  %result = call i128 @from_words(i64 %new.high, i64 %new.low)
  ret i128 %result
}

define i128 @__lshrti3(i128 %a, i32 %amount) nounwind {
  %result = call i128 @shift_right(i128 %a, i32 %amount, i64 0)
  ret i128 %result
}

define i128 @__ashrti3(i128 %a, i32 %amount) nounwind {
  %high = call i64 @upper_word(i128 %a)
  %signs = ashr i64 %high, 63
  %result = call i128 @shift_right(i128 %a, i32 %amount, i64 %signs)
  ret i128 %result
}

define internal i128 @shift_right(i128 %a, i32 %amount, i64 %filling) alwaysinline nounwind {
  %high = call i64 @upper_word(i128 %a)
  %low = trunc i128 %a to i64
  %is.far = icmp uge i32 %amount, 64
  %upper = select i1 %is.far, i64 %filling, i64 %high
  %lower = select i1 %is.far, i64 %high, i64 %low
  %count = zext i32 %amount to i64
  %new.high = call i64 @llvm.fshr.i64(i64 %filling, i64 %upper, i64 %count)
  %new.low = call i64 @llvm.fshr.i64(i64 %upper, i64 %lower, i64 %count)
  %result = call i128 @from_words(i64 %new.high, i64 %new.low)
  ret i128 %result
}

define internal i64 @upper_word(i128 %a) alwaysinline nounwind {
  %shifted = lshr i128 %a, 64
  %word = trunc i128 %shifted to i64
  ret i64 %word
}

define internal i128 @from_words(i64 %high, i64 %low) alwaysinline nounwind {
  %wide.high = zext i64 %high to i128
  %wide.low = zext i64 %low to i128
  %shifted = shl i128 %wide.high, 64
  %joined = or i128 %shifted, %wide.low
  ret i128 %joined
}
