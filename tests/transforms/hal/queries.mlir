// RUN: variform opt --hal-memoize-device-queries

#flat = #hal.executable.target<"cpu", "flat">
util.global private @cpu = #hal.device.target<"cpu", [#flat]> : !hal.device<@cpu>

// CHECK: util.initializer
// CHECK: key("hal.cpu" :: "avx2")
// CHECK-NOT: hal.device.query
// CHECK: @asks_twice
// CHECK-NOT: hal.device.query
// CHECK: %[[A:.*]] = util.global.load @__cpu_query_0 : i1
// CHECK: %[[B:.*]] = util.global.load @__cpu_query_0 : i1
// CHECK-NEXT: return %[[A]], %[[B]]
func.func @asks_twice() -> (i1, i1) {
  %d = util.global.load @cpu : !hal.device<@cpu>
  %known, %a = hal.device.query<%d : !hal.device<@cpu>> key("hal.cpu" :: "avx2") : i1, i1 = false
  %again, %b = hal.device.query<%d : !hal.device<@cpu>> key("hal.cpu" :: "avx2") : i1, i1 = false
  return %a, %b : i1, i1
}

// CHECK-LABEL: @an_unknown_device
// CHECK-NEXT: hal.device.query
func.func @an_unknown_device(%d: !hal.device) -> i1 {
  %known, %a = hal.device.query<%d : !hal.device> key("hal.cpu" :: "avx2") : i1, i1 = false
  return %a : i1
}
