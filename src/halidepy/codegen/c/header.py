"""A function's header, which stands alone in C99 and in C++."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from string import Template

from halidepy.codegen.c.names import argument_names, c_type, in_comment
from halidepy.ir.expr import Const
from halidepy.ir.function import Parameter
from halidepy.ir.message import ErrorCode
from halidepy.ir.signature import Signature
from halidepy.target import Target


def runtime_declarations() -> str:
    codes = ",\n".join(f"    halide_error_code_{code.name.lower()} = {code.value}" for code in ErrorCode)
    return Template(Path(__file__).with_name("runtime.h").read_text("utf-8")).substitute(error_codes=codes)


def prototype(signature: Signature) -> str:
    parameters = ["void *user_context"] * signature.has_user_context + [
        f"{c_type(each.type)} {name}" if each.dimensions is None else f"halide_buffer_t *{name}"
        for each, name in argument_names(signature.arguments).items()
    ]
    return f"int {signature.name}({', '.join(parameters)})"


def header(signature: Signature, targets: Sequence[Target]) -> str:
    name, names = signature.name, argument_names(signature.arguments)
    arguments = "".join(f" *   {names[each]}: {described(signature, each)}\n" for each in signature.arguments)
    return f"""/* Written by halidepy, for {" or ".join(map(str, targets))}. */
#ifndef HALIDEPY_{name}_FUNCTION_H
#define HALIDEPY_{name}_FUNCTION_H

{runtime_declarations()}
#ifdef __cplusplus
extern "C" {{
#endif

/* Returns 0, or a halide_error_code_t. Any number of threads may call it at once.
 *
{arguments} */
{prototype(signature)};

/* The same, given each buffer and the address of each scalar. */
int {name}_argv(void **arguments);
const struct halide_filter_metadata_t *{name}_metadata(void);

#ifdef __cplusplus
}}
#endif
#endif
"""


def described(signature: Signature, argument: Parameter) -> str:
    words = f"{'output' if argument in signature.outputs else 'input'}, {argument.type}"
    if argument.dimensions is None:
        return words
    fixed = {var: each.value for var, each, _ in signature.record(argument).constraints if isinstance(each, Const)}
    shapes = [argument.shape(dimension) for dimension in range(argument.dimensions)]
    words += f", extents {{{', '.join(str(fixed.get(shape.extent, 'any')) for shape in shapes)}}}"
    if any(shape.stride in fixed for shape in shapes):
        words += f", strides {{{', '.join(str(fixed.get(shape.stride, 'any')) for shape in shapes)}}}"
    return words + f' ("{in_comment(argument.name)}")' * (not argument.name.isidentifier())


def registration(signature: Signature) -> str:
    """C++ that announces the function to a program that can run any pipeline, such as Halide's RunGen."""
    name = signature.name
    return f"""// Written by halidepy.
struct halide_filter_metadata_t;

extern "C" {{
int {name}_argv(void **arguments);
const halide_filter_metadata_t *{name}_metadata();
void halide_register_argv_and_metadata(int (*)(void **), const halide_filter_metadata_t *, const char *const *);
}}

static const bool {name}_is_registered =
    (halide_register_argv_and_metadata({name}_argv, {name}_metadata(), nullptr), true);
"""
