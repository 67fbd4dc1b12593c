func.func @structured(%a: tensor<4x8xf32>, %b: tensor<8x4xf32>, %c: tensor<4x4xf32>, %v: tensor<4xf32>, %f: f32, %bytes: tensor<4x8xi8>, %words: tensor<4x4xi32>) {
  %0 = linalg.matmul ins(%a, %b: tensor<4x8xf32>, tensor<8x4xf32>) outs(%c: tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = linalg.fill ins(%f: f32) outs(%c: tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = linalg.transpose ins(%a: tensor<4x8xf32>) outs(%b: tensor<8x4xf32>) permutation = [1,0]
  %3 = linalg.broadcast ins(%v: tensor<4xf32>) outs(%c: tensor<4x4xf32>) dimensions = [1]
  %4 = linalg.reduce {arith.addf} ins(%c: tensor<4x4xf32>) outs(%v: tensor<4xf32>) dimensions = [1]
  %5 = linalg.map {arith.addf} ins(%v, %v: tensor<4xf32>, tensor<4xf32>) outs(%v: tensor<4xf32>)
  %55 = linalg.map ins(%v: tensor<4xf32>) outs(%v: tensor<4xf32>) (%q: f32, %qq: f32) { linalg.yield %q : f32 }
  %6 = linalg.elementwise kind=#linalg.elementwise_kind<add> ins(%v, %v: tensor<4xf32>, tensor<4xf32>) outs(%v: tensor<4xf32>) -> tensor<4xf32>
  %7 = linalg.softmax dimension(1) ins(%c: tensor<4x4xf32>) outs(%c: tensor<4x4xf32>) -> tensor<4x4xf32>
  %81 = linalg.contract indexing_maps = [affine_map<(m,n,k)->(m,k)>, affine_map<(m,n,k)->(k,n)>, affine_map<(m,n,k)->(m,n)>] ins(%a, %b: tensor<4x8xf32>, tensor<8x4xf32>) outs(%c: tensor<4x4xf32>) -> tensor<4x4xf32>
  %82 = linalg.matmul indexing_maps = [affine_map<(m,n,k)->(m,k)>, affine_map<(m,n,k)->(n,k)>, affine_map<(m,n,k)->(m,n)>] {cast = #linalg.type_fn<cast_unsigned>} ins(%a, %a: tensor<4x8xf32>, tensor<4x8xf32>) outs(%c: tensor<4x4xf32>) -> tensor<4x4xf32>
  %83 = linalg.copy ins(%v: tensor<4xf32>) outs(%v: tensor<4xf32>) -> tensor<4xf32>
  %wide = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>] {cast = #linalg.type_fn<cast_unsigned>} ins(%bytes, %bytes : tensor<4x8xi8>, tensor<4x8xi8>) outs(%words : tensor<4x4xi32>) -> tensor<4x4xi32>
  %generic = linalg.generic {doc = "counts", indexing_maps = [affine_map<(i, j) -> (i, 7 - j)>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%a, %bytes : tensor<4x8xf32>, tensor<4x8xi8>) outs(%v : tensor<4xf32>) attrs = {demo.flag} {
  ^bb0(%x: f32, %unused: i8, %sum: f32):
    %position = linalg.index 1 : index
    linalg.yield %x : f32
  } -> tensor<4xf32>
  return
}
