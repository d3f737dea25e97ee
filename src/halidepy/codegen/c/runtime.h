/* Where Halide's own header can be found, use that, so that HalideBuffer.h may come before this file or after it. */
#if defined(__has_include) && !defined(HALIDEPY_RUNTIME_H)
#if __has_include("HalideRuntime.h")
#include "HalideRuntime.h"
#endif
#endif

#if !defined(HALIDE_HALIDERUNTIME_H) && !defined(HALIDEPY_RUNTIME_H)
#define HALIDEPY_RUNTIME_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum halide_type_code_t {
    halide_type_int = 0,
    halide_type_uint = 1, /* with one bit, it is a bool, stored in a byte */
    halide_type_float = 2,
    halide_type_handle = 3,
    halide_type_bfloat = 4
} halide_type_code_t;

typedef struct halide_type_t {
    uint8_t code; /* a halide_type_code_t */
    uint8_t bits;
    uint16_t lanes; /* always 1 */
} halide_type_t;

/* The coordinates run from min to min + extent - 1. The stride counts elements, not bytes. */
typedef struct halide_dimension_t {
    int32_t min, extent, stride;
    uint32_t flags;
} halide_dimension_t;

/* An array. Zero it, and then set host, type, dimensions and dim.
 *
 * If any argument's host is null, the call is a bounds query: it computes nothing, and fills in the shapes that those
 * buffers must have. */
typedef struct halide_buffer_t {
    uint64_t device;
    const struct halide_device_interface_t *device_interface;
    uint8_t *host; /* the element whose coordinates are the mins */
    uint64_t flags;
    halide_type_t type;
    int32_t dimensions;
    halide_dimension_t *dim; /* x first */
    void *padding;
} halide_buffer_t;

typedef enum halide_error_code_t {
$error_codes
} halide_error_code_t;

typedef struct halide_scalar_value_t {
    union {
        bool b;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
        float f32;
        double f64;
        void *handle;
    } u;
} halide_scalar_value_t;

enum halide_argument_kind_t {
    halide_argument_kind_input_scalar = 0,
    halide_argument_kind_input_buffer = 1,
    halide_argument_kind_output_buffer = 2
};

/* A pointer is null where the pipeline does not say. */
typedef struct halide_filter_argument_t {
    const char *name;
    int32_t kind; /* a halide_argument_kind_t */
    int32_t dimensions;
    halide_type_t type;
    const halide_scalar_value_t *scalar_def, *scalar_min, *scalar_max, *scalar_estimate;
    const int64_t *const *buffer_estimates; /* a min and an extent for each dimension */
} halide_filter_argument_t;

typedef struct halide_filter_metadata_t {
    int32_t version;
    int32_t num_arguments;
    const halide_filter_argument_t *arguments;
    const char *target;
    const char *name;
} halide_filter_metadata_t;

#ifdef __cplusplus
extern "C" {
#endif

/* Each setter returns what it replaces. By default an error goes to stderr, and a print to stdout. */
typedef void (*halide_error_handler_t)(void *user_context, const char *message);
typedef void (*halide_print_t)(void *user_context, const char *line);
typedef void *(*halide_malloc_t)(void *user_context, size_t bytes);
typedef void (*halide_free_t)(void *user_context, void *memory);
halide_error_handler_t halide_set_error_handler(halide_error_handler_t handler);
halide_print_t halide_set_custom_print(halide_print_t handler);
halide_malloc_t halide_set_custom_malloc(halide_malloc_t allocator);
halide_free_t halide_set_custom_free(halide_free_t deallocator);

/* With 0, the count is HL_NUM_THREADS, or else the number of processors. */
int halide_set_num_threads(int count);
int halide_get_num_threads(void);

/* Stops the threads and frees the memory that are kept between calls. */
void halide_shutdown_thread_pool(void);

#ifdef __cplusplus
}
#endif
#endif
