; What compiled pipelines share: running a list of them. parallel.ll adds parallel loops, and waiting.ll the ways in
; which threads wait for each other. Under the JIT, python.ll and team.py supply the rest; without Python, standalone/.

%Team = type {
  ptr,        ;  0 send: Python's handler of messages
  i64,        ;  1 was_interrupted: whether a message went unanswered
  ptr,        ;  2 launch: numba_parallel_for
  ptr,        ;  3 get_num_threads
  ptr,        ;  4 yield: gives up the rest of a time slice
  ptr,        ;  5 acquire: sleeps on a semaphore
  ptr,        ;  6 release: wakes the thread that does
  ptr,        ;  7 workers
  i64,        ;  8 worker_count
  ptr,        ;  9 steps
  i64,        ; 10 step_count
  i64,        ; 11 step: the one that is running
  ptr,        ; 12 job: null if the pool must not be entered now
  ptr,        ; 13 lead: what the first thread to arrive runs
  i64,        ; 14 busy: the ticks for which the leader has not been waiting
  i64,        ; 15 estimate: the ticks that the leader would have taken over the others' iterations
  [8 x i64],  ;    (helpers watch what follows, so it has a cache line to itself)
  i64,        ; 17 threads: how many have entered the pool, or 1 outside it
  i64,        ; 18 arrived
  i64,        ; 19 news: counts the published loops, and is -1 when there will be no more
  i64,        ; 20 status: 1 if a step has failed, plus 2 if there has been a parallel loop of several iterations
  ptr,        ; 21 task: the published loop's body
  ptr,        ; 22 closure
  i64,        ; 23 first: its first iteration
  i64,        ; 24 extent: how many it has
  [8 x i64],  ;    (what follows is written often)
  i64,        ; 26 unfinished
  i64,        ; 27 helped: the ticks that the helpers have spent on iterations
  i64         ; 28 lock
}
%Worker = type {
  i64,        ; 0 unclaimed: how much of its range is left
  [7 x i64],
  ptr,        ; 2 team
  i64,        ; 3 index
  ptr,        ; 4 slots
  i64,        ; 5 is_in_task
  ptr,        ; 6 semaphore
  [3 x i64],  ;   the first is its mark, for the profiler
  i64,        ; 8 is_asleep
  [7 x i64]
}
%Job = type {
  i64,        ; 0 has_externs
  i64,        ; 1 credit: the ticks that the pool has lately saved, less those that it has cost
  i64,        ; 2 rest: the ticks of parallel loops to run alone before trying the pool again
  i64         ; 3 last_rest
}
; A step's entry (null to skip it), its arguments, the ticks that it took, and whether it keeps to one thread. If it is
; the last of a loop, then come how many steps the loop has and how many turns it takes. Loops do not nest.
%Step = type { ptr, ptr, i64, i64, i64, i64 }
%Slot = type { ptr, i64 }            ; address, capacity

declare i64 @llvm.readcyclecounter()

define i32 @halidepy_run_one(ptr %team, ptr %entry, ptr %arguments, ptr %job) {
  %step = alloca %Step
  store %Step zeroinitializer, ptr %step
  store ptr %entry, ptr %step
  %step.arguments = getelementptr %Step, ptr %step, i64 0, i32 1
  store ptr %arguments, ptr %step.arguments
  %status = call i32 @halidepy_run(ptr %team, ptr %step, i64 1, ptr %job)
  ret i32 %status
}

define i32 @halidepy_run(ptr %team, ptr %steps, i64 %count, ptr %job) {
start:
  %team.steps = getelementptr %Team, ptr %team, i64 0, i32 9
  store ptr %steps, ptr %team.steps
  %team.step_count = getelementptr %Team, ptr %team, i64 0, i32 10
  store i64 %count, ptr %team.step_count
  %team.job = getelementptr %Team, ptr %team, i64 0, i32 12
  store ptr %job, ptr %team.job
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 17
  store i64 1, ptr %team.threads
  %team.status = getelementptr %Team, ptr %team, i64 0, i32 20
  store i64 0, ptr %team.status
  %enters_now = call i1 @should_enter_at_once(ptr %job)
  br i1 %enters_now, label %together, label %alone
together:
  call void @run_together(ptr %team, ptr @run_steps)
  br label %done
alone:
  %worker = call ptr @worker_at(ptr %team, i64 0)
  call void @run_steps(ptr %team, ptr %worker)
  br label %done
done:
  %status = load i64, ptr %team.status
  %result = trunc i64 %status to i32
  ret i32 %result
}

define internal void @run_steps(ptr %team, ptr %worker) {
start:
  %team.steps = getelementptr %Team, ptr %team, i64 0, i32 9
  %steps = load ptr, ptr %team.steps
  %team.step_count = getelementptr %Team, ptr %team, i64 0, i32 10
  %count = load i64, ptr %team.step_count
  br label %next
next:
  %index = phi i64 [0, %start], [%following, %go_on]
  %turn = phi i64 [0, %start], [%following_turn, %go_on]
  %has_more = icmp slt i64 %index, %count
  br i1 %has_more, label %look, label %done
look:
  %step = getelementptr %Step, ptr %steps, i64 %index
  %entry = load ptr, ptr %step
  %is_skipped = icmp eq ptr %entry, null
  br i1 %is_skipped, label %go_on, label %run
run:
  %team.step = getelementptr %Team, ptr %team, i64 0, i32 11
  store i64 %index, ptr %team.step
  ; A worker that takes itself to be in a task already runs each parallel loop on the spot.
  %step.keeps_to_one_thread = getelementptr %Step, ptr %step, i64 0, i32 3
  %keeps_to_one_thread = load i64, ptr %step.keeps_to_one_thread
  %worker.is_in_task = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %was_in_task = load i64, ptr %worker.is_in_task
  %is_in_task = or i64 %was_in_task, %keeps_to_one_thread
  store i64 %is_in_task, ptr %worker.is_in_task
  %step.arguments = getelementptr %Step, ptr %step, i64 0, i32 1
  %arguments = load ptr, ptr %step.arguments
  %began = call i64 @llvm.readcyclecounter()
  %status = call i32 %entry(ptr %arguments, ptr %worker)
  %ended = call i64 @llvm.readcyclecounter()
  store i64 %was_in_task, ptr %worker.is_in_task
  %ticks = sub i64 %ended, %began
  %step.ticks = getelementptr %Step, ptr %step, i64 0, i32 2
  %stored_ticks = load i64, ptr %step.ticks
  %is_first_turn = icmp eq i64 %turn, 0
  %earlier_ticks = select i1 %is_first_turn, i64 0, i64 %stored_ticks
  %all_ticks = add i64 %earlier_ticks, %ticks
  store i64 %all_ticks, ptr %step.ticks
  %is_fine = icmp eq i32 %status, 0
  br i1 %is_fine, label %go_on, label %failed
go_on:
  %step.loop_steps = getelementptr %Step, ptr %step, i64 0, i32 4
  %loop_steps = load i64, ptr %step.loop_steps
  %step.turns = getelementptr %Step, ptr %step, i64 0, i32 5
  %turns = load i64, ptr %step.turns
  %turns_done = add i64 %turn, 1
  %ends_loop = icmp sgt i64 %loop_steps, 0
  %has_more_turns = icmp slt i64 %turns_done, %turns
  %goes_back = and i1 %ends_loop, %has_more_turns
  %back = select i1 %goes_back, i64 %loop_steps, i64 0
  %after = add i64 %index, 1
  %following = sub i64 %after, %back
  %turn_after_loop = select i1 %goes_back, i64 %turns_done, i64 0
  %following_turn = select i1 %ends_loop, i64 %turn_after_loop, i64 %turn
  br label %next
failed:
  %team.status = getelementptr %Team, ptr %team, i64 0, i32 20
  atomicrmw or ptr %team.status, i64 1 monotonic
  ret void
done:
  ret void
}

define internal ptr @team_of(ptr %worker) {
  %worker.team = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %team = load ptr, ptr %worker.team
  ret ptr %team
}

define internal ptr @worker_at(ptr %team, i64 %index) {
  %team.workers = getelementptr %Team, ptr %team, i64 0, i32 7
  %workers = load ptr, ptr %team.workers
  %worker = getelementptr %Worker, ptr %workers, i64 %index
  ret ptr %worker
}
