; Replays a recorded command buffer on a pool of threads. runtime/cpu holds the other side of
; these layouts. What differs per architecture is filled in.
;
; A barrier waits for work, not for threads: the workgroups of a job are numbered through all its
; commands, and a command may start once `done` has reached its first number. So a worker that
; wakes late, or never, holds nobody up.
;
; In a record, an address takes a whole word, even where it has only 32 bits.

; One submission. `slots` is the binding table; slot 0 is null.
;             table, pool, scratch, scratch bytes per thread, times, slots
%Call = type {i64,   i64,  i64,     i64,                      i64,   [0 x i64]}

; The table starts with the largest argument count and then has commands, up to one of size 0.
; A command covers `count` items in units of 2^`shift`. After it come a (slot, offset) pair per
; binding and a word per constant.
;                words, barrier, kernel, count, shift, bindings, constants, id,  arguments
%Command = type {i64,   i64,     i64,    i64,   i64,   i64,      i64,       i64, [0 x i64]}

; A number that only grows during a job, and that threads can sleep on.
;                value, sleepers
%Counter = type {i64,   i64,      [112 x i8]}
%Line = type {i64, [120 x i8]}
;            call, first command, fault, threads, stopping, workers so far, lock, condition
%Job = type {i64,  i64,           i64,   i64,     i64,      i64,            i64,  i64, [64 x i8]}

; Bit 0 of `gate` says that workers may join, and the other bits count those that did.
; A thread's cursor is the first unclaimed number of its share.
;             job,  jobs,     done,     left,     busy,  gate,  cursors
%Pool = type {%Job, %Counter, %Counter, %Counter, %Line, %Line, [0 x %Line]}

; Returns 0, or a failed command's id in the high half and its guard's code in the low half.
; Some libraries leave a thread flushing subnormals to zero, or rounding another way. Kernels run
; in IEEE's default mode on every thread, so that an answer doesn't depend on who computed it.
define i64 @execute(ptr %call) nounwind {
  %callers.mode = call i64 @swap_float_mode(i64 ${default_float_mode})
  %code = call i64 @replay(ptr %call, ptr null)
  call i64 @swap_float_mode(i64 %callers.mode)
  ret i64 %code
}

define internal i64 @swap_float_mode(i64 %new) alwaysinline nounwind {
  ${swap_float_mode}
  ret i64 %old
}

; The caller works alone until a command has several units and the pool is free. Only a compiled
; host program has a %context.
define internal i64 @replay(ptr %call, ptr %context) alwaysinline nounwind {
entry:
  %fault = alloca i64
  store i64 0, ptr %fault
  %table = load ptr, ptr %call
  %widest = load i64, ptr %table
  %bindings = alloca ptr, i64 %widest
  %constants = alloca i32, i64 %widest
  %first = getelementptr i64, ptr %table, i64 1
  br label %next
next:
  %command = phi ptr [%first, %entry], [%following, %alone]
  call void @stamp(ptr %call, ptr %command)
  %words = load i64, ptr %command
  %code = load i64, ptr %fault
  %at.end = icmp eq i64 %words, 0
  %failed = icmp ne i64 %code, 0
  %stop = or i1 %at.end, %failed
  br i1 %stop, label %exit, label %look
look:
  call void @heed_cancellation(ptr %context, ptr %fault)
  %units = call i64 @units(ptr %command)
  %several = icmp sgt i64 %units, 1
  br i1 %several, label %find, label %alone
find:
  %pool = call ptr @pool_for(ptr %call, ptr %context, ptr %fault)
  %has.pool = icmp ne ptr %pool, null
  br i1 %has.pool, label %ask, label %alone
ask:
  %busy = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %was.busy = atomicrmw xchg ptr %busy, i64 1 seq_cst
  %granted = icmp eq i64 %was.busy, 0
  br i1 %granted, label %together, label %alone
together:
  %shared.code = call i64 @lead(ptr %pool, ptr %call, ptr %command, ptr %context, ptr %fault)
  store atomic i64 0, ptr %busy release, align 8
  ret i64 %shared.code
alone:
  call void @bind(ptr %call, ptr %command, ptr %bindings, ptr %constants)
  call void @run(ptr %call, ptr %command, ptr %bindings, ptr %constants, i64 0, i64 %units,
                 i64 0, ptr %fault)
  %following = getelementptr i64, ptr %command, i64 %words
  br label %next
exit:
  ret i64 %code
}

; Opens a job for the commands from %first on, works as thread 0, and sees every worker out.
define internal i64 @lead(ptr %pool, ptr %call, ptr %first, ptr %context,
                          ptr %fault.so.far) nounwind {
entry:
  %first.at = getelementptr %Job, ptr %pool, i32 0, i32 1
  %fault = getelementptr %Job, ptr %pool, i32 0, i32 2
  %threads.at = getelementptr %Job, ptr %pool, i32 0, i32 3
  %jobs = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %done = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %left = getelementptr %Pool, ptr %pool, i32 0, i32 3
  %gate = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %threads = load i64, ptr %threads.at
  store ptr %call, ptr %pool
  store ptr %first, ptr %first.at
  %earlier = load i64, ptr %fault.so.far
  store i64 %earlier, ptr %fault
  store i64 0, ptr %done
  store i64 0, ptr %left
  br label %reset
reset:
  %thread = phi i64 [0, %entry], [%thread.next, %reset]
  %cursor = getelementptr %Pool, ptr %pool, i32 0, i32 6, i64 %thread
  store i64 0, ptr %cursor
  %thread.next = add i64 %thread, 1
  %more = icmp ult i64 %thread.next, %threads
  br i1 %more, label %reset, label %open
open:
  store atomic i64 1, ptr %gate seq_cst, align 8
  call void @advance(ptr %pool, ptr %jobs, i64 1)
  %end = call ptr @work(ptr %pool, i64 0, ptr %context)
  %state = atomicrmw xchg ptr %gate, i64 0 seq_cst
  %joined = lshr i64 %state, 1
  call void @await(ptr %pool, ptr %left, i64 %joined)
  call void @stamp(ptr %call, ptr %end)
  %code = load i64, ptr %fault
  ret i64 %code
}

; The start routine of each of the pool's threads.
define ptr @serve(ptr %pool) nounwind {
entry:
  %stopping.at = getelementptr %Job, ptr %pool, i32 0, i32 4
  %workers = getelementptr %Job, ptr %pool, i32 0, i32 5
  %jobs = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %left = getelementptr %Pool, ptr %pool, i32 0, i32 3
  %gate = getelementptr %Pool, ptr %pool, i32 0, i32 5
  call i64 @swap_float_mode(i64 ${default_float_mode})
  %earlier = atomicrmw add ptr %workers, i64 1 seq_cst
  %thread = add i64 %earlier, 1
  br label %look
look:
  %seen = load atomic i64, ptr %jobs seq_cst, align 8
  %stopping = load atomic i64, ptr %stopping.at seq_cst, align 8
  %stop = icmp ne i64 %stopping, 0
  br i1 %stop, label %exit, label %knock
knock:
  %state = atomicrmw add ptr %gate, i64 2 seq_cst
  %open = trunc i64 %state to i1
  br i1 %open, label %join, label %rest
join:
  call ptr @work(ptr %pool, i64 %thread, ptr null)
  call void @advance(ptr %pool, ptr %left, i64 1)
  br label %rest
rest:
  %wanted = add i64 %seen, 1
  call void @await(ptr %pool, ptr %jobs, i64 %wanted)
  br label %look
exit:
  ret ptr null
}

define ${windows_convention} ptr @serve_windows(ptr %pool) nounwind {
  %result = call ptr @serve(ptr %pool) noinline
  ret ptr %result
}

define void @stop(ptr %pool) nounwind {
  %stopping = getelementptr %Job, ptr %pool, i32 0, i32 4
  %jobs = getelementptr %Pool, ptr %pool, i32 0, i32 1
  store atomic i64 1, ptr %stopping seq_cst, align 8
  call void @advance(ptr %pool, ptr %jobs, i64 1)
  ret void
}

; One thread's walk through the open job. Returns the end of the table.
define internal ptr @work(ptr %pool, i64 %thread, ptr %context) noinline nounwind {
entry:
  %first.at = getelementptr %Job, ptr %pool, i32 0, i32 1
  %fault = getelementptr %Job, ptr %pool, i32 0, i32 2
  %done = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %call = load ptr, ptr %pool
  %first = load ptr, ptr %first.at
  %table = load ptr, ptr %call
  %widest = load i64, ptr %table
  %bindings = alloca ptr, i64 %widest
  %constants = alloca i32, i64 %widest
  %times.at = getelementptr %Call, ptr %call, i32 0, i32 4
  %times = load ptr, ptr %times.at
  %timed = icmp ne ptr %times, null
  %leads = icmp eq i64 %thread, 0
  br label %next
next:
  %command = phi ptr [%first, %entry], [%following, %step]
  %start = phi i64 [0, %entry], [%start.next, %step]
  %words = load i64, ptr %command
  %at.end = icmp eq i64 %words, 0
  br i1 %at.end, label %exit, label %prepare
prepare:
  %units = call i64 @units(ptr %command)
  call void @bind(ptr %call, ptr %command, ptr %bindings, ptr %constants)
  %barrier.at = getelementptr %Command, ptr %command, i32 0, i32 1
  %barrier = load i64, ptr %barrier.at
  %has.barrier = icmp ne i64 %barrier, 0
  %waits = or i1 %has.barrier, %timed
  br i1 %waits, label %wait, label %ready
wait:
  call void @await(ptr %pool, ptr %done, i64 %start)
  br i1 %leads, label %note, label %ready
note:
  call void @stamp(ptr %call, ptr %command)
  br label %ready
ready:
  call void @heed_cancellation(ptr %context, ptr %fault)
  %several = icmp sgt i64 %units, 1
  br i1 %several, label %split, label %single
single:
  br i1 %leads, label %whole, label %step
whole:
  call void @run(ptr %call, ptr %command, ptr %bindings, ptr %constants, i64 0, i64 %units,
                 i64 0, ptr %fault)
  call void @advance(ptr %pool, ptr %done, i64 %units)
  br label %step
split:
  call void @share(ptr %pool, ptr %command, ptr %bindings, ptr %constants, i64 %start, i64 %thread)
  br label %step
step:
  %following = getelementptr i64, ptr %command, i64 %words
  %start.next = add i64 %start, %units
  br label %next
exit:
  ret ptr %command
}

; Claims a command's units until none is left: first this thread's own contiguous share, so that
; it reads what it wrote in the command before, and then the others'. A claim takes a quarter of
; what a share has left. Nobody moves on before every share is empty, so cursors skip nothing.
define internal void @share(ptr %pool, ptr %command, ptr %bindings, ptr %constants, i64 %start,
                            i64 %thread) alwaysinline nounwind {
entry:
  %fault = getelementptr %Job, ptr %pool, i32 0, i32 2
  %threads.at = getelementptr %Job, ptr %pool, i32 0, i32 3
  %done = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %call = load ptr, ptr %pool
  %threads = load i64, ptr %threads.at
  %units = call i64 @units(ptr %command)
  br label %visit
visit:
  %owner = phi i64 [%thread, %entry], [%owner.wrapped, %empty]
  %finished.before = phi i64 [0, %entry], [%finished, %empty]
  %owner.next = add i64 %owner, 1
  %share.begin = call i64 @share_start(i64 %units, i64 %owner, i64 %threads)
  %share.end = call i64 @share_start(i64 %units, i64 %owner.next, i64 %threads)
  %cursor = getelementptr %Pool, ptr %pool, i32 0, i32 6, i64 %owner
  br label %look
look:
  %finished = phi i64 [%finished.before, %visit], [%finished, %claim], [%finished.more, %claimed]
  %position = load atomic i64, ptr %cursor monotonic, align 8
  %relative = sub i64 %position, %start
  %begin = call i64 @llvm.smax.i64(i64 %relative, i64 %share.begin)
  %remaining = sub i64 %share.end, %begin
  %any = icmp sgt i64 %remaining, 0
  br i1 %any, label %claim, label %empty
claim:
  %rounded = add i64 %remaining, 3
  %size = lshr i64 %rounded, 2
  %end = add i64 %begin, %size
  %position.next = add i64 %start, %end
  %exchange = cmpxchg weak ptr %cursor, i64 %position, i64 %position.next monotonic monotonic
  %won = extractvalue {i64, i1} %exchange, 1
  br i1 %won, label %claimed, label %look
claimed:
  call void @run(ptr %call, ptr %command, ptr %bindings, ptr %constants, i64 %begin, i64 %end,
                 i64 %thread, ptr %fault)
  %finished.more = add i64 %finished, %size
  br label %look
empty:
  %wraps = icmp eq i64 %owner.next, %threads
  %owner.wrapped = select i1 %wraps, i64 0, i64 %owner.next
  %all.seen = icmp eq i64 %owner.wrapped, %thread
  br i1 %all.seen, label %exit, label %visit
exit:
  %idle = icmp eq i64 %finished, 0
  br i1 %idle, label %return, label %report
report:
  call void @advance(ptr %pool, ptr %done, i64 %finished)
  br label %return
return:
  ret void
}

define internal i64 @share_start(i64 %units, i64 %owner, i64 %threads) alwaysinline nounwind {
  %scaled = mul i64 %units, %owner
  %slack = sub i64 %threads, 1
  %rounded = add i64 %scaled, %slack
  %start = udiv i64 %rounded, %threads
  ret i64 %start
}

define internal i64 @units(ptr %command) alwaysinline nounwind {
  %count.at = getelementptr %Command, ptr %command, i32 0, i32 3
  %shift.at = getelementptr %Command, ptr %command, i32 0, i32 4
  %count = load i64, ptr %count.at
  %shift = load i64, ptr %shift.at
  %last = sub i64 %count, 1
  %last.unit = ashr i64 %last, %shift
  %units = add i64 %last.unit, 1
  ret i64 %units
}

; Turns a command's slots and offsets into addresses, and its constants into 32-bit words.
define internal void @bind(ptr %call, ptr %command, ptr %bindings,
                           ptr %constants) noinline nounwind {
entry:
  %binding.count.at = getelementptr %Command, ptr %command, i32 0, i32 5
  %constant.count.at = getelementptr %Command, ptr %command, i32 0, i32 6
  %pairs = getelementptr %Command, ptr %command, i32 0, i32 8
  %binding.count = load i64, ptr %binding.count.at
  %constant.count = load i64, ptr %constant.count.at
  %words = getelementptr [2 x i64], ptr %pairs, i64 %binding.count
  br label %next.binding
next.binding:
  %i = phi i64 [0, %entry], [%i.next, %binding]
  %more.bindings = icmp ult i64 %i, %binding.count
  br i1 %more.bindings, label %binding, label %next.constant
binding:
  %slot.at = getelementptr [2 x i64], ptr %pairs, i64 %i, i64 0
  %offset.at = getelementptr [2 x i64], ptr %pairs, i64 %i, i64 1
  %slot = load i64, ptr %slot.at
  %offset = load i64, ptr %offset.at
  %base.at = getelementptr %Call, ptr %call, i32 0, i32 5, i64 %slot
  %base = load i64, ptr %base.at
  %address = add i64 %base, %offset
  %binding.at = getelementptr ptr, ptr %bindings, i64 %i
  %pointer = inttoptr i64 %address to ptr
  store ptr %pointer, ptr %binding.at
  %i.next = add i64 %i, 1
  br label %next.binding
next.constant:
  %j = phi i64 [0, %next.binding], [%j.next, %constant]
  %more.constants = icmp ult i64 %j, %constant.count
  br i1 %more.constants, label %constant, label %exit
constant:
  %word.at = getelementptr i64, ptr %words, i64 %j
  %word = load i32, ptr %word.at
  %constant.at = getelementptr i32, ptr %constants, i64 %j
  store i32 %word, ptr %constant.at
  %j.next = add i64 %j, 1
  br label %next.constant
exit:
  ret void
}

; Calls the kernel on some units, unless there are none or a guard has already failed.
define internal void @run(ptr %call, ptr %command, ptr %bindings, ptr %constants, i64 %begin,
                          i64 %end, i64 %thread, ptr %fault) noinline nounwind {
entry:
  %earlier = load atomic i64, ptr %fault monotonic, align 8
  %sound = icmp eq i64 %earlier, 0
  %any = icmp slt i64 %begin, %end
  %go = and i1 %sound, %any
  br i1 %go, label %start, label %exit
start:
  %kernel.at = getelementptr %Command, ptr %command, i32 0, i32 2
  %count.at = getelementptr %Command, ptr %command, i32 0, i32 3
  %shift.at = getelementptr %Command, ptr %command, i32 0, i32 4
  %all.scratch.at = getelementptr %Call, ptr %call, i32 0, i32 2
  %stride.at = getelementptr %Call, ptr %call, i32 0, i32 3
  %kernel = load ptr, ptr %kernel.at
  %count = load i64, ptr %count.at
  %shift = load i64, ptr %shift.at
  %all.scratch = load ptr, ptr %all.scratch.at
  %stride = load i64, ptr %stride.at
  %scratch.offset = mul i64 %stride, %thread
  %scratch = getelementptr i8, ptr %all.scratch, i64 %scratch.offset
  %from = shl i64 %begin, %shift
  %limit = shl i64 %end, %shift
  %to = call i64 @llvm.smin.i64(i64 %limit, i64 %count)
  %times.at = getelementptr %Call, ptr %call, i32 0, i32 4
  %times = load ptr, ptr %times.at
  %timed = icmp ne ptr %times, null
  br i1 %timed, label %watched, label %plain
plain:
  %plain.code = call i32 %kernel(ptr %bindings, ptr %constants, i64 %from, i64 %to, ptr %scratch)
  br label %judge
watched:
  %before = call i64 @nanoseconds()
  %watched.code = call i32 %kernel(ptr %bindings, ptr %constants, i64 %from, i64 %to, ptr %scratch)
  call void @extend_span(ptr %times, ptr %command, i64 %thread, i64 %before)
  br label %judge
judge:
  %code = phi i32 [%plain.code, %plain], [%watched.code, %watched]
  %passed = icmp eq i32 %code, 0
  br i1 %passed, label %exit, label %fail
fail:
  %id.at = getelementptr %Command, ptr %command, i32 0, i32 7
  %id = load i64, ptr %id.at
  %high = shl i64 %id, 32
  %low = zext i32 %code to i64
  %both = or i64 %high, %low
  cmpxchg ptr %fault, i64 0, i64 %both monotonic monotonic
  br label %exit
exit:
  ret void
}

; After the commands' times comes a row for each thread: when it first started on each command,
; and when it last finished. The word before the times is the length of a row.
define internal void @extend_span(ptr %times, ptr %command, i64 %thread, i64 %before) nounwind {
  %now = call i64 @nanoseconds()
  %length.at = getelementptr i64, ptr %times, i64 -1
  %length = load i64, ptr %length.at
  %row = add i64 %thread, 1
  %skipped = mul i64 %row, %length
  %spans = getelementptr i64, ptr %times, i64 %skipped
  %id.at = getelementptr %Command, ptr %command, i32 0, i32 7
  %id = load i64, ptr %id.at
  %start.at = getelementptr [2 x i64], ptr %spans, i64 %id, i64 0
  %end.at = getelementptr [2 x i64], ptr %spans, i64 %id, i64 1
  %earlier = load i64, ptr %start.at
  %is.first = icmp eq i64 %earlier, 0
  %start = select i1 %is.first, i64 %before, i64 %earlier
  store i64 %start, ptr %start.at
  store i64 %now, ptr %end.at
  ret void
}

; When profiling, notes the time at which a command starts, or at which the table ends.
define internal void @stamp(ptr %call, ptr %command) nounwind {
entry:
  %times.at = getelementptr %Call, ptr %call, i32 0, i32 4
  %times = load ptr, ptr %times.at
  %timed = icmp ne ptr %times, null
  br i1 %timed, label %note, label %exit
note:
  %id.at = getelementptr %Command, ptr %command, i32 0, i32 7
  %id = load i64, ptr %id.at
  %time.at = getelementptr i64, ptr %times, i64 %id
  %time = call i64 @nanoseconds()
  store i64 %time, ptr %time.at
  br label %exit
exit:
  ret void
}

define internal i64 @nanoseconds() noinline nounwind {
entry:
  %time = alloca [2 x i64]
  %address = ptrtoint ptr %time to i64
  %rate = call i64 @service_word(i64 $clock_rate)
  %has.rate = icmp ne i64 %rate, 0
  br i1 %has.rate, label %ticking, label %split
ticking:
  call i64 @service(i64 $clock, i64 %address, i64 0, i64 0, i64 0)
  %ticks = load i64, ptr %time
  %full.seconds = udiv i64 %ticks, %rate
  %rest = urem i64 %ticks, %rate
  %scaled = mul i64 %rest, 1000000000
  %part = udiv i64 %scaled, %rate
  br label %exit
split:
  %id = call i64 @service_word(i64 $clock_id)
  call i64 @service(i64 $clock, i64 %id, i64 %address, i64 0, i64 0)
  %first = call i64 @get(ptr %time, i64 0)
  %second = call i64 @get(ptr %time, i64 1)
  br label %exit
exit:
  %seconds = phi i64 [%full.seconds, %ticking], [%first, %split]
  %fraction = phi i64 [%part, %ticking], [%second, %split]
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

define internal void @advance(ptr %pool, ptr %counter, i64 %amount) noinline nounwind {
entry:
  %sleepers.at = getelementptr %Counter, ptr %counter, i32 0, i32 1
  atomicrmw add ptr %counter, i64 %amount seq_cst
  %sleepers = load atomic i64, ptr %sleepers.at seq_cst, align 8
  %any = icmp ne i64 %sleepers, 0
  br i1 %any, label %rouse, label %exit
rouse:
  ; Once the lock has been free, a sleeper has either seen the new value or begun to wait.
  %mutex = call i64 @get(ptr %pool, i64 6)
  %condition = call i64 @get(ptr %pool, i64 7)
  call i64 @service(i64 $lock, i64 %mutex, i64 0, i64 0, i64 0)
  call i64 @service(i64 $unlock, i64 %mutex, i64 0, i64 0, i64 0)
  call i64 @service(i64 $wake, i64 %condition, i64 0, i64 0, i64 0)
  br label %exit
exit:
  ret void
}

; Waits for a counter to reach %target. Spins for 50 us; up to 2 ms it also offers the core to
; other threads, which matters when there are more of them than cores; then it sleeps.
define internal void @await(ptr %pool, ptr %counter, i64 %target) noinline nounwind {
entry:
  %at.once = call i1 @spin(ptr %counter, i64 %target)
  br i1 %at.once, label %exit, label %begin
begin:
  %start = call i64 @nanoseconds()
  br label %again
again:
  %reached = call i1 @spin(ptr %counter, i64 %target)
  br i1 %reached, label %exit, label %consider
consider:
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %start
  %brief = icmp ult i64 %waited, 50000
  br i1 %brief, label %again, label %long
long:
  %too.long = icmp ugt i64 %waited, 2000000
  br i1 %too.long, label %sleep, label %yield
yield:
  call i64 @service(i64 $give_way, i64 0, i64 0, i64 0, i64 0)
  br label %again
sleep:
  call void @sleep(ptr %pool, ptr %counter, i64 %target)
  br label %exit
exit:
  ret void
}

define internal i1 @spin(ptr %counter, i64 %target) alwaysinline nounwind {
entry:
  br label %look
look:
  %tries = phi i32 [0, %entry], [%tries.next, %pause]
  %value = load atomic i64, ptr %counter acquire, align 8
  %reached = icmp sge i64 %value, %target
  br i1 %reached, label %exit, label %pause
pause:
  call void ${pause}
  %tries.next = add i32 %tries, 1
  %more = icmp ult i32 %tries.next, 64
  br i1 %more, label %look, label %exit
exit:
  ret i1 %reached
}

define internal void @sleep(ptr %pool, ptr %counter, i64 %target) nounwind {
entry:
  %sleepers = getelementptr %Counter, ptr %counter, i32 0, i32 1
  %mutex = call i64 @get(ptr %pool, i64 6)
  %condition = call i64 @get(ptr %pool, i64 7)
  call i64 @service(i64 $lock, i64 %mutex, i64 0, i64 0, i64 0)
  atomicrmw add ptr %sleepers, i64 1 seq_cst
  br label %look
look:
  %value = load atomic i64, ptr %counter seq_cst, align 8
  %reached = icmp sge i64 %value, %target
  br i1 %reached, label %exit, label %block
block:
  call i64 @service(i64 $wait, i64 %condition, i64 %mutex, i64 u0xFFFFFFFF, i64 0)
  br label %look
exit:
  atomicrmw sub ptr %sleepers, i64 1 seq_cst
  call i64 @service(i64 $unlock, i64 %mutex, i64 0, i64 0, i64 0)
  ret void
}

; Transfers are kernels whose items are bytes.
define i32 @copy(ptr %bindings, ptr %constants, i64 %begin, i64 %end, ptr %scratch) nounwind {
  %target.at = getelementptr ptr, ptr %bindings, i64 1
  %source = load ptr, ptr %bindings
  %target = load ptr, ptr %target.at
  %from = getelementptr i8, ptr %source, i64 %begin
  %to = getelementptr i8, ptr %target, i64 %begin
  %length = sub i64 %end, %begin
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %length, i1 false)
  ret i32 0
}

define i32 @fill(ptr %bindings, ptr %constants, i64 %begin, i64 %end, ptr %scratch) nounwind {
entry:
  %target = load ptr, ptr %bindings
  %pattern = load i32, ptr %constants
  %one = insertelement <4 x i32> poison, i32 %pattern, i32 0
  %block = shufflevector <4 x i32> %one, <4 x i32> poison, <4 x i32> zeroinitializer
  %last = alloca <4 x i32>
  br label %next
next:
  %at = phi i64 [%begin, %entry], [%at.next, %whole]
  %to = getelementptr i8, ptr %target, i64 %at
  %remaining = sub i64 %end, %at
  %fits = icmp sge i64 %remaining, 16
  br i1 %fits, label %whole, label %tail
whole:
  store <4 x i32> %block, ptr %to, align 1
  %at.next = add i64 %at, 16
  br label %next
tail:
  store <4 x i32> %block, ptr %last
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %last, i64 %remaining, i1 false)
  ret i32 0
}
