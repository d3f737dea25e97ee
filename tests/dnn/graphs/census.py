"""Which kernels and fusions a lowered program really has. A graph that was drawn for one may well get another."""

import operator
from collections import Counter

import numpy as np

from dnn.kernels.epilogue import Epilogue
from dnn.kernels.registry import KERNELS
from dnn.layers import OPERATORS, Kind

FAST_KERNELS = {kernel.name for kernel in KERNELS}
QUANTIZED_KERNELS = {kernel.name for kernel in KERNELS if np.float32 not in kernel.dtypes} | {"few bits"}
QUANTIZING = {"Rescale", "Saturate", "Quantize", "Dequantize", "Lookup"}
"""These and those kernels are drawn by `quantized.py`."""
NEVER_ON_FLOATS_ALONE = {
    *("And", "Or", "Xor", "Not", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift", "Where"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"),
}
FUSABLE = {name for name, each in OPERATORS.items() if each.kind is Kind.ELEMENTWISE} - NEVER_ON_FLOATS_ALONE
FUSABLE -= {*QUANTIZING, "Widen"}
COPIES = "elementwise", "transposition"
REWRITES = {"swish", "square", "cube", "multiply-add"}
FEATURES = {
    *(f"kernel: {name}" for name in (*FAST_KERNELS - QUANTIZED_KERNELS, "generic", *COPIES)),
    *(f"fused: {name}" for name in (*FUSABLE, *REWRITES, "bias", "gain")),
    *("graph: folded into weights", "graph: written into a concatenation", "graph: several outputs", "graph: NaN"),
}


def census(case, program):
    """How often each feature occurs."""
    found = Counter()
    for call in program.actions:
        parts, _ = call.key
        nodes = [node for node in case.nodes if call in program.of_layer[node.outputs[0]]]
        name = parts[0].__name__.lower() if call.is_trusted else "generic"
        if name not in COPIES and call.layer in program.kernels:
            name = program.kernels[call.layer]
        found[f"kernel: {name}"] += 1
        if name not in FAST_KERNELS or not call.is_trusted:
            continue
        chain = next(part for part in parts if isinstance(part, Epilogue)).cache_key
        operations = [_operation_name(cache_key) for cache_key, *_ in chain]
        found.update(f"fused: {operation}" for operation in operations)
        found[f"swish straight after: {name}"] += operations[:2] == ["Sigmoid", "swish"] or (
            name == "standardized" and operations[:3] == ["gain", "Sigmoid", "swish"]
        )
        own = sum(operation in ("bias", "gain") for operation in operations)
        found["graph: folded into weights"] += (
            name not in ("expansion", "separable", "attention") and len(operations) - own < len(nodes) - 1
        )
        found["graph: written into a concatenation"] += call.outputs[0].stored.storage.within is not None
    found["graph: several outputs"] += len(case.outputs) > 1
    found["graph: NaN"] += any(np.isnan(case.values[name]).any() for name in case.outputs)
    return +found


def _operation_name(cache_key):
    return (
        cache_key[0]
        if isinstance(cache_key, tuple)
        else {operator.add: "bias", operator.mul: "gain"}.get(cache_key, cache_key)
    )
