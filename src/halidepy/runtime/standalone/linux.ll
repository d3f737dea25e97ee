; Semaphores and processors on Linux and Android.

declare i32 @sem_init(ptr, i32, i32)
declare i32 @sem_destroy(ptr)
declare i32 @sem_wait(ptr)
declare i32 @sem_post(ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i1024 @llvm.ctpop.i1024(i1024)

define internal ptr @new_semaphore() {
start:
  %semaphore = call ptr @malloc(i64 64)
  %has_none = icmp eq ptr %semaphore, null
  br i1 %has_none, label %done, label %prepare
prepare:
  call i32 @sem_init(ptr %semaphore, i32 0, i32 0)
  br label %done
done:
  ret ptr %semaphore
}

define internal void @free_semaphore(ptr %semaphore) {
  call i32 @sem_destroy(ptr %semaphore)
  call void @free(ptr %semaphore)
  ret void
}

define internal i32 @acquire(ptr %semaphore, i32 %waits) {
start:
  br label %wait
wait:
  %status = call i32 @sem_wait(ptr %semaphore)
  %was_interrupted = icmp ne i32 %status, 0
  br i1 %was_interrupted, label %wait, label %done
done:
  ret i32 1
}

define internal void @release(ptr %semaphore) {
  call i32 @sem_post(ptr %semaphore)
  ret void
}

; Those that the process may use, which in a container are fewer than the machine has.
define internal i32 @processor_count() {
  %mask = alloca i1024
  store i1024 0, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask)
  %bits = load i1024, ptr %mask
  %wide = call i1024 @llvm.ctpop.i1024(i1024 %bits)
  %count = trunc i1024 %wide to i32
  ret i32 %count
}
