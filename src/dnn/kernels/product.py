"""Matrix products, for Gemm and MatMul: `output[column, row] = sum of left[k, row] * right[column, k]`.

The right operand is read in blocks of one vector's columns, each stored as one run of memory. A constant's blocks are
packed once; any other operand's are copied by the task that uses them.

A decoder multiplies many rows for its prompt, and then one for each token. A tall tile would waste most of its work on
that one, so a product whose rows may be few has two calls, and each size runs one of them.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.loops import compute_in_tiles, run_as_tasks, unroll_tile
from dnn.kernels.machine import CACHE_BYTES, FEW_TASKS, FLOAT_BYTES, Tile
from dnn.kernels.site import Site, Target
from dnn.layers.tensor import Shape
from dnn.optimize.folding import ONE, ZERO, Affine, fold_into_weights
from dnn.optimize.layout import in_blocks, out_of_blocks
from dnn.optimize.usual_chain import as_usual
from dnn.sizes import ceil_div, is_open, is_within, maximum, minimum, same, same_shape, typical

FEW_ROWS = 2
"""Up to so many rows, reading the right operand again for each takes less time than a tall tile does."""
MANY_ROWS = 48
"""Where the model declares fewer rows than this, as for a batch of one, the tall tile is chosen for so many."""
STREAMING_ROWS = 4
"""Reading the right operand takes as long as multiplying so many rows by it, however few there are."""
MINOR = 0.05
"""A product that takes no more than this share of its network's time, as a classifier does, needs no second tile."""
WIDEST_ROW_TILE = 8
"""Accumulators enough to hide the latency of each."""

column, row, head, batch, lane, block, k = hl.vars("column row head batch lane block k")


class Product(NamedTuple):
    """Both operands may have two further axes, as attention's do."""

    tile: Tile
    lanes: int
    is_packed: bool
    is_ragged: bool
    """Whether the last tile of a row may stick out."""
    terms: int
    blocks: int
    row_tiles_in_task: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (left, right), tile, lanes = inputs, self.tile, self.lanes
        blocks, sums, output = hl.Func("blocks"), hl.Func("sums"), hl.Func("product")
        if self.is_packed:
            blocks[lane, block, k, head, batch] = right[
                lane, k, hl.min(block, self.blocks - 1) if self.is_ragged else block
            ]
        else:
            blocks[lane, block, k, head, batch] = right[block * lanes + lane, k, head, batch]
        r, here = hl.RDom([(0, self.terms)], "r"), (lane, block, row, head, batch)
        sums[here] = hl.f32(0)
        sums[here] += blocks[lane, block, r.x, head, batch] * left[r.x, row, head, batch]
        at = column, row, head, batch
        output[at] = epilogue(sums[column % lanes, column // lanes, row, head, batch], at)

        panel, vector, ri, strip = hl.vars("panel vector ri strip")
        guard = hl.TailStrategy.GuardWithIf
        output.split(column, panel, column, tile.vectors * lanes, guard if self.is_ragged else hl.TailStrategy.RoundUp)
        output.split(column, vector, lane, lanes).split(row, row, ri, tile.pixels, guard)
        output.split(row, strip, row, self.row_tiles_in_task, guard)
        output.reorder(lane, vector, ri, row, panel, strip, head, batch).vectorize(lane)
        task = run_as_tasks(output, [panel, strip, head, batch])
        output.never_partition(ri, row, task)
        is_rolled = epilogue.is_costly or self.is_ragged
        if not (self.is_ragged or (epilogue.is_costly and tile.pixels == 1)):
            output.unroll(vector)

        compute_in_tiles(sums, output, row, ri, [(block, tile.vectors), (row, tile.pixels)], is_rolled)
        for func in (sums, sums.in_()) if is_rolled else (sums,):
            func.bound(lane, 0, lanes)
        unroll_tile(sums.update().reorder(lane, block, row, r.x), lane, block, row)
        sums.update().never_partition_all()
        if not self.is_packed and tile.pixels > 1:
            blocks.compute_at(output, task).bound_extent(block, tile.vectors).vectorize(lane).unroll(block)
        return output


def _tiles(site: Site, family: Hashable, shape: Shape, terms: int) -> Iterator[tuple[Tile, int]]:
    """Each tile that is needed, with a number that is zero where it is not the one to use."""
    machine, (images, heads, rows, columns) = site.machine, shape
    blocks, terms = typical(ceil_div(columns, machine.lanes)), typical(terms)
    if is_open(columns):
        blocks = max(blocks, WIDEST_ROW_TILE)
    is_few = is_within(rows, most=FEW_ROWS) or (not is_open(rows) and typical(rows) <= FEW_ROWS)
    cycles = typical(images * heads) * blocks * terms * machine.vector_bytes / CACHE_BYTES
    if is_few and cycles <= MINOR * site.calls.sharing.network_cycles:
        is_tall = 0
    elif is_few or is_open(rows):
        is_tall = minimum(maximum(rows - FEW_ROWS, 0), 1)
    else:
        is_tall = 1
    if not same(is_tall, 1):
        widths = range(min(blocks, WIDEST_ROW_TILE), 0, -1)
        yield Tile(min(widths, key=lambda width: machine.cycles(Tile(width, 1), blocks, 1)), 1), 1 - is_tall
    if not same(is_tall, 0):
        yield site.tile(family, blocks, rows if typical(rows) > FEW_ROWS else MANY_ROWS, terms, images * heads), is_tall


def _add(site: Site, left: Strided, right: Strided, target: Target, is_packed: bool) -> None:
    machine, output, terms = site.machine, Strided.dense(target.output, 0), left.shape[-1]
    images, heads, rows, columns = output.shape
    blocks = ceil_div(columns, machine.lanes)
    for tile, when in _tiles(site, (Product, is_packed, target.chain.meaning), output.shape, terms):
        width = tile.vectors * machine.lanes
        tasks = images * heads * ceil_div(columns, width)
        strips = maximum(ceil_div(FEW_TASKS, tasks), ceil_div(rows * terms * FLOAT_BYTES, machine.cache_bytes))
        counts = at_run_time(terms, 0), at_run_time(blocks), at_run_time(ceil_div(ceil_div(rows, tile.pixels), strips))
        algorithm = Product(tile, machine.lanes, is_packed, not same(columns % width, 0), *counts)
        inputs = [
            left.overhanging(-2, tile.pixels - 1) if tile.pixels > 1 else left,
            right.overhanging(-1, width - 1) if algorithm.is_ragged and not is_packed else right,
        ]
        work = images * heads * maximum(rows, STREAMING_ROWS) * blocks * terms
        site.calls.add(algorithm, inputs, output, work, target.chain, target.operands, when=when)


def _has_matrices(site: Site) -> bool:
    ranks = [len(given.shape) for given in site.step.inputs[:2] if given]
    return min(ranks) >= 2 and not site.step.node.attributes.get("transA")


def can_be_packed(site: Site) -> bool:
    right = site.step.inputs[1]
    return _has_matrices(site) and site.has_constant_weights and right is not None and len(right.shape) == 2


def add_packed(site: Site) -> None:
    attributes, (left, _, addend), lanes = (
        site.step.node.attributes,
        [*site.step.node.inputs, ""][:3],
        site.machine.lanes,
    )
    *outer, columns = site.output_shape
    beta, is_transposed = attributes.get("beta", 1.0), bool(attributes.get("transB"))
    shift = beta * site.constants[addend].astype(np.float64) if addend and beta else ZERO
    scale, chain = fold_into_weights(
        site.group, Affine(ONE * attributes.get("alpha", 1.0), shift), len(outer), site.constants
    )
    chain = as_usual(chain, (*[1] * len(outer), len(scale)), site.constants)

    def pack(weights: Array) -> Array:
        """As (block, term, lane)."""
        return in_blocks(weights if is_transposed else weights.T, lanes)

    def unpack(packed: Array) -> Array:
        weights = out_of_blocks(packed, columns)
        return weights if is_transposed else np.ascontiguousarray(weights.T)

    weights = site.packed(("product", lanes, is_transposed), scale, 0 if is_transposed else 1, pack, unpack)
    matrix = Strided.dense(site.layouts.plain(left).reshape((1, 1, math.prod(outer), site.input_shape[-1])), 0)
    site.add_on_rows(chain, (0, 0, len(outer), 1), lambda target: _add(site, matrix, weights, target, is_packed=True))


def is_batched(site: Site) -> bool:
    right = site.step.inputs[1]
    return _has_matrices(site) and right is not None and same_shape(site.input_shape[:-2], right.shape[:-2])


def add_batched(site: Site) -> None:
    outer = site.output_shape[:-2]
    runs = max(len(outer) - 1, 0), min(len(outer), 1), 1, 1
    stored = map(site.layouts.plain, site.step.node.inputs)
    left, right = (
        Strided.dense(each.reshape((math.prod(outer[:-1]), math.prod(outer[-1:]), *each.shape[-2:])), 0)
        for each in stored
    )
    site.add_on_rows(site.chain(), runs, lambda target: _add(site, left, right, target, is_packed=False))
