"""Which kernels and fusions a lowered program really has. A graph that was drawn for one may well get another."""

import operator
import re
from collections import Counter

import numpy as np

from dnn.backends.halide_kernel import Kernel
from dnn.layers import OPERATORS, Kind

FAST_KERNELS = {
    *("convolution", "winograd", "depthwise", "expansion", "transposed", "max pool", "average pool"),
    *("packed product", "product", "softmax", "standardized", "average"),
}
NEVER_ON_FLOATS_ALONE = {
    *("And", "Or", "Xor", "Not", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift", "Where"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"),
}
FUSABLE = {name for name, each in OPERATORS.items() if each.kind is Kind.ELEMENTWISE} - NEVER_ON_FLOATS_ALONE
REWRITES = {"swish", "square", "multiply-add"}
FEATURES = {
    *(f"kernel: {name}" for name in (*FAST_KERNELS, "generic", "elementwise", "block", "unblock", "copy")),
    *(f"fused: {name}" for name in (*FUSABLE, *REWRITES, "bias", "gain")),
    *("graph: folded into weights", "graph: written into a concatenation", "graph: several outputs", "graph: NaN"),
}


def census(case, program):
    """How often each feature occurs."""
    found = Counter()
    for kernel in program.actions:
        assert isinstance(kernel, Kernel)
        # The first part of its meaning says what kind of kernel it is, and the second lists its chain's operations.
        kind, chain, _ = kernel.meaning
        nodes = [node for node in case.nodes if any(each is kernel for each in program.of_layer[node.outputs[0]])]
        name = _kernel_name(kind, kernel, nodes, case)
        found[f"kernel: {name}"] += 1
        if name not in FAST_KERNELS:
            continue
        operations = [_operation_name(meaning) for meaning, *_ in chain]
        found.update(f"fused: {operation}" for operation in operations)
        found[f"swish straight after: {name}"] += operations[:2] == ["Sigmoid", "swish"] or (
            name == "standardized" and operations[:3] == ["gain", "Sigmoid", "swish"]
        )
        own = sum(operation in ("bias", "gain") for operation in operations)
        found["graph: folded into weights"] += name != "expansion" and len(operations) - own < len(nodes) - 1
        found["graph: written into a concatenation"] += kernel.outputs[0].storage.within is not None
    found["graph: several outputs"] += len(case.outputs) > 1
    found["graph: NaN"] += any(np.isnan(case.values[name]).any() for name in case.outputs)
    return +found


def _kernel_name(kind, kernel, nodes, case):
    if isinstance(kind, str):
        return kind
    if kind[0] in ("elementwise", "definition"):
        return kind[0].replace("definition", "generic")
    name = re.match("[a-z]+", kernel.pipeline()[0].outputs()[0].name())[0]
    if name == "windows":
        if nodes[0].op == "Conv":
            return "expansion" if sum(node.op == "Conv" for node in nodes) == 2 else "depthwise"
        return "max pool" if nodes[0].op == "MaxPool" else "average pool"
    return "packed product" if name == "product" and nodes[0].inputs[1] in case.constant_names else name


def _operation_name(meaning):
    return (
        meaning[0] if isinstance(meaning, tuple) else {operator.add: "bias", operator.mul: "gain"}.get(meaning, meaning)
    )
