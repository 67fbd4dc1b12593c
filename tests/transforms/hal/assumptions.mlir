// RUN: variform opt --hal-guard-assumptions

// The query is of a device with no type parameter, since it would otherwise fold to the assumption.
// CHECK: util.global private @assumes
// CHECK-NEXT: util.initializer
// CHECK: %[[DEVICE:.*]] = hal.devices.get
// CHECK: hal.device.query<%[[DEVICE]] : !hal.device> key("hal.cpu" :: "avx2")
// CHECK: util.status.check_ok{{.*}}the device is not what @assumes was compiled for
util.global private @assumes = #hal.device.target<"cpu", {"hal.cpu::avx2" = true}> : !hal.device<@assumes>

// CHECK: util.global private @any
// CHECK-NOT: util.initializer
util.global private @any = #hal.device.target<"cpu"> : !hal.device<@any>
