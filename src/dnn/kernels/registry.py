"""Every fast kernel. To add one, write its module and list it here; `tests/dnn/graphs` should then draw it too."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dnn.kernels import copies, direct, product, rows, transposed, windows, winograd
from dnn.kernels.fused import expansion
from dnn.kernels.site import Site


class Kernel(NamedTuple):
    """Whether it `applies` must not hang on the input in hand, and its `cycles` are those at typical sizes."""

    name: str
    operators: tuple[str, ...]
    applies: Callable[[Site], bool]
    add: Callable[[Site], None]
    """Packs its weights, chooses its tile, and adds its calls."""
    cycles: Callable[[Site], float] = lambda _: 0
    """Zero if it is the best wherever it applies. Of several such, the first listed wins."""
    takes_following: bool = False


KERNELS = (
    Kernel("expansion", ("Conv",), expansion.applies, expansion.add, takes_following=True),
    Kernel("depthwise", ("Conv",), windows.is_depthwise, windows.add_depthwise),
    Kernel("convolution", ("Conv",), direct.applies, direct.add, direct.cycles),
    Kernel("winograd", ("Conv",), winograd.applies, winograd.add, winograd.cycles),
    Kernel("transposed", ("ConvTranspose",), transposed.applies, transposed.add),
    Kernel("pooling", ("MaxPool", "AveragePool"), windows.is_pooling, windows.add_pooling),
    Kernel("global pooling", ("GlobalAveragePool", "ReduceMean"), windows.is_global, windows.add_global),
    Kernel("packed product", ("Gemm", "MatMul"), product.can_be_packed, product.add_packed),
    Kernel("product", ("MatMul",), product.is_batched, product.add_batched),
    Kernel("softmax", ("Softmax",), rows.is_along_rows, rows.add_softmax),
    Kernel("standardized", ("LayerNormalization",), rows.is_along_rows, rows.add_standardized),
    Kernel("average", ("ReduceMean",), rows.is_row_mean, rows.add_average),
    Kernel("copy", ("Transpose", "Slice", "Split"), copies.applies, copies.add),
)


def best_for(site: Site) -> Kernel | None:
    """All are for a CPU, and for float32."""
    tensors = [*(site.step.outputs or ()), *filter(None, site.step.inputs[:1])]
    has_extra_outputs = len(tensors) != 2 and site.step.node.op != "Split"
    if site.calls.machine.is_gpu or has_extra_outputs or any(t.dtype != np.float32 or t.is_empty for t in tensors):
        return None
    fitting = [kernel for kernel in KERNELS if site.step.node.op in kernel.operators and kernel.applies(site)]
    return min(fitting, key=lambda kernel: kernel.cycles(site)) if fitting[1:] else next(iter(fitting), None)
