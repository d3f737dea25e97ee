; Semaphores and processors on macOS, where sem_init always fails.

declare ptr @dispatch_semaphore_create(i64)
declare i64 @dispatch_semaphore_wait(ptr, i64)
declare i64 @dispatch_semaphore_signal(ptr)
declare void @dispatch_release(ptr)
declare i64 @sysconf(i32)

define internal ptr @new_semaphore() {
  %semaphore = call ptr @dispatch_semaphore_create(i64 0)
  ret ptr %semaphore
}

define internal void @free_semaphore(ptr %semaphore) {
  call void @dispatch_release(ptr %semaphore)
  ret void
}

define internal i32 @acquire(ptr %semaphore, i32 %waits) {
  call i64 @dispatch_semaphore_wait(ptr %semaphore, i64 -1)  ; DISPATCH_TIME_FOREVER
  ret i32 1
}

define internal void @release(ptr %semaphore) {
  call i64 @dispatch_semaphore_signal(ptr %semaphore)
  ret void
}

define internal i32 @processor_count() {
  %wide = call i64 @sysconf(i32 58)  ; _SC_NPROCESSORS_ONLN
  %count = trunc i64 %wide to i32
  ret i32 %count
}
