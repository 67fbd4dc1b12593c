// RUN: variform opt --extension tests.support.kernel_passes:EXTENSION --lower-to-4-lanes --sum-in-blocks --cse

// Blocks of 64 terms are added to a total, beside a sum of what those additions lose.
// CHECK-LABEL: func.func @long
// CHECK: %[[BLOCK:[a-z0-9]+]] = arith.constant 64 : index
// CHECK: scf.for {{.*}}step %[[BLOCK]] {{.*}}-> (f32, f32)
// CHECK: %[[PART:[a-z0-9]+]] = scf.for {{.*}}-> (f32)
// CHECK: %[[TOTAL:[a-z0-9]+]] = arith.addf %[[BEFORE:[a-z0-9]+]], %[[PART]]
// CHECK-NEXT: arith.subf %[[BEFORE]], %[[TOTAL]]
func.func @long(%x: tensor<2x1000xf32>) -> tensor<2xf32> {
  %y_empty = tensor.empty() : tensor<2xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<2xf32>) -> tensor<2xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<2x1000xf32>) outs(%y_start : tensor<2xf32>) {
  ^bb0(%p: f32, %out: f32):
    %sum = arith.addf %out, %p : f32
    linalg.yield %sum : f32
  } -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// A short sum stays one loop.
// CHECK-LABEL: func.func @short
// CHECK-NOT: -> (f32, f32)
// CHECK: return
func.func @short(%x: tensor<2x100xf32>) -> tensor<2xf32> {
  %y_empty = tensor.empty() : tensor<2xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<2xf32>) -> tensor<2xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<2x100xf32>) outs(%y_start : tensor<2xf32>) {
  ^bb0(%p: f32, %out: f32):
    %sum = arith.addf %out, %p : f32
    linalg.yield %sum : f32
  } -> tensor<2xf32>
  return %y : tensor<2xf32>
}
