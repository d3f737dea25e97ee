"""Every fast kernel. To add one, write its module and list it here; `tests/dnn/graphs` should then draw it too."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dnn.kernels import (
    channelwise,
    contraction,
    direct,
    few_bits,
    instance_norm,
    integer,
    narrow,
    planar,
    product,
    rows,
    transposed,
    windows,
    winograd,
)
from dnn.kernels.fused import attention, expansion, separable
from dnn.kernels.site import Site
from dnn.optimize.layout import BYTES


class Kernel(NamedTuple):
    """One entry of the registry. Of the kernels that apply to a site, the one with the fewest cycles is taken.

    What `applies` answers must hold at every size of the input. `cycles` is an estimate for typical sizes.
    """

    name: str
    operators: tuple[str, ...]
    applies: Callable[[Site], bool]
    add: Callable[[Site], None]
    """Packs its weights, chooses its tile, and adds its calls."""
    cycles: Callable[[Site], float] = lambda _: 0
    """Zero if it is the best wherever it applies. Of several such, the first listed wins."""
    following: Callable[[Site], int] = lambda _: 0
    """For a fused kernel, how many of the following groups it computes too."""
    dtypes: tuple[DTypeLike, ...] = (np.float32,)
    """The types that its first input may have."""


KERNELS = (
    Kernel("separable", ("Conv",), separable.applies, separable.add, following=separable.groups_after),
    Kernel("expansion", ("Conv",), expansion.applies, expansion.add, following=lambda _: 1),
    Kernel("attention", ("MatMul",), attention.applies, attention.add, following=attention.groups_after),
    Kernel("depthwise", ("Conv",), windows.is_depthwise, windows.add_depthwise),
    Kernel("narrow groups", ("Conv",), narrow.applies, narrow.add),
    Kernel("planar", ("Conv",), planar.applies, planar.add, planar.cycles),
    Kernel("convolution", ("Conv",), direct.applies, direct.add, direct.cycles),
    Kernel("winograd", ("Conv",), winograd.applies, winograd.add, winograd.cycles),
    Kernel("transposed", ("ConvTranspose",), direct.applies, transposed.add),
    Kernel("pooling", ("MaxPool", "AveragePool"), windows.is_pooling, windows.add_pooling),
    Kernel("pooling of bytes", ("MaxPool",), windows.is_pooling, windows.add_pooling, dtypes=BYTES),
    Kernel("integer depthwise", ("ConvInteger",), integer.is_depthwise, integer.add_depthwise, dtypes=BYTES),
    Kernel(
        "integer convolution",
        ("ConvInteger",),
        integer.is_convolution,
        integer.add_convolution,
        integer.direct_cycles,
        dtypes=BYTES,
    ),
    Kernel(
        "integer winograd",
        ("ConvInteger",),
        integer.suits_winograd,
        integer.add_winograd,
        winograd.cycles,
        dtypes=BYTES,
    ),
    Kernel("integer product", ("MatMulInteger",), integer.is_product, integer.add_product, dtypes=BYTES),
    Kernel("few bits", ("MatMulNBits",), few_bits.applies, few_bits.add),
    Kernel("global pooling", ("GlobalAveragePool", "ReduceMean"), windows.is_global, windows.add_global),
    Kernel("packed product", ("Gemm", "MatMul"), product.can_be_packed, product.add_packed),
    Kernel("product", ("Gemm", "MatMul", "Einsum"), contraction.applies, contraction.add),
    Kernel("instance norm", ("InstanceNormalization",), instance_norm.applies, instance_norm.add),
    Kernel("softmax", rows.SOFTMAXES, rows.is_along_rows, rows.add_softmax),
    Kernel("standardized", rows.NORMALIZATIONS, rows.is_along_rows, rows.add_standardized),
    Kernel("channelwise", channelwise.OPERATORS, channelwise.applies, channelwise.add),
    Kernel("reduced", tuple(rows.REDUCING), rows.reduces_rows, rows.add_reduced),
)


def best_for(site: Site) -> Kernel | None:
    """The fast kernel for a group of steps, or None if it has none. On a GPU no group has one."""
    tensors = [*(site.step.outputs or ()), *filter(None, site.step.inputs[:1])]
    if site.calls.machine.is_gpu or len(tensors) != 2 or any(each.is_empty for each in tensors):
        return None
    offered = (each for each in KERNELS if site.step.node.op in each.operators and tensors[1].dtype in each.dtypes)
    fitting = [kernel for kernel in offered if kernel.applies(site)]
    return min(fitting, key=lambda kernel: kernel.cycles(site)) if fitting[1:] else next(iter(fitting), None)
