/* For race_exported.py: calls `timed` for so many seconds, and at least once, and prints the time of each call.
 *
 * The file named N holds argument N: its rank, its extents and its elements. The last one's result is written out. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "timed.h"

enum { MOST = 8 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    static halide_buffer_t buffers[MOST];
    static halide_dimension_t shapes[MOST][MOST];
    const halide_filter_metadata_t *about = timed_metadata();
    void *arguments[MOST];
    size_t bytes = 0;

    for (int n = 0; n < about->num_arguments; n++) {
        FILE *file = fopen((char[]){'0' + n, 0}, "rb");
        halide_buffer_t *buffer = arguments[n] = &buffers[n];
        int32_t count = 1;
        buffer->type = about->arguments[n].type;
        buffer->dim = shapes[n];
        if (!file || !fread(&buffer->dimensions, 4, 1, file)) return 1;
        for (int d = 0; d < buffer->dimensions; count *= shapes[n][d++].extent) {
            shapes[n][d].stride = count;
            if (!fread(&shapes[n][d].extent, 4, 1, file)) return 1;
        }
        bytes = (size_t)count * buffer->type.bits / 8;
        buffer->host = malloc(bytes);
        if (n < about->num_arguments - 1 && !fread(buffer->host, bytes, 1, file)) return 1;
    }
    double end = now() + (argc > 1 ? atof(argv[1]) : 0);
    do {
        double start = now();
        if (timed_argv(arguments)) return 1;
        printf("%g\n", now() - start);
    } while (now() < end);
    return !fwrite(buffers[about->num_arguments - 1].host, bytes, 1, fopen("result", "wb"));
}
