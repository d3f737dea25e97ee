; A pool of threads, in place of numba's. parallel.ll enters it by `launch`, and shares out the loops itself.
;
; A call takes as many of the idle helpers as it wants. If other calls have them all, it does its own work, since its
; loops wait only for iterations, never for threads.

%Helper = type {
  ptr,        ; 0 team: the one that has taken it, or null
  i64,        ; 1 state: 0 idle, 1 called, 2 working, 3 told to stop
  ptr,        ; 2 function: what it is called to run
  ptr,        ; 3 thread: null until it is first wanted
  [4 x i64],
  %Worker     ; 5 sleeper: its semaphore, for waiting.ll
}

@helpers = internal global [255 x %Helper] zeroinitializer, align 64
@sleepers = internal global %Team zeroinitializer
@thread_count = internal global i32 0
@will_shut_down = internal global i64 0
@HL_NUM_THREADS = private constant [15 x i8] c"HL_NUM_THREADS\00"

declare ptr @getenv(ptr)
declare i32 @atoi(ptr)
declare i32 @llvm.smin.i32(i32, i32)
declare i32 @llvm.smax.i32(i32, i32)

define i32 @halide_get_num_threads() {
start:
  %count = load atomic i32, ptr @thread_count monotonic, align 4
  %is_chosen = icmp sgt i32 %count, 0
  br i1 %is_chosen, label %done, label %choose
choose:
  %default = call i32 @default_thread_count()
  cmpxchg ptr @thread_count, i32 0, i32 %default monotonic monotonic
  ret i32 %default
done:
  ret i32 %count
}

; Returns the old count. With 0, it goes back to the default.
define i32 @halide_set_num_threads(i32 %wanted) {
  %old = call i32 @halide_get_num_threads()
  %positive = call i32 @llvm.smax.i32(i32 %wanted, i32 0)
  %count = call i32 @llvm.smin.i32(i32 %positive, i32 256)
  store atomic i32 %count, ptr @thread_count monotonic, align 4
  ret i32 %old
}

define internal i32 @default_thread_count() {
start:
  %processors = call i32 @processor_count()
  %text = call ptr @getenv(ptr @HL_NUM_THREADS)
  %is_unset = icmp eq ptr %text, null
  br i1 %is_unset, label %limit, label %read
read:
  %number = call i32 @atoi(ptr %text)
  %is_positive = icmp sgt i32 %number, 0
  %asked = select i1 %is_positive, i32 %number, i32 %processors
  br label %limit
limit:
  %wanted = phi i32 [%processors, %start], [%asked, %read]
  %some = call i32 @llvm.smax.i32(i32 %wanted, i32 1)
  %count = call i32 @llvm.smin.i32(i32 %some, i32 256)
  ret i32 %count
}

; It has the signature of numba_parallel_for. The caller and up to threads - 1 helpers each run the function.
define internal void @launch(ptr %function, ptr, ptr, ptr, ptr %team, i64, i64, i32 %threads) {
start:
  %threads64 = sext i32 %threads to i64
  %count = sub i64 %threads64, 1
  br label %call_next
call_next:
  %called = phi i64 [0, %start], [%more_called, %call_next]
  %helper = getelementptr %Helper, ptr @helpers, i64 %called
  call void @call_helper(ptr %helper, ptr %team, ptr %function)
  %more_called = add i64 %called, 1
  %has_more = icmp slt i64 %more_called, %count
  br i1 %has_more, label %call_next, label %work
work:
  call void %function(ptr null, ptr null, ptr null, ptr %team)
  br label %dismiss_next
dismiss_next:
  %dismissed = phi i64 [0, %work], [%more_dismissed, %dismiss_next]
  %leaving = getelementptr %Helper, ptr @helpers, i64 %dismissed
  call void @dismiss_helper(ptr %leaving, ptr %team)
  %more_dismissed = add i64 %dismissed, 1
  %has_others = icmp slt i64 %more_dismissed, %count
  br i1 %has_others, label %dismiss_next, label %done
done:
  ret void
}

define internal void @call_helper(ptr %helper, ptr %team, ptr %function) {
start:
  %exchange = cmpxchg ptr %helper, ptr null, ptr %team acquire monotonic
  %is_ours = extractvalue {ptr, i1} %exchange, 1
  br i1 %is_ours, label %look, label %done
look:
  %sleeper = getelementptr %Helper, ptr %helper, i64 0, i32 5
  %helper.thread = getelementptr %Helper, ptr %helper, i64 0, i32 3
  %thread = load ptr, ptr %helper.thread
  %is_new = icmp eq ptr %thread, null
  br i1 %is_new, label %prepare, label %call
prepare:
  %sleeper.semaphore = getelementptr %Worker, ptr %sleeper, i64 0, i32 6
  %semaphore = call ptr @new_semaphore()
  store ptr %semaphore, ptr %sleeper.semaphore
  %has_none = icmp eq ptr %semaphore, null
  br i1 %has_none, label %done, label %create
create:
  %started = call ptr @start_thread(ptr @help, ptr %helper)
  store ptr %started, ptr %helper.thread
  %has_failed = icmp eq ptr %started, null
  br i1 %has_failed, label %do_without, label %call
do_without:
  call void @free_semaphore(ptr %semaphore)
  br label %done
call:
  %helper.function = getelementptr %Helper, ptr %helper, i64 0, i32 2
  store ptr %function, ptr %helper.function
  %helper.state = getelementptr %Helper, ptr %helper, i64 0, i32 1
  store atomic i64 1, ptr %helper.state seq_cst, align 8
  call void @wake(ptr @sleepers, ptr %sleeper)
  br label %done
done:
  ret void
}

; One that has not yet woken is not waited for. One that has is already on its way out.
define internal void @dismiss_helper(ptr %helper, ptr %team) {
start:
  %owner = load atomic ptr, ptr %helper monotonic, align 8
  %is_ours = icmp eq ptr %owner, %team
  br i1 %is_ours, label %cancel, label %done
cancel:
  %helper.state = getelementptr %Helper, ptr %helper, i64 0, i32 1
  cmpxchg ptr %helper.state, i64 1, i64 0 seq_cst monotonic
  call void @spin_while(ptr %helper.state, i64 2)
  store atomic ptr null, ptr %helper release, align 8
  br label %done
done:
  ret void
}

define internal void @spin_while(ptr %word, i64 %value) {
start:
  br label %look
look:
  %turns = phi i64 [0, %start], [%more_turns, %pause], [%more_turns, %give_way]
  %now = load atomic i64, ptr %word acquire, align 8
  %is_same = icmp eq i64 %now, %value
  br i1 %is_same, label %pause, label %done
pause:
  call void @relax()
  %more_turns = add i64 %turns, 1
  %is_patient = icmp slt i64 %turns, 500
  br i1 %is_patient, label %look, label %give_way
give_way:
  call i32 @yield()
  br label %look
done:
  ret void
}

; A helper's whole life.
define internal ptr @help(ptr %helper) {
start:
  %helper.state = getelementptr %Helper, ptr %helper, i64 0, i32 1
  %helper.function = getelementptr %Helper, ptr %helper, i64 0, i32 2
  %sleeper = getelementptr %Helper, ptr %helper, i64 0, i32 5
  br label %wait
wait:
  call void @wait_for_change(ptr @sleepers, ptr %sleeper, ptr %helper.state, i64 0)
  %exchange = cmpxchg ptr %helper.state, i64 1, i64 2 seq_cst seq_cst
  %state = extractvalue {i64, i1} %exchange, 0
  switch i64 %state, label %wait [i64 1, label %work  i64 3, label %stop]
work:
  %team = load atomic ptr, ptr %helper monotonic, align 8
  ; The first to arrive leads, and that should be the caller: an error handler may expect its thread.
  %team.arrived = getelementptr %Team, ptr %team, i64 0, i32 18
  call void @spin_while(ptr %team.arrived, i64 0)
  %function = load ptr, ptr %helper.function
  call void %function(ptr null, ptr null, ptr null, ptr %team)
  store atomic i64 0, ptr %helper.state release, align 8
  br label %wait
stop:
  ret ptr null
}

define internal void @shut_down_at_exit() {
start:
  call void @hold(ptr @idle_calls.lock)
  %is_arranged = load i64, ptr @will_shut_down
  store i64 1, ptr @will_shut_down
  %is_first = icmp eq i64 %is_arranged, 0
  br i1 %is_first, label %arrange, label %done
arrange:
  call void @teach_to_sleep(ptr @sleepers)
  call void @arrange_shutdown()
  br label %done
done:
  store atomic i64 0, ptr @idle_calls.lock release, align 8
  ret void
}

; In a forked child, the helpers' threads do not exist.
define internal void @forget_helpers() {
  store i64 0, ptr @idle_calls.lock
  call void @llvm.memset.p0.i64(ptr @helpers, i8 0, i64 ptrtoint (ptr getelementptr (%Helper, ptr null, i64 255) to i64), i1 false)
  ret void
}
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

; Stops the idle helpers and frees the memory that is kept between calls. A later call starts afresh.
define void @halide_shutdown_thread_pool() {
start:
  call void @free_idle_calls()
  br label %next
next:
  %index = phi i64 [0, %start], [%following, %go_on]
  %helper = getelementptr %Helper, ptr @helpers, i64 %index
  %exchange = cmpxchg ptr %helper, ptr null, ptr @sleepers acquire monotonic
  %is_idle = extractvalue {ptr, i1} %exchange, 1
  br i1 %is_idle, label %look, label %go_on
look:
  %helper.thread = getelementptr %Helper, ptr %helper, i64 0, i32 3
  %thread = load ptr, ptr %helper.thread
  %has_none = icmp eq ptr %thread, null
  br i1 %has_none, label %let_go, label %stop
stop:
  %helper.state = getelementptr %Helper, ptr %helper, i64 0, i32 1
  store atomic i64 3, ptr %helper.state seq_cst, align 8
  %sleeper = getelementptr %Helper, ptr %helper, i64 0, i32 5
  call void @wake(ptr @sleepers, ptr %sleeper)
  call void @join_thread(ptr %thread)
  %sleeper.semaphore = getelementptr %Worker, ptr %sleeper, i64 0, i32 6
  %semaphore = load ptr, ptr %sleeper.semaphore
  call void @free_semaphore(ptr %semaphore)
  store ptr null, ptr %helper.thread
  store i64 0, ptr %helper.state
  br label %let_go
let_go:
  store atomic ptr null, ptr %helper release, align 8
  br label %go_on
go_on:
  %following = add i64 %index, 1
  %has_more = icmp slt i64 %following, 255
  br i1 %has_more, label %next, label %done
done:
  ret void
}
