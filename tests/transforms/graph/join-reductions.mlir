// RUN: variform opt --join-reductions

#each = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

// The minimum and the maximum take one pass. The sum is added in blocks, and so stays apart.
// CHECK-LABEL: func.func @statistics
// CHECK: %[[BOTH:.*]]:2 = linalg.generic
// CHECK: arith.minimumf
// CHECK-NEXT: arith.maximumf
// CHECK: %[[SUM:.*]] = linalg.generic
// CHECK: arith.addf
// CHECK-NOT: linalg.generic
// CHECK: return %[[BOTH]]#0, %[[SUM]], %[[BOTH]]#1
func.func @statistics(%x: tensor<5x40xf32>) -> (tensor<5xf32>, tensor<5xf32>, tensor<5xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<5xf32>
  %ones = arith.constant dense<1.0> : tensor<5xf32>
  %least = linalg.generic {indexing_maps = [#each, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<5x40xf32>) outs(%ones : tensor<5xf32>) {
  ^bb0(%element: f32, %total: f32):
    %next = arith.minimumf %total, %element : f32
    linalg.yield %next : f32
  } -> tensor<5xf32>
  %sum = linalg.generic {indexing_maps = [#each, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<5x40xf32>) outs(%zeros : tensor<5xf32>) {
  ^bb0(%element: f32, %total: f32):
    %next = arith.addf %total, %element : f32
    linalg.yield %next : f32
  } -> tensor<5xf32>
  %greatest = linalg.generic {indexing_maps = [#each, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<5x40xf32>) outs(%zeros : tensor<5xf32>) {
  ^bb0(%element: f32, %total: f32):
    %next = arith.maximumf %total, %element : f32
    linalg.yield %next : f32
  } -> tensor<5xf32>
  return %least, %sum, %greatest : tensor<5xf32>, tensor<5xf32>, tensor<5xf32>
}
