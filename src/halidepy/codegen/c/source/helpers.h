/* The helpers that are the same for every pipeline. A blank line parts them, and a file gets only those that it uses. */

/* What one call's threads share. */
typedef struct hl_call {
    void *user_context;
    int code; /* that of the first fault */
} hl_call;

static int hl_code(hl_call *call) {
    int code;
#ifdef _OPENMP
#pragma omp critical(halidepy_fault)
#endif
    code = call->code;
    return code;
}

/* Reports a fault, unless this call has had one already. */
static void hl_fault(hl_call *call, int code, const char *format, ...) {
    char text[1024];
    bool is_first;
    va_list values;
#ifdef _OPENMP
#pragma omp critical(halidepy_fault)
#endif
    {
        is_first = call->code == 0;
        if (is_first) call->code = code;
    }
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (is_first) halide_error(call->user_context, text);
}

static void hl_print(hl_call *call, const char *format, ...) {
    char text[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    halide_print(call->user_context, text);
}

static void *hl_allocate(hl_call *call, int64_t bytes) {
    if (bytes < 1) bytes = 1; /* an allocator may answer a request for nothing with NULL */
    return (uint64_t)bytes > SIZE_MAX / 2 ? NULL : halide_malloc(call->user_context, (size_t)bytes);
}

/* The address may lie outside the array, where C forbids even making a pointer by addition. */
static inline void hl_prefetch(const void *array, int64_t bytes) {
#ifdef __GNUC__
    __builtin_prefetch((const void *)((uintptr_t)array + (uintptr_t)bytes));
#else
    (void)array, (void)bytes;
#endif
}

/* A buffer's type as one number: a byte for the kind, a byte for the bits, and two for the lanes. */
static inline uint32_t hl_type_of(const halide_buffer_t *buffer) {
    return (uint32_t)buffer->type.code | (uint32_t)buffer->type.bits << 8 | (uint32_t)buffer->type.lanes << 16;
}

static inline void hl_set_type(halide_buffer_t *buffer, halide_type_code_t code, uint8_t bits) {
    buffer->type.code = code;
    buffer->type.bits = bits;
    buffer->type.lanes = 1;
}

static inline void hl_set_shape(halide_dimension_t *dim, int64_t first, int64_t extent, int64_t stride) {
    dim->min = (int32_t)first;
    dim->extent = (int32_t)extent;
    dim->stride = (int32_t)stride;
}

/* A buffer with no type, no shape and no memory yet. */
static void hl_clear(halide_buffer_t *buffer, halide_dimension_t *dim, int dimensions) {
    memset((void *)buffer, 0, sizeof *buffer);
    memset((void *)dim, 0, (size_t)dimensions * sizeof *dim);
    buffer->dimensions = dimensions;
    buffer->dim = dim;
}

static inline int hl_popcount(uint64_t bits) {
    int count = 0;
    for (; bits; bits &= bits - 1) count++;
    return count;
}

static inline int hl_bit_length(uint64_t bits) {
    int length = 0;
    for (; bits; bits >>= 1) length++;
    return length;
}

/* The nearest float16, with ties to even. */
static uint16_t hl_half_bits(float value) {
    uint32_t bits, sign, size;
    memcpy(&bits, &value, sizeof bits);
    sign = bits >> 16 & 0x8000;
    size = bits & 0x7FFFFFFF;
    if (size > 0x7F800000) return (uint16_t)(sign | 0x7E00 | (size >> 13 & 0x3FF)); /* NaN */
    if (size >= 0x47800000) return (uint16_t)(sign | 0x7C00); /* from 2^16 up, infinity */
    if (size < 0x38800000) return (uint16_t)(sign | (uint32_t)rintf(fabsf(value) * 16777216.0f)); /* steps of 2^-24 */
    size -= (127 - 15) << 23; /* the exponents' biases differ */
    return (uint16_t)(sign | (size + 0xFFF + (size >> 13 & 1)) >> 13);
}

/* Rounding to the nearest float first could make a tie of what was none. Rounding to an odd one cannot. */
static uint16_t hl_half_bits_of_double(double value) {
    float narrow = (float)value;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    if (fabs((double)narrow) > fabs(value)) bits = (bits - 1) | 1;
    if (fabs((double)narrow) < fabs(value)) bits |= 1;
    memcpy(&narrow, &bits, sizeof bits);
    return hl_half_bits(narrow);
}

static float hl_half_of(uint16_t half) {
    const uint32_t size = half & 0x7FFFu;
    const uint32_t bits = size >= 0x7C00 ? size << 13 | 0x7F800000 : (size << 13) + ((127 - 15) << 23);
    float value;
    memcpy(&value, &bits, sizeof value);
    if (size < 0x400) value = (float)size / 16777216.0f;
    return half & 0x8000 ? -value : value;
}
