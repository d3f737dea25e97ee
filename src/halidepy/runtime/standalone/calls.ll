; One call from C. It borrows a team, as a call from Python does in team.py, so calls from several threads share nothing
; but the pool's helpers.

%Call = type {
  %Team,
  ptr,        ; 1 next: the idle one after it
  i64,        ; 2 slot_count: of each worker
  i32,        ; 3 code: that of the first fault
  ptr         ; 4 user_context
}

@idle_calls = internal global ptr null
@idle_calls.lock = internal global i64 0

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare void @llvm.va_start.p0(ptr)
declare void @llvm.va_end.p0(ptr)

; Runs entry(arguments, worker), and returns 0 or the code of its first fault. Without a job, it has no parallel loop.
define i32 @halidepy_call(ptr %entry, ptr %arguments, i64 %slots, ptr %job, ptr %user_context) {
start:
  %call = call ptr @borrow_call(i64 %slots)
  %has_none = icmp eq ptr %call, null
  br i1 %has_none, label %no_memory, label %run
run:
  %call.code = getelementptr %Call, ptr %call, i64 0, i32 3
  store i32 0, ptr %call.code
  %call.user_context = getelementptr %Call, ptr %call, i64 0, i32 4
  store ptr %user_context, ptr %call.user_context
  %status = call i32 @halidepy_run_one(ptr %call, ptr %entry, ptr %arguments, ptr %job)
  %code = load i32, ptr %call.code
  call void @return_call(ptr %call)
  %is_serial = icmp eq ptr %job, null
  br i1 %is_serial, label %done, label %learn
; If this call had no work to share, as a bounds query has none, the next waits for a loop before it wakes helpers.
learn:
  %had_none = icmp ult i32 %status, 2
  %waits = zext i1 %had_none to i64
  store atomic i64 %waits, ptr %job monotonic, align 8
  br label %done
done:
  ret i32 %code
no_memory:
  call void @halide_error(ptr %user_context, ptr @no_memory)
  ret i32 -11
}
@no_memory = private constant [40 x i8] c"There is no memory to start a pipeline.\00"

; An idle one, unless it has too few workers or slots.
define internal ptr @borrow_call(i64 %slots) {
start:
  %threads32 = call i32 @halide_get_num_threads()
  %threads = sext i32 %threads32 to i64
  %idle = call ptr @take_idle_call()
  %has_none = icmp eq ptr %idle, null
  br i1 %has_none, label %make, label %measure
measure:
  %team.worker_count = getelementptr %Team, ptr %idle, i64 0, i32 8
  %worker_count = load i64, ptr %team.worker_count
  %call.slot_count = getelementptr %Call, ptr %idle, i64 0, i32 2
  %slot_count = load i64, ptr %call.slot_count
  %has_workers = icmp sge i64 %worker_count, %threads
  %has_slots = icmp sge i64 %slot_count, %slots
  %fits = and i1 %has_workers, %has_slots
  br i1 %fits, label %reuse, label %replace
reuse:
  %leader = call ptr @worker_at(ptr %idle, i64 0)
  %leader.is_in_task = getelementptr %Worker, ptr %leader, i64 0, i32 5
  store i64 0, ptr %leader.is_in_task
  ret ptr %idle
replace:
  call void @free_call(ptr %idle)
  br label %make
make:
  %roomy = call i64 @llvm.smax.i64(i64 %slots, i64 16)
  %call = call ptr @new_call(i64 %threads, i64 %roomy)
  ret ptr %call
}

define internal ptr @take_idle_call() {
start:
  call void @hold(ptr @idle_calls.lock)
  %idle = load ptr, ptr @idle_calls
  %has_none = icmp eq ptr %idle, null
  br i1 %has_none, label %done, label %unlink
unlink:
  %call.next = getelementptr %Call, ptr %idle, i64 0, i32 1
  %next = load ptr, ptr %call.next
  store ptr %next, ptr @idle_calls
  br label %done
done:
  store atomic i64 0, ptr @idle_calls.lock release, align 8
  ret ptr %idle
}

; Scratch memory is kept for the next call, because fresh pages are slow. A program with an allocator of its own gets
; it all back.
define internal void @return_call(ptr %call) {
start:
  %is_ours = call i1 @has_default_allocator()
  br i1 %is_ours, label %link, label %empty
empty:
  call void @free_scratch(ptr %call)
  br label %link
link:
  call void @hold(ptr @idle_calls.lock)
  %next = load ptr, ptr @idle_calls
  %call.next = getelementptr %Call, ptr %call, i64 0, i32 1
  store ptr %next, ptr %call.next
  store ptr %call, ptr @idle_calls
  store atomic i64 0, ptr @idle_calls.lock release, align 8
  ret void
}

define internal void @free_idle_calls() {
start:
  br label %next
next:
  %idle = call ptr @take_idle_call()
  %has_none = icmp eq ptr %idle, null
  br i1 %has_none, label %done, label %free
free:
  call void @free_call(ptr %idle)
  br label %next
done:
  ret void
}

; Takes a lock that is only ever held for a few instructions.
define internal void @hold(ptr %lock) {
start:
  br label %try
try:
  %was_held = atomicrmw xchg ptr %lock, i64 1 acquire
  %is_ours = icmp eq i64 %was_held, 0
  br i1 %is_ours, label %done, label %give_way
give_way:
  call i32 @yield()
  br label %try
done:
  ret void
}

; One block holds the call, then its workers, then all their slots.
define internal ptr @new_call(i64 %threads, i64 %slots) {
start:
  call void @shut_down_at_exit()
  %workers.offset = ptrtoint ptr getelementptr (%Call, ptr null, i64 1) to i64
  %workers.end = getelementptr %Worker, ptr getelementptr (%Call, ptr null, i64 1), i64 %threads
  %all_slots = mul i64 %threads, %slots
  %slots.end = getelementptr %Slot, ptr %workers.end, i64 %all_slots
  %bytes = ptrtoint ptr %slots.end to i64
  %call = call ptr @calloc(i64 1, i64 %bytes)
  %has_none = icmp eq ptr %call, null
  br i1 %has_none, label %failed, label %describe
describe:
  %team.launch = getelementptr %Team, ptr %call, i64 0, i32 2
  store ptr @launch, ptr %team.launch
  %team.get_num_threads = getelementptr %Team, ptr %call, i64 0, i32 3
  store ptr @halide_get_num_threads, ptr %team.get_num_threads
  call void @teach_to_sleep(ptr %call)
  %workers = getelementptr i8, ptr %call, i64 %workers.offset
  %team.workers = getelementptr %Team, ptr %call, i64 0, i32 7
  store ptr %workers, ptr %team.workers
  %team.worker_count = getelementptr %Team, ptr %call, i64 0, i32 8
  %call.slot_count = getelementptr %Call, ptr %call, i64 0, i32 2
  store i64 %slots, ptr %call.slot_count
  %first_slots = getelementptr %Worker, ptr %workers, i64 %threads
  br label %next
next:
  %index = phi i64 [0, %describe], [%following, %add_worker]
  %own_slots = phi ptr [%first_slots, %describe], [%following_slots, %add_worker]
  %semaphore = call ptr @new_semaphore()
  %is_null = icmp eq ptr %semaphore, null
  br i1 %is_null, label %give_up, label %add_worker
add_worker:
  %worker = getelementptr %Worker, ptr %workers, i64 %index
  %worker.team = getelementptr %Worker, ptr %worker, i64 0, i32 2
  store ptr %call, ptr %worker.team
  %worker.index = getelementptr %Worker, ptr %worker, i64 0, i32 3
  store i64 %index, ptr %worker.index
  %worker.slots = getelementptr %Worker, ptr %worker, i64 0, i32 4
  store ptr %own_slots, ptr %worker.slots
  %worker.semaphore = getelementptr %Worker, ptr %worker, i64 0, i32 6
  store ptr %semaphore, ptr %worker.semaphore
  %following = add i64 %index, 1
  store i64 %following, ptr %team.worker_count
  %following_slots = getelementptr %Slot, ptr %own_slots, i64 %slots
  %has_more = icmp slt i64 %following, %threads
  br i1 %has_more, label %next, label %done
done:
  ret ptr %call
give_up:
  call void @free_call(ptr %call)
  br label %failed
failed:
  ret ptr null
}

define internal void @teach_to_sleep(ptr %team) {
  %team.yield = getelementptr %Team, ptr %team, i64 0, i32 4
  store ptr @yield, ptr %team.yield
  %team.acquire = getelementptr %Team, ptr %team, i64 0, i32 5
  store ptr @acquire, ptr %team.acquire
  %team.release = getelementptr %Team, ptr %team, i64 0, i32 6
  store ptr @release, ptr %team.release
  ret void
}

define internal void @free_call(ptr %call) {
start:
  call void @free_scratch(ptr %call)
  %team.worker_count = getelementptr %Team, ptr %call, i64 0, i32 8
  %worker_count = load i64, ptr %team.worker_count
  br label %next
next:
  %index = phi i64 [0, %start], [%following, %free]
  %has_more = icmp slt i64 %index, %worker_count
  br i1 %has_more, label %free, label %done
free:
  %worker = call ptr @worker_at(ptr %call, i64 %index)
  %worker.semaphore = getelementptr %Worker, ptr %worker, i64 0, i32 6
  %semaphore = load ptr, ptr %worker.semaphore
  call void @free_semaphore(ptr %semaphore)
  %following = add i64 %index, 1
  br label %next
done:
  call void @free(ptr %call)
  ret void
}

define internal void @free_scratch(ptr %call) {
start:
  %team.worker_count = getelementptr %Team, ptr %call, i64 0, i32 8
  %worker_count = load i64, ptr %team.worker_count
  %call.slot_count = getelementptr %Call, ptr %call, i64 0, i32 2
  %slot_count = load i64, ptr %call.slot_count
  %count = mul i64 %worker_count, %slot_count
  %leader = call ptr @worker_at(ptr %call, i64 0)
  %leader.slots = getelementptr %Worker, ptr %leader, i64 0, i32 4
  %slots = load ptr, ptr %leader.slots
  br label %next
next:
  %index = phi i64 [0, %start], [%following, %empty]
  %has_more = icmp slt i64 %index, %count
  br i1 %has_more, label %empty, label %done
empty:
  %slot = getelementptr %Slot, ptr %slots, i64 %index
  call void @empty_slot(ptr %call, ptr %slot)
  %following = add i64 %index, 1
  br label %next
done:
  ret void
}

define internal void @empty_slot(ptr %call, ptr %slot) {
start:
  %address = load ptr, ptr %slot
  %is_empty = icmp eq ptr %address, null
  br i1 %is_empty, label %done, label %free
free:
  %user_context = call ptr @user_context_of(ptr %call)
  %note = getelementptr ptr, ptr %address, i64 -1
  %block = load ptr, ptr %note
  call void @halide_free(ptr %user_context, ptr %block)
  store %Slot zeroinitializer, ptr %slot
  br label %done
done:
  ret void
}

define internal ptr @user_context_of(ptr %call) {
  %call.user_context = getelementptr %Call, ptr %call, i64 0, i32 4
  %user_context = load ptr, ptr %call.user_context
  ret ptr %user_context
}

; The memory in one of the worker's slots, or null. The slot grows if it is too small.
define ptr @halidepy_scratch(ptr %worker, i64 %number, i64 %bytes) {
start:
  %worker.slots = getelementptr %Worker, ptr %worker, i64 0, i32 4
  %slots = load ptr, ptr %worker.slots
  %slot = getelementptr %Slot, ptr %slots, i64 %number
  %slot.capacity = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %capacity = load i64, ptr %slot.capacity
  %fits = icmp slt i64 %bytes, %capacity
  br i1 %fits, label %found, label %grow
grow:
  %call = call ptr @team_of(ptr %worker)
  call void @empty_slot(ptr %call, ptr %slot)
  %user_context = call ptr @user_context_of(ptr %call)
  %padded = add i64 %bytes, 4224
  %block = call ptr @halide_malloc(ptr %user_context, i64 %padded)
  %has_none = icmp eq ptr %block, null
  br i1 %has_none, label %found, label %place
; Buffers that start at the same place in a page compete for cache sets, so each slot has its own. The word before that
; place says where the block begins.
place:
  %earliest = getelementptr ptr, ptr %block, i64 1
  %earliest.address = ptrtoint ptr %earliest to i64
  %wanted = mul i64 %number, 320
  %distance = sub i64 %wanted, %earliest.address
  %skipped = and i64 %distance, 4095
  %memory = getelementptr i8, ptr %earliest, i64 %skipped
  %note = getelementptr ptr, ptr %memory, i64 -1
  store ptr %block, ptr %note
  store ptr %memory, ptr %slot
  %held = add i64 %bytes, 64
  store i64 %held, ptr %slot.capacity
  br label %found
found:
  %address = load ptr, ptr %slot
  ret ptr %address
}

; With the code 0, prints a message. With another, reports it, unless this call has had a fault already.
define void @halidepy_tell(ptr %worker, i32 %code, ptr %format, ...) {
start:
  %text = alloca [1024 x i8]
  %values = alloca [4 x i64]
  call void @llvm.va_start.p0(ptr %values)
  call void @format_into(ptr %text, i64 1024, ptr %format, ptr %values)
  call void @llvm.va_end.p0(ptr %values)
  %call = call ptr @team_of(ptr %worker)
  %user_context = call ptr @user_context_of(ptr %call)
  %is_print = icmp eq i32 %code, 0
  br i1 %is_print, label %print, label %fault
print:
  call void @halide_print(ptr %user_context, ptr %text)
  ret void
fault:
  %call.code = getelementptr %Call, ptr %call, i64 0, i32 3
  %exchange = cmpxchg ptr %call.code, i32 0, i32 %code seq_cst monotonic
  %is_first = extractvalue {i32, i1} %exchange, 1
  br i1 %is_first, label %report, label %done
report:
  call void @halide_error(ptr %user_context, ptr %text)
  br label %done
done:
  ret void
}
