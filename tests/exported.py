"""Calling exported functions as a C program would: link them into a shared library, and pass `halide_buffer_t`s."""

import ctypes
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import halidepy as hl
from halidepy.ir.function import Image
from halidepy.ir.signature import type_word
from halidepy.ir.types import TYPE_OF_DTYPE
from halidepy.lang.run import binding

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
NO_WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Werror")
C99, CXX17 = ("-x", "c", "-std=c99"), ("-x", "c++", "-std=c++17")


class CBuffer(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("type", ctypes.c_uint32),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.c_void_p),
        ("padding", ctypes.c_void_p),
    )

    @classmethod
    def of(cls, value):
        """From a NumPy array, whose last axis is x, or from a Buffer. `shape` has a row for each dimension."""
        image = value if isinstance(value, Image) else binding.as_image(value)
        array = image.array
        shape = np.array([*zip(image.mins, array.shape, image.strides, [0] * array.ndim)], np.int32).reshape(-1, 4)
        buffer = cls(
            0, None, array.ctypes.data, 0, type_word(TYPE_OF_DTYPE[array.dtype]), array.ndim, shape.ctypes.data
        )
        buffer.array, buffer.shape = array, shape
        return buffer

    @classmethod
    def query(cls, dtype, *extents):
        buffer = cls.of(np.empty(extents[::-1], dtype))
        buffer.host = None
        return buffer


def run(*command, **options):
    """Its output. It must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, f"{command} gave {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


class Linked:
    """Static libraries, objects or sources, linked and loaded. `errors` collects what the error handler is told."""

    def __init__(self, *files, flags=()):
        with tempfile.TemporaryDirectory() as folder:
            whole, shared = ["-Wl,--whole-archive", *files, "-Wl,--no-whole-archive"], f"{folder}/linked.so"
            run("cc", "-shared", "-fPIC", "-Wl,--no-undefined", *flags, "-o", shared, *whole, "-lpthread", "-lm")
            self.library = ctypes.CDLL(shared)
        self.errors = []
        self._handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)(self._note)
        self.library.halide_set_error_handler(self._handler)

    def _note(self, context, text):
        self.context = context
        self.errors.append(text.decode())

    def __call__(self, name, *values):
        """By the function's `_argv`. A scalar is a NumPy scalar of the right type."""
        held = [
            np.array(each)
            if isinstance(each, np.generic)
            else each
            if each is None or isinstance(each, CBuffer)
            else CBuffer.of(each)
            for each in values
        ]
        addresses = [
            each.ctypes.data if isinstance(each, np.ndarray) else each and ctypes.addressof(each) for each in held
        ]
        return self.library[f"{name}_argv"]((ctypes.c_void_p * len(values))(*addresses))

    def close(self):
        self.library.halide_shutdown_thread_pool()


@contextmanager
def linked(pipeline, arguments, name="f", target=None):
    with tempfile.TemporaryDirectory() as folder:
        pipeline.compile_to_static_library(Path(folder, name), arguments, name, target)
        library = Linked(Path(folder, f"{name}.a"))
    try:
        yield library
    finally:
        library.close()


def compiled_c(pipeline, arguments, name="f", target=None, flags=("-O1", *C99), beside=()):
    """The same, by way of C source."""
    with tempfile.TemporaryDirectory() as folder:
        pipeline.compile_to_c(source := Path(folder, f"{name}.c"), arguments, name, target)
        run("cc", "-c", "-fPIC", *NO_WARNINGS, *flags, source, "-o", source.with_suffix(".o"))
        return Linked(source.with_suffix(".o"), *beside, flags={"-fopenmp"} & set(flags))


def arguments_for_c(pipeline, buffers):
    """A random program's inputs, and the values of all its arguments. A buffer that is not dense gets any stride."""
    program = pipeline._program()
    values = [*map(binding.current_argument, program.inputs), *binding.given_outputs(program, buffers)]
    for parameter, value in zip(program.parameters, values):
        if isinstance(value, Image) and value.strides[:1] not in ((), (1,)):
            parameter.record = replace(parameter.record, has_any_stride=True)
    for func, record in program.funcs.items():  # it would be refused, and changes no result
        func.record = replace(record, schedule=replace(record.schedule, memoized=False))
    scalars = (each.type.dtype.type for each in program.parameters)
    return program.inputs, [each if isinstance(each, Image) else scalar(each) for each, scalar in zip(values, scalars)]


def realize_by_library(pipeline, buffers, target=None):
    inputs, values = arguments_for_c(pipeline, buffers)
    with linked(pipeline, inputs, target=target) as library:
        _call_and_query(library, values, len(inputs))


def realize_by_c(pipeline, buffers, target=None):
    inputs, values = arguments_for_c(pipeline, buffers)
    _call_and_query(compiled_c(pipeline, inputs, target=target), values, len(inputs))


def _call_and_query(library, values, inputs):
    if code := library("f", *values):
        raise hl.HalideError(library.errors[0], f"The code was {code}.")
    _check_query(library, values, inputs)


def _check_query(library, values, inputs):
    """The inputs were enough, so a bounds query must ask for no more."""
    queries = [CBuffer.of(each) if isinstance(each, Image) else each for each in values]
    asked = {n: each for n, each in enumerate(queries[:inputs]) if isinstance(each, CBuffer) and each.array.ndim}
    for each in asked.values():
        each.host = None
    if asked and library("f", *queries) == 0:
        for position, query in asked.items():
            image = values[position]
            for (first, extent, *_), low, length in zip(query.shape.tolist(), image.mins, image.array.shape):
                assert extent == 0 or low <= first <= first + extent <= low + length, "a query asks for too much"
