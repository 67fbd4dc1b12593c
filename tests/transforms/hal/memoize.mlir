// RUN: variform opt --hal-memoize-command-buffers

// The recording depends on sizes alone: the buffers come later, in slots.
// CHECK-LABEL: @slots
// CHECK-SAME: %[[INPUT:[a-z0-9_]*]]: !hal.buffer)
// CHECK: %[[KEPT:.*]]:2 = hal.device.memoize
// CHECK-NEXT: hal.command_buffer.create{{.*}} bindings(
// CHECK-NEXT: arith.muli
// CHECK-NEXT: copy_buffer{{.*}} source(%{{.*}} : index){{.*}} target(%{{.*}} : index)
// CHECK-NEXT: hal.command_buffer.finalize
// CHECK-NEXT: hal.return
// CHECK: %[[RESULT:.*]] = hal.allocator.allocate{{.*}}{%[[KEPT]]#1}
// CHECK: execute.indirect{{.*}} commands(%[[KEPT]]#0) bindings([
// CHECK-NEXT: (%[[INPUT]] :
// CHECK-NEXT: (%[[RESULT]] :
func.func @slots(%device: !hal.device, %allocator: !hal.allocator, %queue: i64, %word: i32,
    %start: !hal.fence, %done: !hal.fence, %n: index, %input: !hal.buffer) {
  %c0 = arith.constant 0 : index
  %cb = hal.command_buffer.create device(%device : !hal.device) mode(OneShot) categories(Transfer)
      affinity(%queue) : !hal.command_buffer
  %bytes = arith.muli %n, %n : index
  %result = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%queue) type(%word) usage(%word)
      : !hal.buffer{%bytes}
  hal.command_buffer.copy_buffer<%cb : !hal.command_buffer> source(%input : !hal.buffer)[%c0]
      target(%result : !hal.buffer)[%c0] length(%bytes) flags("None")
  hal.command_buffer.finalize<%cb : !hal.command_buffer>
  hal.device.queue.execute<%device : !hal.device> affinity(%queue) wait(%start) signal(%done)
      commands(%cb) flags("None")
  return
}

// CHECK-LABEL: @a_read_by_the_host_prevents_it
// CHECK-NOT: hal.device.memoize
func.func @a_read_by_the_host_prevents_it(%device: !hal.device, %allocator: !hal.allocator, %queue: i64, %word: i32,
    %start: !hal.fence, %done: !hal.fence, %input: !hal.buffer) {
  %c0 = arith.constant 0 : index
  %cb = hal.command_buffer.create device(%device : !hal.device) mode(OneShot) categories(Transfer)
      affinity(%queue) : !hal.command_buffer
  %n = hal.buffer.load<%input : !hal.buffer>[%c0] : index
  hal.command_buffer.fill_buffer<%cb : !hal.command_buffer> target(%input : !hal.buffer)[%c0, %n]
      pattern(%word : i32) flags("None")
  hal.command_buffer.finalize<%cb : !hal.command_buffer>
  hal.device.queue.execute<%device : !hal.device> affinity(%queue) wait(%start) signal(%done)
      commands(%cb) flags("None")
  return
}
