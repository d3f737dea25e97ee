; What a program may replace: the handlers of errors and prints, and the allocator. It calls a setter, or defines the
; function itself, since all of the runtime's symbols are weak.

@error_handler = internal global ptr @halide_default_error
@print_handler = internal global ptr @halide_default_print
@allocator = internal global ptr @halide_default_malloc
@deallocator = internal global ptr @halide_default_free
@error_format = private constant [11 x i8] c"Error: %s\0A\00"

declare ptr @malloc(i64)
declare i64 @strlen(ptr)

define ptr @halide_set_error_handler(ptr %new) {
  %old = atomicrmw xchg ptr @error_handler, ptr %new seq_cst
  ret ptr %old
}

define ptr @halide_set_custom_print(ptr %new) {
  %old = atomicrmw xchg ptr @print_handler, ptr %new seq_cst
  ret ptr %old
}

define ptr @halide_set_custom_malloc(ptr %new) {
  call void @free_idle_calls()
  %old = atomicrmw xchg ptr @allocator, ptr %new seq_cst
  ret ptr %old
}

define ptr @halide_set_custom_free(ptr %new) {
  call void @free_idle_calls()
  %old = atomicrmw xchg ptr @deallocator, ptr %new seq_cst
  ret ptr %old
}

define void @halide_error(ptr %user_context, ptr %text) {
  %handler = load atomic ptr, ptr @error_handler acquire, align 8
  call void %handler(ptr %user_context, ptr %text)
  ret void
}

define void @halide_print(ptr %user_context, ptr %text) {
  %handler = load atomic ptr, ptr @print_handler acquire, align 8
  call void %handler(ptr %user_context, ptr %text)
  ret void
}

define void @halide_free(ptr %user_context, ptr %memory) {
  %handler = load atomic ptr, ptr @deallocator acquire, align 8
  call void %handler(ptr %user_context, ptr %memory)
  ret void
}

define ptr @halide_malloc(ptr %user_context, i64 %bytes) {
  %handler = load atomic ptr, ptr @allocator acquire, align 8
  %memory = call ptr %handler(ptr %user_context, i64 %bytes)
  ret ptr %memory
}

define internal i1 @has_default_allocator() {
  %handler = load atomic ptr, ptr @allocator monotonic, align 8
  %is_default = icmp eq ptr %handler, @halide_default_malloc
  ret i1 %is_default
}

; Halide's aborts. Here the caller gets the error code, and decides.
define void @halide_default_error(ptr %user_context, ptr %text) {
  call void (ptr, ...) @complain(ptr @error_format, ptr %text)
  ret void
}

define internal void @complain(ptr %format, ...) {
  %line = alloca [1040 x i8]
  %values = alloca [4 x i64]
  call void @llvm.va_start.p0(ptr %values)
  call void @format_into(ptr %line, i64 1040, ptr %format, ptr %values)
  call void @llvm.va_end.p0(ptr %values)
  %length = call i64 @strlen(ptr %line)
  call void @write_to(i32 2, ptr %line, i64 %length)
  ret void
}

define void @halide_default_print(ptr %user_context, ptr %text) {
  %length = call i64 @strlen(ptr %text)
  call void @write_to(i32 1, ptr %text, i64 %length)
  ret void
}

; It starts on a cache line. The word before it is what malloc gave.
define ptr @halide_default_malloc(ptr %user_context, i64 %bytes) {
start:
  %padded = add i64 %bytes, 64
  %block = call ptr @malloc(i64 %padded)
  %has_none = icmp eq ptr %block, null
  br i1 %has_none, label %failed, label %align
align:
  %address = ptrtoint ptr %block to i64
  %past = and i64 %address, 63
  %skipped = sub i64 64, %past
  %memory = getelementptr i8, ptr %block, i64 %skipped
  %note = getelementptr ptr, ptr %memory, i64 -1
  store ptr %block, ptr %note
  ret ptr %memory
failed:
  ret ptr null
}

define void @halide_default_free(ptr %user_context, ptr %memory) {
start:
  %is_null = icmp eq ptr %memory, null
  br i1 %is_null, label %done, label %free
free:
  %note = getelementptr ptr, ptr %memory, i64 -1
  %block = load ptr, ptr %note
  call void @free(ptr %block)
  br label %done
done:
  ret void
}
