func.func @flags_and_casts(%x: i32, %f: f32, %i: index, %v: vector<4xf32>, %mask: vector<4xi1>, %p: i1) {
  %17 = arith.addi %x, %x overflow<nsw, nuw> : i32
  %18 = arith.divsi %x, %x exact : i32
  %19 = arith.trunci %x overflow<nsw> : i32 to i8
  %20 = arith.truncf %f to_nearest_even fastmath<fast> : f32 to f16
  %21 = arith.extf %f fastmath<nnan,ninf> : f32 to f64
  %22 = arith.extui %x : i32 to i64
  %23 = arith.cmpf olt, %f, %f fastmath<fast> : f32
  %24 = math.fpowi %f, %x : f32, i32
  %25 = math.isnan %f : f32
  %27 = arith.shrui %x, %x exact : i32
  %28 = arith.truncf %f : f32 to f16
  %one = arith.constant {demo.flag} 1 : i32
  %less = arith.cmpi ult, %x, %one : i32
  %lanes = arith.select %mask, %v, %v : vector<4xi1>, vector<4xf32>
  %whole = arith.select %p, %v, %v : vector<4xf32>
  %fused = math.fma %v, %v, %v fastmath<contract> : vector<4xf32>
  %infinite = math.isinf %v : vector<4xf32>
  %finite = math.isfinite %f : f32
  %size = math.absi %x : i32
  %c0 = arith.extsi %x : i32 to i64
  %c1 = arith.index_cast %i : index to i32
  %c2 = arith.index_castui %x : i32 to index
  %c3 = arith.sitofp %x : i32 to f32
  %c4 = arith.uitofp %x : i32 to f16
  %c5 = arith.fptosi %f : f32 to i8
  %c6 = arith.fptoui %v : vector<4xf32> to vector<4xi64>
  %c7 = arith.bitcast %f : f32 to i32
  return
}
