/* One argument, as the pipeline takes it. */
typedef struct hl_argument {
    union {
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
        float f32;
        double f64;
    } scalar;
    Py_buffer view; /* while this is held, the array can be neither freed nor resized */
    halide_buffer_t buffer;
    halide_dimension_t dim[HL_MOST_DIMENSIONS];
} hl_argument;

/* A call that is under way. The GIL guards the list of them. */
typedef struct hl_running {
    struct hl_running *next;
    unsigned long thread;
    bool is_sure; /* that the message is its own */
    char message[1024];
} hl_running;

static hl_running *hl_all_running = NULL;
static halide_error_handler_t hl_earlier_handler = NULL;

/* A fault in a parallel loop may be told on a helper thread. Without a user_context nothing says whose it is, so every
 * call gets it, and only one that fails will read it. */
static void hl_note_error(void *user_context, const char *message) {
    const PyGILState_STATE state = PyGILState_Ensure();
    hl_running *call, *owner = NULL;
    const bool is_ours = hl_all_running != NULL;
    for (call = hl_all_running; call; call = call->next)
        if (user_context ? user_context == call : call->thread == PyThread_get_thread_ident()) owner = call;
    for (call = hl_all_running; call; call = call->next) {
        if (owner ? call != owner : call->is_sure) continue;
        PyOS_snprintf(call->message, sizeof call->message, "%s", message);
        call->is_sure = call == owner;
    }
    PyGILState_Release(state);
    if (!is_ours) hl_earlier_handler(user_context, message);
}

/* As NumPy spells it. */
static void hl_spell_type(char text[16], halide_type_t type) {
    static const char *const kinds[] = {"int", "uint", "float", "handle", "bfloat"};
    PyOS_snprintf(text, 16, type.bits == 1 ? "bool" : "%s%d", kinds[type.code], type.bits);
}

/* The functions that read an argument return false once they have raised an exception. */
static bool hl_refuse(PyObject *exception, const char *name, const char *words, halide_type_t type, PyObject *given) {
    char wanted[16];
    hl_spell_type(wanted, type);
    PyErr_Clear();
    if (exception == PyExc_TypeError)
        PyErr_Format(exception, "%s must be %s %s, not %s.", name, words, wanted, Py_TYPE(given)->tp_name);
    else
        PyErr_Format(exception, "%s is %R, which is %s %s.", name, given, words, wanted);
    return false;
}

static bool hl_read_integer(const char *name, halide_type_t type, PyObject *given, hl_argument *argument) {
    const bool is_numpy_bool = strncmp(Py_TYPE(given)->tp_name, "numpy.bool", 10) == 0;
    PyObject *number = is_numpy_bool ? PyNumber_Long(given) : PyNumber_Index(given);
    uint64_t bits, above_lowest;
    if (!number) return hl_refuse(PyExc_TypeError, name, "a whole number of type", type, given);
    bits = type.code == halide_type_int ? (uint64_t)PyLong_AsLongLong(number) : PyLong_AsUnsignedLongLong(number);
    Py_DECREF(number);
    above_lowest = type.code == halide_type_int ? bits + (UINT64_C(1) << (type.bits - 1)) : bits;
    if (PyErr_Occurred() || above_lowest > UINT64_MAX >> (64 - type.bits))
        return hl_refuse(PyExc_OverflowError, name, "outside the range of", type, given);
    if (type.bits <= 8) argument->scalar.u8 = (uint8_t)bits;
    if (type.bits == 16) argument->scalar.u16 = (uint16_t)bits;
    if (type.bits == 32) argument->scalar.u32 = (uint32_t)bits;
    if (type.bits == 64) argument->scalar.u64 = bits;
    return true;
}

static bool hl_read_float(const char *name, halide_type_t type, PyObject *given, hl_argument *argument) {
    const double number = PyFloat_AsDouble(given);
    char *const bytes = (char *)&argument->scalar;
    bool fits = !PyErr_Occurred();
    if (!fits && !PyErr_ExceptionMatches(PyExc_OverflowError))
        return hl_refuse(PyExc_TypeError, name, "a number of type", type, given);
    if (type.bits == 64) {
        argument->scalar.f64 = number;
    } else if (type.bits == 16 && type.code == halide_type_float) {
        fits = fits && PyFloat_Pack2(number, bytes, PY_LITTLE_ENDIAN) == 0;
    } else {
        fits = fits && PyFloat_Pack4(number, bytes, PY_LITTLE_ENDIAN) == 0;
    }
    if (type.code == halide_type_bfloat) { /* the upper half of that float, with ties rounded to even */
        const uint32_t bits = argument->scalar.u32;
        argument->scalar.u16 = (uint16_t)(number != number ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
        fits = fits && (isinf(number) || (argument->scalar.u16 & 0x7FFF) != 0x7F80);
    }
    return fits || hl_refuse(PyExc_OverflowError, name, "outside the range of", type, given);
}

/* The buffer protocol has no letter for bfloat16, so such an array is given as its bits. */
static bool hl_holds(const Py_buffer *view, halide_type_t type) {
    const char *format = view->format ? view->format : "B";
    const char *letters = type.code == halide_type_int ? "bhilqn" : type.code == halide_type_float ? "efd" : "BHILQN";
    if (*format == '@' || *format == '=' || *format == (PY_LITTLE_ENDIAN ? '<' : '>')) format++;
    if (type.bits == 1) letters = "?";
    return strlen(format) == 1 && strchr(letters, *format) && view->itemsize == (type.bits + 7) / 8;
}

static bool hl_read_shape(const char *name, hl_argument *argument) {
    const Py_buffer *view = &argument->view;
    Py_ssize_t dense = view->itemsize;
    for (int d = 0; d < view->ndim; d++) {
        const int axis = view->ndim - 1 - d;
        const Py_ssize_t extent = view->shape[axis];
        /* Along an axis of one element, NumPy may report any stride. */
        const Py_ssize_t bytes = view->strides && extent > 1 ? view->strides[axis] : dense;
        const Py_ssize_t stride = bytes / view->itemsize;
        if (bytes % view->itemsize || extent > INT32_MAX || (extent > 1 && stride != (int32_t)stride)) {
            PyErr_Format(PyExc_ValueError, "%s's axis %d needs a length, and a stride in whole elements, below 2^31.",
                         name, axis);
            return false;
        }
        argument->dim[d].extent = (int32_t)extent;
        argument->dim[d].stride = (int32_t)stride;
        dense *= extent;
    }
    return true;
}

static bool hl_read_array(const char *name, const halide_filter_argument_t *wanted, PyObject *given,
                          hl_argument *argument) {
    Py_buffer *view = &argument->view;
    const char *advice = wanted->type.code == halide_type_bfloat ? "an array, viewed as uint16, of" : "an array of";
    char type[16];
    hl_spell_type(type, wanted->type);
    if (PyObject_GetBuffer(given, view, PyBUF_RECORDS_RO) != 0)
        return hl_refuse(PyExc_TypeError, name, advice, wanted->type, given);
    if (!hl_holds(view, wanted->type)) {
        PyErr_Format(PyExc_TypeError, "%s must be %s %s, but its elements have %zd bytes and the format '%s'.", name,
                     advice, type, view->itemsize, view->format ? view->format : "B");
        return false;
    }
    if (view->ndim != wanted->dimensions) {
        PyErr_Format(PyExc_ValueError, "%s must have %d dimensions, but it has %d.", name, wanted->dimensions,
                     view->ndim);
        return false;
    }
    if (view->readonly && wanted->kind == halide_argument_kind_output_buffer) {
        PyErr_Format(PyExc_ValueError, "%s is an output, but the array is read-only.", name);
        return false;
    }
    /* An empty array may have no address, which would make a bounds query of the call. */
    argument->buffer.host = (uint8_t *)(view->buf ? view->buf : (void *)&argument->scalar);
    argument->buffer.type = wanted->type;
    argument->buffer.dimensions = view->ndim;
    argument->buffer.dim = argument->dim;
    return hl_read_shape(name, argument);
}

/* `addresses` has a free place before it, for the user_context. */
static PyObject *hl_run(int (*function)(void **), void **addresses, bool has_user_context) {
    hl_running call = {hl_all_running, PyThread_get_thread_ident(), false, "The pipeline failed."};
    hl_running **link = &hl_all_running;
    void *user_context = &call;
    PyObject *exception = PyExc_RuntimeError;
    int code;
    addresses[-1] = &user_context;
    hl_all_running = &call;
    Py_BEGIN_ALLOW_THREADS
    code = function(addresses - has_user_context);
    Py_END_ALLOW_THREADS
    while (*link != &call) link = &(*link)->next;
    *link = call.next;
    if (code == 0) Py_RETURN_NONE;
    if (code == halide_error_code_param_too_small || code == halide_error_code_param_too_large)
        exception = PyExc_ValueError;
    if (code == halide_error_code_out_of_memory) exception = PyExc_MemoryError;
    return PyErr_Format(exception, "%s (error %d)", call.message, code);
}

static PyObject *hl_convert_and_run(int (*function)(void **), const halide_filter_metadata_t *metadata,
                                    PyObject **given) {
    const bool has_user_context = metadata->num_arguments > HL_ARGUMENTS;
    hl_argument arguments[HL_ARGUMENTS];
    void *addresses[1 + HL_ARGUMENTS];
    PyObject *result = NULL;
    bool is_well = true;
    memset((void *)arguments, 0, sizeof arguments);
    for (int i = 0; i < HL_ARGUMENTS && is_well; i++) {
        const halide_filter_argument_t *wanted = &metadata->arguments[has_user_context + i];
        const bool is_array = wanted->kind != halide_argument_kind_input_scalar;
        addresses[1 + i] = is_array ? (void *)&arguments[i].buffer : (void *)&arguments[i].scalar;
        if (is_array)
            is_well = hl_read_array(hl_names[i], wanted, given[i], &arguments[i]);
        else if (wanted->type.code == halide_type_int || wanted->type.code == halide_type_uint)
            is_well = hl_read_integer(hl_names[i], wanted->type, given[i], &arguments[i]);
        else
            is_well = hl_read_float(hl_names[i], wanted->type, given[i], &arguments[i]);
    }
    if (is_well) result = hl_run(function, addresses + 1, has_user_context);
    for (int i = 0; i < HL_ARGUMENTS; i++) PyBuffer_Release(&arguments[i].view);
    return result;
}
