; What the runtime needs of Linux, Android and macOS alike: threads and writing.

declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @sched_yield()
declare i32 @atexit(ptr)
declare i64 @write(i32, ptr, i64)
declare i32 @vsnprintf(ptr, i64, ptr, ptr)

; The thread, or null. Pipelines keep small Funcs on the stack, and some systems give a thread only 128 KiB.
define internal ptr @start_thread(ptr %function, ptr %argument) {
  %attributes = alloca [16 x i64]
  %result = alloca ptr
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608)
  %status = call i32 @pthread_create(ptr %result, ptr %attributes, ptr %function, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %thread = load ptr, ptr %result
  %has_started = icmp eq i32 %status, 0
  %answer = select i1 %has_started, ptr %thread, ptr null
  ret ptr %answer
}

define internal void @join_thread(ptr %thread) {
  call i32 @pthread_join(ptr %thread, ptr null)
  ret void
}

define internal i32 @yield() {
  %status = call i32 @sched_yield()
  ret i32 %status
}

; In a shared library, atexit also runs when that is unloaded, and so before a helper loses its code.
define internal void @arrange_shutdown() {
  call i32 @atexit(ptr @halide_shutdown_thread_pool)
  call i32 @pthread_atfork(ptr null, ptr null, ptr @forget_helpers)
  ret void
}

define internal void @write_to(i32 %file, ptr %text, i64 %length) {
  call i64 @write(i32 %file, ptr %text, i64 %length)
  ret void
}
