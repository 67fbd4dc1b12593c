// RUN: variform opt --merge-narrow-loops

// Three planes become pixels of three colours, in one loop.
// CHECK-DAG: affine_map<(d0) -> (d0 mod 3, d0 floordiv 3)>
// CHECK-LABEL: func.func @interleave
// CHECK: linalg.generic
// CHECK: -> tensor<120xf32>
func.func @interleave(%x: tensor<3x40xf32>) -> tensor<40x3xf32> {
  %empty = tensor.empty() : tensor<40x3xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, c) -> (c, i)>, affine_map<(i, c) -> (i, c)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<3x40xf32>) outs(%empty : tensor<40x3xf32>) {
  ^bb0(%p: f32, %out: f32):
    linalg.yield %p : f32
  } -> tensor<40x3xf32>
  return %y : tensor<40x3xf32>
}

// A row that is looked up stays the same along both loops.
// CHECK-LABEL: func.func @swap_pairs
// CHECK: linalg.generic
// CHECK: -> tensor<5x32xf32>
func.func @swap_pairs(%table: tensor<9x16x2xf32>, %rows: tensor<5xi64>) -> tensor<5x16x2xf32> {
  %empty = tensor.empty() : tensor<5x16x2xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, s) -> (i)>, affine_map<(i, j, s) -> (i, j, s)>], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%rows : tensor<5xi64>) outs(%empty : tensor<5x16x2xf32>) {
  ^bb0(%p: i64, %out: f32):
    %row = arith.index_cast %p : i64 to index
    %j = linalg.index 1 : index
    %s = linalg.index 2 : index
    %one = arith.constant 1 : index
    %other = arith.subi %one, %s : index
    %r = tensor.extract %table[%row, %j, %other] : tensor<9x16x2xf32>
    linalg.yield %r : f32
  } -> tensor<5x16x2xf32>
  return %y : tensor<5x16x2xf32>
}
