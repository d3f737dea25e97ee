"""Running a pipeline's C source as C++, with OpenMP, AddressSanitizer and UBSan, in a process of its own."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import halidepy as hl
from halidepy.ir.function import Image
from tests.exported import CXX17, NO_WARNINGS, CBuffer, arguments_for_c, run

_SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
_REFUSED = 3

# Each argument gets a block of just its size, so that a stray access is seen. They come by stdin and leave by a file.
_MAIN = f"""
static void *receive(size_t bytes) {{
    void *block = malloc(bytes);
    if (fread(block, 1, bytes, stdin) != bytes) abort();
    return block;
}}

int main(int, char **words) {{
    const halide_filter_metadata_t *metadata = f_metadata();
    const int count = metadata->num_arguments;
    static void *arguments[256], *blocks[256];
    static int64_t *sizes[256]; // the block's length, and where in it the first element is
    for (int i = 0; i < count; i++) {{
        sizes[i] = (int64_t *)receive(16);
        arguments[i] = blocks[i] = receive(sizes[i][0]);
        if (metadata->arguments[i].kind == halide_argument_kind_input_scalar) continue;
        halide_buffer_t *buffer = (halide_buffer_t *)(arguments[i] = receive(sizeof(halide_buffer_t)));
        buffer->dim = (halide_dimension_t *)receive(buffer->dimensions * sizeof(halide_dimension_t));
        buffer->host = (uint8_t *)blocks[i] + sizes[i][1];
    }}
    if (f_argv(arguments)) return {_REFUSED};
    FILE *results = fopen(words[1], "wb");
    for (int i = 0; i < count; i++) fwrite(blocks[i], 1, sizes[i][0], results);
    return fclose(results);
}}
"""


def _block_of(value):
    """The bytes that it spans, and where among them it starts."""
    if not isinstance(value, Image):
        return value.tobytes(), 0
    array = value.array
    low, high = np.lib.array_utils.byte_bounds(array)
    block, start = bytearray(max(high - low, 0)), array.ctypes.data - low
    if array.size:
        np.ndarray(array.shape, array.dtype, block, start, array.strides)[...] = array
    return bytes(block), start if array.size else 0


def run_sanitized(pipeline, inputs, values, target=None):
    """`values` are Images and NumPy scalars, the outputs last."""
    blocks, sent = list(map(_block_of, values)), b""
    for value, (block, start) in zip(values, blocks):
        sent += np.int64([len(block), start]).tobytes() + block
        if isinstance(value, Image):
            buffer = CBuffer.of(value)
            sent += bytes(buffer) + buffer.shape.tobytes()
    with tempfile.TemporaryDirectory() as folder:
        source, program, results = (Path(folder, name) for name in ("f.cpp", "f", "results"))
        pipeline.compile_to_c(source, inputs, "f", target)
        source.write_text(source.read_text() + _MAIN)
        run("c++", *CXX17, *NO_WARNINGS, *_SANITIZERS, "-fopenmp", source, "-o", program)
        environment = os.environ | {"OMP_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"}
        done = subprocess.run([program, results], input=sent, capture_output=True, timeout=300, env=environment)
        if done.returncode == _REFUSED:
            raise hl.HalideError(done.stderr.decode(), "The C refused to run.")
        assert done.returncode == 0, done.stderr.decode()
        received = results.read_bytes()
    for position, (value, (block, start)) in enumerate(zip(values, blocks)):
        if position >= len(inputs) and (array := value.array).size:
            array[...] = np.ndarray(array.shape, array.dtype, received, start, array.strides)
        received = received[len(block) :]


def realize_sanitized(pipeline, buffers, target=None):
    run_sanitized(pipeline, *arguments_for_c(pipeline, buffers), target)
