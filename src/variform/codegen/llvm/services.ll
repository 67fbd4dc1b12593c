; Reaching the loader's table of services, and records of 64-bit words. This text is put before
; that of each other file.

@services = external hidden constant ptr
${declarations}

define internal i64 @service_word(i64 %row) alwaysinline nounwind {
  %table = load ptr, ptr @services
  %word = call i64 @get(ptr %table, i64 %row)
  ret i64 %word
}

define internal i64 @service(i64 %row, i64 %a, i64 %b, i64 %c, i64 %d) nounwind {
  %function = call i64 @service_word(i64 %row)
  %result = call i64 @call_out(i64 %a, i64 %b, i64 %c, i64 %d, i64 %function)
  ret i64 %result
}

; Calls a function of the loader, in its convention. One that takes fewer arguments ignores the rest.
define internal i64 @call_out(i64 %a, i64 %b, i64 %c, i64 %d, i64 %address) noinline nounwind {
entry:
  %function = inttoptr i64 %address to ptr
  %kind = call i64 @service_word(i64 $convention)
  %is.ours = icmp eq i64 %kind, 0
  br i1 %is.ours, label %ours, label %other
ours:
  %result = call i64 ${loader_call}
  ret i64 %result
other:
  %other.result = call ${windows_convention} i64 %function(i64 %a, i64 %b, i64 %c, i64 %d)
  ret i64 %other.result
}

define internal i64 @get(ptr %record, i64 %position) alwaysinline nounwind {
  %at = getelementptr i64, ptr %record, i64 %position
  %word = load i64, ptr %at
  ret i64 %word
}

define internal ptr @follow(ptr %record, i64 %position) alwaysinline nounwind {
  %at = getelementptr i64, ptr %record, i64 %position
  %pointer = load ptr, ptr %at
  ret ptr %pointer
}

define internal void @set(ptr %record, i64 %position, i64 %word) alwaysinline nounwind {
  %at = getelementptr i64, ptr %record, i64 %position
  store i64 %word, ptr %at
  ret void
}

define internal void @point(ptr %record, i64 %position, ptr %pointer) alwaysinline nounwind {
  %word = ptrtoint ptr %pointer to i64
  call void @set(ptr %record, i64 %position, i64 %word)
  ret void
}
