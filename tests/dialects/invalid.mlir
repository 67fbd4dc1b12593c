// RUN: variform opt --split-input-file --verify-diagnostics

func.func @f(%x: f32) {
  // expected-error@below {{must be signless-integer-like}}
  %0 = arith.addi %x, %x : f32
  return
}

// -----

func.func @f(%code: i8, %scale: f32, %zero: i32) {
  // expected-error@below {{needs a code and a zero point of one type: i8, i16, i32}}
  %0 = nn.dequantize %code, %scale, %zero : (i8, f32, i32) -> f32
  return
}

// -----

func.func @f(%x: f16) {
  // expected-error@below {{needs a number and a scale of one type: f32, f64}}
  %0 = nn.quantize %x, %x : (f16, f16) -> i8
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{must be floating-point-like}}
  %0 = math.exp %x : i32
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{cast incompatible}}
  %0 = arith.extsi %x : i32 to i16
  return
}

// -----

func.func @f(%x: i32) {
  // expected-error@below {{cast incompatible}}
  %0 = arith.index_cast %x : i32 to i64
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error@below {{requires the same shape}}
  %0 = arith.extf %x : tensor<4xf32> to tensor<5xf64>
  return
}

// -----

func.func @f() {
  // expected-error@below {{does not reference a valid function}}
  call @g() : () -> ()
  return
}

// -----

func.func @f(%x: i32) {
  %0 = arith.extsi %x : i32 to i64
  // expected-error@below {{operand type mismatch}}
  call @f(%0) : (i64) -> ()
  return
}

// -----

func.func @f() -> i32 {
  // expected-error@below {{enclosing function (@f) returns 1}}
  return
}

// -----

func.func @f() {
  // expected-error@below {{target block has 1}}
  cf.br ^next
^next(%x: i32):
  return
}

// -----

func.func @f(%p: i1, %x: i32) {
  // expected-error@below {{must have an else block}}
  %0 = scf.if %p -> i32 { scf.yield %x : i32 }
  return
}

// -----

func.func @f(%i: index) {
  // expected-error@below {{duplicate case value: 1}}
  scf.index_switch %i case 1 { scf.yield } case 1 { scf.yield } default { scf.yield }
  return
}

// -----

func.func @f(%i: index, %x: i32) {
  // expected-error@below {{needs a region that yields (i32)}}
  %0 = scf.for %j = %i to %i step %i iter_args(%y = %x) -> i32 { scf.yield %j : index }
  return
}

// -----

func.func @f() {
  // expected-error@below {{needs 1 dynamic sizes}}
  %0 = tensor.empty() : tensor<?xf32>
  return
}

// -----

func.func @f(%t: tensor<4xf32>) {
  // expected-error@below {{runs out-of-bounds}}
  %0 = tensor.extract_slice %t[2] [2] [2] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @f(%t: tensor<4xf32>) {
  // expected-error@below {{or a rank-reduced version}}
  %0 = tensor.extract_slice %t[0] [2] [1] : tensor<4xf32> to tensor<3xf32>
  return
}

// -----

func.func @f(%t: tensor<4xf32>) {
  // expected-error@below {{to be static value of 6}}
  %0 = tensor.expand_shape %t [[0, 1]] output_shape [2, 3] : tensor<4xf32> into tensor<2x3xf32>
  return
}

// -----

func.func @f(%t: tensor<4xf32>) {
  // expected-error@below {{cast incompatible}}
  %0 = tensor.cast %t : tensor<4xf32> to tensor<5xf32>
  return
}

// -----

func.func @f(%t: tensor<4xf32>, %u: tensor<5xf32>) {
  // expected-error@below {{disagree on the size of loop #0}}
  %0 = linalg.exp ins(%t : tensor<4xf32>) outs(%u : tensor<5xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%t: tensor<4xf32>, %w: tensor<2xf32>) {
  // expected-error@below {{reaches index 4 in dimension #0 of operand #0}}
  %0 = linalg.conv_1d ins(%t, %w : tensor<4xf32>, tensor<2xf32>) outs(%t : tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%t: tensor<4xi32>) {
  // expected-error@below {{'exp' is not defined on (i32)}}
  %0 = linalg.exp ins(%t : tensor<4xi32>) outs(%t : tensor<4xi32>) -> tensor<4xi32>
  return
}

// -----

func.func @f() {
  // expected-error@below {{expected parent op with LinalgOp interface}}
  %0 = linalg.index 0 : index
  return
}

// -----

func.func @f(%m: memref<4xf32>) {
  // expected-error@below {{requires 1 indices}}
  %0 = memref.load %m[] : memref<4xf32>
  return
}

// -----

func.func @f(%v: vector<4xf32>) {
  // expected-error@below {{within the vector}}
  %0 = vector.extract %v[4] : f32 from vector<4xf32>
  return
}

// -----

// expected-error@below {{value must be an integer, float, or elements attribute}}
%0 = spirv.Constant @name
