func.func @f(%m: memref<64xf32>, %i: index, %f: f32, %v: vector<4xf32>, %k: vector<4xi1>, %o: vector<4xi32>) {
  %a = memref.alloca(%i) {alignment = 64} : memref<?xf32>
  %0 = memref.load %m[%i] : memref<64xf32>
  memref.store %f, %m[%i] : memref<64xf32>
  memref.prefetch %m[%i], read, locality<3>, data : memref<64xf32>
  %1 = vector.broadcast %f : f32 to vector<4xf32>
  %2 = vector.step : vector<4xindex>
  %3 = vector.from_elements %f, %f : vector<2xf32>
  %4 = vector.extract %v[%i] : f32 from vector<4xf32>
  %5 = vector.insert %f, %v[1] : f32 into vector<4xf32>
  %6 = vector.shuffle %v, %v [0, 5] : vector<4xf32>, vector<4xf32>
  %7 = vector.reduction <add>, %v : vector<4xf32> into f32
  %8 = vector.load %m[%i] : memref<64xf32>, vector<4xf32>
  vector.store %v, %m[%i] : memref<64xf32>, vector<4xf32>
  %9 = vector.maskedload %m[%i], %k, %v : memref<64xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.maskedstore %m[%i], %k, %v : memref<64xf32>, vector<4xi1>, vector<4xf32>
  %10 = vector.gather %m[%i] [%o], %k, %v : memref<64xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.scatter %m[%i] [%o], %k, %v : memref<64xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
  return
}
