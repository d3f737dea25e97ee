; What the JIT's code asks of Python: scratch memory, and the handling of messages.

; The memory in one of the worker's slots, or null. Python is asked only when the slot is too small.
define ptr @halidepy_scratch(ptr %worker, i64 %number, i64 %bytes) {
  %request = alloca [3 x i64]
  %worker.slots = getelementptr %Worker, ptr %worker, i64 0, i32 4
  %slots = load ptr, ptr %worker.slots
  %slot = getelementptr %Slot, ptr %slots, i64 %number
  %slot.capacity = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %capacity = load i64, ptr %slot.capacity
  %fits = icmp sle i64 %bytes, %capacity
  br i1 %fits, label %found, label %ask
ask:
  %worker.index = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %index = load i64, ptr %worker.index
  store i64 %index, ptr %request
  %request.number = getelementptr i64, ptr %request, i64 1
  store i64 %number, ptr %request.number
  %request.bytes = getelementptr i64, ptr %request, i64 2
  store i64 %bytes, ptr %request.bytes
  %answer = call i32 @halidepy_send(ptr %worker, i64 -1, ptr %request)
  %grown = load i64, ptr %slot.capacity
  %fits_now = icmp sle i64 %bytes, %grown
  %goes_on = icmp ne i32 %answer, 0
  %is_ready = and i1 %fits_now, %goes_on
  br i1 %is_ready, label %found, label %failed
found:
  %address = load ptr, ptr %slot
  ret ptr %address
failed:
  ret ptr null
}

; The answer comes through memory. A pending Ctrl-C stops a callback before its first line, and ctypes then returns
; whatever was on the stack.
define i32 @halidepy_send(ptr %worker, i64 %message, ptr %values) {
  %reply = alloca i32
  store i32 -1, ptr %reply
  %team = call ptr @team_of(ptr %worker)
  %send = load ptr, ptr %team
  call void %send(i64 %message, ptr %values, ptr %reply)
  %answer = load i32, ptr %reply
  %is_answered = icmp ne i32 %answer, -1
  br i1 %is_answered, label %answered, label %interrupted
answered:
  ret i32 %answer
interrupted:
  %team.was_interrupted = getelementptr %Team, ptr %team, i64 0, i32 1
  store atomic i64 1, ptr %team.was_interrupted monotonic, align 8
  ret i32 0
}
