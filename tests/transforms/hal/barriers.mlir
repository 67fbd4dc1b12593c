// RUN: variform opt --hal-place-barriers

// Two reads of one buffer may overlap. A read of what was written has to wait.
// CHECK-LABEL: @read_after_write
// CHECK: copy_buffer
// CHECK-NEXT: copy_buffer
// CHECK-NEXT: execution_barrier
// CHECK-NEXT: copy_buffer
func.func @read_after_write(%device: !hal.device, %queue: i64, %n: index,
    %a: !hal.buffer, %b: !hal.buffer, %c: !hal.buffer) {
  %c0 = arith.constant 0 : index
  %cb = hal.command_buffer.create device(%device : !hal.device) mode(OneShot) categories(Transfer)
      affinity(%queue) : !hal.command_buffer
  hal.command_buffer.copy_buffer<%cb : !hal.command_buffer> source(%a : !hal.buffer)[%c0]
      target(%b : !hal.buffer)[%c0] length(%n) flags("None")
  hal.command_buffer.copy_buffer<%cb : !hal.command_buffer> source(%a : !hal.buffer)[%c0]
      target(%c : !hal.buffer)[%c0] length(%n) flags("None")
  hal.command_buffer.copy_buffer<%cb : !hal.command_buffer> source(%b : !hal.buffer)[%c0]
      target(%c : !hal.buffer)[%c0] length(%n) flags("None")
  return
}

// CHECK-LABEL: @ranges_that_are_apart
// CHECK-NOT: execution_barrier
func.func @ranges_that_are_apart(%device: !hal.device, %queue: i64, %word: i32, %n: index,
    %a: !hal.buffer) {
  %c0 = arith.constant 0 : index
  %cb = hal.command_buffer.create device(%device : !hal.device) mode(OneShot) categories(Transfer)
      affinity(%queue) : !hal.command_buffer
  hal.command_buffer.fill_buffer<%cb : !hal.command_buffer> target(%a : !hal.buffer)[%c0, %n]
      pattern(%word : i32) flags("None")
  hal.command_buffer.fill_buffer<%cb : !hal.command_buffer> target(%a : !hal.buffer)[%n, %n]
      pattern(%word : i32) flags("None")
  return
}
