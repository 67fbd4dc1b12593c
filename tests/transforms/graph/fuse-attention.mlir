// RUN: variform opt --decompose --drop-unit-dims --form-kernels --fuse-attention

// Two products and the softmax between them are one group, which says what it is.
// CHECK-LABEL: func.func @attention
// CHECK-NOT: linalg.generic
// CHECK: flow.group attention -> tensor<8x4xf32>
// CHECK-COUNT-7: linalg.generic
// CHECK: flow.yield
// CHECK-NOT: linalg.generic
func.func @attention(%query: tensor<8x4xf32>, %keys: tensor<4x16xf32>, %values: tensor<16x4xf32>) -> tensor<8x4xf32> {
  %scores_empty = tensor.empty() : tensor<8x16xf32>
  %scores_zero = arith.constant 0.0 : f32
  %scores_start = linalg.fill ins(%scores_zero : f32) outs(%scores_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %scores = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%query, %keys : tensor<8x4xf32>, tensor<4x16xf32>) outs(%scores_start : tensor<8x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x16xf32>
  %weights_empty = tensor.empty() : tensor<8x16xf32>
  %weights = linalg.softmax dimension(1) ins(%scores : tensor<8x16xf32>) outs(%weights_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %y_empty = tensor.empty() : tensor<8x4xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<8x4xf32>) -> tensor<8x4xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%weights, %values : tensor<8x16xf32>, tensor<16x4xf32>) outs(%y_start : tensor<8x4xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// Two products alone stay apart.
// CHECK-LABEL: func.func @no_softmax
// CHECK-NOT: flow.group
func.func @no_softmax(%query: tensor<8x4xf32>, %keys: tensor<4x16xf32>, %values: tensor<16x4xf32>) -> tensor<8x4xf32> {
  %scores_empty = tensor.empty() : tensor<8x16xf32>
  %scores_zero = arith.constant 0.0 : f32
  %scores_start = linalg.fill ins(%scores_zero : f32) outs(%scores_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %scores = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%query, %keys : tensor<8x4xf32>, tensor<4x16xf32>) outs(%scores_start : tensor<8x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x16xf32>
  %y_empty = tensor.empty() : tensor<8x4xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<8x4xf32>) -> tensor<8x4xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%scores, %values : tensor<8x16xf32>, tensor<16x4xf32>) outs(%y_start : tensor<8x4xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}
