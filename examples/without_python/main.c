/* Sharpens a picture with a pipeline, and classifies it with a network. It runs with no Python. */
#include <stdio.h>

#include "sharpen.h"
#include "stripes.h"

enum { WIDTH = 96, HEIGHT = 64 };
static uint8_t pixels[HEIGHT][WIDTH], sharpened[HEIGHT][WIDTH];

/* Describes an array with no gaps. The extents are in Halide's order: x first, as the last of C's indices. */
static halide_buffer_t buffer_of(void *data, halide_type_t type, int rank, halide_dimension_t *shape) {
    halide_buffer_t buffer = {0};
    for (int d = 0; d < rank; d++) shape[d].stride = d ? shape[d - 1].stride * shape[d - 1].extent : 1;
    buffer.host = data;
    buffer.type = type;
    buffer.dimensions = rank;
    buffer.dim = shape;
    return buffer;
}

static void report(void *user_context, const char *message) {
    (void)user_context;
    printf("refused: %s\n", message);
}

int main(void) {
    const halide_type_t bytes = {halide_type_uint, 8, 1}, floats = {halide_type_float, 32, 1};
    halide_dimension_t shape[] = {{.extent = WIDTH}, {.extent = HEIGHT}, {.extent = 1}, {.extent = 1}};
    halide_dimension_t score_shape[] = {{.extent = 2}, {.extent = 1}};
    float scores[2];

    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++) pixels[y][x] = x / 8 % 2 ? 160 : 80;
    halide_set_error_handler(report);

    halide_buffer_t picture = buffer_of(pixels, bytes, 2, shape), result = buffer_of(sharpened, bytes, 2, shape);
    if (sharpen(&picture, 2.0f, &result)) return 1;
    printf("an edge of %d to %d is now %d to %d\n", pixels[0][7], pixels[0][8], sharpened[0][7], sharpened[0][8]);

    /* The model's 1x1x64x96 is {96, 64, 1, 1} here, as stripes.h says. */
    halide_buffer_t batch = buffer_of(sharpened, bytes, 4, shape), answer = buffer_of(scores, floats, 2, score_shape);
    if (stripes(&batch, &answer)) return 1;
    printf("the stripes are %s\n", scores[0] > scores[1] ? "upright" : "level");

    return stripes(&result, &answer) == halide_error_code_bad_dimensions ? 0 : 1;
}
