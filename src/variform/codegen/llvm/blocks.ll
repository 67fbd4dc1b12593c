; The memory of compiled host programs. It is part of the executor.
;
; A context keeps all its blocks in one list, the last used first, since fresh pages are slow to
; touch. A block counts the values that use it, and is free at 0. So a call that fails leaks
; nothing: the next one starts every count afresh.
;
; A block's kind is 0 for a tensor, which may become a result and so must be near its size; 1 for an
; arena; and 2 for a submission's table and scratch memory.

@out.of.memory = private constant [52 x i8] c"out of memory: this call needs a buffer of %3 bytes\00"

; Gives a block with one use, or null.
define ptr @allocate(ptr %own, i64 %size, i64 %wanted) noinline nounwind {
entry:
  %head = getelementptr i64, ptr %own, i64 $blocks
  %twice = shl i64 %size, 1
  %near = add i64 %twice, 256
  %is.tensor = icmp eq i64 %wanted, 0
  %most = select i1 %is.tensor, i64 %near, i64 -1
  br label %walk
walk:
  %link = phi ptr [%head, %entry], [%onward, %look]
  %block = load ptr, ptr %link
  %at.end = icmp eq ptr %block, null
  br i1 %at.end, label %miss, label %look
look:
  %onward = getelementptr i64, ptr %block, i64 $next
  %count = call i64 @get(ptr %block, i64 $uses)
  %sort = call i64 @get(ptr %block, i64 $kind)
  %room = call i64 @get(ptr %block, i64 $capacity)
  %is.free = icmp eq i64 %count, 0
  %is.same = icmp eq i64 %sort, %wanted
  %is.enough = icmp uge i64 %room, %size
  %is.near = icmp ule i64 %room, %most
  %usable = and i1 %is.free, %is.same
  %fits = and i1 %is.enough, %is.near
  %serves = and i1 %usable, %fits
  br i1 %serves, label %unlink, label %walk
unlink:
  %following = load ptr, ptr %onward
  store ptr %following, ptr %link
  br label %use
miss:
  %fresh = call ptr @new_block(ptr %own, i64 %size, i64 %wanted)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %refuse, label %use
use:
  %chosen = phi ptr [%block, %unlink], [%fresh, %miss]
  %first = load ptr, ptr %head
  call void @point(ptr %chosen, i64 $next, ptr %first)
  call void @set(ptr %chosen, i64 $uses, i64 1)
  store ptr %chosen, ptr %head
  ret ptr %chosen
refuse:
  call void @point(ptr %own, i64 $message, ptr @out.of.memory)
  call void @set(ptr %own, i64 $first_number, i64 %size)
  ret ptr null
}

; Pages that are never touched cost nothing, and a quarter of slack lets growing shapes reuse it.
define internal ptr @new_block(ptr %own, i64 %size, i64 %wanted) nounwind {
entry:
  %absurd = icmp ugt i64 %size, u0x4000000000000
  br i1 %absurd, label %refuse, label %plan
plan:
  %slack = lshr i64 %size, 2
  %padded = add i64 %size, %slack
  %room = call i64 @whole_lines(i64 %padded)
  %is.tensor = icmp eq i64 %wanted, 0
  %least.huge = select i1 %is.tensor, i64 u0x200000, i64 u0x100000
  %is.huge = icmp uge i64 %size, %least.huge
  %alignment = select i1 %is.huge, i64 u0x200000, i64 64
  %last = sub i64 %alignment, 1
  %mask = xor i64 %last, -1
  ; An arena's last huge page is whole. A result's would waste memory for as long as it is kept.
  %reach = add i64 %room, %last
  %rounded = and i64 %reach, %mask
  %length = select i1 %is.tensor, i64 %room, i64 %rounded
  %used = call i64 @bytes_in_use(ptr %own)
  %needed = add i64 %used, %length
  %old.peak = call i64 @get(ptr %own, i64 $peak)
  %new.peak = call i64 @llvm.umax.i64(i64 %old.peak, i64 %needed)
  %allowed = call i64 @allowance(i64 %new.peak)
  %spare = sub i64 %allowed, %needed
  %outgrown = select i1 %is.tensor, i64 -1, i64 %wanted
  call void @trim(ptr %own, i64 %spare, i64 %outgrown)
  %with.header = add i64 %length, 64
  %total = add i64 %with.header, %alignment
  %base = call i64 @service(i64 $allocate, i64 %total, i64 0, i64 0, i64 0)
  %failed = icmp eq i64 %base, 0
  br i1 %failed, label %refuse, label %describe
describe:
  %block = inttoptr i64 %base to ptr
  %after.header = add i64 %base, 64
  %beyond = add i64 %after.header, %last
  %start = and i64 %beyond, %mask
  call void @set(ptr %own, i64 $peak, i64 %new.peak)
  call void @set(ptr %block, i64 $data, i64 %start)
  call void @set(ptr %block, i64 $capacity, i64 %length)
  call void @set(ptr %block, i64 $kind, i64 %wanted)
  %adviser = call i64 @service_word(i64 $advise)
  %can.advise = icmp ne i64 %adviser, 0
  %advises = and i1 %can.advise, %is.huge
  br i1 %advises, label %ask, label %exit
ask:
  %advice = call i64 @service_word(i64 $huge_pages)
  %filled = select i1 %is.tensor, i64 %size, i64 %length
  %whole.pages = and i64 %filled, %mask
  call i64 @service(i64 $advise, i64 %start, i64 %whole.pages, i64 %advice, i64 0)
  br label %exit
exit:
  ret ptr %block
refuse:
  ret ptr null
}

; A context holds at most twice what it has ever used at once, or 8 MiB.
define internal i64 @allowance(i64 %most.used) nounwind {
  %twice = shl i64 %most.used, 1
  %bytes = call i64 @llvm.umax.i64(i64 %twice, i64 u0x800000)
  ret i64 %bytes
}

define internal i64 @whole_lines(i64 %bytes) nounwind {
  %padded = add i64 %bytes, 63
  %rounded = and i64 %padded, -64
  ret i64 %rounded
}

define internal i64 @bytes_in_use(ptr %own) nounwind {
entry:
  %first = call ptr @follow(ptr %own, i64 $blocks)
  br label %walk
walk:
  %block = phi ptr [%first, %entry], [%following, %look]
  %total = phi i64 [0, %entry], [%sum, %look]
  %at.end = icmp eq ptr %block, null
  br i1 %at.end, label %exit, label %look
look:
  %count = call i64 @get(ptr %block, i64 $uses)
  %room = call i64 @get(ptr %block, i64 $capacity)
  %is.free = icmp eq i64 %count, 0
  %part = select i1 %is.free, i64 0, i64 %room
  %sum = add i64 %total, %part
  %following = call ptr @follow(ptr %block, i64 $next)
  br label %walk
exit:
  ret i64 %total
}

; Frees the free blocks of the kind %outgrown, and those beyond the first %spare bytes of them.
define internal void @trim(ptr %own, i64 %spare, i64 %outgrown) noinline nounwind {
entry:
  %head = getelementptr i64, ptr %own, i64 $blocks
  br label %walk
walk:
  %link = phi ptr [%head, %entry], [%onward, %look], [%onward, %weigh], [%link, %drop]
  %left = phi i64 [%spare, %entry], [%left, %look], [%less, %weigh], [%left, %drop]
  %block = load ptr, ptr %link
  %at.end = icmp eq ptr %block, null
  br i1 %at.end, label %exit, label %look
look:
  %onward = getelementptr i64, ptr %block, i64 $next
  %count = call i64 @get(ptr %block, i64 $uses)
  %is.free = icmp eq i64 %count, 0
  br i1 %is.free, label %weigh, label %walk
weigh:
  %sort = call i64 @get(ptr %block, i64 $kind)
  %room = call i64 @get(ptr %block, i64 $capacity)
  %less = sub i64 %left, %room
  %fits = icmp sge i64 %less, 0
  %is.useful = icmp ne i64 %sort, %outgrown
  %stays = and i1 %fits, %is.useful
  br i1 %stays, label %walk, label %drop
drop:
  %following = load ptr, ptr %onward
  store ptr %following, ptr %link
  %address = ptrtoint ptr %block to i64
  call i64 @service(i64 $free, i64 %address, i64 0, i64 0, i64 0)
  br label %walk
exit:
  ret void
}

define internal void @forget_uses(ptr %own) nounwind {
entry:
  %first = call ptr @follow(ptr %own, i64 $blocks)
  br label %walk
walk:
  %block = phi ptr [%first, %entry], [%following, %clear]
  %at.end = icmp eq ptr %block, null
  br i1 %at.end, label %exit, label %clear
clear:
  call void @set(ptr %block, i64 $uses, i64 0)
  %following = call ptr @follow(ptr %block, i64 $next)
  br label %walk
exit:
  ret void
}

; Frees all but what the initializers have stored in globals.
define void @settle(ptr %own) nounwind {
  call void @trim(ptr %own, i64 -1, i64 -1)
  ret void
}

define void @close(ptr %own) nounwind {
  call void @forget_uses(ptr %own)
  call void @settle(ptr %own)
  ret void
}

; Moves a result's block from the context to %cell, if the context still has it. Whoever owns the
; cell then frees the block, or lets a context adopt it.
define void @take(ptr %own, ptr %wanted, ptr %cell) nounwind {
entry:
  %head = getelementptr i64, ptr %own, i64 $blocks
  br label %walk
walk:
  %link = phi ptr [%head, %entry], [%onward, %look]
  %block = load ptr, ptr %link
  %at.end = icmp eq ptr %block, null
  br i1 %at.end, label %exit, label %look
look:
  %onward = getelementptr i64, ptr %block, i64 $next
  %found = icmp eq ptr %block, %wanted
  br i1 %found, label %unlink, label %walk
unlink:
  %following = load ptr, ptr %onward
  store ptr %following, ptr %link
  store ptr %block, ptr %cell
  br label %exit
exit:
  ret void
}

; Moves the block in %cell to the context.
define void @adopt(ptr %own, ptr %cell) nounwind {
  %block = load ptr, ptr %cell
  %first = call ptr @follow(ptr %own, i64 $blocks)
  call void @point(ptr %block, i64 $next, ptr %first)
  call void @point(ptr %own, i64 $blocks, ptr %block)
  store ptr null, ptr %cell
  call void @forget_uses(ptr %own)
  %most.used = call i64 @get(ptr %own, i64 $peak)
  %allowed = call i64 @allowance(i64 %most.used)
  call void @trim(ptr %own, i64 %allowed, i64 -1)
  ret void
}
