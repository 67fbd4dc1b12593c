#map = affine_map<(i, j)[n] -> (i floordiv 4 + n, j mod 3, i * 2 - j - 1, 7)>
!alias = tensor<2x?xbf16>
module @outer attributes {
  test.integers = [1, -1 : i8, 255 : ui8, -128 : si8, 7 : index, true, 170141183460469231731687303715884105727 : i128],
  test.floats = [1.5, -0.0 : f32, 0.1 : f32, 0.1 : f16, 3.0e38 : bf16, 1.0e-45 : f32, 0x7F800000 : f32, 0x7FC00001 : f32, 3.141592653589793],
  test.text = ["", "quote \" slash \\ line \n byte \FF \E2\82\AC"],
  "test.odd key" = unit,
  test.symbols = [@a, @a::@"b c"::@d],
  test.arrays = [array<i32>, array<i64: 1, -2>, array<i1: true, false>, array<f32: -0.0, 1.5>],
  test.nested = {b = {}, a = [[]]},
  test.dense = [dense<1.0> : tensor<100x100xf32>, dense<[[1, 2], [3, 255]]> : tensor<2x2xi8>, dense<> : tensor<0x3xi32>, dense<[true, false]> : vector<2xi1>, dense<"0x0000803F00000040"> : tensor<2xf32>, dense<5> : tensor<index>],
  test.maps = [#map, affine_map<() -> ()>, affine_set<(i)[n] : (i >= 2, i - n == 0)>],
  test.types = [!alias, tensor<*xf32>, tensor<0x0xi1>, tensor<f64>, complex<f32>, tuple<i1, tuple<>>, none, () -> (() -> i1), (i1) -> (i1, i1), memref<4x?xf32, strided<[?, 1], offset: ?>, 3>, memref<f32>, vector<2x3xindex>]
} {
  func.func private @declared(f32, i32 {demo.limit = 8 : i32}) -> (f32 {demo.unit = "m"})
  func.func nested @"odd name"(%x: i32 {demo.flag}) -> (i32, f32) attributes {no_inline} {
    %pair:2 = call @"odd name"(%x) {no_inline} : (i32) -> (i32, f32)
    %cast = builtin.unrealized_conversion_cast %pair#0, %pair#1 : i32, f32 to i32
    return %cast, %pair#1 : i32, f32
  }
}
