// RUN: variform opt --hal-plan-arenas --canonicalize --cse

// %c takes the place of %a, whose last use is before a barrier. Sizes are rounded up to 256.
// CHECK-LABEL: @fixed_sizes
// CHECK-DAG: %[[ZERO:.*]] = arith.constant 0 : index
// CHECK-DAG: %[[SECOND:.*]] = arith.constant 1024 : index
// CHECK-DAG: %[[TOTAL:.*]] = arith.constant 2048 : index
// CHECK: %[[ARENA:.*]] = hal.allocator.allocate{{.*}}{%[[TOTAL]]}
// CHECK-NEXT: fill_buffer{{.*}} target(%[[ARENA]] : !hal.buffer)[%[[ZERO]],
// CHECK: copy_buffer{{.*}} target(%[[ARENA]] : !hal.buffer)[%[[SECOND]]]
// CHECK: copy_buffer{{.*}} target(%[[ARENA]] : !hal.buffer)[%[[ZERO]]]
// CHECK: hal.fence.await
// CHECK-NEXT: hal.allocator.deallocate{{.*}} buffer(%[[ARENA]] :
func.func @fixed_sizes(%device: !hal.device, %allocator: !hal.allocator, %queue: i64, %word: i32,
    %start: !hal.fence, %done: !hal.fence) {
  %c0 = arith.constant 0 : index
  %n = arith.constant 1000 : index
  %cb = hal.command_buffer.create device(%device : !hal.device) mode(OneShot) categories(Transfer)
      affinity(%queue) : !hal.command_buffer
  %a = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%queue) type(%word) usage(%word)
      : !hal.buffer{%n}
  %b = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%queue) type(%word) usage(%word)
      : !hal.buffer{%n}
  %c = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%queue) type(%word) usage(%word)
      : !hal.buffer{%n}
  hal.command_buffer.fill_buffer<%cb : !hal.command_buffer> target(%a : !hal.buffer)[%c0, %n]
      pattern(%word : i32) flags("None")
  hal.command_buffer.execution_barrier<%cb : !hal.command_buffer> source("Transfer")
      target("Transfer") flags("None")
  hal.command_buffer.copy_buffer<%cb : !hal.command_buffer> source(%a : !hal.buffer)[%c0]
      target(%b : !hal.buffer)[%c0] length(%n) flags("None")
  hal.command_buffer.execution_barrier<%cb : !hal.command_buffer> source("Transfer")
      target("Transfer") flags("None")
  hal.command_buffer.copy_buffer<%cb : !hal.command_buffer> source(%b : !hal.buffer)[%c0]
      target(%c : !hal.buffer)[%c0] length(%n) flags("None")
  hal.command_buffer.finalize<%cb : !hal.command_buffer>
  hal.device.queue.execute<%device : !hal.device> affinity(%queue) wait(%start) signal(%done)
      commands(%cb) flags("None")
  %status = hal.fence.await until([%done]) timeout_millis(%word) flags("None") : i32
  return
}

// CHECK-LABEL: @a_result_keeps_its_own_buffer
// CHECK: %[[OWN:.*]] = hal.allocator.allocate
// CHECK-NEXT: fill_buffer{{.*}} target(%[[OWN]] :
// CHECK: return %[[OWN]]
func.func @a_result_keeps_its_own_buffer(%device: !hal.device, %allocator: !hal.allocator, %queue: i64, %word: i32,
    %start: !hal.fence, %done: !hal.fence, %n: index) -> !hal.buffer {
  %c0 = arith.constant 0 : index
  %cb = hal.command_buffer.create device(%device : !hal.device) mode(OneShot) categories(Transfer)
      affinity(%queue) : !hal.command_buffer
  %a = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%queue) type(%word) usage(%word)
      : !hal.buffer{%n}
  hal.command_buffer.fill_buffer<%cb : !hal.command_buffer> target(%a : !hal.buffer)[%c0, %n]
      pattern(%word : i32) flags("None")
  hal.command_buffer.finalize<%cb : !hal.command_buffer>
  hal.device.queue.execute<%device : !hal.device> affinity(%queue) wait(%start) signal(%done)
      commands(%cb) flags("None")
  return %a : !hal.buffer
}
