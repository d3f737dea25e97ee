"""One self-contained file of C: the header, the handlers, the helpers that are used, and the three functions."""

from __future__ import annotations

from pathlib import Path

from halidepy.codegen.c.header import header
from halidepy.codegen.c.names import c_type
from halidepy.codegen.c.source.function import Function
from halidepy.codegen.c.source.helpers import Helpers
from halidepy.codegen.c.source.metadata import metadata_function
from halidepy.ir.program import Program
from halidepy.ir.signature import Signature
from halidepy.lower.bounds.c_arguments import c_layouts
from halidepy.lower.passes import PASSES, lower
from halidepy.lower.state import Lowering
from halidepy.target import Target, TargetFeature

_SHARED_UNTIL = "constant_extents"
_THEN = {"flatten", "trim_loops", "lifetimes", "simplify_offsets", "partition", "unroll", "simplify_copies"}
_THEN |= {"transcendentals"}
"""The other passes make vectors, or rearrange the loops for their sake into what the schedule never said."""

_OPENING = """
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each operation on floats is rounded on its own. strict_float, and the polynomials for exp and its like, need that. */
#if defined(__FAST_MATH__)
#error "Compile this file without -ffast-math."
#elif defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#endif

/* A pipeline may well make a comparison that always holds, or compute values that it never uses. And a compiler cannot
 * see what bounds inference has proved: that a branch which would run off an array is never taken. */
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Warray-bounds"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Waggressive-loop-optimizations"
#pragma GCC diagnostic ignored "-Wbool-compare"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

void halide_error(void *user_context, const char *text);
void halide_print(void *user_context, const char *text);
void *halide_malloc(void *user_context, size_t bytes);
void halide_free(void *user_context, void *memory);
"""
_CLOSING = "#ifdef __cplusplus\n}\n#endif\n"


def c_source(signature: Signature, program: Program, target: Target) -> str:
    helpers = Helpers()
    function = Function(helpers, signature, program, _scalar_loops(program, target))
    definition, has_runtime = function.definition(), not target.has_feature(TargetFeature.NoRuntime)
    parts = [
        header(signature, [target]) + _OPENING,
        *(prototype + "\n" for prototype in function.externs.values()),
        *([Path(__file__).with_name("handlers.h").read_text("utf-8")] if has_runtime else []),
        *helpers.needed_by(definition),
        definition,
        _argv_function(signature),
        metadata_function(helpers, signature, target),
        _CLOSING,
    ]
    return "\n".join(parts)


def _scalar_loops(program: Program, target: Target) -> Lowering:
    lowering = lower(program, target, c_layouts(program), _SHARED_UNTIL)
    for each in PASSES:
        if each.name in _THEN:
            lowering = each.run(lowering)
    return lowering


def _argv_function(signature: Signature) -> str:
    casts = ["*(void **)"] * signature.has_user_context + [
        f"*({c_type(each.type)} *)" if each.dimensions is None else "(halide_buffer_t *)"
        for each in signature.arguments
    ]
    values = ",".join(f"\n        {cast}hl_arguments[{position}]" for position, cast in enumerate(casts))
    return f"int {signature.name}_argv(void **hl_arguments) {{\n    return {signature.name}({values});\n}}\n"
