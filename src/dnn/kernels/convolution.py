"""The sizes of a convolution, as all of its kernels see them."""

from __future__ import annotations

from typing import NamedTuple

from dnn.kernels.blocked import Axis, axes_of
from dnn.kernels.machine import Machine, Tile
from dnn.kernels.site import Site
from dnn.layers.window import Window
from dnn.sizes import ceil_div

MOSTLY_INSIDE = 0.7
"""If a smaller share of the taps meets the image, as under a large dilation, testing for the others repays itself."""


class Convolution(NamedTuple):
    """A layer's sizes. `inputs` and `outputs` count the channels of all groups. Only the image's may be Sizes."""

    batch: int
    inputs: int
    outputs: int
    groups: int
    rows: Axis
    columns: Axis
    is_padded: bool = False
    planes: Axis | None = None
    """Only for volumes, whose output planes `batch` counts."""
    has_zero_point: bool = False
    """If so, the padding holds the zero point, and its products cannot be skipped."""

    @classmethod
    def at(cls, site: Site) -> Convolution:
        window, (batch, inputs, *_) = site.step.geometry, site.input_shape
        assert isinstance(window, Window)
        (planes, rows, columns), outputs = axes_of(window), site.output_shape[1]
        is_padded = any(map(window.is_padded, range(len(window.kernel)))) or not planes.is_pointwise
        conv = cls(batch * planes.outputs, inputs, outputs, window.groups, rows, columns, is_padded)
        return conv if planes.is_pointwise else conv._replace(planes=planes)

    @property
    def terms(self) -> int:
        """How many products make one output."""
        return self.depth * self.rows.kernel * self.columns.kernel

    @property
    def depth(self) -> int:
        """How many planes of the input a group reads for one of its output."""
        return self.inputs // self.groups * (self.planes.kernel if self.planes else 1)

    @property
    def is_pointwise(self) -> bool:
        return self.rows.is_pointwise and self.columns.is_pointwise and not self.planes

    @property
    def skips_padding(self) -> bool:
        is_dilated = self.rows.dilation * self.columns.dilation > 1
        may_skip = self.is_padded and is_dilated and not self.has_zero_point
        return may_skip and self.rows.share_inside * self.columns.share_inside < MOSTLY_INSIDE

    def with_whole_blocks(self, lanes: int, terms: int = 1) -> Convolution:
        """Merge neighbouring groups until no block of outputs belongs to two, nor any word of so many inputs."""
        counts = (count for count in range(self.groups, 1, -1) if self.groups % count == 0)
        fits = (count for count in counts if self.inputs // count % terms == 0)
        return self._replace(groups=next((count for count in fits if self.outputs // count % lanes == 0), 1))

    def blocks_in_group(self, lanes: int) -> int:
        return ceil_div(self.outputs // self.groups, lanes)

    def tile(self, machine: Machine) -> Tile:
        return machine.tile(
            self.blocks_in_group(machine.lanes), self.columns.outputs, self.terms, whole=self.groups > 1
        )
