// RUN: variform opt --transform-interpreter --canonicalize

// Four tiles of rows read each panel, and meanwhile fetch the next.
// CHECK-LABEL: func.func @packed
// CHECK: tile.prefetch {{.*}}: tensor<1x64x16xf32>
func.func @packed(%a: tensor<8x64xf32>, %b: tensor<2x64x16xf32>) -> tensor<8x32xf32> attributes {flow.kernel = #flow.kernel<contraction, [packed]>} {
  %y_empty = tensor.empty() : tensor<8x32xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<8x32xf32>) -> tensor<8x32xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j floordiv 16, k, j mod 16)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<8x64xf32>, tensor<2x64x16xf32>) outs(%y_start : tensor<8x32xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x32xf32>
  return %y : tensor<8x32xf32>
}

// Only a kernel that says that it is packed gets prefetches.
// CHECK-LABEL: func.func @unsaid
// CHECK-NOT: tile.prefetch
// CHECK: return
func.func @unsaid(%a: tensor<8x64xf32>, %b: tensor<2x64x16xf32>) -> tensor<8x32xf32> attributes {flow.kernel = #flow.kernel<contraction>} {
  %y_empty = tensor.empty() : tensor<8x32xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<8x32xf32>) -> tensor<8x32xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j floordiv 16, k, j mod 16)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<8x64xf32>, tensor<2x64x16xf32>) outs(%y_start : tensor<8x32xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x32xf32>
  return %y : tensor<8x32xf32>
}

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%module: !op {transform.readonly}) {
    %kernel = transform.structured.match ops{["func.func"]} in %module : (!op) -> !op
    %root = transform.variform.match_root %kernel : (!op) -> !op
    %strip, %column_loops = transform.variform.tile %root tile_sizes [0, 16] : (!op) -> (!op, !op)
    %tile, %row_loops = transform.variform.tile %strip tile_sizes [2, 0] : (!op) -> (!op, !op)
    transform.variform.vectorize %tile : (!op) -> ()
    %lines = transform.param.constant 1 : i64 -> !transform.param<i64>
    transform.variform.prefetch %kernel lines %lines : (!op, !transform.param<i64>) -> ()
    transform.yield
  }
}
