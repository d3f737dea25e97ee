"""A Python extension module around an exported function, as source for C or C++.

`extension.h` does the work, for any function, by reading its metadata. This file adds what needs the function's name.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from halidepy.codegen.c.header import described, header
from halidepy.codegen.c.names import argument_names, c_string
from halidepy.ir.signature import Signature
from halidepy.target import Target


def python_extension(signature: Signature, targets: Sequence[Target]) -> str:
    name, names = signature.name, argument_names(signature.arguments)
    manual = f"{name}({', '.join(names.values())})\n--\n\nFills the outputs. An array's last axis is x.\n\n"
    manual += "\n".join(f"{word}: {described(signature, each)}" for each, word in names.items())
    addresses = ", ".join(f"&hl_objects[{position}]" for position in range(len(names)))
    return f"""#define PY_SSIZE_T_CLEAN
#include <Python.h>

{header(signature, targets)}
#define HL_ARGUMENTS {len(names)}
#define HL_MOST_DIMENSIONS {max(each.dimensions or 1 for each in signature.buffers)}
static const char *const hl_names[] = {{{", ".join(map(c_string, names.values()))}, NULL}};

{Path(__file__).with_name("extension.h").read_text("utf-8")}
static PyObject *hl_function(PyObject *hl_self, PyObject *hl_by_position, PyObject *hl_by_name) {{
    PyObject *hl_objects[HL_ARGUMENTS];
    (void)hl_self;
    if (!PyArg_ParseTupleAndKeywords(hl_by_position, hl_by_name, "{"O" * len(names)}:{name}", (char **)hl_names,
                                     {addresses}))
        return NULL;
    return hl_convert_and_run({name}_argv, {name}_metadata(), hl_objects);
}}

static PyMethodDef hl_methods[] = {{
    {{"{name}", (PyCFunction)(void (*)(void))hl_function, METH_VARARGS | METH_KEYWORDS,
     {c_string(manual)}}},
    {{NULL, NULL, 0, NULL}},
}};

static PyModuleDef hl_module = {{PyModuleDef_HEAD_INIT, "{name}", NULL, -1, hl_methods, NULL, NULL, NULL, NULL}};

PyMODINIT_FUNC PyInit_{name}(void) {{
    if (!hl_earlier_handler) hl_earlier_handler = halide_set_error_handler(hl_note_error);
    return PyModule_Create(&hl_module);
}}
"""
