; What compiled host programs call, and how a loader calls them. It is part of the executor.
;
; One call at a time uses a context, so nothing here needs a lock. Words are named as in
; runtime/cpu/abi.py.

@guard.failed = private constant [29 x i8] c"a check on the inputs failed\00"

; Runs a request, and gives its status. Its results stay valid until the context's next use.
define i64 @call(ptr %asked) nounwind {
  %callers.mode = call i64 @swap_float_mode(i64 ${default_float_mode})
  %own = call ptr @follow(ptr %asked, i64 $context)
  %host.function = call ptr @follow(ptr %asked, i64 $function)
  %results = call ptr @follow(ptr %asked, i64 $outputs)
  %bits = call i64 @get(ptr %asked, i64 $seed)
  %inputs = getelementptr i64, ptr %asked, i64 $request_words
  call void @point(ptr %own, i64 $request, ptr %asked)
  call void @set(ptr %own, i64 $entropy, i64 %bits)
  call void @set(ptr %own, i64 $next_poll, i64 0)
  call void @forget_uses(ptr %own)
  %status = call i64 %host.function(ptr %own, ptr %inputs, ptr %results)
  call i64 @swap_float_mode(i64 %callers.mode)
  ret i64 %status
}

; An input is its data, its rank and its shape. Writes %rank sizes, with -1 for each that it lacks,
; and gives its bytes, or -1 if a size is negative or they overflow.
define i64 @measure(ptr %input, i64 %rank, i64 %element.bytes, ptr %sizes) nounwind {
entry:
  %own.rank.at = getelementptr i64, ptr %input, i64 1
  %own.rank32 = load i32, ptr %own.rank.at
  %own.rank = sext i32 %own.rank32 to i64
  %shape = call ptr @follow(ptr %input, i64 2)
  br label %next
next:
  %axis = phi i64 [0, %entry], [%axis.next, %missing], [%axis.next, %multiply]
  %bytes = phi i64 [%element.bytes, %entry], [%bytes, %missing], [%product, %multiply]
  %axis.next = add i64 %axis, 1
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %look, label %exit
look:
  %exists = icmp slt i64 %axis, %own.rank
  br i1 %exists, label %multiply, label %missing
missing:
  call void @set(ptr %sizes, i64 %axis, i64 -1)
  br label %next
multiply:
  %size = call i64 @get(ptr %shape, i64 %axis)
  call void @set(ptr %sizes, i64 %axis, i64 %size)
  %checked = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %bytes, i64 %size)
  %product = extractvalue {i64, i1} %checked, 0
  %overflows = extractvalue {i64, i1} %checked, 1
  %negative = icmp slt i64 %size, 0
  %bad = or i1 %overflows, %negative
  br i1 %bad, label %refuse, label %next
refuse:
  ret i64 -1
exit:
  ret i64 %bytes
}

; Fills a template in with the values in the slots of %call, and runs it. Gives a status.
define i64 @submit(ptr %own, ptr %form, ptr %call, i64 %scratch.bytes) nounwind {
entry:
  %asked = call ptr @follow(ptr %own, i64 $request)
  %observed = call i64 @get(ptr %asked, i64 $is_observed)
  %is.plain = icmp eq i64 %observed, 0
  br i1 %is.plain, label %make.room, label %hand.over
hand.over:
  call void @point(ptr %own, i64 $submission, ptr %call)
  call void @point(ptr %own, i64 $template, ptr %form)
  %handed = call i64 @tell(ptr %own, i64 $SUBMIT)
  ret i64 %handed
make.room:
  %words = call i64 @get(ptr %form, i64 $length)
  %thread.count = call i64 @get(ptr %own, i64 $threads)
  %exact.bytes = shl i64 %words, 3
  %table.bytes = call i64 @whole_lines(i64 %exact.bytes)
  %bounded = call i64 @llvm.umin.i64(i64 %scratch.bytes, i64 u0x4000000000000)
  %stride = call i64 @whole_lines(i64 %bounded)
  %all.scratch = mul i64 %stride, %thread.count
  %bytes = add i64 %table.bytes, %all.scratch
  %block = call ptr @allocate(ptr %own, i64 %bytes, i64 2)
  %lacks.memory = icmp eq ptr %block, null
  br i1 %lacks.memory, label %no.memory, label %begin
no.memory:
  ret i64 $DEVICE_FAILED
begin:
  %table = call ptr @follow(ptr %block, i64 $data)
  %first = getelementptr i64, ptr %form, i64 $template_words
  %values = getelementptr %Call, ptr %call, i32 0, i32 5
  br label %word
word:
  %at = phi i64 [0, %begin], [%at.next, %word]
  %blank = call i64 @get(ptr %first, i64 %at)
  %fixed = ashr i64 %blank, $field_bits
  %field = and i64 %blank, $field_mask
  %value = call i64 @get(ptr %values, i64 %field)
  %sum = add i64 %fixed, %value
  call void @set(ptr %table, i64 %at, i64 %sum)
  %at.next = add i64 %at, 1
  %more = icmp ult i64 %at.next, %words
  br i1 %more, label %word, label %run
run:
  %scratch = getelementptr i8, ptr %table, i64 %table.bytes
  call void @point(ptr %call, i64 0, ptr %table)
  call void @point(ptr %call, i64 2, ptr %scratch)
  call void @set(ptr %call, i64 3, i64 %stride)
  call void @set(ptr %call, i64 4, i64 0)
  %fault = call i64 @replay(ptr %call, ptr %own)
  call void @set(ptr %block, i64 $uses, i64 0)
  switch i64 %fault, label %explain [i64 0, label %passed  i64 -1, label %cancelled]
passed:
  ret i64 $OK
cancelled:
  ret i64 $CANCELLED
explain:
  %text = call ptr @guard_message(ptr %form, i64 %fault)
  call void @point(ptr %own, i64 $message, ptr %text)
  ret i64 $BAD_INPUT
}

; A template's guards are pairs of a fault and where its message is, up to a fault of 0.
define internal ptr @guard_message(ptr %form, i64 %fault) nounwind {
entry:
  %distance = call i64 @get(ptr %form, i64 $guards)
  %first = getelementptr i8, ptr %form, i64 %distance
  br label %next
next:
  %row = phi ptr [%first, %entry], [%following, %compare]
  %known = load i64, ptr %row
  %at.end = icmp eq i64 %known, 0
  br i1 %at.end, label %unknown, label %compare
compare:
  %following = getelementptr i64, ptr %row, i64 2
  %same = icmp eq i64 %known, %fault
  br i1 %same, label %found, label %next
found:
  %offset = call i64 @get(ptr %row, i64 1)
  %text = getelementptr i8, ptr %first, i64 %offset
  ret ptr %text
unknown:
  ret ptr @guard.failed
}

; Calls the loader, which answers 1 to let the call go on. Gives a status.
define internal i64 @tell(ptr %own, i64 %why) noinline nounwind {
  call void @set(ptr %own, i64 $reason, i64 %why)
  %listener = call i64 @get(ptr %own, i64 $notify)
  %address = ptrtoint ptr %own to i64
  %answer = call i64 @call_out(i64 %address, i64 0, i64 0, i64 0, i64 %listener)
  %goes.on = icmp eq i64 %answer, 1
  %status = select i1 %goes.on, i64 $OK, i64 $CANCELLED
  ret i64 %status
}

; Asks the loader whether to go on, if it is time to. An answer may have to wait for Python's lock,
; so the next question comes late enough to keep such waits to a twentieth of the call.
define i64 @poll(ptr %own) noinline nounwind {
entry:
  %asked = call ptr @follow(ptr %own, i64 $request)
  %interval = call i64 @get(ptr %asked, i64 $poll_interval)
  switch i64 %interval, label %timed [i64 -1, label %go.on  i64 0, label %always]
always:
  %answer = call i64 @tell(ptr %own, i64 $POLL)
  ret i64 %answer
timed:
  %now = call i64 @nanoseconds()
  %due = call i64 @get(ptr %own, i64 $next_poll)
  %is.early = icmp ult i64 %now, %due
  br i1 %is.early, label %go.on, label %look
look:
  %is.first = icmp eq i64 %due, 0
  br i1 %is.first, label %plan, label %ask
ask:
  %told = call i64 @tell(ptr %own, i64 $POLL)
  %after = call i64 @nanoseconds()
  br label %plan
plan:
  %status = phi i64 [$OK, %look], [%told, %ask]
  %end = phi i64 [%now, %look], [%after, %ask]
  %taken = sub i64 %end, %now
  %fair = mul i64 %taken, 20
  %bounded = call i64 @llvm.umin.i64(i64 %fair, i64 250000000)
  %delay = call i64 @llvm.umax.i64(i64 %bounded, i64 %interval)
  %next.due = add i64 %end, %delay
  call void @set(ptr %own, i64 $next_poll, i64 %next.due)
  ret i64 %status
go.on:
  ret i64 $OK
}

; A cancellation is the fault -1, after which no kernel starts.
define internal void @heed_cancellation(ptr %own, ptr %fault) nounwind {
entry:
  %has.context = icmp ne ptr %own, null
  br i1 %has.context, label %look, label %exit
look:
  %earlier = load atomic i64, ptr %fault monotonic, align 8
  %sound = icmp eq i64 %earlier, 0
  br i1 %sound, label %ask, label %exit
ask:
  %status = call i64 @poll(ptr %own)
  %goes.on = icmp eq i64 %status, $OK
  br i1 %goes.on, label %exit, label %cancel
cancel:
  store atomic i64 -1, ptr %fault monotonic, align 8
  br label %exit
exit:
  ret void
}

; A context's `pool` is the address of a word that is null until the loader has started workers.
define internal ptr @pool_for(ptr %call, ptr %own, ptr %fault) alwaysinline nounwind {
entry:
  %has.context = icmp ne ptr %own, null
  br i1 %has.context, label %look, label %given
given:
  %calls.pool = call ptr @follow(ptr %call, i64 1)
  ret ptr %calls.pool
look:
  %cell = call ptr @follow(ptr %own, i64 $pool)
  %known = load atomic ptr, ptr %cell acquire, align 8
  %thread.count = call i64 @get(ptr %own, i64 $threads)
  %code = load i64, ptr %fault
  %none = icmp eq ptr %known, null
  %several = icmp sgt i64 %thread.count, 1
  %sound = icmp eq i64 %code, 0
  %missing = and i1 %none, %several
  %wanted = and i1 %missing, %sound
  br i1 %wanted, label %start, label %exit
start:
  %status = call i64 @tell(ptr %own, i64 $START_WORKERS)
  %refused = icmp ne i64 %status, $OK
  %new.code = sext i1 %refused to i64
  store i64 %new.code, ptr %fault
  %started = load atomic ptr, ptr %cell acquire, align 8
  ret ptr %started
exit:
  ret ptr %known
}
