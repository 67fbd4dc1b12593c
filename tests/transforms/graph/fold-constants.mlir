// RUN: variform opt --fold-constants

// The compiler does the arithmetic.
// CHECK-LABEL: func.func @small
// CHECK-NEXT: arith.constant dense<[-1.000000e+00, -2.000000e+00]>
// CHECK-NEXT: return
func.func @small() -> tensor<2xf32> {
  %w = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %y_empty = tensor.empty() : tensor<2xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%w : tensor<2xf32>) outs(%y_empty : tensor<2xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = arith.negf %p : f32
    linalg.yield %r : f32
  } -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// A broadcast that would make the module larger is left until load.
// CHECK-LABEL: func.func @too_large
// CHECK-NEXT: arith.constant {{.*}}: tensor<2xf32>
// CHECK: linalg.generic
func.func @too_large() -> tensor<8192x2xf32> {
  %w = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %y_empty = tensor.empty() : tensor<8192x2xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%w : tensor<2xf32>) outs(%y_empty : tensor<8192x2xf32>) {
  ^bb0(%p: f32, %out: f32):
    linalg.yield %p : f32
  } -> tensor<8192x2xf32>
  return %y : tensor<8192x2xf32>
}
