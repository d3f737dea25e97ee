/* The handlers of errors and prints, and the allocator. They are weak, so that any number of files and libraries may
 * each bring a copy, and so that a program may define its own. Where there are no weak symbols, define
 * HALIDEPY_NO_RUNTIME for all the files but one. Set the handlers while no pipeline is running. */
#ifndef HALIDEPY_NO_RUNTIME
#ifdef __GNUC__
#define HALIDEPY_WEAK __attribute__((weak))
#else
#define HALIDEPY_WEAK
#endif

static void hl_default_error(void *user_context, const char *text) {
    (void)user_context;
    fprintf(stderr, "Error: %s\n", text);
}

static void hl_default_print(void *user_context, const char *text) {
    (void)user_context;
    fputs(text, stdout);
    fflush(stdout);
}

static void *hl_default_malloc(void *user_context, size_t bytes) {
    (void)user_context;
    return malloc(bytes);
}

static void hl_default_free(void *user_context, void *memory) {
    (void)user_context;
    free(memory);
}

static halide_error_handler_t hl_error_handler = hl_default_error;
static halide_print_t hl_print_handler = hl_default_print;
static halide_malloc_t hl_allocator = hl_default_malloc;
static halide_free_t hl_deallocator = hl_default_free;

#define HALIDEPY_SETTER(name, type, current) \
    HALIDEPY_WEAK type name(type handler) {  \
        type old = current;                  \
        current = handler;                   \
        return old;                          \
    }
HALIDEPY_SETTER(halide_set_error_handler, halide_error_handler_t, hl_error_handler)
HALIDEPY_SETTER(halide_set_custom_print, halide_print_t, hl_print_handler)
HALIDEPY_SETTER(halide_set_custom_malloc, halide_malloc_t, hl_allocator)
HALIDEPY_SETTER(halide_set_custom_free, halide_free_t, hl_deallocator)

HALIDEPY_WEAK void halide_error(void *user_context, const char *text) { hl_error_handler(user_context, text); }
HALIDEPY_WEAK void halide_print(void *user_context, const char *text) { hl_print_handler(user_context, text); }

/* A library that is linked beside this file keeps memory between calls, and the allocator may change meanwhile. So a
 * block begins with the function that frees it, in a whole cache line, which keeps the allocator's alignment. */
HALIDEPY_WEAK void *halide_malloc(void *user_context, size_t bytes) {
    char *block = (char *)hl_allocator(user_context, bytes + 64);
    if (!block) return NULL;
    memcpy(block, &hl_deallocator, sizeof hl_deallocator);
    return block + 64;
}

HALIDEPY_WEAK void halide_free(void *user_context, void *memory) {
    halide_free_t deallocator;
    if (!memory) return;
    memcpy(&deallocator, (char *)memory - 64, sizeof deallocator);
    deallocator(user_context, (char *)memory - 64);
}
#endif
