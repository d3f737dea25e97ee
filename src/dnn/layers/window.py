"""The geometry of a sliding window, which convolution and pooling share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dnn import limits
from dnn.errors import expect
from dnn.layers.indexing import one_of
from dnn.layers.movement import padded
from dnn.layers.tensor import ExprLike, Index, Shape, Tensor
from dnn.sizes import ceil_div, is_fixed, maximum, minimum, same


@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis, in NumPy's order, with auto_pad and ceil_mode resolved.

    Along an axis, tap k of output o is at input position `o * stride + k * dilation - before`. `before` and `after`
    are the declared padding; under ceil_mode the last window may reach past `after`. In a transposed convolution the
    roles swap: tap k of *input* o lands on that position of the output, and the padding may be negative.
    """

    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape
    input: Shape
    output: Shape
    groups: int = 1
    ceil_mode: bool = False

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    def offsets(self, position: Sequence[ExprLike], tap: Sequence[ExprLike]) -> Index:
        """Where a tap is, counted from the start of the padding."""
        return tuple(o * s + k * d for o, s, k, d in zip(position, self.strides, tap, self.dilations, strict=True))

    def positions(self, position: Sequence[ExprLike], tap: Sequence[ExprLike]) -> Index:
        """Where a tap is, counted from the first element."""
        return tuple(offset - before for offset, before in zip(self.offsets(position, tap), self.before))

    def pad(self, x: Tensor, fill: float) -> Tensor:
        """`x` with all the padding that the windows reach, to be indexed by `offsets`."""
        sizes = [self._reach(axis) if self.is_padded(axis) else size for axis, size in enumerate(x.shape[2:])]
        return padded(x, (0, 0, *self.before), (*x.shape[:2], *sizes), fill)

    def is_padded(self, axis: int) -> bool:
        """Whether a window may stick out of the input."""
        if not same(self.before[axis], 0):
            return True
        if is_fixed(self.input[axis], self.output[axis]):
            return self._reach(axis) > self.input[axis]
        return not same(self.after[axis], 0) or (self.ceil_mode and self.strides[axis] > 1)

    def _reach(self, axis: int) -> int:
        return (self.output[axis] - 1) * self.strides[axis] + (self.kernel[axis] - 1) * self.dilations[axis] + 1


def per_axis(name: str, values: Sequence[int] | None, count: int, default: int, least: int) -> Shape:
    """An attribute with one value for each axis."""
    values = tuple(map(int, values)) if values is not None and len(values) else (default,) * count
    expect(len(values) == count, f"{name} must have {count} values for this input, not {len(values)}")
    in_range = all(least <= value <= limits.MAX_ELEMENTS for value in values)
    expect(in_range, f"{name}={list(values)} is out of range")
    return values


def _checked(rank: int, auto_pad: str, *lists: Sequence[int] | None) -> tuple[Shape, Shape, Shape, Shape]:
    """The kernel's shape, the strides, the dilations and the pads, with defaults for those that are left out."""
    one_of(("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "auto_pad", auto_pad)
    kernel_shape, strides, dilations, pads = lists
    return (
        per_axis("kernel_shape", kernel_shape, rank, 0, 1),
        per_axis("strides", strides, rank, 1, 1),
        per_axis("dilations", dilations, rank, 1, 1),
        per_axis("pads", pads, 2 * rank, 0, 0),
    )


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    """SAME_UPPER puts an odd element at the end, and the other modes at the start."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def sliding_window(
    sizes: Shape,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    groups: int = 1,
) -> Window:
    """Resolve ONNX's attributes for an input of these spatial sizes."""
    rank = len(sizes)
    kernel, strides, dilations, pads = _checked(rank, auto_pad, kernel_shape, strides, dilations, pads)
    expect(auto_pad == "NOTSET" or not any(pads), "pads and auto_pad cannot both be given")
    axes = []
    for axis, (size, stride) in enumerate(zip(sizes, strides)):
        reach = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis], pads[rank + axis]
        if auto_pad.startswith("SAME"):
            count = ceil_div(size, stride)
            before, after = split_padding(maximum((count - 1) * stride + reach - size, 0), auto_pad)
        elif ceil_mode:
            count = ceil_div(before + size + after - reach, stride) + 1
            # The last window is dropped if it would start past the data.
            count = maximum(count - 1, minimum(count, ceil_div(before + size, stride)))
        else:
            count = (before + size + after - reach) // stride + 1
        expect(count > 0, f"the kernel {kernel} does not fit in an input of size {sizes}")
        axes.append((before, after, count))
    befores, afters, output = zip(*axes)
    return Window(kernel, strides, dilations, befores, afters, sizes, output, groups, bool(ceil_mode))


def transposed_window(
    sizes: Shape,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    groups: int = 1,
) -> Window:
    """Resolve the attributes of a layer that spreads each input element over a window of the output."""
    rank = len(sizes)
    kernel, strides, dilations, pads = _checked(rank, auto_pad, kernel_shape, strides, dilations, pads)
    extra = per_axis("output_padding", output_padding, rank, 0, 0)
    wanted = per_axis("output_shape", output_shape[-rank:], rank, 0, 1) if output_shape else None
    if wanted is None and auto_pad.startswith("SAME"):
        wanted = tuple(size * stride for size, stride in zip(sizes, strides))
    axes = []
    for axis, size in enumerate(sizes):
        full = (size - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
        before, after = pads[axis], pads[rank + axis]
        if wanted is not None:
            before = split_padding(maximum(full - wanted[axis], 0), auto_pad)[0]
            after = full - wanted[axis] - before
        expect(full > before + after, f"the pads {list(pads)} leave no output")
        axes.append((before, after, full - before - after))
    befores, afters, output = zip(*axes)
    return Window(kernel, strides, dilations, befores, afters, sizes, output, groups)
