; How threads wait for each other, and whether that pays.
;
; A thread that has nothing to do spins for a fraction of a millisecond, since the next loop usually comes sooner and
; waking takes far longer than that does. Then it sleeps on its semaphore.
;
; When other programs keep the cores busy, a helper may not run again for milliseconds, and the pool's launch returns
; only when every thread has. So each job keeps an account of what the pool saves it and costs it. When that is
; overdrawn, the job rests: it runs its loops alone for many times the loss, which makes the loss a small part of its time.

declare void @relax()
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

; Returns when the word no longer has this value, or perhaps sooner. Whoever changes it then calls wake.
define internal void @wait_for_change(ptr %team, ptr %worker, ptr %word, i64 %old) {
start:
  %worker.is_asleep = getelementptr %Worker, ptr %worker, i64 0, i32 8
  br label %look
look:
  %turns = phi i64 [0, %start], [%more_turns, %spin]
  %value = load atomic i64, ptr %word monotonic, align 8
  %is_same = icmp eq i64 %value, %old
  br i1 %is_same, label %spin, label %done
spin:
  call void @relax()
  %more_turns = add i64 %turns, 1
  %is_patient = icmp slt i64 %turns, 10000
  br i1 %is_patient, label %look, label %lie_down
; It says that it is asleep before it looks again, and a waker changes the word before it asks. So one sees the other.
lie_down:
  store atomic i64 1, ptr %worker.is_asleep seq_cst, align 8
  %latest = load atomic i64, ptr %word seq_cst, align 8
  %is_still_same = icmp eq i64 %latest, %old
  br i1 %is_still_same, label %sleep, label %get_up
get_up:
  %was_asleep = atomicrmw xchg ptr %worker.is_asleep, i64 0 seq_cst
  %is_being_woken = icmp eq i64 %was_asleep, 0
  br i1 %is_being_woken, label %sleep, label %done
sleep:
  %worker.semaphore = getelementptr %Worker, ptr %worker, i64 0, i32 6
  %semaphore = load ptr, ptr %worker.semaphore
  %team.acquire = getelementptr %Team, ptr %team, i64 0, i32 5
  %acquire = load ptr, ptr %team.acquire
  call i32 %acquire(ptr %semaphore, i32 1)
  br label %done
done:
  ret void
}

define internal void @wake(ptr %team, ptr %worker) {
start:
  %worker.is_asleep = getelementptr %Worker, ptr %worker, i64 0, i32 8
  %is_asleep = load atomic i64, ptr %worker.is_asleep seq_cst, align 8
  %is_awake = icmp eq i64 %is_asleep, 0
  br i1 %is_awake, label %done, label %claim
claim:
  %was_asleep = atomicrmw xchg ptr %worker.is_asleep, i64 0 seq_cst
  %got_up = icmp eq i64 %was_asleep, 0
  br i1 %got_up, label %done, label %ring
ring:
  %worker.semaphore = getelementptr %Worker, ptr %worker, i64 0, i32 6
  %semaphore = load ptr, ptr %worker.semaphore
  %team.release = getelementptr %Team, ptr %team, i64 0, i32 6
  %release = load ptr, ptr %team.release
  call void %release(ptr %semaphore)
  br label %done
done:
  ret void
}

; The leader tells the helpers of a new loop, or that there will be no more.
define internal void @announce(ptr %team, i64 %news) {
start:
  %team.news = getelementptr %Team, ptr %team, i64 0, i32 19
  store atomic i64 %news, ptr %team.news seq_cst, align 8
  %team.threads = getelementptr %Team, ptr %team, i64 0, i32 17
  %threads = load i64, ptr %team.threads
  br label %next
next:
  %index = phi i64 [1, %start], [%following, %tell]
  %has_more = icmp slt i64 %index, %threads
  br i1 %has_more, label %tell, label %done
tell:
  %helper = call ptr @worker_at(ptr %team, i64 %index)
  call void @wake(ptr %team, ptr %helper)
  %following = add i64 %index, 1
  br label %next
done:
  ret void
}

; For atomic updates that no single instruction does. It is held briefly, unless its holder has lost its core.
define void @halidepy_lock(ptr %worker) {
start:
  %team = call ptr @team_of(ptr %worker)
  %team.lock = getelementptr %Team, ptr %team, i64 0, i32 28
  br label %try
try:
  %turns = phi i64 [0, %start], [%more_turns, %pause], [%more_turns, %give_way]
  %was_held = atomicrmw xchg ptr %team.lock, i64 1 acquire
  %is_ours = icmp eq i64 %was_held, 0
  br i1 %is_ours, label %done, label %pause
pause:
  call void @relax()
  %more_turns = add i64 %turns, 1
  %is_patient = icmp slt i64 %turns, 500
  br i1 %is_patient, label %try, label %give_way
give_way:
  %team.yield = getelementptr %Team, ptr %team, i64 0, i32 4
  %yield = load ptr, ptr %team.yield
  call i32 %yield()
  br label %try
done:
  ret void
}

define void @halidepy_unlock(ptr %worker) {
  %team = call ptr @team_of(ptr %worker)
  %team.lock = getelementptr %Team, ptr %team, i64 0, i32 28
  store atomic i64 0, ptr %team.lock release, align 8
  ret void
}

; The leader ran `own` of a loop's iterations in `worked` ticks, and all were done after `taken`.
define internal void @note_loop(ptr %team, i64 %extent, i64 %own, i64 %worked, i64 %taken) {
  %minus_waited = sub i64 %worked, %taken
  %team.busy = getelementptr %Team, ptr %team, i64 0, i32 14
  call void @add_to(ptr %team.busy, i64 %minus_waited)
  %ran_none = icmp eq i64 %own, 0
  %sample = select i1 %ran_none, i64 %taken, i64 %worked
  %sample_size = select i1 %ran_none, i64 1, i64 %own
  %others = sub i64 %extent, %own
  %sample.f = uitofp i64 %sample to double
  %sample_size.f = uitofp i64 %sample_size to double
  %others.f = uitofp i64 %others to double
  %each = fdiv double %sample.f, %sample_size.f
  %estimate.f = fmul double %each, %others.f
  %estimate = call i64 @llvm.fptosi.sat.i64.f64(double %estimate.f)
  %modest = call i64 @llvm.smin.i64(i64 %estimate, i64 1099511627776)
  %team.estimate = getelementptr %Team, ptr %team, i64 0, i32 15
  call void @add_to(ptr %team.estimate, i64 %modest)
  ret void
}
declare i64 @llvm.fptosi.sat.i64.f64(double)

; Settles the account after a launch that took so many ticks.
define internal void @weigh(ptr %team, ptr %job, i64 %taken) {
start:
  %team.busy = getelementptr %Team, ptr %team, i64 0, i32 14
  %busy = load i64, ptr %team.busy
  %team.estimate = getelementptr %Team, ptr %team, i64 0, i32 15
  %estimate = load i64, ptr %team.estimate
  %team.helped = getelementptr %Team, ptr %team, i64 0, i32 27
  %helped = load i64, ptr %team.helped
  ; A thread that loses its core seems slow. Of two measures of the same work, by different threads, the less is truer.
  %saved = call i64 @llvm.smin.i64(i64 %estimate, i64 %helped)
  %alone = add i64 %busy, %saved
  %gain = sub i64 %alone, %taken
  %job.credit = getelementptr %Job, ptr %job, i64 0, i32 1
  %old_credit = load atomic i64, ptr %job.credit monotonic, align 8
  %credit = add i64 %old_credit, %gain
  %job.last_rest = getelementptr %Job, ptr %job, i64 0, i32 3
  %last_rest = load atomic i64, ptr %job.last_rest monotonic, align 8
  %is_overdrawn = icmp slt i64 %credit, 0
  br i1 %is_overdrawn, label %stop, label %go_on
go_on:
  ; Credit rides out an occasional stall. Its limit is how much is lost when the machine turns busy for good.
  %most = mul i64 %alone, 64
  %kept = call i64 @llvm.smin.i64(i64 %credit, i64 %most)
  store atomic i64 %kept, ptr %job.credit monotonic, align 8
  %is_full = icmp eq i64 %kept, %most
  %remembered = select i1 %is_full, i64 0, i64 %last_rest
  store atomic i64 %remembered, ptr %job.last_rest monotonic, align 8
  ret void
stop:
  ; Rests grow only by steps, or a process that was suspended for an hour would stay on one thread all day.
  %wanted = mul i64 %credit, -16
  %step = call i64 @llvm.smax.i64(i64 %alone, i64 %last_rest)
  %longest = mul i64 %step, 64
  %rest = call i64 @llvm.smin.i64(i64 %wanted, i64 %longest)
  %job.rest = getelementptr %Job, ptr %job, i64 0, i32 2
  store atomic i64 %rest, ptr %job.rest monotonic, align 8
  store atomic i64 %rest, ptr %job.last_rest monotonic, align 8
  store atomic i64 0, ptr %job.credit monotonic, align 8
  ret void
}

; Takes so many ticks off the job's rest, and says whether any is left.
define internal i1 @rest(ptr %job, i64 %ticks) {
  %job.rest = getelementptr %Job, ptr %job, i64 0, i32 2
  %before = load atomic i64, ptr %job.rest monotonic, align 8
  %after = sub i64 %before, %ticks
  store atomic i64 %after, ptr %job.rest monotonic, align 8
  %is_resting = icmp sgt i64 %after, 0
  ret i1 %is_resting
}

; At least 1, though a thread may have moved to a core whose clock is behind.
define internal i64 @ticks_since(i64 %began) {
  %now = call i64 @llvm.readcyclecounter()
  %difference = sub i64 %now, %began
  %ticks = call i64 @llvm.smax.i64(i64 %difference, i64 1)
  ret i64 %ticks
}

define internal void @add_to(ptr %total, i64 %more) {
  %before = load i64, ptr %total
  %after = add i64 %before, %more
  store i64 %after, ptr %total
  ret void
}
