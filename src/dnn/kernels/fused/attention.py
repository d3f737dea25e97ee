"""Attention, `softmax(queries @ keys * scale + mask) @ values`, with its scores never stored whole.

parallel task:                      # a strip of the queries of one head
  copy the head's keys and values into blocks
  for each tile of queries:
    scores = a product, through whatever elementwise layers follow it
    powers = exp(scores - the largest of their row)
    output = a second product, divided by the sum of its row of powers

Exporters write it as separate layers. The slices and transposes that part the heads are views, which it reads in place.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

import halidepy as hl
from dnn.kernels import product
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Element, Epilogue
from dnn.kernels.loops import run_as_tasks
from dnn.kernels.machine import FEW_TASKS, Tile, expected
from dnn.kernels.product import Tiles, column, panel, row
from dnn.kernels.rows import OPERATIONS, Combine, across_lanes, is_along_rows
from dnn.kernels.site import Site
from dnn.kernels.transposition import lane
from dnn.layers import Kind
from dnn.layers.tensor import Shape
from dnn.optimize.folding import chain_of
from dnn.optimize.fusion import Chain, Operand, Operation
from dnn.optimize.memory import Slot
from dnn.optimize.views import Loop, View, loops_over
from dnn.sizes import ceil_div, maximum, same, same_shape, typical

OUTER = hl.vars("member head batch")
"""Several heads of queries may share one of keys, and several parts of an image one mask."""
WIDEST_TILE = 4


class Attention(NamedTuple):
    first: Tiles
    second: Tiles
    on_scores: Epilogue
    on_weights: Epilogue
    are_keys_transposed: bool
    is_ragged: bool
    row_tiles_in_task: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (queries, keys, values, *operands), (tile, lanes, *_), length = inputs, self.first, self.second.terms
        count, at, here = len(self.on_scores.broadcasts), (column, row, *OUTER), (row, *OUTER)
        on_scores, on_weights = self.on_scores.reading(operands[:count]), self.on_weights.reading(operands[count:])
        in_task, in_tile, in_panel, is_tall = hl.LoopLevel(), hl.LoopLevel(), hl.LoopLevel(), tile.pixels > 1

        def masked(score: Element, at: Sequence[hl.Var]) -> hl.Expr:
            """The keys that fill the last tile get no weight."""
            return hl.select(column < length, on_scores(score, at), -math.inf)

        key_blocks = product.in_column_blocks(
            keys, lanes, OUTER, in_task if is_tall else in_panel, self.are_keys_transposed
        )
        scores = self.first.of(queries, key_blocks, masked, OUTER, on_scores.is_costly, False, inner=panel)
        powers, share, weights = map(hl.Func, ("powers", "share", "weights"))
        largest = self._over_rows(scores, hl.max, -math.inf, in_tile)
        powers[at] = hl.exp(scores[at] - largest[here])
        share[here] = 1 / self._over_rows(powers, operator.add, 0.0, in_tile)[here]
        # There are fewer outputs than weights to divide, but a layer that reads the weights must get them divided.
        is_divided = bool(on_weights.chain.operations)
        weights[at] = on_weights(powers[at] * share[here], at) if is_divided else powers[at]

        def output_epilogue(total: Element, at: Sequence[hl.Var]) -> hl.Expr:
            return epilogue(total if is_divided else total * share[here], at)

        value_blocks = product.in_column_blocks(values, lanes, OUTER, in_task if is_tall else None, False)
        output = self.second.of(
            weights, value_blocks, output_epilogue, OUTER, epilogue.is_costly, self.is_ragged, inner=panel
        )
        strip = hl.Var("strip")
        output.split(row, strip, row, self.row_tiles_in_task, hl.TailStrategy.GuardWithIf)
        in_task.set(hl.LoopLevel(output, run_as_tasks(output, [strip, *OUTER])))
        in_tile.set(hl.LoopLevel(output.never_partition_all(), row))
        in_panel.set(hl.LoopLevel(scores.never_partition_all(), panel))
        for func in scores, share, powers, *[weights] * is_divided:
            func.compute_at(in_tile).bound_extent(row, tile.pixels)
        for func in powers, *[weights] * is_divided:
            func.vectorize(column, lanes, hl.TailStrategy.RoundUp)
        return output

    def _over_rows(self, matrix: hl.Func, combine: Combine, neutral: float, level: hl.LoopLevel) -> hl.Func:
        """The tile's rows are reduced side by side, so that none waits for its own last update."""
        (tile, lanes, *_), partial, here = self.first, hl.Func("partial"), (lane, row, *OUTER)
        r = hl.RDom([(0, (self.second.terms + lanes - 1) // lanes)], "r")
        partial[here] = hl.f32(neutral)
        partial[here] = combine(partial[here], matrix[r.x * lanes + lane, row, *OUTER])
        partial.compute_at(level).bound_extent(row, tile.pixels).vectorize(lane).unroll(row)
        partial.update().reorder(lane, row, r.x).vectorize(lane).unroll(row)
        return across_lanes(partial, combine, lanes, level).bound_extent(row, tile.pixels)


def _has_matrices(site: Site) -> bool:
    return all(given and len(given.shape) >= 2 for given in site.step.inputs)


_Followers: TypeAlias = tuple[Chain, list[Shape]]


class _Parts(NamedTuple):
    """The groups of an attention. Those `between` its first product and its softmax reshape, or are elementwise."""

    between: list[Site]
    softmax: Site
    second: Site

    @classmethod
    def of(cls, first: Site) -> _Parts | None:
        between, site, matrix = list[Site](), first.following, first.output_shape[-2:]
        while site and site.step.kind in (Kind.RESHAPE, Kind.ELEMENTWISE):
            shapes, dtypes = (site.input_shape, site.output_shape), {each.dtype for each in site.step.outputs or ()}
            is_alike = same_shape(*shapes) if site.step.kind is Kind.ELEMENTWISE else len(site.step.node.outputs) == 1
            if not (is_alike and same_shape(shapes[1][-2:], matrix) and dtypes == {np.dtype(np.float32)}):
                return None
            between, site = [*between, site], site.following
        if not (site and site.step.node.op == "Softmax" and is_along_rows(site)):
            return None
        second, is_last_axis = (
            site.following,
            site.step.node.attributes.get("axis", -1) in (-1, len(site.input_shape) - 1),
        )
        if not (is_last_axis and second and second.step.node.op == "MatMul" and _has_matrices(second)):
            return None
        return cls(between, site, second) if same_shape(second.output_shape[:-2], site.input_shape[:-2]) else None

    def chains(self, first: Site) -> Iterator[_Followers]:
        """The chains on the scores, the weights and the output, with the shape of each operand's result."""
        for sites in [first, *self.between], [self.softmax], [self.second]:
            operations, shapes = list[Operation](), dict[Operand, Shape]()
            for site in sites:
                name, result = site.step.node.inputs[0], site.step.node.outputs[0]
                if site.step.kind is Kind.RESHAPE:
                    operations.append(Operation(hl.Expr, (Operand(name, ()),), result, "reshape"))
                    continue
                own = site.chain() if site is sites[0] else chain_of(name, site.group, site.constants)
                operations += own.operations
                shapes |= dict.fromkeys(own.operands, site.output_shape)
            chain = Chain(sites[0].step.node.outputs[0], tuple(operations))
            yield chain, [shapes[operand] for operand in chain.operands]


def _arrays(
    first: Site, parts: _Parts, chains: Sequence[_Followers], views: dict[str, View], output: View
) -> list[Strided] | None:
    """The queries, keys, values, operands and output, with the outer axes of the kernel. None if they do not fit."""
    outer, (*names, values) = output.shape[:-2], (*first.step.node.inputs, parts.second.step.node.inputs[1])
    wanted = [(views[name], (*first.output_shape[:-2], *views[name].shape[-2:])) for name in names]
    wanted.append((views[values], (*outer, *views[values].shape[-2:])))
    arrays: list[View | None] = [view.broadcast(shape) for view, shape in wanted]
    for chain, shapes in chains:
        for operand, shape in zip(chain.operands, shapes):
            view = views[operand.name].reshaped(operand.shape)
            arrays.append(view and view.broadcast(shape))
    whole = [each and each.reshaped((*outer, *each.shape[-2:])) for each in (*arrays, output)]
    matrices = [each and Strided.of(each._replace(shape=each.shape[-2:], axes=each.axes[-2:])) for each in whole]
    if not all(matrices):
        return None
    loops = loops_over([each._replace(shape=outer, axes=each.axes[:-2]) for each in filter(None, whole)])
    if loops is None or len(loops) > len(OUTER):
        return None
    loops = [*[Loop(1, (0,) * len(whole))] * (len(OUTER) - len(loops)), *loops]
    return [
        each._replace(
            shape=(*(loop.extent for loop in loops), *each.shape),
            strides=(*(loop.strides[position] for loop in loops), *each.strides),
        )
        for position, each in enumerate(filter(None, matrices))
    ]


def _names(first: Site, parts: _Parts, chains: Sequence[_Followers]) -> list[str]:
    operands = [operand.name for chain, _ in chains for operand in chain.operands]
    return [*first.step.node.inputs, parts.second.step.node.inputs[1], *operands]


def _new_output(shape: Shape, has_heads_inside: bool) -> View:
    """What follows nearly always puts each query's heads side by side, which is free if they already are."""
    order = [*range(len(shape) - 3), -2, -3, -1] if has_heads_inside and len(shape) > 3 else range(len(shape))
    slot = Slot.new(tuple(shape[axis] for axis in order), np.dtype(np.float32))
    return View.of(slot).transposed([axis % len(shape) for axis in order])


def applies(site: Site) -> bool:
    if not (_has_matrices(site) and (parts := _Parts.of(site))) or any(
        each.choice.tile or any(given and given.is_empty for given in each.step.inputs) for each in (site, parts.second)
    ):
        return False
    chains = list(parts.chains(site))
    shapes = {name: site.layouts.shape_of(name) for name in _names(site, parts, chains)}
    dense = {name: View.of(Slot.new(shape, np.dtype(np.float32))) for name, shape in shapes.items()}
    return _arrays(site, parts, chains, dense, _new_output(parts.second.output_shape, False)) is not None


def groups_after(site: Site) -> int:
    parts = _Parts.of(site)
    assert parts
    return len(parts.between) + 2


def _tiles(site: Site, arrays: Sequence[Strided], rows: int) -> tuple[Tile, Tile]:
    """For the two products, which must have the same number of rows."""
    machine, (*outer, depth, length), width = site.machine, arrays[1].shape, arrays[2].shape[-1]
    length = expected(length)[0]
    products = [(ceil_div(length, machine.lanes), typical(depth)), (ceil_div(typical(width), machine.lanes), length)]

    def cycles(tiles: tuple[Tile, ...]) -> float:
        in_head = sum(terms * machine.cycles(tile, blocks, rows) for tile, (blocks, terms) in zip(tiles, products))
        return typical(math.prod(outer)) * in_head

    options = [
        (Tile(first, pixels), Tile(second, pixels))
        for first, second in itertools.product(range(1, WIDEST_TILE + 1), repeat=2)
        for pixels in range(1 + (rows > 1), min(rows, (machine.registers - 1) // max(first, second) - 1) + 1)
    ]
    return site.calls.sharing.choose((Attention, rows > 1), min(options, key=cycles), cycles)


def add(site: Site) -> None:
    parts, layouts, lanes = _Parts.of(site), site.layouts, site.machine.lanes
    assert parts
    chains = list(parts.chains(site))
    names, result = _names(site, parts, chains), _new_output(parts.second.output_shape, True)
    views = {name: layouts.view_in_own_type(name) for name in names}
    for name, view in views.items():
        if not any(dims[-1:] and same(dims[-1].stride, 1) for dims in view.axes[-1 - (name == names[1]) :]):
            views[name] = View.of(layouts.plain(name))
    if (arrays := _arrays(site, parts, chains, views, result)) is None:
        result = _new_output(result.shape, False)
        arrays = _arrays(site, parts, chains, {name: View.of(layouts.plain(name)) for name in names}, result)
    assert arrays
    layouts.bind(parts.second.group[-1].node.outputs[0], result)

    (queries, keys, values, *operands, output), (early, middle, late) = arrays, (each for each, _ in chains)
    (*outer, rows, depth), length, width = queries.shape, keys.shape[-1], values.shape[-1]
    counts, scores = (len(early.operands), len(middle.operands)), keys._replace(shape=(*outer, rows, length))
    operands = [each.unstretched() for each in operands]
    on_scores, for_scores = Epilogue.of(early, operands[: counts[0]], scores, 1)
    on_weights, for_weights = Epilogue.of(middle, operands[counts[0] : sum(counts)], scores, 1)

    tall = product.is_tall(rows)
    many = expected(rows)[0] if typical(rows) > product.FEW_ROWS else product.MANY_ROWS
    for tile_rows, when in (1, 1 - tall), (many, tall):
        if same(when, 0):
            continue
        first, second = _tiles(site, arrays, tile_rows)
        key_matrices, are_transposed = product.right_operand(keys, first.vectors * lanes, lanes)
        spare_rows, spare_keys = -rows % first.pixels, -length % (first.vectors * lanes)
        inputs = [
            queries.overhanging(-2, spare_rows),
            key_matrices.never_empty(),
            values.overhanging(-1, -width % (second.vectors * lanes)),
            *(each.overhanging(-2, spare_rows).overhanging(-1, spare_keys) for each in (*for_scores, *for_weights)),
        ]
        algorithm = Attention(
            Tiles(first, lanes, at_run_time(depth, 0)),
            Tiles(second, lanes, at_run_time(length, 0)),
            on_scores,
            on_weights,
            are_transposed,
            not same(width % (second.vectors * lanes), 0),
            at_run_time(ceil_div(ceil_div(rows, first.pixels), ceil_div(FEW_TASKS, math.prod(outer)))),
        )
        work = math.prod(outer) * maximum(rows, product.STREAMING_ROWS) * ceil_div(length, lanes)
        site.calls.add(
            algorithm, inputs, output, work * (depth + width + OPERATIONS), late, operands[sum(counts) :], when=when
        )
