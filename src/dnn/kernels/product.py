"""Matrix products, for Gemm and MatMul: `output[column, row] = sum of left[k, row] * right[column, k]`.

The right operand is read in blocks of one vector's columns, each stored as one run of memory. A constant's blocks are
packed once; any other operand's are copied by the task that uses them.

A decoder multiplies many rows for its prompt, and then one for each token. A tall tile would waste most of its work on
that one, so a product whose rows may be few has two calls, and each size runs one of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

import halidepy as hl
from dnn.graph import Array
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Element, Epilogue
from dnn.kernels.loops import compute_in_tiles, run_as_tasks, unroll_tile
from dnn.kernels.machine import FEW_TASKS, FLOAT_BYTES, Tile
from dnn.kernels.site import Destination, Site
from dnn.kernels.transposition import lane, transposed, vector
from dnn.kernels.words import BFLOATS, FLOATS, Words
from dnn.layers.tensor import Shape
from dnn.optimize.folding import ONE, ZERO, Affine, fold_into_weights
from dnn.optimize.fusion import Chain
from dnn.optimize.layout import in_blocks, out_of_blocks, reshaped
from dnn.optimize.usual_chain import as_usual
from dnn.sizes import ceil_div, is_open, is_within, maximum, minimum, same, typical

FEW_ROWS = 2
"""Up to so many rows, reading the right operand again for each takes less time than a tall tile does."""
MANY_ROWS = 48
"""Where the model declares fewer rows than this, as for a batch of one, the tall tile is chosen for so many."""
STREAMING_ROWS = 4
"""Reading the right operand takes as long as multiplying so many rows by it, however few there are."""
MINOR = 0.05
"""A product that takes no more than this share of its network's time, as a classifier does, needs no second tile."""
WIDEST_ROW_TILE = 8
"""The vectors in a tile of one row: enough sums at once to hide the latency of a multiply-add."""

column, row, head, batch, block, panel, k = hl.vars("column row head batch block panel k")


class Tiles(NamedTuple):
    """The inner loops of a product, which sum one register tile. Attention puts its own loops around them."""

    tile: Tile
    lanes: int
    terms: int
    """Counted in words."""
    words: Words = FLOATS

    def of(
        self,
        left: hl.ImageParam | hl.Func,
        blocks: hl.Func,
        epilogue: Callable[[Element, Sequence[hl.Var]], hl.Expr],
        outer: Sequence[hl.Var],
        is_costly: bool,
        is_ragged: bool,
        inner: hl.Var = row,
        start: hl.Expr | None = None,
    ) -> hl.Func:
        """The product, with `row` and `panel` counting tiles, and `inner` the inner of those two loops."""
        tile, lanes, sums, output = self.tile, self.lanes, hl.Func("sums"), hl.Func("product")
        (r, term), here, at = self.words.domain([self.terms]), (lane, block, row, *outer), (column, row, *outer)
        position = r.x * self.words.terms + term
        sums[here] = hl.f32(0) if start is None else start
        sums[here] += self.words.product(left[position, row, *outer], blocks[lane, position, block, *outer])
        output[at] = epilogue(sums[column % lanes, column // lanes, row, *outer], at)

        ri, guard = hl.Var("ri"), hl.TailStrategy.GuardWithIf
        output.split(column, panel, column, tile.vectors * lanes, guard if is_ragged else hl.TailStrategy.RoundUp)
        output.split(column, vector, lane, lanes).split(row, row, ri, tile.pixels, guard)
        output.reorder(lane, vector, ri, inner, panel if inner is row else row).vectorize(lane)
        output.never_partition(ri, row)
        is_rolled = is_costly or is_ragged
        if not (is_ragged or (is_costly and tile.pixels == 1)):
            output.unroll(vector)

        compute_in_tiles(sums, output, inner, ri, [(block, tile.vectors), (row, tile.pixels)], is_rolled)
        for func in (sums, sums.in_()) if is_rolled else (sums,):
            func.bound(lane, 0, lanes)
        unroll_tile(self.words.order(sums.update(), term, lane, block, row, r.x), lane, block, row)
        sums.update().never_partition_all()
        return output


def in_column_blocks(
    matrix: hl.ImageParam, lanes: int, outer: Sequence[hl.Var], level: hl.LoopLevel | None, is_transposed: bool
) -> hl.Func:
    """A right operand as `[lane, k, block]`, which is copied at this level, if any.

    One that `is_transposed` is dense along its columns, and must be copied. Its last square reads past their ends.
    """
    blocks = hl.Func("blocks")
    if not is_transposed:
        blocks[lane, k, block, *outer] = matrix[block * lanes + lane, k, *outer]
        return blocks if level is None else blocks.compute_at(level).vectorize(lane).reorder(block, k)
    assert level is not None
    element = matrix[k * lanes + lane, hl.min(block * lanes + vector, matrix.dim(1).extent() - 1), *outer]
    squares = transposed(element, [k, block, *outer], lanes, hl.LoopLevel(blocks, k))
    blocks[lane, k, block, *outer] = squares[lane, k % lanes, k // lanes, block, *outer]
    blocks.compute_at(level).bound(lane, 0, lanes).split(k, k, vector, lanes, hl.TailStrategy.RoundUp)
    return blocks.vectorize(lane).unroll(vector).never_partition_all()


class Coded(Protocol):
    """Weights that are stored in some code, with `terms` of them in a word."""

    @property
    def terms(self) -> int: ...

    def weight(self, inputs: Sequence[hl.ImageParam], lane: hl.Expr, k: hl.Expr, block: hl.Expr) -> hl.Expr: ...


class Product(NamedTuple):
    """Both operands may have two further axes, as attention's do."""

    tiles: Tiles
    right: Literal["packed", "in rows", "in columns"]
    is_ragged: bool
    """Whether the last tile of a row may stick out."""
    blocks: int
    row_tiles_in_task: int
    coded: Coded | None = None

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (left, right, *others), (tile, lanes, _, words), outer = inputs, self.tiles, (head, batch)
        own, in_task, start = hl.min(block, self.blocks - 1) if self.is_ragged else hl.Expr(block), hl.LoopLevel(), None
        if self.coded:
            blocks = hl.Func("blocks")
            blocks[lane, k, block, *outer] = self.coded.weight(inputs[1:], hl.Expr(lane), hl.Expr(k), own)
            if tile.pixels > 1:
                blocks.compute_at(in_task).bound_extent(block, tile.vectors).bound(lane, 0, lanes).vectorize(lane)
                blocks.unroll(k, self.coded.terms, hl.TailStrategy.RoundUp)
        elif self.right == "packed":
            blocks, weight = hl.Func("blocks"), right[lane * words.terms + k % words.terms, k // words.terms, own]
            if words.is_integer:
                zero, corrections, *offsets = others
                start = hl.i32(zero[0]) * corrections[lane, own]
                weight = hl.i16(weight) - hl.i16(offsets[0][lane, own]) if offsets else weight
            blocks[lane, k, block, *outer] = weight
        else:
            is_copied = tile.pixels > 1 or self.right == "in columns"
            blocks = in_column_blocks(right, lanes, outer, in_task if is_copied else None, self.right == "in columns")
            if is_copied:
                blocks.bound_extent(block, tile.vectors)
        strip = hl.Var("strip")
        output = self.tiles.of(left, blocks, epilogue, outer, epilogue.is_costly, self.is_ragged, start=start)
        output.split(row, strip, row, self.row_tiles_in_task, hl.TailStrategy.GuardWithIf).reorder(row, panel, strip)
        task = run_as_tasks(output, [panel, strip, head, batch])
        in_task.set(hl.LoopLevel(output, task))
        return output.never_partition(task)


def is_tall(rows: int) -> int:
    """1 at the sizes that need a tile of several rows, and 0 at those that suit a tile of one."""
    if is_within(rows, most=FEW_ROWS) or is_open(rows) or typical(rows) <= FEW_ROWS:
        tall: int = minimum(maximum(rows - FEW_ROWS, 0), 1)
        return tall
    return 1


def right_operand(matrices: Strided, width: int, lanes: int) -> tuple[Strided, bool]:
    """As `in_column_blocks` reads it for tiles of this width, and whether it is transposed."""
    (terms, columns), rank = matrices.shape[-2:], len(matrices.shape)
    if same(matrices.strides[-1], 1):
        return matrices.overhanging(-1, -columns % width), False
    return matrices.transposed(*range(rank - 2), -1, -2).overhanging(-1, -terms % lanes), True


def _tiles(site: Site, family: Hashable, shape: Shape, terms: int, words: Words) -> Iterator[tuple[Tile, int]]:
    """Each tile that is needed, with a number that is zero where it is not the one to use."""
    machine, (images, heads, rows, columns) = site.machine, shape
    blocks, terms = typical(ceil_div(columns, machine.lanes)), typical(terms)
    if is_open(columns):
        blocks = max(blocks, WIDEST_ROW_TILE)
    is_few = is_within(rows, most=FEW_ROWS) or (not is_open(rows) and typical(rows) <= FEW_ROWS)
    cycles = machine.from_cache(typical(images * heads) * blocks * terms * machine.vector_bytes)
    tall = 0 if is_few and cycles <= MINOR * site.calls.sharing.network_cycles else is_tall(rows)
    if not same(tall, 1):
        widths = range(min(blocks, WIDEST_ROW_TILE), 0, -1)
        yield Tile(min(widths, key=lambda width: machine.cycles(Tile(width, 1), blocks, 1)), 1), 1 - tall
    if not same(tall, 0):
        yield (
            site.tile(
                family, blocks, rows if typical(rows) > FEW_ROWS else MANY_ROWS, terms, images * heads, words=words
            ),
            tall,
        )


def add_calls(
    site: Site,
    left: Strided,
    right: Strided,
    destination: Destination,
    is_packed: bool,
    words: Words = FLOATS,
    others: Sequence[Strided] = (),
    coded: Coded | None = None,
) -> None:
    machine, output = site.machine, Strided.dense(destination.output, 0)
    terms = ceil_div(left.shape[-1], words.terms) if words.is_dot else left.shape[-1]
    images, heads, rows, columns = output.shape
    blocks = ceil_div(columns, machine.lanes)
    for tile, when in _tiles(
        site, (Product, is_packed, destination.chain.cache_key, words), output.shape, terms, words
    ):
        width = tile.vectors * machine.lanes
        tasks = images * heads * ceil_div(columns, width)
        strips = maximum(ceil_div(FEW_TASKS, tasks), ceil_div(rows * terms * FLOAT_BYTES, machine.cache_bytes))
        matrices, is_transposed = (right, False) if is_packed else right_operand(right, width, machine.lanes)
        own = FLOATS if coded and tile.pixels > 1 else words
        algorithm = Product(
            Tiles(tile, machine.lanes, at_run_time(ceil_div(left.shape[-1], own.terms), 0), own),
            "packed" if is_packed else "in columns" if is_transposed else "in rows",
            not same(columns % width, 0),
            at_run_time(blocks),
            at_run_time(ceil_div(ceil_div(rows, tile.pixels), strips)),
            coded,
        )
        source = left.overhanging(-1, -left.shape[-1] % words.terms) if words.is_integer else left
        inputs = [source.overhanging(-2, -rows % tile.pixels) if tile.pixels > 1 else source, matrices, *others]
        work = images * heads * maximum(rows, STREAMING_ROWS) * blocks * terms
        site.calls.add(algorithm, inputs, output, work, destination.chain, destination.operands, when=when)


def can_be_packed(site: Site) -> bool:
    right, is_transposed = site.step.inputs[1], site.step.node.attributes.get("transA")
    return site.has_constant_weights and right is not None and len(right.shape) == 2 and not is_transposed


def add_packed(site: Site) -> None:
    attributes, addend, lanes = site.step.node.attributes, [*site.step.node.inputs, ""][2], site.machine.lanes
    dtype = site.machine.stored_floats
    # A last term by itself would share its word with a value of the next row, which may be a NaN.
    words = BFLOATS if site.machine.floats == "bfloat16" and same(site.input_shape[-1] % 2, 0) else FLOATS
    *outer, columns = site.output_shape
    beta, is_transposed = attributes.get("beta", 1.0), bool(attributes.get("transB"))
    shift = beta * site.constants[addend].astype(np.float64) if addend and beta else ZERO
    scale, chain = fold_into_weights(
        site.group, Affine(ONE * attributes.get("alpha", 1.0), shift), len(outer), site.constants
    )
    chain = as_usual(chain, (*[1] * len(outer), len(scale)), site.constants)

    def pack(weights: Array) -> Array:
        """As (block, term, lane)."""
        rows = (weights if is_transposed else weights.T).astype(dtype, copy=False)
        return in_blocks(rows, lanes) if words == FLOATS else words.in_words(np.ascontiguousarray(rows), lanes)

    def unpack(packed: Array) -> Array:
        weights = out_of_blocks(packed, columns)
        return weights if is_transposed else np.ascontiguousarray(weights.T)

    form, axis = ("product", lanes, is_transposed, dtype), 0 if is_transposed else 1
    weights = site.packed(form, scale, axis, pack, unpack if dtype == np.float32 else None)
    add_words(site, words, chain, np.float32 if words == FLOATS else dtype, weights)


def add_words(
    site: Site,
    words: Words,
    chain: Chain,
    dtype: DTypeLike,
    weights: Strided,
    others: Sequence[Strided] = (),
    coded: Coded | None = None,
) -> None:
    """For packed weights, by which the left operand is multiplied as a `dtype`."""
    left, outer = site.layouts.plain(site.step.node.inputs[0], np.dtype(dtype)), site.output_shape[:-1]
    matrix = Strided.dense(reshaped(left, (1, 1, math.prod(outer), site.input_shape[-1])), 0)
    site.add_on_rows(
        chain,
        (0, 0, len(outer), 1),
        lambda destination: add_calls(site, matrix, weights, destination, True, words, others, coded),
    )
