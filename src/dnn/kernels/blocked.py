"""Images whose channels are stored in blocks of one vector, and the windows that slide over them.

`dnn.optimize.layout` describes the layout. A Func indexes it as `[lane, x, y, n, block]`, and a plain image is the case
of one lane.
"""

from __future__ import annotations

from typing import NamedTuple

import halidepy as hl
from dnn.kernels.algorithm import at_run_time
from dnn.layers.window import Window
from dnn.sizes import ceil_div, same, typical

lane, x, y, n, block = hl.vars("lane x y n block")
HERE = lane, x, y, n, block


class Axis(NamedTuple):
    """How a window slides along the rows or the columns of an image."""

    size: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    """The padding at the start. That at the end is whatever the last window needs."""

    def footprint(self, outputs: int) -> int:
        """How many positions this many neighbouring windows cover."""
        return (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def is_pointwise(self) -> bool:
        return (self.kernel, self.stride) == (1, 1) and same(self.before, 0) and same(self.size, self.outputs)

    @property
    def share_inside(self) -> float:
        """At typical sizes, the share of all the windows' taps that are not in the padding."""
        size, outputs, kernel, before = (
            typical(self.size),
            typical(self.outputs),
            typical(self.kernel),
            typical(self.before + 1) - 1,
        )
        starts = (tap * self.dilation - before for tap in range(kernel))
        counts = (
            min(outputs, ceil_div(size - start, self.stride)) - max(0, -(start // self.stride)) for start in starts
        )
        return sum(max(count, 0) for count in counts) / (outputs * kernel)

    def position(self, output: hl.Var | hl.Expr, tap: hl.RVar | hl.Var | hl.Expr | int) -> hl.Expr:
        return output * self.stride + tap * self.dilation - self.before

    def compiling_in(self, *names: str) -> Axis:
        """The axis with the named fields compiled in, and all the others given at run time."""
        least = {"size": 0, "before": None}
        fields = self._asdict().items()
        return Axis(*(each if name in names else at_run_time(each, least.get(name, 1)) for name, each in fields))


def axes_of(window: Window) -> tuple[Axis, Axis, Axis]:
    """The window's three axes: through a volume, down and across. One that the window lacks has a single position."""
    own = map(Axis, window.input, window.output, window.kernel, window.strides, window.dilations, window.before)
    *_, through, down, across = Axis(1, 1), Axis(1, 1), *own
    return through, down, across


def clamped(position: hl.Expr | hl.Var | hl.RVar, size: hl.Expr | int) -> hl.Expr:
    """The nearest position inside an axis of this size. It is zero for an empty axis."""
    return hl.max(hl.min(position, size - 1), 0)


def zero_outside(value: hl.Expr | hl.FuncRef, position: hl.Expr, size: int) -> hl.Expr:
    """Zero where the position is outside. It masks the bits, since a `select` that all lanes share becomes a branch."""
    mask = hl.select((position >= 0) & (position < size), -1, 0)
    return hl.reinterpret(hl.Float(32), hl.reinterpret(hl.Int(32), hl.f32(value)) & mask)


def plane_and_row_of_taps(planes: Axis | None, rows: Axis, tap_y: hl.RVar, *tap_z: hl.RVar) -> tuple[hl.Expr, hl.Expr]:
    """Where a tap is along `n` of what `padded` gives, and in weights whose planes of taps lie end to end."""
    if planes is None:
        return hl.Expr(n), hl.Expr(tap_y)
    # Bounds inference takes `n % outputs` for any plane at all, and each task would then pad the whole volume.
    gaps = n // planes.outputs * (planes.footprint(planes.outputs) - planes.outputs * planes.stride)
    return planes.position(n, tap_z[0]) + planes.before + gaps, tap_z[0] * rows.kernel + tap_y


def with_edges_repeated(image: hl.ImageParam | hl.Func, rows: Axis, columns: Axis) -> hl.Func:
    result = hl.Func("repeated")
    result[HERE] = image[lane, clamped(x, columns.size), clamped(y, rows.size), n, block]
    return result


def padded(
    image: hl.ImageParam | hl.Func, rows: Axis, columns: Axis, fill: float | hl.Expr, planes: Axis | None = None
) -> hl.Func:
    """The image with `fill` all around it: in f32 if that is a float, and otherwise in the image's own type.

    Volumes lie end to end along `n`, each with its own planes of padding.
    """
    inside = (x >= 0) & (x < columns.size) & (y >= 0) & (y < rows.size)
    result, source = hl.Func("padded"), hl.Expr(n)
    if planes:
        volume, plane = n // planes.footprint(planes.outputs), n % planes.footprint(planes.outputs) - planes.before
        inside &= (plane >= 0) & (plane < planes.size)
        source = clamped(volume * planes.size + plane, image.dim(3).extent())  # type: ignore[union-attr]
    value = hl.Expr(image[lane, clamped(x, columns.size), clamped(y, rows.size), source, block])
    if isinstance(fill, float):
        value, fill = hl.f32(value), hl.f32(fill)
    result[HERE] = hl.select(inside, value, hl.cast(value.type(), fill))
    return result
