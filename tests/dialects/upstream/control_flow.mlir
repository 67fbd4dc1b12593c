func.func @structured(%i: index, %x: i32, %p: i1, %t: tensor<8xf32>) {
  %0 = scf.execute_region -> i32 no_inline {
    cf.br ^next
  ^next:
    scf.yield %x : i32
  }
  scf.for unsigned %j = %x to %x step %x : i32 {
  } {demo.unroll}
  %1:2 = scf.for %j = %i to %i step %i iter_args(%a = %x, %b = %p) -> (i32, i1) {
    scf.yield %a, %b : i32, i1
  }
  scf.if %p {
    cf.assert %p, "holds"
  }
  %2 = scf.if %p -> i32 {
    scf.yield %x : i32
  } else {
    scf.yield %0 : i32
  }
  %3 = scf.index_switch %i {demo.flag} -> i32
  case -1 {
    scf.yield %x : i32
  }
  default {
    scf.yield %2 : i32
  }
  scf.index_switch %i
  default {
    scf.yield
  }
  %4 = scf.while (%a = %x) : (i32) -> index {
    scf.condition(%p) %i : index
  } do {
  ^bb0(%b: index):
    scf.yield %x : i32
  } attributes {demo.flag}
  scf.forall (%j, %k) = (%i, 0) to (4, %i) step (1, 2) {
  }
  %5 = scf.forall (%j) in (8) shared_outs(%out = %t) -> tensor<8xf32> {
    %part = tensor.extract_slice %t[%j] [1] [1] : tensor<8xf32> to tensor<1xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %part into %out[%j] [1] [1] : tensor<1xf32> into tensor<8xf32>
    }
  }
  return
}

func.func @branches(%x: i32, %p: i1) -> i32 {
  cf.br ^defines
^uses:
  %sum = arith.addi %late, %x : i32
  cf.switch %sum : i32, [default: ^uses, 1: ^last(%x : i32), -2: ^uses]
^defines:
  %late = arith.muli %x, %x : i32
  cf.cond_br %p weights([1, 2]), ^uses, ^last(%late : i32)
^last(%result: i32):
  return %result : i32
^unreachable:
  cf.switch %x : i32, [default: ^uses]
}
