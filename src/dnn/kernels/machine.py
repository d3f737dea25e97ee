"""How the schedules choose tiles and tasks from halidepy's machine model."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

import halidepy as hl
from dnn.sizes import ceil_div, is_open, maximum, typical

Floats: TypeAlias = Literal["float32", "float16", "bfloat16"]
FLOAT_BYTES = 4

TASKS = 16
"""How many tasks a parallel loop aims for. Machine code does not depend on the number of threads."""
FEW_TASKS = 8
"""With fewer than this, a loop is cut further even where that costs memory traffic."""
PARALLEL_WORK = 8_000
"""The fewest vector operations that repay waking the other threads."""

LOOP_INSTRUCTIONS = 3

TALLEST_TILE = 16
"""More pixels than this take longer to compile, and run no faster."""
SHARING = 1.04
"""A common tile may be this much slower than the best, since sharing it with other layers saves compiling a kernel."""
SHARING_IF_OPEN = 1.2
LEAST_OPEN_PIXELS = 12
"""Where a row's length is likely to change, the tile is not fitted closely to the first, nor to a very short one."""


def even_piece(extent: int, most: int) -> int:
    """The piece size, up to `most`, that covers the extent in the fewest pieces with the least left over."""
    return ceil_div(extent, ceil_div(extent, maximum(most, 1)))


def expected(pixels: int) -> tuple[int, float]:
    """The length of row to choose a tile for, and how much slower than the best for it a usual tile may be."""
    if is_open(pixels):
        return max(typical(pixels), LEAST_OPEN_PIXELS), SHARING_IF_OPEN
    return typical(pixels), SHARING


class Tile(NamedTuple):
    """The accumulators of a product: vectors of output channels, for each of several pixels or rows."""

    vectors: int
    pixels: int


@dataclass(frozen=True)
class Machine(hl.MachineModel):
    preferred: Tile | None = None
    """A scheduler file's tile for one layer. Where it does not fit the shape or the registers, the nearest does."""
    is_gpu: bool = False
    """If so, the rest describes the host, and only `gpu.py` applies."""
    floats: Floats = "float32"
    """How blocks and packed weights are stored. bfloat16 is multiplied as it is, and float16 is first widened."""

    @classmethod
    def of(cls, target: hl.Target) -> Machine:
        return cls(**vars(target.machine_model()), is_gpu=target.has_gpu_feature())

    @property
    def lanes(self) -> int:
        """Floats in a vector, which is also the number of channels in a block."""
        return self.vector_bytes // FLOAT_BYTES

    @property
    def stored_floats(self) -> np.dtype[Any]:
        if self.floats == "bfloat16":
            import ml_dtypes  # slow to import

            bfloat: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat
        return np.dtype(self.floats)

    def from_cache(self, size: float) -> float:
        """The cycles that reading so many bytes takes from the second-level cache."""
        return size * self.cycles_per_byte(512 << 10)

    def from_memory(self, size: float) -> float:
        """The cycles that reading so many bytes of weights takes. A network's do not fit in a core's own cache."""
        return size * self.cycles_per_byte(8 << 20)

    def tile(self, blocks: int, pixels: int, terms: int = 1, *, whole: bool = False) -> Tile:
        """The tile that covers blocks x pixels soonest. With `whole`, its vectors must divide the blocks.

        With 16 registers, a tile of 2 vectors by 6 pixels keeps 12 sums, 2 vectors of weights and the broadcast pixel.
        Each term then takes 8 loads for 12 multiply-adds, where a tile of 1 by 1 would take 2 loads for each.
        """
        tiles = self.ranked_tiles(blocks, pixels, terms, whole)
        wanted = self.preferred or tiles[0]
        return min(tiles, key=lambda tile: (abs(tile.vectors - wanted.vectors), abs(tile.pixels - wanted.pixels)))

    def ranked_tiles(self, blocks: int, pixels: int, terms: int, whole: bool) -> list[Tile]:
        """All that `tile` may choose, best first."""
        widest = self.widest(blocks, terms)
        pixels, allowance = expected(pixels)
        tiles = [tile for tile in self._tiles(widest, pixels) if not whole or blocks % tile.vectors == 0]
        cycles = {tile: self.cycles(tile, blocks, pixels) for tile in tiles}
        most = allowance * min(cycles.values())
        usual = [tile for tile in _usual_tiles(self.vector_bytes, self.registers) if cycles.get(tile, math.inf) <= most]
        return list(dict.fromkeys([*usual[:1], *sorted(tiles, key=cycles.__getitem__)]))

    def widest(self, blocks: int, terms: int) -> int:
        """The most vectors in a tile. Its weights are reread for each tile of pixels, so they should fit in cache."""
        return min(blocks, max(2, self.cache_bytes // (terms * self.vector_bytes)))

    def cycles(self, tile: Tile, blocks: int, pixels: int, is_cached: bool = False) -> float:
        """The time that one term of the sum takes over blocks x pixels. A last tile that sticks out costs in full.

        The vectors come from the second-level cache, unless `is_cached` says that they are in the first.
        """
        products, loads = tile.vectors * tile.pixels, tile.vectors + tile.pixels
        slowest_unit = max(
            products / self.multiply_adds,
            self.latency + 1,  # With no slack at all, every small delay would add up.
            loads / self.loads,
            (products + loads + LOOP_INSTRUCTIONS) / self.instructions,
            0 if is_cached else self.from_cache(tile.vectors * self.vector_bytes),
        )
        # Loads never hide perfectly behind the arithmetic, so among equals the tile with fewer of them wins.
        return ceil_div(blocks, tile.vectors) * ceil_div(pixels, tile.pixels) * (slowest_unit + loads / 8)

    def _tiles(self, blocks: int, pixels: int) -> Iterable[Tile]:
        """Those that leave a register for each vector of weights and one for the pixel being broadcast."""
        for vectors in range(1, min(blocks, self.registers // 4) + 1):
            for count in range(1, min(pixels, (self.registers - 1) // vectors - 1, TALLEST_TILE) + 1):
                yield Tile(vectors, count)


@functools.cache
def _usual_tiles(vector_bytes: int, registers: int) -> list[Tile]:
    """The tallest of each width, best first for a long row and a number of channels that is a power of two."""
    machine = Machine(vector_bytes, registers)
    tallest = {tile.vectors: tile for tile in machine._tiles(registers, registers)}
    return sorted(tallest.values(), key=lambda tile: machine.cycles(tile, 16, 5040))
