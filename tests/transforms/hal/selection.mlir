// RUN: variform opt --hal-materialize-selection

#flat = #hal.executable.target<"cpu", "flat">
util.global private @cpu = #hal.device.target<"cpu", [#flat]> : !hal.device<@cpu>
hal.executable private @kernels {
  hal.executable.variant @wide target(#flat) {
    hal.executable.condition(%d: !hal.device) -> i1 {
      %known, %has = hal.device.query<%d : !hal.device> key("hal.cpu" :: "avx2") : i1, i1 = false
      hal.return %has : i1
    }
  }
  hal.executable.variant @plain target(#flat) {}
}

// An initializer asks for each variant's format and condition, and loads the first that suits.
// CHECK: util.global private @[[CHOSEN:.*]] : !hal.executable
// CHECK-NEXT: util.initializer
// CHECK: key("hal.executable.format" :: "flat")
// CHECK: key("hal.cpu" :: "avx2")
// CHECK: %[[LOADED:.*]] = scf.index_switch
// CHECK: hal.executable.create{{.*}}@kernels::@wide
// CHECK: hal.executable.create{{.*}}@kernels::@plain
// CHECK: util.status.check_ok{{.*}}does not support any variant
// CHECK: util.global.store %[[LOADED]], @[[CHOSEN]]
// CHECK: @main
// CHECK-NOT: hal.executable.lookup
// CHECK: util.global.load @[[CHOSEN]]
func.func @main() -> !hal.executable {
  %d = util.global.load @cpu : !hal.device<@cpu>
  %e = hal.executable.lookup device(%d : !hal.device<@cpu>) executable(@kernels) : !hal.executable
  return %e : !hal.executable
}
