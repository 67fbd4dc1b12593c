// RUN: variform opt --defer-scales

// The product reads the keys as they are, and its sums are scaled.
// CHECK-LABEL: func.func @keys
// CHECK-SAME: %[[QUERY:[a-z0-9]+]]: tensor<16xf32>, %[[KEYS:[a-z0-9]+]]: tensor<40x16xf32>
// CHECK: %[[SUMS:[0-9]+]] = linalg.generic {{.*}} ins(%[[QUERY]], %[[KEYS]] :
// CHECK: linalg.generic {{.*}} ins(%[[SUMS]] :
// CHECK: arith.constant 2.5{{0*}}e-01
// CHECK: arith.mulf
// CHECK-NOT: linalg.generic
func.func @keys(%query: tensor<16xf32>, %keys: tensor<40x16xf32>) -> tensor<40xf32> {
  %scaled_empty = tensor.empty() : tensor<40x16xf32>
  %scaled = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i, k)>], iterator_types = ["parallel", "parallel"]}
      ins(%keys : tensor<40x16xf32>) outs(%scaled_empty : tensor<40x16xf32>) {
  ^bb0(%p: f32, %out: f32):
    %scale = arith.constant 0.25 : f32
    %r = arith.mulf %p, %scale : f32
    linalg.yield %r : f32
  } -> tensor<40x16xf32>
  %zero = arith.constant 0.0 : f32
  %y_empty = tensor.empty() : tensor<40xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%y_empty : tensor<40xf32>) -> tensor<40xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%query, %scaled : tensor<16xf32>, tensor<40x16xf32>) outs(%zeros : tensor<40xf32>) {
  ^bb0(%p: f32, %q: f32, %sum: f32):
    %term = arith.mulf %p, %q : f32
    %r = arith.addf %sum, %term : f32
    linalg.yield %r : f32
  } -> tensor<40xf32>
  return %y : tensor<40xf32>
}
