; What compiled pipelines share: running a list of them, parallel loops, scratch memory and calls back into Python.
;
; The thread pool is entered once for a whole run, because entering it can cost more than a small loop. The first
; thread to arrive leads: it runs the steps, and publishes each parallel loop. The others watch for loops to help with.
;
; A loop's iterations are dealt out in equal ranges, one to each worker, so that a thread meets the same rows in
; successive stages and finds them in its cache. A worker that finishes its own range takes from the others'. The
; leader waits for iterations to finish, never for threads to arrive.
;
; team.py declares the same structures.

%Team = type {
  ptr,        ;  0 send: Python's handler of messages
  i64,        ;  1 was_interrupted: whether a message went unanswered
  ptr,        ;  2 launch: numba_parallel_for
  ptr,        ;  3 get_num_threads
  ptr,        ;  4 yield: gives up the rest of a time slice
  ptr,        ;  5 workers
  ptr,        ;  6 steps
  i64,        ;  7 step_count
  i64,        ;  8 step: the one that is running
  i64,        ;  9 threads
  i64,        ; 10 arrived
  i64,        ; 11 is_over
  i64,        ; 12 status: 1 if a step has failed, plus 2 if there has been a parallel loop of several iterations
  ptr,        ; 13 task: the published loop's body
  ptr,        ; 14 closure
  i64,        ; 15 extent
  [8 x i64],  ;    (what follows is written often, so it has a cache line to itself)
  i64,        ; 17 unfinished
  i64         ; 18 lock
}
%Worker = type {
  i64,        ; 0 unclaimed: how much of its range is left
  [7 x i64],
  ptr,        ; 2 team
  i64,        ; 3 index
  ptr,        ; 4 slots
  i64,        ; 5 is_in_task
  [4 x i64]
}
%Step = type { ptr, ptr, i64 }  ; entry, arguments, ticks taken
%Slot = type { ptr, i64 }       ; address, capacity

declare i64 @llvm.readcyclecounter()
declare void @relax()

define i32 @halidepy_run_one(ptr %team, ptr %entry, ptr %arguments, i64 %use_pool) {
  %step = alloca %Step
  store ptr %entry, ptr %step
  %step.arguments = getelementptr %Step, ptr %step, i64 0, i32 1
  store ptr %arguments, ptr %step.arguments
  %status = call i32 @halidepy_run(ptr %team, ptr %step, i64 1, i64 %use_pool)
  ret i32 %status
}

define i32 @halidepy_run(ptr %team, ptr %steps, i64 %count, i64 %use_pool) {
start:
  %dimensions = alloca i64
  %team.steps = getelementptr %Team, ptr %team, i64 0, i32 6
  store ptr %steps, ptr %team.steps
  %team.step_count = getelementptr %Team, ptr %team, i64 0, i32 7
  store i64 %count, ptr %team.step_count
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 9
  store <4 x i64> <i64 1, i64 0, i64 0, i64 0>, ptr %team.threads, align 8  ; threads, arrived, is_over, status
  %is_serial = icmp eq i64 %use_pool, 0
  br i1 %is_serial, label %alone, label %ask
ask:
  %team.get_num_threads = getelementptr %Team, ptr %team, i64 0, i32 3
  %get_num_threads = load ptr, ptr %team.get_num_threads
  %threads32 = call i32 %get_num_threads()
  %has_help = icmp sgt i32 %threads32, 1
  br i1 %has_help, label %together, label %alone
together:
  %threads = sext i32 %threads32 to i64
  store i64 %threads, ptr %team.threads
  store i64 %threads, ptr %dimensions
  %team.launch = getelementptr %Team, ptr %team, i64 0, i32 2
  %launch = load ptr, ptr %team.launch
  call void %launch(ptr @arrive, ptr null, ptr %dimensions, ptr null, ptr %team, i64 0, i64 0, i32 %threads32)
  br label %done
alone:
  call void @arrive(ptr null, ptr null, ptr null, ptr %team)
  br label %done
done:
  %team.status = getelementptr %Team, ptr %team, i64 0, i32 12
  %status = load i64, ptr %team.status
  %result = trunc i64 %status to i32
  ret i32 %result
}

; What each of the pool's threads runs. It has the signature of a NumPy gufunc's kernel.
define internal void @arrive(ptr %arrays, ptr %dimensions, ptr %strides, ptr %team) {
start:
  %team.arrived = getelementptr %Team, ptr %team, i64 0, i32 10
  %index = atomicrmw add ptr %team.arrived, i64 1 acq_rel
  %worker = call ptr @worker_at(ptr %team, i64 %index)
  %team.is_over = getelementptr %Team, ptr %team, i64 0, i32 11
  %is_first = icmp eq i64 %index, 0
  br i1 %is_first, label %lead, label %watch
lead:
  call void @run_steps(ptr %team, ptr %worker)
  store atomic i64 1, ptr %team.is_over release, align 8
  ret void
watch:
  %idle = phi i64 [0, %start], [%still_idle, %help]
  %is_over = load atomic i64, ptr %team.is_over acquire, align 8
  %goes_on = icmp eq i64 %is_over, 0
  br i1 %goes_on, label %help, label %leave
help:
  %worked = call i1 @take_tasks(ptr %team, ptr %worker)
  %since = select i1 %worked, i64 0, i64 %idle
  %still_idle = call i64 @wait(ptr %team, i64 %since)
  br label %watch
leave:
  ret void
}

define internal void @run_steps(ptr %team, ptr %worker) {
start:
  %team.steps = getelementptr %Team, ptr %team, i64 0, i32 6
  %steps = load ptr, ptr %team.steps
  %team.step_count = getelementptr %Team, ptr %team, i64 0, i32 7
  %count = load i64, ptr %team.step_count
  br label %next
next:
  %index = phi i64 [0, %start], [%following, %run]
  %has_more = icmp slt i64 %index, %count
  br i1 %has_more, label %run, label %done
run:
  %team.step = getelementptr %Team, ptr %team, i64 0, i32 8
  store i64 %index, ptr %team.step
  %step = getelementptr %Step, ptr %steps, i64 %index
  %entry = load ptr, ptr %step
  %step.arguments = getelementptr %Step, ptr %step, i64 0, i32 1
  %arguments = load ptr, ptr %step.arguments
  %began = call i64 @llvm.readcyclecounter()
  %status = call i32 %entry(ptr %arguments, ptr %worker)
  %ended = call i64 @llvm.readcyclecounter()
  %ticks = sub i64 %ended, %began
  %step.ticks = getelementptr %Step, ptr %step, i64 0, i32 2
  store i64 %ticks, ptr %step.ticks
  %following = add i64 %index, 1
  %is_fine = icmp eq i32 %status, 0
  br i1 %is_fine, label %next, label %failed
failed:
  %team.status = getelementptr %Team, ptr %team, i64 0, i32 12
  atomicrmw or ptr %team.status, i64 1 monotonic
  ret void
done:
  ret void
}

; Runs task(closure, first, count, worker) over [0, extent). Inside another parallel loop, it runs on the spot.
define i32 @halidepy_parallel_for(ptr %worker, ptr %task, ptr %closure, i64 %extent) {
start:
  %team = call ptr @team_of(ptr %worker)
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 9
  %threads = load i64, ptr %team.threads
  %worker.is_in_task = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %is_in_task = load i64, ptr %worker.is_in_task
  %is_outermost = icmp eq i64 %is_in_task, 0
  %has_help = icmp sgt i64 %threads, 1
  %has_several = icmp sgt i64 %extent, 1
  %team.status = getelementptr %Team, ptr %team, i64 0, i32 12
  %could_share = and i1 %is_outermost, %has_several
  br i1 %could_share, label %note, label %alone
note:
  store atomic i64 2, ptr %team.status monotonic, align 8
  br i1 %has_help, label %publish, label %alone
alone:
  %own_status = call i32 %task(ptr %closure, i64 0, i64 %extent, ptr %worker)
  ret i32 %own_status
publish:
  %team.task = getelementptr %Team, ptr %team, i64 0, i32 13
  store ptr %task, ptr %team.task
  %team.closure = getelementptr %Team, ptr %team, i64 0, i32 14
  store ptr %closure, ptr %team.closure
  %team.extent = getelementptr %Team, ptr %team, i64 0, i32 15
  store i64 %extent, ptr %team.extent
  %team.unfinished = getelementptr %Team, ptr %team, i64 0, i32 17
  store atomic i64 %extent, ptr %team.unfinished monotonic, align 8
  br label %deal
deal:
  %index = phi i64 [0, %publish], [%following, %deal]
  %begin = phi i64 [0, %publish], [%end, %deal]
  %end = call i64 @end_of_range(ptr %team, i64 %index)
  %length = sub i64 %end, %begin
  %owner = call ptr @worker_at(ptr %team, i64 %index)
  store atomic i64 %length, ptr %owner release, align 8
  %following = add i64 %index, 1
  %has_more = icmp slt i64 %following, %threads
  br i1 %has_more, label %deal, label %work
work:
  call i1 @take_tasks(ptr %team, ptr %worker)
  br label %check
check:
  %idle = phi i64 [0, %work], [%still_idle, %pause]
  %unfinished = load atomic i64, ptr %team.unfinished acquire, align 8
  %is_finished = icmp eq i64 %unfinished, 0
  br i1 %is_finished, label %done, label %pause
pause:
  %still_idle = call i64 @wait(ptr %team, i64 %idle)
  br label %check
done:
  %status = load atomic i64, ptr %team.status monotonic, align 8
  %has_failed = and i64 %status, 1
  %result = trunc i64 %has_failed to i32
  ret i32 %result
}

; Claims and runs iterations, from the worker's own range first, until none are left. Says whether there were any.
; The loop is read only after a claim on it, since from then on the leader cannot move on to another.
define internal i1 @take_tasks(ptr %team, ptr %worker) {
start:
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 9
  %threads = load i64, ptr %team.threads
  %worker.index = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %own = load i64, ptr %worker.index
  br label %look
look:
  %index = phi i64 [%own, %start], [%index, %claim], [%index, %finish], [%following, %move_on]
  %worked = phi i1 [false, %start], [%worked, %claim], [true, %finish], [%worked, %move_on]
  %owner = call ptr @worker_at(ptr %team, i64 %index)
  %left = load atomic i64, ptr %owner monotonic, align 8
  %has_any = icmp sgt i64 %left, 0
  br i1 %has_any, label %claim, label %move_on
claim:
  ; A quarter of what is left: few claims on a long loop, and small ones at the end, where balance matters.
  %rounded = add i64 %left, 3
  %count = lshr i64 %rounded, 2
  %rest = sub i64 %left, %count
  %exchange = cmpxchg ptr %owner, i64 %left, i64 %rest acquire monotonic
  %is_ours = extractvalue {i64, i1} %exchange, 1
  br i1 %is_ours, label %run, label %look
run:
  %end = call i64 @end_of_range(ptr %team, i64 %index)
  %first = sub i64 %end, %left
  %team.task = getelementptr %Team, ptr %team, i64 0, i32 13
  %task = load ptr, ptr %team.task
  %team.closure = getelementptr %Team, ptr %team, i64 0, i32 14
  %closure = load ptr, ptr %team.closure
  %worker.is_in_task = getelementptr %Worker, ptr %worker, i64 0, i32 5
  store i64 1, ptr %worker.is_in_task
  %status = call i32 %task(ptr %closure, i64 %first, i64 %count, ptr %worker)
  store i64 0, ptr %worker.is_in_task
  %is_fine = icmp eq i32 %status, 0
  br i1 %is_fine, label %finish, label %failed
failed:
  %team.status = getelementptr %Team, ptr %team, i64 0, i32 12
  atomicrmw or ptr %team.status, i64 1 monotonic
  br label %finish
finish:
  %team.unfinished = getelementptr %Team, ptr %team, i64 0, i32 17
  atomicrmw sub ptr %team.unfinished, i64 %count release
  br label %look
move_on:
  %after = add i64 %index, 1
  %wraps = icmp eq i64 %after, %threads
  %following = select i1 %wraps, i64 0, i64 %after
  %is_round = icmp eq i64 %following, %own
  br i1 %is_round, label %done, label %look
done:
  ret i1 %worked
}

define internal i64 @end_of_range(ptr %team, i64 %index) {
  %team.extent = getelementptr %Team, ptr %team, i64 0, i32 15
  %extent = load i64, ptr %team.extent
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 9
  %threads = load i64, ptr %team.threads
  %ranges = add i64 %index, 1
  %scaled = mul i64 %ranges, %extent
  %end = udiv i64 %scaled, %threads
  ret i64 %end
}

; One turn of waiting: a spin at first, and after many of them a yield, in case threads outnumber cores.
define internal i64 @wait(ptr %team, i64 %turns) {
  %more = add i64 %turns, 1
  %is_long = icmp sgt i64 %turns, 500
  br i1 %is_long, label %give_way, label %spin
spin:
  call void @relax()
  ret i64 %more
give_way:
  %team.yield = getelementptr %Team, ptr %team, i64 0, i32 4
  %yield = load ptr, ptr %team.yield
  call i32 %yield()
  ret i64 %more
}

; For atomic updates that no single instruction does.
define void @halidepy_lock(ptr %worker) {
start:
  %team = call ptr @team_of(ptr %worker)
  %team.lock = getelementptr %Team, ptr %team, i64 0, i32 18
  br label %try
try:
  %idle = phi i64 [0, %start], [%still_idle, %pause]
  %was_held = atomicrmw xchg ptr %team.lock, i64 1 acquire
  %is_ours = icmp eq i64 %was_held, 0
  br i1 %is_ours, label %done, label %pause
pause:
  %still_idle = call i64 @wait(ptr %team, i64 %idle)
  br label %try
done:
  ret void
}

define void @halidepy_unlock(ptr %worker) {
  %team = call ptr @team_of(ptr %worker)
  %team.lock = getelementptr %Team, ptr %team, i64 0, i32 18
  store atomic i64 0, ptr %team.lock release, align 8
  ret void
}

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
  call i32 @halidepy_send(ptr %worker, i64 -1, ptr %request)
  %grown = load i64, ptr %slot.capacity
  %fits_now = icmp sle i64 %bytes, %grown
  br i1 %fits_now, label %found, label %failed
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

define internal ptr @team_of(ptr %worker) {
  %worker.team = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %team = load ptr, ptr %worker.team
  ret ptr %team
}

define internal ptr @worker_at(ptr %team, i64 %index) {
  %team.workers = getelementptr %Team, ptr %team, i64 0, i32 5
  %workers = load ptr, ptr %team.workers
  %worker = getelementptr %Worker, ptr %workers, i64 %index
  ret ptr %worker
}
