// RUN: variform opt --hal-infer-buffer-types

// CHECK-LABEL: @by_use
func.func @by_use(%device: !hal.device, %allocator: !hal.allocator, %queue: i64, %word: i32,
    %start: !hal.fence, %done: !hal.fence, %n: index) -> i32 {
  %c0 = arith.constant 0 : index
  %cb = hal.command_buffer.create device(%device : !hal.device) mode(OneShot) categories(Transfer)
      affinity(%queue) : !hal.command_buffer
  // Weights are only read.
  // CHECK: hal.allocator.constant{{.*}} : !hal.buffer<D:CT:R>
  %weights = hal.allocator.constant<%allocator : !hal.allocator> value(dense<[1, 2]> : tensor<2xi32>)
      : !hal.buffer
  // The host never sees this one, and it is given back.
  // CHECK: hal.memory_type<"DeviceVisible|DeviceLocal">
  // CHECK: hal.allocator.allocate{{.*}} : !hal.buffer<TD:T:RW>
  %transient = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%queue) type(%word) usage(%word)
      : !hal.buffer{%n}
  // The host reads this one.
  // CHECK: hal.memory_type<"HostVisible|DeviceVisible|DeviceLocal">
  // CHECK: hal.allocator.allocate{{.*}} : !hal.buffer<hD:TM:RW>
  %read = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%queue) type(%word) usage(%word)
      : !hal.buffer{%n}
  hal.command_buffer.copy_buffer<%cb : !hal.command_buffer> source(%weights : !hal.buffer)[%c0]
      target(%transient : !hal.buffer)[%c0] length(%n) flags("None")
  hal.command_buffer.copy_buffer<%cb : !hal.command_buffer> source(%transient : !hal.buffer)[%c0]
      target(%read : !hal.buffer)[%c0] length(%n) flags("None")
  %x = hal.buffer.load<%read : !hal.buffer>[%c0] : i32
  hal.allocator.deallocate<%allocator : !hal.allocator> buffer(%transient : !hal.buffer)
  return %x : i32
}
