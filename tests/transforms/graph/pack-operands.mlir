// RUN: variform opt --pack-operands

// A kernel of its own copies the factor into panels.
// CHECK-LABEL: func.func @many_rows
// CHECK: %[[PANELS:[a-z0-9]+]] = linalg.generic {{.*}}ins(%arg1 : tensor<256x256xf32>) outs({{.*}} : tensor<16x256x16xf32>)
// CHECK: flow.group packed
// CHECK-NEXT: ins(%arg0, %[[PANELS]] :
func.func @many_rows(%a: tensor<64x256xf32>, %b: tensor<256x256xf32>) -> tensor<64x256xf32> {
  %y_empty = tensor.empty() : tensor<64x256xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<64x256xf32>) -> tensor<64x256xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<64x256xf32>, tensor<256x256xf32>) outs(%y_start : tensor<64x256xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<64x256xf32>
  return %y : tensor<64x256xf32>
}

// Few rows don't repay the copy.
// CHECK-LABEL: func.func @few_rows
// CHECK-NOT: flow.group
// CHECK: ins(%arg0, %arg1 :
func.func @few_rows(%a: tensor<8x256xf32>, %b: tensor<256x256xf32>) -> tensor<8x256xf32> {
  %y_empty = tensor.empty() : tensor<8x256xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<8x256xf32>) -> tensor<8x256xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<8x256xf32>, tensor<256x256xf32>) outs(%y_start : tensor<8x256xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x256xf32>
  return %y : tensor<8x256xf32>
}
