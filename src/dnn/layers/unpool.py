"""OpenCV's MaxUnpool, which differs from ONNX's in numbering the elements of each plane, in floats."""

import halidepy as hl
from dnn.errors import expect
from dnn.layers.registry import operator
from dnn.layers.tensor import ExprLike, Index, Tensor, fold


@operator("Unpool")
def unpool(
    x: Tensor, places: Tensor, like: Tensor | None = None, *, kernel: list[int], strides: list[int], pads: list[int]
) -> Tensor:
    """Put each maximum back where the pooling found it, among zeros. `like` is the shape that was pooled.

    Rather than scatter, each output asks the few windows that covered it whether it was their maximum.
    """
    expect(
        x.rank == 4 and places.shape == x.shape, f"values {x.shape} and indices {places.shape} must match, in 4 axes"
    )
    expect(min(kernel + strides) > 0, "the kernel and the strides must be positive")
    sizes = [
        (size - 1) * stride + span - 2 * pad for size, stride, span, pad in zip(x.shape[2:], strides, kernel, pads)
    ]
    sizes = like.ints()[2:] if like else sizes
    expect(len(sizes) == 2, "the third input must have 4 axes")

    def claim(so_far: ExprLike, i: Index, r: Index) -> ExprLike:
        window = [hl.clamp((i[2 + a] + pads[a]) // strides[a] - r[a], 0, x.shape[2 + a] - 1) for a in (0, 1)]
        source = (i[0], i[1], *window)
        return hl.select(hl.i32(places[source]) == i[2] * sizes[1] + i[3], x[source], so_far)

    covering = [-(-span // stride) for span, stride in zip(kernel, strides)]
    return fold([*x.shape[:2], *sizes], x.dtype, covering, 0, claim, "unpool")
