; What the runtime needs of Windows: kernel32, and the universal C runtime.

declare dllimport ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare dllimport ptr @CreateSemaphoreW(ptr, i32, i32, ptr)
declare dllimport i32 @ReleaseSemaphore(ptr, i32, ptr)
declare dllimport i32 @WaitForSingleObject(ptr, i32)
declare dllimport i32 @CloseHandle(ptr)
declare dllimport i32 @SwitchToThread()
declare dllimport i32 @GetActiveProcessorCount(i16)
declare i32 @_write(i32, ptr, i32)
declare i32 @__stdio_common_vsprintf(i64, ptr, i64, ptr, ptr, ptr)

define internal ptr @start_thread(ptr %function, ptr %argument) {
  ; The flag reserves the stack without committing it.
  %thread = call ptr @CreateThread(ptr null, i64 8388608, ptr %function, ptr %argument, i32 65536, ptr null)
  ret ptr %thread
}

define internal void @join_thread(ptr %thread) {
  call i32 @WaitForSingleObject(ptr %thread, i32 -1)
  call i32 @CloseHandle(ptr %thread)
  ret void
}

define internal i32 @yield() {
  %status = call i32 @SwitchToThread()
  ret i32 %status
}

; A DLL that joined its threads while being unloaded would wait for ever. Its owner calls halide_shutdown_thread_pool.
define internal void @arrange_shutdown() {
  ret void
}

define internal void @write_to(i32 %file, ptr %text, i64 %length) {
  %count = trunc i64 %length to i32
  call i32 @_write(i32 %file, ptr %text, i32 %count)
  ret void
}

; Windows has vsnprintf only as an inline function, which makes this call.
define internal i32 @vsnprintf(ptr %text, i64 %size, ptr %format, ptr %values) {
  %length = call i32 @__stdio_common_vsprintf(i64 2, ptr %text, i64 %size, ptr %format, ptr null, ptr %values)
  ret i32 %length
}

define internal ptr @new_semaphore() {
  %semaphore = call ptr @CreateSemaphoreW(ptr null, i32 0, i32 2147483647, ptr null)
  ret ptr %semaphore
}

define internal void @free_semaphore(ptr %semaphore) {
  call i32 @CloseHandle(ptr %semaphore)
  ret void
}

define internal i32 @acquire(ptr %semaphore, i32 %waits) {
  call i32 @WaitForSingleObject(ptr %semaphore, i32 -1)
  ret i32 1
}

define internal void @release(ptr %semaphore) {
  call i32 @ReleaseSemaphore(ptr %semaphore, i32 1, ptr null)
  ret void
}

define internal i32 @processor_count() {
  %count = call i32 @GetActiveProcessorCount(i16 -1)  ; of all groups
  ret i32 %count
}
