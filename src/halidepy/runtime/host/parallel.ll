; Parallel loops.
;
; The thread pool is entered once for a whole run, because entering it can cost more than a small loop. The first
; thread to arrive leads: it runs the steps, and publishes each parallel loop. The others watch for loops to help with.
;
; A loop's iterations are dealt out in equal ranges, one to each worker, so that a thread meets the same rows in
; successive stages and finds them in its cache. A worker that finishes its own range takes from the others'. The
; leader waits for iterations to finish, never for threads to arrive.
;
; In two cases the caller runs the steps itself, and enters the pool for one loop at a time. An extern stage may want
; the pool for a loop of its own. And a job may be resting, because its helpers have cost it time: see waiting.ll.

define internal i1 @should_enter_at_once(ptr %job) {
start:
  %is_serial = icmp eq ptr %job, null
  br i1 %is_serial, label %no, label %ask
ask:
  %has_externs = load i64, ptr %job
  %is_native = icmp eq i64 %has_externs, 0
  %is_resting = call i1 @rest(ptr %job, i64 0)
  %answer = select i1 %is_resting, i1 false, i1 %is_native
  ret i1 %answer
no:
  ret i1 false
}

; Enters the pool, and has one of its threads run lead(team, worker) while the others help.
define internal void @run_together(ptr %team, ptr %lead) {
start:
  %dimensions = alloca i64
  %team.job = getelementptr %Team, ptr %team, i64 0, i32 12
  %job = load ptr, ptr %team.job
  store ptr null, ptr %team.job
  %team.get_num_threads = getelementptr %Team, ptr %team, i64 0, i32 3
  %get_num_threads = load ptr, ptr %team.get_num_threads
  %wanted32 = call i32 %get_num_threads()
  %wanted = sext i32 %wanted32 to i64
  %team.worker_count = getelementptr %Team, ptr %team, i64 0, i32 8
  %worker_count = load i64, ptr %team.worker_count
  %threads = call i64 @llvm.smin.i64(i64 %wanted, i64 %worker_count)
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 17
  %has_help = icmp sgt i64 %threads, 1
  br i1 %has_help, label %together, label %alone
alone:
  %worker = call ptr @worker_at(ptr %team, i64 0)
  call void %lead(ptr %team, ptr %worker)
  br label %done
together:
  %team.lead = getelementptr %Team, ptr %team, i64 0, i32 13
  store ptr %lead, ptr %team.lead
  %team.busy = getelementptr %Team, ptr %team, i64 0, i32 14
  store i64 0, ptr %team.busy
  %team.estimate = getelementptr %Team, ptr %team, i64 0, i32 15
  store i64 0, ptr %team.estimate
  %team.helped = getelementptr %Team, ptr %team, i64 0, i32 27
  store i64 0, ptr %team.helped
  %team.arrived = getelementptr %Team, ptr %team, i64 0, i32 18
  store i64 0, ptr %team.arrived
  %team.news = getelementptr %Team, ptr %team, i64 0, i32 19
  store i64 0, ptr %team.news
  store i64 %threads, ptr %team.threads
  store i64 %threads, ptr %dimensions
  %threads32 = trunc i64 %threads to i32
  %team.launch = getelementptr %Team, ptr %team, i64 0, i32 2
  %launch = load ptr, ptr %team.launch
  %began = call i64 @llvm.readcyclecounter()
  call void %launch(ptr @arrive, ptr null, ptr %dimensions, ptr null, ptr %team, i64 0, i64 0, i32 %threads32)
  %taken = call i64 @ticks_since(i64 %began)
  store i64 1, ptr %team.threads
  call void @weigh(ptr %team, ptr %job, i64 %taken)
  br label %done
done:
  store ptr %job, ptr %team.job
  ret void
}

; What each of the pool's threads runs. It has the signature of a NumPy gufunc's kernel.
define internal void @arrive(ptr %arrays, ptr %dimensions, ptr %strides, ptr %team) {
start:
  %team.arrived = getelementptr %Team, ptr %team, i64 0, i32 18
  %index = atomicrmw add ptr %team.arrived, i64 1 acq_rel
  %worker = call ptr @worker_at(ptr %team, i64 %index)
  %team.news = getelementptr %Team, ptr %team, i64 0, i32 19
  %is_first = icmp eq i64 %index, 0
  br i1 %is_first, label %lead, label %watch
lead:
  %team.lead = getelementptr %Team, ptr %team, i64 0, i32 13
  %function = load ptr, ptr %team.lead
  %began = call i64 @llvm.readcyclecounter()
  call void %function(ptr %team, ptr %worker)
  %taken = call i64 @ticks_since(i64 %began)
  %team.busy = getelementptr %Team, ptr %team, i64 0, i32 14
  call void @add_to(ptr %team.busy, i64 %taken)
  call void @announce(ptr %team, i64 -1)
  ret void
watch:
  %helped = phi i64 [0, %start], [%helped_now, %help]
  %news = load atomic i64, ptr %team.news acquire, align 8
  %is_over = icmp slt i64 %news, 0
  br i1 %is_over, label %leave, label %help
help:
  %looked = call i64 @llvm.readcyclecounter()
  call i64 @take_tasks(ptr %team, ptr %worker)
  %spent = call i64 @ticks_since(i64 %looked)
  %helped_now = add i64 %helped, %spent
  call void @wait_for_change(ptr %team, ptr %worker, ptr %team.news, i64 %news)
  br label %watch
leave:
  %team.helped = getelementptr %Team, ptr %team, i64 0, i32 27
  atomicrmw add ptr %team.helped, i64 %helped monotonic
  ret void
}

; Runs task(closure, first, count, worker) over [0, extent). Inside another parallel loop, it runs on the spot.
define i32 @halidepy_parallel_for(ptr %worker, ptr %task, ptr %closure, i64 %extent) {
start:
  %team = call ptr @team_of(ptr %worker)
  %worker.is_in_task = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %is_in_task = load i64, ptr %worker.is_in_task
  %is_outermost = icmp eq i64 %is_in_task, 0
  %has_several = icmp sgt i64 %extent, 1
  %could_share = and i1 %is_outermost, %has_several
  br i1 %could_share, label %describe, label %alone
describe:
  %team.status = getelementptr %Team, ptr %team, i64 0, i32 20
  store atomic i64 2, ptr %team.status monotonic, align 8
  %team.task = getelementptr %Team, ptr %team, i64 0, i32 21
  store ptr %task, ptr %team.task
  %team.closure = getelementptr %Team, ptr %team, i64 0, i32 22
  store ptr %closure, ptr %team.closure
  %team.first = getelementptr %Team, ptr %team, i64 0, i32 23
  store i64 0, ptr %team.first
  %team.extent = getelementptr %Team, ptr %team, i64 0, i32 24
  store i64 %extent, ptr %team.extent
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 17
  %threads = load i64, ptr %team.threads
  %has_help = icmp sgt i64 %threads, 1
  br i1 %has_help, label %share, label %outside
share:
  call void @share_loop(ptr %team, ptr %worker)
  br label %done
outside:
  %team.job = getelementptr %Team, ptr %team, i64 0, i32 12
  %job = load ptr, ptr %team.job
  %is_serial = icmp eq ptr %job, null
  br i1 %is_serial, label %alone, label %look
; While the job rests, it runs twice as many iterations each time, so a long loop still gets help for most of its length.
look:
  %first = phi i64 [0, %outside], [%following, %advance]
  %spent = phi i64 [0, %outside], [%taken, %advance]
  %is_resting = call i1 @rest(ptr %job, i64 %spent)
  %left = sub i64 %extent, %first
  %is_finished = icmp eq i64 %left, 0
  br i1 %is_finished, label %done, label %decide
decide:
  br i1 %is_resting, label %run_some, label %enter
run_some:
  %most = add i64 %first, 1
  %count = call i64 @llvm.smin.i64(i64 %most, i64 %left)
  %began = call i64 @llvm.readcyclecounter()
  store i64 1, ptr %worker.is_in_task
  %status_of_some = call i32 %task(ptr %closure, i64 %first, i64 %count, ptr %worker)
  store i64 0, ptr %worker.is_in_task
  %is_fine = icmp eq i32 %status_of_some, 0
  br i1 %is_fine, label %advance, label %failed
advance:
  %taken = call i64 @ticks_since(i64 %began)
  %following = add i64 %first, %count
  br label %look
enter:
  store i64 %first, ptr %team.first
  store i64 %left, ptr %team.extent
  call void @run_together(ptr %team, ptr @share_loop)
  br label %done
done:
  %status = load atomic i64, ptr %team.status monotonic, align 8
  %has_failed = and i64 %status, 1
  %result = trunc i64 %has_failed to i32
  ret i32 %result
failed:
  ret i32 1
alone:
  %own_status = call i32 %task(ptr %closure, i64 0, i64 %extent, ptr %worker)
  ret i32 %own_status
}

; The leader's part in the loop that the team describes: deal it out, take a share, and wait for the rest.
define internal void @share_loop(ptr %team, ptr %worker) {
start:
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 17
  %threads = load i64, ptr %team.threads
  %team.extent = getelementptr %Team, ptr %team, i64 0, i32 24
  %extent = load i64, ptr %team.extent
  %team.unfinished = getelementptr %Team, ptr %team, i64 0, i32 26
  store atomic i64 %extent, ptr %team.unfinished monotonic, align 8
  br label %deal
deal:
  %index = phi i64 [0, %start], [%following, %deal]
  %begin = phi i64 [0, %start], [%end, %deal]
  %end = call i64 @end_of_range(ptr %team, i64 %index, i64 %extent)
  %length = sub i64 %end, %begin
  %owner = call ptr @worker_at(ptr %team, i64 %index)
  store atomic i64 %length, ptr %owner release, align 8
  %following = add i64 %index, 1
  %has_more = icmp slt i64 %following, %threads
  br i1 %has_more, label %deal, label %work
work:
  %team.news = getelementptr %Team, ptr %team, i64 0, i32 19
  %old_news = load i64, ptr %team.news
  %news = add i64 %old_news, 1
  call void @announce(ptr %team, i64 %news)
  %began = call i64 @llvm.readcyclecounter()
  %own = call i64 @take_tasks(ptr %team, ptr %worker)
  %worked = call i64 @ticks_since(i64 %began)
  br label %check
check:
  %unfinished = load atomic i64, ptr %team.unfinished acquire, align 8
  %is_finished = icmp eq i64 %unfinished, 0
  br i1 %is_finished, label %done, label %pause
pause:
  call void @wait_for_change(ptr %team, ptr %worker, ptr %team.unfinished, i64 %unfinished)
  br label %check
done:
  %taken = call i64 @ticks_since(i64 %began)
  call void @note_loop(ptr %team, i64 %extent, i64 %own, i64 %worked, i64 %taken)
  ret void
}

; Claims and runs iterations, from the worker's own range first, until none are left. Returns how many it ran.
; The loop is read only after a claim on it, since from then on the leader cannot move on to another.
define internal i64 @take_tasks(ptr %team, ptr %worker) {
start:
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 17
  %threads = load i64, ptr %team.threads
  %worker.index = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %own = load i64, ptr %worker.index
  br label %look
look:
  %index = phi i64 [%own, %start], [%index, %claim], [%index, %go_on], [%following, %move_on]
  %ran = phi i64 [0, %start], [%ran, %claim], [%ran_now, %go_on], [%ran, %move_on]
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
  %team.extent = getelementptr %Team, ptr %team, i64 0, i32 24
  %extent = load i64, ptr %team.extent
  %end = call i64 @end_of_range(ptr %team, i64 %index, i64 %extent)
  %offset = sub i64 %end, %left
  %team.first = getelementptr %Team, ptr %team, i64 0, i32 23
  %origin = load i64, ptr %team.first
  %first = add i64 %origin, %offset
  %team.task = getelementptr %Team, ptr %team, i64 0, i32 21
  %task = load ptr, ptr %team.task
  %team.closure = getelementptr %Team, ptr %team, i64 0, i32 22
  %closure = load ptr, ptr %team.closure
  %worker.is_in_task = getelementptr %Worker, ptr %worker, i64 0, i32 5
  store i64 1, ptr %worker.is_in_task
  %status = call i32 %task(ptr %closure, i64 %first, i64 %count, ptr %worker)
  store i64 0, ptr %worker.is_in_task
  %is_fine = icmp eq i32 %status, 0
  br i1 %is_fine, label %finish, label %failed
failed:
  %team.status = getelementptr %Team, ptr %team, i64 0, i32 20
  atomicrmw or ptr %team.status, i64 1 monotonic
  br label %finish
finish:
  %team.unfinished = getelementptr %Team, ptr %team, i64 0, i32 26
  %unfinished = atomicrmw sub ptr %team.unfinished, i64 %count seq_cst
  %was_last = icmp eq i64 %unfinished, %count
  br i1 %was_last, label %tell, label %go_on
tell:
  %leader = call ptr @worker_at(ptr %team, i64 0)
  call void @wake(ptr %team, ptr %leader)
  br label %go_on
go_on:
  %ran_now = add i64 %ran, %count
  br label %look
move_on:
  %after = add i64 %index, 1
  %wraps = icmp eq i64 %after, %threads
  %following = select i1 %wraps, i64 0, i64 %after
  %is_round = icmp eq i64 %following, %own
  br i1 %is_round, label %done, label %look
done:
  ret i64 %ran
}

define internal i64 @end_of_range(ptr %team, i64 %index, i64 %extent) {
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 17
  %threads = load i64, ptr %team.threads
  %ranges = add i64 %index, 1
  %scaled = mul i64 %ranges, %extent
  %end = udiv i64 %scaled, %threads
  ret i64 %end
}
