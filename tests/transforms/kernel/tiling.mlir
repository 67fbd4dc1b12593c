// RUN: variform opt --transform-interpreter --canonicalize

// Each of two workgroups takes two tiles. A tile computes just the part of the product that it needs.
// CHECK-LABEL: func.func @dense
// CHECK: scf.forall ({{.*}}) in (2)
// CHECK: scf.for
// CHECK: %[[PRODUCT:[a-z0-9]+]] = linalg.generic {{.*}}: tensor<4x4xf32>, tensor<4x8xf32>) outs({{.*}} : tensor<4x8xf32>)
// CHECK: linalg.generic {{.*}}ins(%[[PRODUCT]] : tensor<4x8xf32>)
// CHECK: tensor.insert_slice
// CHECK: tensor.parallel_insert_slice
func.func @dense(%a: tensor<8x4xf32>, %b: tensor<4x16xf32>) -> tensor<8x16xf32> {
  %m_empty = tensor.empty() : tensor<8x16xf32>
  %m_zero = arith.constant 0.0 : f32
  %m_start = linalg.fill ins(%m_zero : f32) outs(%m_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %m = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<8x4xf32>, tensor<4x16xf32>) outs(%m_start : tensor<8x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x16xf32>
  %y_empty = tensor.empty() : tensor<8x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%m : tensor<8x16xf32>) outs(%y_empty : tensor<8x16xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.tanh %p : f32
    linalg.yield %r : f32
  } -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%module: !op {transform.readonly}) {
    %kernel = transform.structured.match ops{["func.func"]} in %module : (!op) -> !op
    %root = transform.variform.match_root %kernel : (!op) -> !op
    %block, %workgroups = transform.variform.distribute %root tile_sizes [4, 0] : (!op) -> (!op, !op)
    %tile, %loops = transform.variform.tile_and_fuse %block tile_sizes [0, 8] : (!op) -> (!op, !op)
    transform.yield
  }
}
