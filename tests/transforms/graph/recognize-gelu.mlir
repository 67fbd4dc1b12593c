// RUN: variform opt --recognize-gelu

// The whole formula becomes one op.
// CHECK-LABEL: func.func @gelu
// CHECK: %[[GELU:[a-z0-9]+]] = nn.gelu %arg1
// CHECK-NEXT: linalg.yield %[[GELU]]
func.func @gelu(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y_empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%y_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %scale = arith.constant 0.70710678 : f32
    %one = arith.constant 1.0 : f32
    %half = arith.constant 0.5 : f32
    %scaled = arith.mulf %p, %scale : f32
    %erf = math.erf %scaled : f32
    %sum = arith.addf %erf, %one : f32
    %twice = arith.mulf %p, %sum : f32
    %r = arith.mulf %twice, %half : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// With another scale it is no GELU.
// CHECK-LABEL: func.func @other_scale
// CHECK-NOT: nn.gelu
// CHECK: math.erf
func.func @other_scale(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y_empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%y_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %scale = arith.constant 0.8 : f32
    %one = arith.constant 1.0 : f32
    %half = arith.constant 0.5 : f32
    %scaled = arith.mulf %p, %scale : f32
    %erf = math.erf %scaled : f32
    %sum = arith.addf %erf, %one : f32
    %twice = arith.mulf %p, %sum : f32
    %r = arith.mulf %twice, %half : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}
