// RUN: variform opt --lower-quantization

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#lhs = affine_map<(m, n, k) -> (m, k)>
#rhs = affine_map<(m, n, k) -> (k, n)>
#sum = affine_map<(m, n, k) -> (m, n)>

// The left codes become unsigned, and both factors are padded to whole words.
// CHECK-LABEL: @a_scale_for_each_column
// CHECK: arith.constant 128 : i32
// CHECK: %[[ZERO:.*]] = arith.constant dense<131> : tensor<i32>
// CHECK: ins(%{{.*}}, %{{.*}} : tensor<5x8xi8>, tensor<8x6xi8>) outs(%{{.*}} : tensor<5x6xi32>)
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.extui
// CHECK-NEXT: arith.extsi
// CHECK-NEXT: arith.muli
// CHECK-NEXT: arith.addi
// The zero point multiplies the sums of the columns.
// CHECK: ins(%[[ZERO]], %{{.*}} : tensor<i32>, tensor<6xi32>)
// The scales come last.
// CHECK: ins(%{{.*}}, %{{.*}} : tensor<5x6xi32>, tensor<6xf32>)
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.sitofp
// CHECK-NEXT: arith.mulf
// CHECK-NOT: arith.addf
func.func @a_scale_for_each_column(%a: tensor<5x6xi8>, %b: tensor<6x6xi8>, %scales: tensor<6xf32>) -> tensor<5x6xf32> {
  %left = tensor.empty() : tensor<5x6xf32>
  %x = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]}
      ins(%a : tensor<5x6xi8>) outs(%left : tensor<5x6xf32>) {
  ^bb0(%code: i8, %out: f32):
    %scale = arith.constant 0.5 : f32
    %zero = arith.constant 3 : i8
    %real = nn.dequantize %code, %scale, %zero : (i8, f32, i8) -> f32
    linalg.yield %real : f32
  } -> tensor<5x6xf32>
  %right = tensor.empty() : tensor<6x6xf32>
  %w = linalg.generic {indexing_maps = [#all, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%b, %scales : tensor<6x6xi8>, tensor<6xf32>) outs(%right : tensor<6x6xf32>) {
  ^bb0(%code: i8, %scale: f32, %out: f32):
    %real = nn.dequantize %code, %scale : (i8, f32) -> f32
    linalg.yield %real : f32
  } -> tensor<6x6xf32>
  %zeros = arith.constant dense<0.0> : tensor<5x6xf32>
  %y = linalg.generic {indexing_maps = [#lhs, #rhs, #sum], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<5x6xf32>, tensor<6x6xf32>) outs(%zeros : tensor<5x6xf32>) {
  ^bb0(%p: f32, %q: f32, %total: f32):
    %term = arith.mulf %p, %q : f32
    %more = arith.addf %total, %term : f32
    linalg.yield %more : f32
  } -> tensor<5x6xf32>
  return %y : tensor<5x6xf32>
}

// A scale that varies within a sum can't come out of it.
// CHECK-LABEL: @a_scale_for_each_term
// CHECK-NOT: arith.muli
// CHECK-NOT: nn.dequantize
// CHECK: arith.addf
func.func @a_scale_for_each_term(%a: tensor<5x6xi8>, %b: tensor<6x6xi8>, %scales: tensor<6xf32>) -> tensor<5x6xf32> {
  %left = tensor.empty() : tensor<5x6xf32>
  %x = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]}
      ins(%a : tensor<5x6xi8>) outs(%left : tensor<5x6xf32>) {
  ^bb0(%code: i8, %out: f32):
    %scale = arith.constant 0.5 : f32
    %zero = arith.constant 3 : i8
    %real = nn.dequantize %code, %scale, %zero : (i8, f32, i8) -> f32
    linalg.yield %real : f32
  } -> tensor<5x6xf32>
  %right = tensor.empty() : tensor<6x6xf32>
  %w = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%b, %scales : tensor<6x6xi8>, tensor<6xf32>) outs(%right : tensor<6x6xf32>) {
  ^bb0(%code: i8, %scale: f32, %out: f32):
    %real = nn.dequantize %code, %scale : (i8, f32) -> f32
    linalg.yield %real : f32
  } -> tensor<6x6xf32>
  %zeros = arith.constant dense<0.0> : tensor<5x6xf32>
  %y = linalg.generic {indexing_maps = [#lhs, #rhs, #sum], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<5x6xf32>, tensor<6x6xf32>) outs(%zeros : tensor<5x6xf32>) {
  ^bb0(%p: f32, %q: f32, %total: f32):
    %term = arith.mulf %p, %q : f32
    %more = arith.addf %total, %term : f32
    linalg.yield %more : f32
  } -> tensor<5x6xf32>
  return %y : tensor<5x6xf32>
}
