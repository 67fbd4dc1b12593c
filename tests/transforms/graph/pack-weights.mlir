// RUN: variform opt --pack-weights

// Ten columns are padded to a panel of 16, and the product's group says that it is packed.
// CHECK: #[[PANELS:.*]] = affine_map<(d0, d1, d2) -> (d1 floordiv 16, d2, d1 mod 16)>
// CHECK-LABEL: func.func @panels
// CHECK: %[[WEIGHTS:[a-z0-9]+]] = arith.constant {{.*}}1.000000e+01, 0.000000e+00, {{.*}}: tensor<1x2x16xf32>
// CHECK: flow.group packed
// CHECK-NEXT: linalg.generic {{.*}}#[[PANELS]], {{.*}}ins(%arg0, %[[WEIGHTS]] :
func.func @panels(%x: tensor<4x2xf32>) -> tensor<4x10xf32> {
  %w = arith.constant dense<[[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0], [11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0, 18.0, 19.0, 20.0]]> : tensor<2x10xf32>
  %y_empty = tensor.empty() : tensor<4x10xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<4x10xf32>) -> tensor<4x10xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<4x2xf32>, tensor<2x10xf32>) outs(%y_start : tensor<4x10xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<4x10xf32>
  return %y : tensor<4x10xf32>
}

// A factor that isn't known at load is left as it is.
// CHECK-LABEL: func.func @no_weights
// CHECK-NOT: flow.group
// CHECK: ins(%arg0, %arg1 :
func.func @no_weights(%x: tensor<4x2xf32>, %w: tensor<2x10xf32>) -> tensor<4x10xf32> {
  %y_empty = tensor.empty() : tensor<4x10xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<4x10xf32>) -> tensor<4x10xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<4x2xf32>, tensor<2x10xf32>) outs(%y_start : tensor<4x10xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<4x10xf32>
  return %y : tensor<4x10xf32>
}
