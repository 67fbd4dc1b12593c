// RUN: variform opt --split-input-file --lower-quantization

// CHECK-LABEL: @quantize
// CHECK-NEXT: %[[SHIFT:.*]] = arith.constant
// CHECK-NEXT: %[[STEPS:.*]] = arith.divf %arg0, %arg1
// CHECK: %[[LOW:.*]] = arith.subf
// CHECK-NEXT: %[[HIGH:.*]] = arith.subf
// CHECK-NEXT: %[[ABOVE:.*]] = arith.cmpf ogt, %[[STEPS]], %[[LOW]]
// CHECK-NEXT: %[[RAISED:.*]] = arith.select %[[ABOVE]], %[[STEPS]], %[[LOW]]
// CHECK-NEXT: arith.addf %[[RAISED]], %[[SHIFT]]
// CHECK-NEXT: arith.addf %[[HIGH]], %[[SHIFT]]
// CHECK: arith.minsi
// CHECK-NEXT: %[[CODE:.*]] = arith.trunci
// CHECK-NEXT: arith.addi %[[CODE]], %arg2
func.func @quantize(%x: f32, %scale: f32, %zero: i8) -> i8 {
  %code = nn.quantize %x, %scale, %zero {unsigned} : (f32, f32, i8) -> i8
  return %code : i8
}

// -----

// CHECK-LABEL: @dequantize
// CHECK-NEXT: %[[CODE:.*]] = arith.extsi %arg0 : i16 to i32
// CHECK-NEXT: %[[ZERO:.*]] = arith.extsi %arg2 : i16 to i32
// CHECK-NEXT: arith.subi %[[CODE]], %[[ZERO]]
// CHECK-NEXT: %[[STEPS:.*]] = arith.sitofp
// CHECK-NEXT: arith.mulf %[[STEPS]], %arg1
func.func @dequantize(%code: i16, %scale: f32, %zero: i16) -> f32 {
  %x = nn.dequantize %code, %scale, %zero : (i16, f32, i16) -> f32
  return %x : f32
}

// -----

// An integer scale keeps the arithmetic exact.
// CHECK-LABEL: @integer_scale
// CHECK-NEXT: %[[CODE:.*]] = arith.extui %arg0
// CHECK-NEXT: arith.muli %[[CODE]], %arg1
func.func @integer_scale(%code: i8, %scale: i32) -> i32 {
  %x = nn.dequantize %code, %scale {unsigned} : (i8, i32) -> i32
  return %x : i32
}
