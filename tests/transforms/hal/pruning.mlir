// RUN: variform opt --hal-prune-variants

#flat = #hal.executable.target<"cpu", "flat">

// The selector is 0 or 2, so case 1 goes, and its variant with it.
// CHECK: hal.executable.variant {{.*}}@first
// CHECK-NOT: @never
// CHECK: hal.executable.variant {{.*}}@last
// CHECK: case 0
// CHECK-NOT: case 1
// CHECK: case 2
hal.executable private @kernels {
  hal.executable.variant @first target(#flat) {}
  hal.executable.variant @never target(#flat) {}
  hal.executable.variant @last target(#flat) {}
}

func.func @select(%d: !hal.device, %queue: i64, %suits: i1) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %position = arith.select %suits, %c0, %c2 : index
  scf.index_switch %position
  case 0 {
    %e = hal.executable.create device(%d : !hal.device) affinity(%queue) target(@kernels::@first)
        : !hal.executable
    scf.yield
  }
  case 1 {
    %e = hal.executable.create device(%d : !hal.device) affinity(%queue) target(@kernels::@never)
        : !hal.executable
    scf.yield
  }
  case 2 {
    %e = hal.executable.create device(%d : !hal.device) affinity(%queue) target(@kernels::@last)
        : !hal.executable
    scf.yield
  }
  default {
    scf.yield
  }
  return
}
